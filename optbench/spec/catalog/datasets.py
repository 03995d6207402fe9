"""The built-in data sets, as far as a spec needs to know them."""

import codecs
import io
from typing import Annotated, Literal

from pydantic import Field, field_validator

from optbench.spec.errors import SpecError, within
from optbench.spec.fields import Count, Fraction, Named, NotBoolean, Strict, Text, Whole, unwritten
from optbench.spec.suffixes import format_by_suffix

# `reconstruction` is never a data set's own task: an autoencoder makes it of any inputs.
Task = Literal["classification", "regression", "language", "reconstruction"]
DataTask = Literal["classification", "regression", "language"]
UploadFormat = Literal["npz", "csv", "parquet", "libsvm", "text"]

DEFAULT_CONTEXT = 64
DEFAULT_VALIDATION = 0.1
DEFAULT_SHIFT = 4
SHARDS = "shards:"
"""Starts the name of a folder of tokens on a worker. No upload can have such a name."""
GPT2_VOCABULARY = 50_304  # 50,257, padded to a multiple of 128
FINEWEB, FINEWEB_SHARD = "fineweb", 10**8
VALIDATION_TOKENS = 10_485_760
FORMATS: dict[str, UploadFormat] = {
    ".npz": "npz",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".txt": "text",
    ".md": "text",
}


class DatasetOptions(Strict):
    """What a spec may set beside a data set's name."""

    train_size: Count | None = None
    """Examples to take from the training set, validation included. By default, all."""
    test_size: Whole | None = None
    """Examples to take from the test set. By default, all. 0 holds none out."""
    validation: Fraction | None = None
    """The share of `train_size` that is held out. By default 0.1, or the set's own split."""
    validation_size: Count | None = None
    """Examples to take from a set's own validation split. By default, all."""
    augment: bool | None = None
    """Random crops and flips, for images. By default, only for CIFAR."""
    shift: Annotated[int, Field(ge=0, le=16), NotBoolean] = DEFAULT_SHIFT
    """With `augment`, the most pixels that a crop moves an image by."""
    standardize: bool | None = None
    """Give each feature or channel mean 0 and deviation 1. By default, unless the set is sparse."""
    context: Count | None = None
    """For text, the tokens in one example. By default, 64."""
    vocabulary: Annotated[int, Field(ge=2, le=2**16), NotBoolean] | None = None
    """For `shards`, one more than the largest token. By default, GPT-2's 50,304."""


class UploadOptions(Strict):
    """How to read a user's file."""

    format: UploadFormat
    task: DataTask | None = None
    """Needed only where the targets could be either classes or quantities."""
    target: Text | None = None
    """The column to predict. By default, the one named target or label."""
    ignore: tuple[Text, ...] = ()
    """Columns or arrays to leave out, such as an identifier."""
    keep: tuple[Text, ...] = ()
    """Columns that are real features, even though they look like identifiers."""
    categorical: tuple[Text, ...] = ()
    """Columns whose values are names, even though they look like numbers."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a CSV file. Needed only where its numbers can be read both ways."""
    header: bool | None = None
    """False for a CSV file without a header row. Its columns are then called 1, 2, 3 and so on."""
    encoding: Text | None = None
    """Of a CSV or text file that is not UTF-8, such as cp1252 or utf-16."""
    vocabulary: Annotated[int, Field(ge=512, le=2**16), NotBoolean] | None = None
    """For text, how many subwords to fit. By default, each character is a token."""

    @field_validator("encoding")
    @classmethod
    def _text_encoding(cls, name: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), name or "utf-8")
        except LookupError:
            raise ValueError("is no text encoding; give one such as cp1252 or utf-16") from None
        # The default reads UTF-8 with or without a byte-order mark.
        return None if name is None or codecs.lookup(name).name == "utf-8" else name

    @staticmethod
    def format_of(file_name: str) -> UploadFormat:
        """The format that a file's name stands for."""
        return format_by_suffix(file_name, FORMATS)


