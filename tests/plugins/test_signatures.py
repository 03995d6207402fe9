import enum
import math
from typing import Optional

import pytest
import torch

from optbench.plugins.signatures import Signature
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.catalog.plugins import PluginEntry, Plugins


class Mode(enum.Enum):
    FAST = "fast"
    EXACT = "exact"


def factory(
    params,
    needed,
    lr=1e-3,
    decay=0,
    period=5,
    rank: int = 4,
    betas=(0.9, 0.99),
    shape: "tuple[int, ...] | None" = None,
    floor: Optional[float] = None,  # noqa: UP045
    scale: float | str = "auto",
    cap=math.inf,
    dtype=torch.float32,
    mode=Mode.FAST,
    *,
    clip=False,
):
    return locals()


def through_a_spec(target, **values):
    """Validate as the service does, store as JSON, and call as the trainer does."""
    signature = Signature.of(target)
    entry = PluginEntry(name="x", source="hash", options=signature.schema())
    model = Catalog.of([Plugins(optimizers=[entry])]).optimizers["x"].hyperparameters
    return signature([torch.ones(1)], **model(**values).model_dump(mode="json"))


def test_defaults_reach_the_factory_as_it_wrote_them():
    arguments = through_a_spec(factory, needed=1)
    assert repr(arguments) == repr(factory([torch.ones(1)], 1))


@pytest.mark.parametrize(
    ("name", "typed", "received"),
    [
        ("decay", 0.5, 0.5),
        ("period", 7, 7),
        ("lr", 1, 1.0),
        ("betas", [0.5, 0.6], (0.5, 0.6)),
        ("shape", [2, 3], (2, 3)),
        ("floor", 0.1, 0.1),
        ("scale", 2.5, 2.5),
        ("cap", 3.5, 3.5),
        ("mode", "exact", Mode.EXACT),
        ("clip", True, True),
    ],
)
def test_a_value_arrives_in_the_type_that_the_factory_expects(name, typed, received):
    assert repr(through_a_spec(factory, needed=1, **{name: typed})[name]) == repr(received)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "needed"),
        ({"needed": 1, "rank": 1.5}, "integer"),
        ({"needed": 1, "lr": "fast"}, "number"),
        ({"needed": 1, "bettas": [0.5, 0.6]}, "did you mean 'betas'"),
    ],
)
def test_bad_values_are_refused_before_anything_runs(values, message):
    with pytest.raises(ValueError, match=message):
        through_a_spec(factory, **values)


def test_kwargs_are_followed_into_the_parent_class():
    class Child(torch.optim.Adam):
        def __init__(self, params, extra=1.0, **kwargs):
            super().__init__(params, eps=0.1, **kwargs)

    defaults = through_a_spec(Child, betas=[0.5, 0.6]).defaults
    assert (defaults["betas"], defaults["eps"]) == ((0.5, 0.6), 0.1)
    with pytest.raises(ValueError, match="did you mean 'weight_decay'"):
        through_a_spec(Child, weight_decy=0.1)


def test_kwargs_that_lead_nowhere_known_accept_anything():
    assert through_a_spec(lambda params, **kwargs: kwargs, anything=1) == {"anything": 1}
