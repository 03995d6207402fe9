"""A text as subword tokens, by byte-pair encoding that is fitted on its training part alone."""

import io
import re
from collections.abc import Iterator

import numpy as np
import sentencepiece

from optbench.datasets.raw import TOKENS_PER_TEST_TOKEN, RawData, Split
from optbench.datasets.tokens import TOKEN
from optbench.spec.errors import SpecError

# A stretch ends before white space where it can, since no token reaches across that place.
STRETCH = re.compile(r"(?s).{1,1000}(?=\s|\Z)|.{1,1000}")
FITTED_CHARACTERS = 8_000_000


def tokenize(text: str, vocabulary: int) -> RawData:
    """As for characters, the last tenth tests, and the last tenth of the rest validates."""
    test_start = len(text) - len(text) // TOKENS_PER_TEST_TOKEN
    train_end = test_start - test_start // TOKENS_PER_TEST_TOKEN
    encoder = fit(text[:train_end], vocabulary)
    train, validation, test = (
        Split(np.fromiter(_tokens(encoder, text[start:end]), TOKEN), np.empty(0, np.int64))
        for start, end in [(0, train_end), (train_end, test_start), (test_start, len(text))]
    )
    return RawData(train, test, "language", vocabulary, validation).knowing(tokenized=True)


def fit(text: str, vocabulary: int) -> sentencepiece.SentencePieceProcessor:
    """White space is kept as it is, and an unseen character is spelled in bytes."""
    sample = STRETCH.findall(text)[:: 1 + len(text) // FITTED_CHARACTERS]
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocabulary,
            hard_vocab_limit=False,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            add_dummy_prefix=False,
            user_defined_symbols=["\n"],
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError:
        kinds = f"{len(set(text)):,} different characters"
        raise SpecError("vocabulary", f"does not suit a text of {kinds}; give more") from None
    encoder = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    if len(encoder) < vocabulary:
        raise SpecError("vocabulary", f"this text has only {len(encoder):,} subwords; give fewer")
    return encoder


def _tokens(encoder: sentencepiece.SentencePieceProcessor, text: str) -> Iterator[int]:
    for stretch in STRETCH.finditer(text):
        yield from encoder.encode(stretch[0])
