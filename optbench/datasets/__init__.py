"""Find, download, verify and read data, as numpy arrays."""

from optbench.datasets.files import DataUnavailable, Folders
from optbench.datasets.raw import RawData, Split
from optbench.datasets.splits import Data, load

__all__ = ["Data", "DataUnavailable", "Folders", "RawData", "Split", "load"]
