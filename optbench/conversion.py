"""An upload is converted in a process of its own.

A table takes many times its size while it is read. If that is more than the machine has, or a
damaged file crashes a reader, it must not be the server that dies.
"""

import pickle
import subprocess
import sys
from pathlib import Path

from optbench.spec.catalog.datasets import DatasetInfo, UploadOptions
from optbench.spec.errors import SpecError


def convert_apart(
    source: Path, target: Path, name: str, options: UploadOptions, max_bytes: int
) -> DatasetInfo:
    """As `optbench.datasets.uploads.convert`."""
    ended = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((source, target, name, options, max_bytes)),
        stdout=subprocess.PIPE,
        check=False,
    )
    if ended.returncode:
        raise SpecError(
            "file",
            "reading it crashed: it is damaged, or too large for the server's memory; "
            "save it again, or use less data",
        )
    outcome: DatasetInfo | Exception = pickle.loads(ended.stdout)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _answer() -> DatasetInfo | Exception:
    from optbench.datasets.uploads import convert

    try:
        return convert(*pickle.load(sys.stdin.buffer))
    except (SpecError, OSError) as error:
        return error


if __name__ == "__main__":
    pickle.dump(_answer(), sys.stdout.buffer)
