"""A whole data set in memory, before a workload takes its share of it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from optbench.datasets import arrays
from optbench.datasets.arrays import Array
from optbench.spec.catalog.datasets import DatasetInfo, DataTask
from optbench.spec.errors import SpecError, within

Pair = tuple[ArrayLike, ArrayLike]

EXAMPLES_PER_TEST_EXAMPLE = 5
TOKENS_PER_TEST_TOKEN = 10


@dataclass(frozen=True)
class Split:
    inputs: Array
    targets: Array

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: slice) -> "Split":
        return Split(self.inputs[rows], self.targets[rows])

    def shuffle(self) -> Self:
        """Put the examples in a mixed order, in place, that depends only on their number."""
        for array in self.inputs, self.targets:
            # Unlike Generator's, RandomState's stream is the same in every numpy release.
            np.random.RandomState(0).shuffle(array)
        return self


@dataclass(frozen=True)
class RawData:
    """Examples are already shuffled, so any leading part of a split is a fair sample of it.

    Text is the exception: a split's `inputs` are its tokens in order, and it has no targets.
    """

    train: Split
    test: Split
    task: DataTask
    outputs: int

    @classmethod
    def from_arrays(
        cls, train: Pair, test: Pair | None = None, task: DataTask | None = None
    ) -> Self:
        """Check and copy `(inputs, targets)`. Without `test`, a fifth is held out."""
        if task not in (None, "classification", "regression"):
            raise SpecError("task", "arrays of examples are for classification or regression")
        pairs = {"train": train} if test is None else {"train": train, "test": test}
        inputs, targets = [], []
        for name, pair in pairs.items():
            with within(name):
                checked_inputs, checked_targets = arrays.examples(pair)
            inputs.append(checked_inputs)
            targets.append(checked_targets)
        arrays.require_alike(inputs, targets)
        task, outputs, encoded = arrays.encode_targets(np.concatenate(targets), task)
        parts = np.split(encoded, [len(inputs[0])])
        splits = [Split(*pair).shuffle() for pair in zip(inputs, parts, strict=False)]
        if test is None:
            return cls(*_hold_out(splits[0], EXAMPLES_PER_TEST_EXAMPLE), task, outputs)
        return cls(splits[0], splits[1], task, outputs)

    @classmethod
    def from_text(cls, text: str) -> Self:
        """One token for each character, numbered in Unicode order. The last tenth is held out."""
        alphabet = sorted(set(text))
        if len(alphabet) < 2:
            raise SpecError("", "the text needs at least two different characters")
        numbered = text.translate({ord(each): token for token, each in enumerate(alphabet)})
        if len(alphabet) <= 256:
            tokens = np.frombuffer(numbered.encode("latin-1"), np.uint8)
        else:
            tokens = np.frombuffer(numbered.encode("utf-32-le", "surrogatepass"), np.uint32)
        whole = Split(tokens, np.empty(0, np.int64))
        return cls(*_hold_out(whole, TOKENS_PER_TEST_TOKEN), "language", len(alphabet))

    def describe(self, name: str) -> DatasetInfo:
        return DatasetInfo(
            name=name,
            task=self.task,
            shape=self.train.inputs.shape[1:],
            outputs=self.outputs,
            train_size=len(self.train),
            test_size=len(self.test),
        )


def _hold_out(whole: Split, one_in: int) -> tuple[Split, Split]:
    kept = len(whole) * (one_in - 1) // one_in
    if not kept:
        raise SpecError("", "one example is too few to both train and test on")
    return whole[:kept], whole[kept:]
