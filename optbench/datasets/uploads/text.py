"""Plain text, for language modelling."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from optbench.datasets.raw import TOKENS_PER_TEST_TOKEN, RawData
from optbench.datasets.uploads import subwords
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.errors import SpecError, within

DELIMITERS = ",;\t|"
HEAD_CHARACTERS = 2**19
FEWEST_ROWS = 3


@contextmanager
def opened(source: Path, encoding: str | None) -> Iterator[TextIO]:
    try:
        with source.open(encoding=encoding or "utf-8-sig") as file:
            yield file
    except UnicodeError:
        raise _misread(encoding) from None


def _misread(encoding: str | None) -> SpecError:
    return SpecError(
        "file",
        f"is not {encoding or 'UTF-8'} text; give its `encoding`, such as cp1252 or utf-16, "
        "or its real `format`",
    )


def read(source: Path, options: UploadOptions) -> RawData:
    if options.task not in (None, "language"):
        raise SpecError("task", "plain text is for language modelling; for a table, use format csv")
    with opened(source, options.encoding) as file:
        text = file.read().rstrip() + "\n"
    if "\0" in text:
        raise _misread(options.encoding)
    if len(text) <= TOKENS_PER_TEST_TOKEN:
        raise SpecError("file", "is too short to both train and test on")
    if not options.task and _holds_records(text[:HEAD_CHARACTERS]):
        raise SpecError(
            "format",
            "this file holds rows of data, not prose; give `format: libsvm` or `format: csv`, "
            "or to model its characters, `task: language`",
        )
    text = unicodedata.normalize("NFC", text)
    if options.vocabulary:
        return subwords.tokenize(text, options.vocabulary)
    with within("file"):
        return RawData.from_text(text)


def _holds_records(head: str) -> bool:
    """Whether it is mostly digits, or nearly all of its lines have the same number of cells."""
    lines = [line for line in head.splitlines() if line.strip()]
    widths = Counter((each, line.count(each)) for line in lines for each in DELIMITERS)
    even = max((count for (_, cuts), count in widths.items() if cuts), default=0)
    digits, letters = sum(map(str.isdigit, head)), sum(map(str.isalpha, head))
    return digits > letters or even >= max(FEWEST_ROWS, 0.9 * len(lines))
