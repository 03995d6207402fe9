import subprocess
import sys
from pathlib import Path

import pytest
import torch

from optbench.bundles.hashes import library_hash
from optbench.engine.environment import device_obstacle, environment, is_out_of_memory
from optbench.engine.fingerprint import fingerprint, revisions, torch_settings, using_torch_settings
from optbench.spec.revisions import REVISIONS
from tests.engine.stacks import float64


def test_the_environment_names_the_device_and_the_libraries():
    described = environment("cpu")

    assert (described["device"], described["torch"]) == ("cpu", torch.__version__)
    assert described["hardware"]
    assert device_obstacle("cpu") is None


def test_the_fingerprint_follows_revisions_and_the_kind_of_device(monkeypatch):
    before = revisions("cpu")
    assert revisions("cuda:0") == revisions("cuda:1") != before
    monkeypatch.setitem(REVISIONS, "schedule/cosine", 99)
    after = revisions("cpu")

    assert dict(after.items() - before.items()) == {"schedule/cosine": "99"}
    assert fingerprint(after) != fingerprint(before)


def test_a_plugin_that_changes_torchs_settings_has_baselines_of_its_own():
    with float64():
        changed = revisions("cpu")

    assert changed["loop"] != revisions("cpu")["loop"]


def test_one_trainers_torch_settings_can_be_lent_to_another():
    usual, lent = torch_settings(), ["torch.float64", "none", "tf32", "ieee", "tf32"]
    with using_torch_settings(lent):
        assert (torch_settings(), torch.ones(1).dtype) == (lent, torch.float64)
        assert torch.backends.cuda.matmul.allow_tf32

    assert (torch_settings(), torch.backends.cuda.matmul.allow_tf32) == (usual, False)
    assert torch.backends.cudnn.allow_tf32


def test_an_optimizers_library_is_behind_its_revision_alone(monkeypatch):
    before = revisions("cpu")
    hashed = "optbench.engine.fingerprint.library_hash"
    monkeypatch.setattr(hashed, lambda name: "new" if name == "prodigyopt" else library_hash(name))

    assert [part for part, _ in revisions("cpu").items() - before.items()] == ["optimizer/prodigy"]


def test_only_a_failed_allocation_counts_as_out_of_memory():
    with pytest.raises(RuntimeError) as allocation:
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError) as mismatch:
        torch.ones(2) @ torch.ones(3)

    assert is_out_of_memory(allocation.value)
    assert not is_out_of_memory(mismatch.value)


def test_our_own_optimizers_train_without_importing_torchs_compiler():
    program = """
import sys
from tests.engine.stacks import runs_of, small, stack_of, train
for name in ("autosgm", "adam", "backtracking"):
    assert train(stack_of(runs_of(small("mlp"), [name])))[0].outcome.state == "succeeded"
sys.exit("torch._dynamo" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True)
