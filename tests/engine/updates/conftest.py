from pathlib import Path

import pytest
import torch

from optbench.plugins import Registry
from tests.engine.updates.bench import Bench


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    plugins = Registry.load([Path(__file__).with_name("odd_plugins.py")])
    assert not plugins.describe().broken
    return Bench(tmp_path_factory.mktemp("updates"), plugins)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)
