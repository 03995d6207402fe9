import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.training.networks import network
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.catalog.models import MODELS, DataShape
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan
from optbench.spec.stacking import best_shape

small = st.integers(1, 5)
images = st.tuples(small, *[st.integers(4, 10).map(lambda n: 4 * n)] * 2)
transformer = {"layers": small, "width": small.map(lambda n: 2 * n), "heads": st.just(2)}
OPTIONS = {
    "mlp": {"hidden": st.lists(small, min_size=1, max_size=3)},
    "autoencoder": {"hidden": st.lists(small, min_size=1, max_size=3)},
    "resnet18": {"first_stride": st.integers(1, 2)},
    "resnet50": {"first_stride": st.integers(1, 2)},
    "gpt": transformer,
    "vit": transformer | {"patch": st.sampled_from([1, 2, 4])},
}
CHECKED_ELSEWHERE = {"airbench", "binary_logistic", "lm"}  # in tests/problems


def first_run(workload):
    return make_plan({"workload": workload, "optimizers": ["adam"]}, Catalog(), Limits())[1][0].spec


@given(
    name=st.sampled_from(sorted(MODELS.keys() - CHECKED_ELSEWHERE)),
    image=images,
    outputs=small,
    data=st.data(),
)
def test_the_formula_counts_what_torch_builds(name, image, outputs, data):
    options = data.draw(st.fixed_dictionaries(OPTIONS.get(name, {})))
    shape = image[1:2] if name == "gpt" else image
    with torch.device("meta"):
        expected = sum(p.numel() for p in network(name, shape, outputs, **options).parameters())

    counted = (
        MODELS[name].options(**options).parameters(DataShape("classification", shape, outputs))
    )

    assert counted == expected


@pytest.mark.parametrize(
    ("model", "dataset", "mend"),
    [
        ("lenet", "digits", "at least 16×16"),
        ("resnet18", "diabetes", "needs images"),
        ("mlp", "tiny_shakespeare", "use lm or gpt"),
        ("gpt", "digits", "needs text"),
        ("logistic", "diabetes", "use linear"),
        ("linear", "digits", "use logistic"),
        ({"name": "vit", "patch": 3}, "digits", "must divide"),
        ({"name": "vit", "heads": 5}, "digits", "multiple of heads"),
        ({"name": "mlp", "hidden": [10**9]}, "digits", "hidden"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_with_the_mend(model, dataset, mend):
    with pytest.raises(SpecError, match=mend):
        first_run({"model": model, "dataset": dataset})


@pytest.mark.parametrize(
    ("function", "start", "mend"),
    [
        ("rosenbrock", [1], "needs 2 to"),
        ({"name": "quadratic", "dimension": 3}, [1, 2], "needs 3 coordinates"),
        ({"expression": "x*y"}, [1], r"needs 2 coordinates \(x, y\)"),
    ],
)
def test_a_start_of_the_wrong_length_is_refused(function, start, mend):
    with pytest.raises(SpecError, match=mend):
        first_run({"function": function, "start": start})


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_small_models_are_stacked_wider_than_large_ones_and_timed_ones_train_alone(device):
    lenet, resnet = (first_run({"model": m, "dataset": "cifar10"}) for m in ("lenet", "resnet50"))

    assert best_shape(lenet, device).width >= 8
    assert best_shape(resnet, device).width == {"cpu": 1, "cuda": 11}[device]
    assert best_shape(lenet.model_copy(update={"timing": True}), device).width == 1
