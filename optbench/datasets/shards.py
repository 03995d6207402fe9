"""Folders of tokens, as modded-nanogpt and llm.c shard them or as nanoGPT writes them."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from optbench.datasets.files import DataUnavailable
from optbench.datasets.tokens import TOKEN, Shard
from optbench.spec.catalog.datasets import GPT2_VOCABULARY, SHARDS, DatasetInfo
from optbench.spec.fields import digest

MAGIC, VERSION = 20240520, 1
HEADER_BYTES = 1024
SAMPLED_TOKENS = 256
SPLITS = {"train": "train", "val": "validation", "test": "test"}


def open_shard(path: Path) -> Shard:
    """nanoGPT's `train.bin` and `val.bin` may be bare tokens. Any other file has a header."""
    size = path.stat().st_size
    with path.open("rb") as file:
        magic, version, count = struct.unpack("<3i", file.read(12).ljust(12, b"\0"))
    if magic != MAGIC and path.stem in SPLITS:
        offset, count = 0, max(1, -(-size // TOKEN.itemsize))
    elif (magic, version) == (MAGIC, VERSION) and count > 0:
        offset = HEADER_BYTES
    else:
        raise DataUnavailable(f"{path} does not start with the header of a shard of uint16 tokens")
    if size != (whole := offset + count * TOKEN.itemsize):
        raise DataUnavailable(
            f"{path} ends at byte {size:,}, but its {count:,} tokens would end at byte {whole:,}; "
            "copy or write it again"
        )
    shard = Shard(path, offset, count)
    if not offset and count >= SAMPLED_TOKENS and _is_wider(shard):
        raise DataUnavailable(f"{path} seems to hold tokens of 32 or 64 bits; write them as uint16")
    return shard


def _is_wider(shard: Shard) -> bool:
    """Read as uint16, every other token would be an upper half: under 4 in any vocabulary."""
    lower, upper = shard.mapped()[:SAMPLED_TOKENS].reshape(-1, 2).max(axis=0)
    return bool(upper < 4 <= lower)


def open_folder(folder: Path) -> dict[str, list[Shard]]:
    """By split."""
    return {split: [*map(open_shard, paths)] for split, paths in _files(folder).items()}


def identity(folder: Path) -> str:
    """It changes when a shard does, and takes no reading: a corpus may be terabytes."""
    states = ((path.name, path.stat()) for paths in _files(folder).values() for path in paths)
    return digest([[name, state.st_size, state.st_mtime_ns] for name, state in states])


def list_folders(data: Path | None) -> Iterator[DatasetInfo]:
    """The children of a data folder that hold shards. One that cannot be read holds none."""
    with suppress(OSError):
        for folder in sorted(data.iterdir()) if data else []:
            with suppress(OSError):
                if folder.name.isprintable() and _files(folder)["train"]:
                    yield _describe(folder, identity(folder))


@lru_cache(maxsize=256)
def _describe(folder: Path, shards: str) -> DatasetInfo:
    sizes, fault = dict.fromkeys(SPLITS.values(), 0), None
    try:
        sizes = {name: sum(s.count for s in each) for name, each in open_folder(folder).items()}
    except DataUnavailable as error:
        fault = str(error).replace(str(folder), folder.name)
    return DatasetInfo(
        name=SHARDS + folder.name,
        summary="Tokens in a worker's data folder.",
        task="language",
        shape=(),
        outputs=GPT2_VOCABULARY,
        train_size=sizes["train"],
        validation_size=sizes["validation"],
        test_size=sizes["test"],
        tokenized=True,
        shards=shards,
        fault=fault,
    )


def _files(folder: Path) -> dict[str, list[Path]]:
    state = folder.stat()
    return _listed(folder, (state.st_mtime_ns, state.st_size))


@lru_cache(maxsize=4096)
def _listed(folder: Path, _state: tuple[int, int]) -> dict[str, list[Path]]:
    """Kept until the folder changes: workers look every second, also at a million images."""
    paths = sorted(folder.glob("[!.]*.bin"))
    return {
        split: [p for p in paths if p.stem == word or f"_{word}_" in f"_{p.stem}"]
        for word, split in SPLITS.items()
    }