class DatasetChoice(Strict):
    """A data set as one workload uses it."""

    name: str
    source: str | None = None
    """The hash of the plugin that defines it."""
    content: str | None = None
    """The hash of an upload's content."""
    shards: str | None = unwritten(None)
    """What identifies the files of a folder of tokens."""
    train_size: Count
    """Examples taken from the training set, validation included."""
    test_size: Whole
    validation: Fraction = 0.1
    """The share of `train_size` that is held out."""
    own_validation: Whole = unwritten(0)
    """Examples taken from the set's own validation split, in place of that share."""
    augment: bool = False
    shift: Whole = unwritten(DEFAULT_SHIFT)
    standardize: bool = unwritten(True)
    context: Count | None = None
    """For text, the tokens in one example."""
    vocabulary: Count | None = unwritten(None)
    """Where the tokens are not characters. Such a set stays on disk."""

    @property
    def validation_size(self) -> int:
        return self.own_validation or self.train_size - self.fitted_size

    @property
    def fitted_size(self) -> int:
        """Examples that are really trained on."""
        return self.train_size - round(self.train_size * self.validation)

    def written(self) -> Named:
        """As a spec would write it."""
        fields = self.model_dump(exclude={"source", "content", "shards"}, exclude_none=True)
        if self.own_validation:
            del fields["validation"]
            fields["validation_size"] = fields.pop("own_validation")
        return Named(**fields)


