"""Learning-rate schedules."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from optbench.spec.fields import Fraction, NotBoolean, Strict, Whole, unwritten

Factor = Annotated[float, Field(ge=0, le=1), NotBoolean]


class Schedule(Strict):
    """A factor on the rate: a linear warm-up, then the named decay down to `final_factor`."""

    name: Literal["constant", "cosine", "linear", "step", "wsd"]
    warmup_fraction: Fraction | None = None
    """The warm-up, as a share of all steps."""
    warmup_steps: Whole | None = None
    """The warm-up, in steps."""
    final_factor: Factor = 0.0
    """Where `cosine`, `linear` and `wsd` end, and the least that `step` falls to."""
    milestones: Annotated[tuple[Fraction, ...], Field(max_length=100)] = (0.5, 0.75)
    """For `step`: the shares of all steps after which the rate drops."""
    gamma: Factor = 0.1
    """For `step`: the factor of each drop."""
    decay_fraction: Annotated[float, Field(gt=0, le=1), NotBoolean] = unwritten(0.2)
    """For `wsd`, which stays level until then: the last share of all steps, where it falls."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _every_field_counts(self) -> Self:
        if self.warmup_fraction is not None and self.warmup_steps is not None:
            raise ValueError("give warmup_fraction or warmup_steps, not both")
        if self.name == "constant" and self.final_factor:
            raise ValueError("a constant schedule has no final_factor; choose cosine or linear")
        for name, own in {"milestones": "step", "gamma": "step", "decay_fraction": "wsd"}.items():
            if self.name != own and getattr(self, name) != Schedule.model_fields[name].default:
                raise ValueError(
                    f"{name} belongs to the {own} schedule; remove it, or choose {own}"
                )
        return self

    def warmup(self, steps: int) -> int:
        """The warm-up's length in a run of `steps`."""
        return self.warmup_steps or round((self.warmup_fraction or 0) * steps)

    def decay_start(self, steps: int) -> float:
        """How many steps pass before the factor starts to fall."""
        level = steps * (1 - self.decay_fraction) if self.name == "wsd" else 0
        return max(self.warmup(steps), level)
