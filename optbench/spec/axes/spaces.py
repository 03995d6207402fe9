"""What tuning may draw a hyperparameter from."""

from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from optbench.spec.fields import Positive, Real, Strict


class _Range(Strict):
    @property
    def bounds(self) -> tuple[float, float]:
        [(_, (low, high))] = self  # its one field
        return low, high

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.bounds[0] >= self.bounds[1]:
            raise ValueError("give the low end first, then a higher one")
        return self


class Uniform(_Range):
    uniform: tuple[Real, Real]


class LogUniform(_Range):
    log_uniform: tuple[Positive, Positive]


class Choice(Strict):
    values: Annotated[list[JsonValue], Field(min_length=1)]


Range = Uniform | LogUniform
Axis = Range | Choice
# Keyed by hyperparameter; a nested field is dotted, as in `schedule.warmup_fraction`.
Space = dict[str, Axis]