class DatasetInfo(Strict):
    name: str
    summary: str = ""
    credit: str = ""
    task: Task
    shape: tuple[int, ...]
    """Of one input: (channels, height, width), (features,), or () for text."""
    outputs: int
    """Classes, regression targets, or the vocabulary."""
    train_size: int
    """Examples; for text, tokens."""
    test_size: int
    validation_size: int = unwritten(0)
    """Of its own validation split, if it has one."""
    test_is_drawn: bool = unwritten(False)
    """Whether optbench took the test set from the examples, so that they may train instead."""
    sparse: bool = unwritten(False)
    tokenized: bool = unwritten(False)
    """Whether its tokens are subwords, not characters."""
    target: str | None = unwritten(None)
    """The column of an uploaded table that is predicted."""
    features: list[str] = unwritten([])
    """The columns that it is predicted from."""
    rarest_class: str | None = unwritten(None)
    """Where in an uploaded file the least frequent target first stands."""
    augment: bool = False
    """Whether it is augmented by default."""
    source: str | None = None
    content: str | None = None
    shards: str | None = unwritten(None)
    fault: str | None = unwritten(None)
    """Why a folder of shards cannot be used."""

    def choose(self, asked: Named) -> DatasetChoice:
        """Check a spec's options, and fill in the rest. Raises SpecError."""
        with within():
            options = DatasetOptions.model_validate(asked.options)
        self._require_fit(options)
        context = (options.context or DEFAULT_CONTEXT) if self.task == "language" else None
        augment = self.augment if options.augment is None else options.augment
        tested = 0 if options.test_size == 0 else self.test_size
        examples = self.train_size + (self.test_size - tested if self.test_is_drawn else 0)
        share, own = self._validation(options, context)
        choice = DatasetChoice(
            name=self.name,
            source=self.source,
            content=self.content,
            shards=self.shards,
            train_size=self._size("train_size", options.train_size, examples, context),
            test_size=tested and self._size("test_size", options.test_size, tested, context),
            validation=share,
            own_validation=own,
            augment=augment,
            shift=options.shift if augment else DEFAULT_SHIFT,
            standardize=not self.sparse and options.standardize is not False,
            context=context,
            vocabulary=(options.vocabulary or self.outputs) if self.tokenized else None,
        )
        if choice.validation and not 0 < choice.validation_size < choice.train_size:
            raise SpecError(
                "validation",
                f"{choice.validation} of {choice.train_size} examples leaves none to "
                f"{'train' if choice.validation_size else 'validate'} on; "
                "use more examples or another share, or set it to 0",
            )
        return choice

    def input_shape(self, choice: DatasetChoice) -> tuple[int, ...]:
        return (choice.context,) if choice.context else self.shape

    def _require_fit(self, options: DatasetOptions) -> None:
        if self.fault:
            raise SpecError("", self.fault)
        is_text, is_images = self.task == "language", len(self.shape) == 3
        is_fixed = not self.shards and options.vocabulary not in (None, self.outputs)
        misfits = [
            ("augment", options.augment and not is_images, "holds no images to augment"),
            ("shift", options.shift != DEFAULT_SHIFT and not is_images, "holds no images"),
            ("context", options.context and not is_text, "is not text"),
            ("standardize", options.standardize is not None and is_text, "is text"),
            ("standardize", options.standardize and self.sparse, "would not stay sparse"),
            ("vocabulary", is_fixed, "has its own; subwords are fitted when a `file` is uploaded"),
            ("validation", options.validation and self.tokenized, "is split already"),
            ("test_size", options.test_size and not self.test_size, "has no test set"),
        ]
        for field, is_wrong, reason in misfits:
            if is_wrong:
                raise SpecError(field, f"{self.name} {reason}; remove it")

    def _validation(self, options: DatasetOptions, context: int | None) -> tuple[float, int]:
        """The share of the training set, or else the examples of the set's own split."""
        if self.validation_size and options.validation is None:
            size = self._size(
                "validation_size", options.validation_size, self.validation_size, context
            )
            if context and not options.validation_size:
                size = min(size, max(1, VALIDATION_TOKENS // context))
            return 0.0, size
        if options.validation_size:
            mend = "remove `validation`" if self.validation_size else "this one has none"
            raise SpecError("validation_size", f"is for a set's own validation split; {mend}")
        default = 0.0 if self.tokenized else DEFAULT_VALIDATION
        return default if options.validation is None else options.validation, 0

    def _size(self, field: str, asked: int | None, held: int, context: int | None) -> int:
        # A window needs one token past its end, as its last target.
        most = (held - 1) // context if context else held
        if most < 1:
            shortest = min(filter(None, [self.train_size, self.validation_size, self.test_size]))
            raise SpecError("context", f"{self.name} is too short for it; use under {shortest:,}")
        if asked and asked > most:
            unit = f"windows of {context} tokens" if context else "examples"
            raise SpecError(field, f"{self.name} has only {most:,} such {unit}; ask for fewer")
        return asked or most


DATASETS = {
    info.name: info
    for info in [
        DatasetInfo(
            name="digits",
            summary="Handwritten digits, 8×8 in grey. Needs no download.",
            credit="Alpaydin and Kaynak 1998, CC BY 4.0",
            task="classification",
            shape=(1, 8, 8),
            outputs=10,
            train_size=1437,
            test_size=360,
            test_is_drawn=True,
        ),
        DatasetInfo(
            name="mnist",
            summary="Handwritten digits, 28×28 in grey.",
            credit="LeCun, Cortes and Burges 1998",
            task="classification",
            shape=(1, 28, 28),
            outputs=10,
            train_size=60_000,
            test_size=10_000,
        ),
        DatasetInfo(
            name="fashion_mnist",
            summary="Ten kinds of clothing, 28×28 in grey.",
            credit="Xiao, Rasul and Vollgraf 2017, MIT licence",
            task="classification",
            shape=(1, 28, 28),
            outputs=10,
            train_size=60_000,
            test_size=10_000,
        ),
        DatasetInfo(
            name="cifar10",
            summary="Photographs in 10 classes, 32×32 in colour.",
            credit="Krizhevsky 2009",
            task="classification",
            shape=(3, 32, 32),
            outputs=10,
            train_size=50_000,
            test_size=10_000,
            augment=True,
        ),
        DatasetInfo(
            name="cifar100",
            summary="Photographs in 100 classes, 32×32 in colour.",
            credit="Krizhevsky 2009",
            task="classification",
            shape=(3, 32, 32),
            outputs=100,
            train_size=50_000,
            test_size=10_000,
            augment=True,
        ),
        DatasetInfo(
            name="diabetes",
            summary="A year's progress of the disease, from ten measurements. Needs no download.",
            credit="Efron, Hastie, Johnstone and Tibshirani 2004",
            task="regression",
            shape=(10,),
            outputs=1,
            train_size=353,
            test_size=89,
            test_is_drawn=True,
        ),
        DatasetInfo(
            name="breast_cancer",
            summary="Malignant or benign, from 30 measurements of cell nuclei. Needs no download.",
            credit="Wolberg, Street and Mangasarian 1995, CC BY 4.0",
            task="classification",
            shape=(30,),
            outputs=2,
            train_size=455,
            test_size=114,
            test_is_drawn=True,
        ),
        DatasetInfo(
            name="tiny_shakespeare",
            summary="A megabyte of Shakespeare's plays, predicted a character at a time.",
            credit="Karpathy 2015 (char-rnn), MIT licence",
            task="language",
            shape=(),
            outputs=65,
            train_size=1_003_854,
            test_size=111_540,
        ),
        DatasetInfo(
            name=FINEWEB,
            summary="Ten billion GPT-2 tokens of web pages. Only what a budget needs is fetched.",
            credit="Penedo and others 2024, ODC-By 1.0; as sharded for modded-nanogpt",
            task="language",
            shape=(),
            outputs=GPT2_VOCABULARY,
            train_size=103 * FINEWEB_SHARD,
            validation_size=FINEWEB_SHARD,
            test_size=0,
            tokenized=True,
        ),
    ]
}
