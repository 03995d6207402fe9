"""Text that stays on disk, as torch Datasets."""

from collections.abc import Sequence

import torch
from torch.utils.data import Dataset

from optbench.datasets.corpus import Corpus
from optbench.datasets.tokens import Windows
from optbench.problems.examples import Batch
from optbench.spec.catalog.models import DataShape
from optbench.spec.runs import ModelWorkload


class TokenWindows(Dataset[Batch]):
    """An example's targets are its inputs, one token on. A whole batch is read at once."""

    def __init__(self, windows: Windows) -> None:
        self._windows = windows

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, index: int) -> Batch:
        return Batch(*(part[0] for part in self.__getitems__([index])))

    def __getitems__(self, rows: list[int]) -> Batch:
        tokens = torch.from_numpy(self._windows.take(rows))
        return Batch(tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous())


class TokenData:
    def __init__(self, corpus: Corpus, vocabulary: int, device: torch.device) -> None:
        self._corpus, self.device = corpus, device
        self.shape = DataShape("language", (corpus.train.context,), vocabulary)

    def splits(self, workload: ModelWorkload, dtype: torch.dtype) -> Sequence[TokenWindows]:
        return [*map(TokenWindows, self._corpus)]

    @staticmethod
    def collate(batch: object) -> object:
        return batch
