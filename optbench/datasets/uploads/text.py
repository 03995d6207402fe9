"""Plain text, for language modelling."""

import unicodedata
from pathlib import Path

from optbench.datasets.raw import TOKENS_PER_TEST_TOKEN, RawData
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.errors import SpecError, within

NOT_UTF8 = "is not UTF-8 text; save it as UTF-8, or give its real format"


def read(source: Path, options: UploadOptions) -> RawData:
    if options.task not in (None, "language"):
        raise SpecError("task", "plain text is for language modelling; for a table, use format csv")
    try:
        text = source.read_text(encoding="utf-8-sig").rstrip() + "\n"
    except UnicodeDecodeError:
        raise SpecError("file", NOT_UTF8) from None
    if "\0" in text:
        raise SpecError("file", NOT_UTF8)
    if len(text) <= TOKENS_PER_TEST_TOKEN:
        raise SpecError("file", "is too short to both train and test on")
    with within("file"):
        return RawData.from_text(unicodedata.normalize("NFC", text))
