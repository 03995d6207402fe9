"""What matters in a Python traceback, which Python prints last."""

import re
from typing import NamedTuple

_START = "Traceback (most recent call last):\n"
_LINK = re.compile(r"\n\n(?:During handling of|The above exception).*\n\n")
_FRAME = re.compile(r'^  File ".*\n(?:  (?!File ").*\n)*', re.MULTILINE)
_CARETS = re.compile(r"^[ ~^]+\n", re.MULTILINE)


class Failure(NamedTuple):
    preface: str
    exception: str
    place: str
    """The innermost frame."""
    origin: str | None
    """The exception that began the chain, if there is one."""


def failure_of(error: str) -> Failure | None:
    """None for an error that holds no traceback."""
    chain = [frames[-1] for part in _LINK.split(error) if (frames := list(_FRAME.finditer(part)))]
    if not chain:
        return None
    exceptions = [frame.string[frame.end() :].strip() for frame in chain]
    preface = error.partition(_START)[0].strip() if _START in error else ""
    origin = exceptions[0] if len(chain) > 1 else None
    return Failure(preface, exceptions[-1], _CARETS.sub("", chain[-1][0]).rstrip(), origin)
