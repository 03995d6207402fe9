"""Calls to an fsspec store that give up on a silent server.

The libraries' own timeouts multiply with their retries to minutes, and do not cover an upload
that the server has stopped reading.
"""

import asyncio
from typing import Any

from fsspec import AbstractFileSystem, Callback
from fsspec.asyn import sync

# A stopping worker may meet it three times, and has two minutes.
SILENCE_SECONDS = 25

# Progress shows only when a part has arrived, so S3's default parts of 50 MB would look silent.
_S3_PARTS = {"chunksize": 5 * 2**20, "max_concurrency": 2}


def ask(
    files: AbstractFileSystem, method: str, *arguments: Any, requests: int = 1, **options: Any
) -> Any:
    """As `files.method(*arguments)`. A transfer may take any time while it makes progress."""
    if not files.async_impl:
        return getattr(files, method)(*arguments, **options)

    async def attempt() -> Any:
        try:
            async with asyncio.timeout(requests * SILENCE_SECONDS) as deadline:
                watch = _watching(files, deadline) if method in ("put_file", "get_file") else {}
                return await getattr(files, f"_{method}")(*arguments, **options, **watch)
        except TimeoutError:
            raise ConnectionError(f"the store was silent for {SILENCE_SECONDS} s") from None

    return sync(files.loop, attempt)


def _watching(files: AbstractFileSystem, deadline: asyncio.Timeout) -> dict[str, Any]:
    def extend(*_: Any, **__: Any) -> None:
        deadline.reschedule(asyncio.get_running_loop().time() + SILENCE_SECONDS)

    parts = _S3_PARTS if "s3" in files.protocol else {}
    return {"callback": Callback(hooks={"extend": extend}), **parts}
