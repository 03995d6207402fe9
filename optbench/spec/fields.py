"""The building blocks of every spec model."""

import hashlib
import json
import re
from functools import lru_cache
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    model_validator,
)
from pydantic_core import PydanticCustomError, ValidationError

from optbench.spec.errors import unknown


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _refuse_control(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError("must be one line, with no control characters")
    return text


# Constraints come before the validator, so that they reach the JSON Schema.
NotBoolean = BeforeValidator(_refuse_boolean)
Real = Annotated[float, NotBoolean]
Positive = Annotated[float, Field(gt=0), NotBoolean]
NonNegative = Annotated[float, Field(ge=0), NotBoolean]
Fraction = Annotated[float, Field(ge=0, lt=1), NotBoolean]
Whole = Annotated[int, Field(ge=0, lt=2**53), NotBoolean]
Count = Annotated[int, Field(ge=1, lt=2**53), NotBoolean]
Text = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=200),
    AfterValidator(_refuse_control),
]

Options = dict[str, JsonValue]


class Strict(BaseModel):
    """Frozen input that refuses NaN, infinity and unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _hint_at_typos(cls, data: Any) -> Any:
        if isinstance(data, dict) and cls.model_config["extra"] == "forbid":
            fields = cls.model_fields
            for key in data:
                if key not in fields:
                    name = str(key)[:80]
                    raise ValidationError.from_exception_data(
                        cls.__name__, [{"type": _typo(cls, name), "loc": (name,), "input": None}]
                    )
        return data


@lru_cache(maxsize=64)
def _typo(model: type[BaseModel], name: str) -> PydanticCustomError:
    """Cached, because a union tries each member: every valid workload is one member's typo."""
    hint = unknown("field", name, model.model_fields)
    return PydanticCustomError("unknown_field", "{hint}", {"hint": hint})


class Named(Strict):
    """A catalogue name with its options beside it: `{name: mlp, hidden: [64]}`, or just `mlp`."""

    model_config = ConfigDict(extra="allow")

    name: Text

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}


def unwritten(default: Any) -> Any:
    """A field that is left out at its default, so that adding it changes no stored run's key."""
    return Field(default, exclude_if=lambda value: value == default)


def digest(value: Any) -> str:
    """A short hash of JSON data that ignores the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
