"""The readers of the built-in data sets."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from optbench.datasets.arrays import Array
from optbench.datasets.files import DataUnavailable, Folders
from optbench.datasets.published import find
from optbench.datasets.raw import RawData
from optbench.datasets.sources import SOURCES


def read(name: str, folders: Folders) -> RawData:
    if name == "digits":
        table = _shipped("digits.csv.gz", ",").astype(np.uint8)
        return RawData.from_arrays((table[:, :-1].reshape(-1, 8, 8), table[:, -1]))
    if name == "diabetes":
        pair = _shipped("diabetes_data_raw.csv.gz"), _shipped("diabetes_target.csv.gz")
        return RawData.from_arrays(pair, task="regression")
    if name == "breast_cancer":
        table = _shipped("breast_cancer.csv", ",", skipped_rows=1)
        # In float64, so that its optimum is the one that other programs find.
        return RawData.from_checked({"train": (table[:, :-1].copy(), table[:, -1:])}, task=None)
    if raw := find(SOURCES[name], folders.roots, problems=[]):
        return raw
    from optbench.datasets.downloads import fetch  # slow to import, and seldom needed

    return fetch(name, SOURCES[name], folders)


def _shipped(file_name: str, delimiter: str | None = None, skipped_rows: int = 0) -> Array:
    """A table that comes with scikit-learn, which itself takes a second to import."""
    package = find_spec("sklearn")
    if package is None or package.origin is None:
        raise DataUnavailable("this data set comes with scikit-learn; install it")
    path = Path(package.origin).parent / "datasets" / "data" / file_name
    return np.loadtxt(path, delimiter=delimiter, skiprows=skipped_rows)
