import pytest
import torch

from optbench.engine import widths
from optbench.engine.stack import Stack
from optbench.engine.widths import Footprint, TooWide, footprint_of, widest
from tests.engine.stacks import resources, runs_of, small, stack_of

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("footprint", "width"),
    [
        (Footprint(seconds=0.02, bytes=2**20, weights=1000), 8),  # 12 would take a quarter second
        (Footprint(seconds=1e-4, bytes=200 * 2**20, weights=1000), 4),  # 5 would fill a gibibyte
        (Footprint(seconds=1e-4, bytes=2**20, weights=2**19), 2),
        (Footprint(seconds=3, bytes=2**20, weights=1000), 1),
    ],
)
def test_time_memory_or_the_cache_limits_a_stacks_width(footprint, width):
    assert widest(footprint, CPU) == width


def test_a_footprint_counts_what_a_pass_keeps_for_its_backward_half():
    def measured(batch_size):
        workload = small({"name": "mlp", "hidden": [1000]}, "numbers", batch_size=batch_size)
        return footprint_of(
            stack_of(runs_of(workload, ["sgd"]), accelerated=False).training.runs[0]
        )

    few, many = measured(10), measured(60)
    assert few.weights == many.weights == 6 * 1000 + 1001 * 2
    hidden = 50 * 1000 * 4
    assert 2 * hidden <= many.bytes - few.bytes < 2.1 * hidden


def test_a_plugin_model_stacks_as_far_as_its_measured_memory_allows(monkeypatch):
    runs, footprints = runs_of(small("odd"), [{"name": "sgd", "lr": [0.1, 0.2, 0.3]}]), {}
    monkeypatch.setitem(widths.LONGEST_STEP_SECONDS, "cpu", 1000)
    Stack(runs, "cpu", resources(), 1, footprints=footprints)
    (footprint,) = footprints.values()
    monkeypatch.setattr(widths, "HOST_BYTES", 2.5 * footprint.bytes)
    with pytest.raises(TooWide) as refusal:
        Stack(runs, "cpu", resources(), 1, footprints=footprints)
    assert refusal.value.width == 2
