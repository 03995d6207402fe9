"""A whole data set in memory, before a workload takes its share of it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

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
    inputs: Any
    """An array, or for a wide set, scipy's `csr_array`."""
    targets: Array

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.inputs, np.ndarray)

    @property
    def arrays(self) -> dict[str, Array]:
        """All that it holds, as plain arrays."""
        if not self.is_sparse:
            return {"inputs": self.inputs, "targets": self.targets}
        parts = "data", "indices", "indptr", "shape"
        return {p: np.asarray(getattr(self.inputs, p)) for p in parts} | {"targets": self.targets}

    def __len__(self) -> int:
        return int(self.inputs.shape[0])

    def __getitem__(self, rows: slice | Array) -> "Split":
        return Split(self.inputs[rows], self.targets[rows])

    def __add__(self, other: "Split") -> "Split":
        inputs, targets = [self.inputs, other.inputs], np.concatenate([self.targets, other.targets])
        if not self.is_sparse:
            return Split(np.concatenate(inputs), targets)
        from scipy.sparse import vstack

        return Split(vstack(inputs), targets)

    def shuffle(self) -> "Split":
        """The examples in a mixed order that depends only on their number. Arrays mix in place."""
        # Unlike Generator's, RandomState's stream is the same in every numpy release.
        if self.is_sparse:
            return self[np.random.RandomState(0).permutation(len(self))]
        for array in self.inputs, self.targets:
            np.random.RandomState(0).shuffle(_as_records(array))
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
    validation: Split | None = None
    """The set's own. Without one, a workload takes a share of `train`."""
    facts: dict[str, Any] = field(default_factory=dict)
    """What its reader learned, as fields of `DatasetInfo`."""

    @classmethod
    def from_arrays(
        cls,
        train: Pair,
        test: Pair | None = None,
        task: DataTask | None = None,
        validation: Pair | None = None,
    ) -> Self:
        """Check and copy `(inputs, targets)`. Without `test`, a fifth is held out."""
        pairs = {}
        for name, pair in ("train", train), ("test", test), ("validation", validation):
            if pair is not None or name == "train":
                with within(name):
                    pairs[name] = arrays.examples(pair)
                    arrays.require_alike(pairs[name], pairs["train"])
        return cls.from_checked(pairs, task)

    @classmethod
    def from_checked(cls, pairs: dict[str, tuple[Any, Array]], task: DataTask | None) -> Self:
        """From each split's inputs, which are taken over as they are, and (n, k) targets."""
        if task not in (None, "classification", "regression"):
            raise SpecError("task", "examples with targets are for classification or regression")
        inputs, targets = zip(*pairs.values(), strict=True)
        task, outputs, encoded = arrays.encode_targets(np.concatenate(targets), task)
        parts = np.split(encoded, np.cumsum([len(each) for each in targets[:-1]], dtype=int))
        splits = {
            name: Split(x, y).shuffle() for name, x, y in zip(pairs, inputs, parts, strict=True)
        }
        if is_drawn := "test" not in splits:
            splits["train"], splits["test"] = _hold_out(splits["train"], EXAMPLES_PER_TEST_EXAMPLE)
        raw = cls(splits["train"], splits["test"], task, outputs, splits.get("validation"))
        return raw.knowing(test_is_drawn=is_drawn)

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

    @property
    def splits(self) -> dict[str, Split]:
        own = {"validation": self.validation} if self.validation else {}
        return {"train": self.train, "test": self.test, **own}

    def knowing(self, **facts: Any) -> Self:
        return replace(self, facts=self.facts | facts)

    def describe(self, name: str) -> DatasetInfo:
        return DatasetInfo(
            name=name,
            task=self.task,
            shape=self.train.inputs.shape[1:],
            outputs=self.outputs,
            train_size=len(self.train),
            test_size=len(self.test),
            validation_size=len(self.validation or ()),
            sparse=self.train.is_sparse,
            **self.facts,
        )


def _as_records(array: Array) -> Array:
    """The same memory with each row as one item, which numpy swaps far faster."""
    if not (array.size and array.flags.c_contiguous):
        return array
    return array.reshape(-1).view(f"V{array[0].nbytes}")


def _hold_out(whole: Split, one_in: int) -> tuple[Split, Split]:
    kept = len(whole) * (one_in - 1) // one_in
    if not kept:
        raise SpecError("", "one example is too few to both train and test on")
    return whole[:kept], whole[kept:]
