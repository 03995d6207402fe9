"""Refusals that name the field and the mend."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from optbench.spec.axes.dialects import respelling

MOST_FAULTS = 10


class Fault(NamedTuple):
    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class SpecError(Exception):
    """Input that cannot be accepted: a 422 over HTTP, exit status 2 on the command line."""

    def __init__(self, field: str, message: str, *others: Fault) -> None:
        super().__init__(field, message, *others)
        self.faults = [Fault(field, message), *others][:MOST_FAULTS]

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


def field_path(*parts: str | int) -> str:
    """`("optimizers", 0, "lr")` as `optimizers[0].lr`."""
    joined = "".join(
        f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts if part != ""
    )
    return joined.replace(".[", "[").removeprefix(".")


@contextmanager
def within(*path: str | int) -> Iterator[None]:
    """Report what goes wrong in the block as faults of the field at `path`."""
    try:
        yield
    except ValidationError as error:
        faults = [
            Fault(field_path(*path, *each["loc"]), _message(each))
            for each in error.errors(include_url=False)[:MOST_FAULTS]
        ]
        raise SpecError(*faults[0], *faults[1:]) from None
    except SpecError as error:
        faults = [Fault(field_path(*path, field), message) for field, message in error.faults]
        raise type(error)(*faults[0], *faults[1:]) from None


def _message(error: ErrorDetails) -> str:
    wanted_number = error["type"].startswith(("float_", "int_"))
    mend = respelling(error["input"]) if wanted_number else None
    return mend or error["msg"].removeprefix("Value error, ")


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that is not among `known`, with the nearest one that is."""
    name, choices = name[:80], sorted(known)
    spellings = {choice.lower(): choice for choice in choices}
    if "lr" in spellings:
        spellings["learning_rate"] = "lr"
    if nearest := get_close_matches(name.lower(), spellings, n=1):
        return f"unknown {kind} {name!r}; did you mean {spellings[nearest[0]]!r}?"
    return f"unknown {kind} {name!r}; " + (
        f"choose from {', '.join(choices)}" if choices else "remove it"
    )
