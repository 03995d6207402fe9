"""The windows of tokens that one workload trains, validates and tests on."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from optbench.datasets import shards, stored
from optbench.datasets.files import DataUnavailable, Folders
from optbench.datasets.tokens import Shard, Windows
from optbench.spec.catalog.datasets import FINEWEB, SHARDS, DatasetChoice


class Corpus(NamedTuple):
    train: Windows
    validation: Windows
    test: Windows


def load_corpus(
    choice: DatasetChoice, folders: Folders, sign_of_life: Callable[[], object] = lambda: None
) -> Corpus:
    """For a choice with a `vocabulary`. The same for every seed. Raises DataUnavailable."""
    assert choice.context
    assert choice.vocabulary
    sizes = choice.train_size, choice.own_validation, choice.test_size
    windows = []
    try:
        held = _shards(choice, choice.context, folders, sign_of_life)
        for split, size in zip(Corpus._fields, sizes, strict=True):
            used = held[split] if size else []
            for shard in used:
                sign_of_life()
                shard.require_within(choice.vocabulary)
            # Part of a corpus is spread over all of it. FineWeb is mixed already.
            stride = (sum(shard.count for shard in used) - 1) // size if size else choice.context
            if stride < choice.context:
                raise DataUnavailable(
                    f"{choice.name} has fewer tokens than the job was planned for"
                )
            stride = choice.context if choice.name == FINEWEB else stride
            windows.append(Windows(used, choice.context, size, stride))
    except OSError as error:
        raise DataUnavailable(f"cannot read {choice.name}: {error}") from error
    return Corpus(*windows)


def _shards(
    choice: DatasetChoice, context: int, folders: Folders, sign_of_life: Callable[[], object]
) -> dict[str, list[Shard]]:
    if choice.content:
        return stored.token_shards(folders.uploads / f"{choice.content}.npz")
    if choice.shards:
        return shards.open_folder(_folder(choice, folders))
    from optbench.datasets import fineweb  # slow to import

    tokens = choice.train_size * context + 1, choice.own_validation * context
    return fineweb.fetch(*tokens, folders, sign_of_life)


def _folder(choice: DatasetChoice, folders: Folders) -> Path:
    """Only a folder that this worker lists: a name in a request is never a path."""
    name = choice.name.removeprefix(SHARDS)
    listed = {info.name: info.shards for info in shards.list_folders(folders.data)}
    if folders.data is None or listed.get(choice.name) != choice.shards:
        raise DataUnavailable(
            f"this worker's OPTBENCH_DATA_DIR lacks the shards {name!r} that the job was planned "
            "for. If they were changed, submit it again; to copy them, keep their times (rsync -a)"
        )
    return folders.data / name
