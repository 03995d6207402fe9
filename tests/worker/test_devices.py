"""Which devices and cores a worker takes. Where a GPU is needed, torch's answers are staged."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from optbench.engine import environment
from optbench.settings import Settings
from optbench.spec.errors import SpecError
from optbench.worker import cores, devices, trainer
from optbench.worker.devices import choose_devices, take_seat

TOO_OLD = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def show_gpus(monkeypatch):
    """Each is a uuid, with the error that a kernel raises on it."""

    def show(**gpus):
        uuids = {f"cuda:{index}": uuid for index, uuid in enumerate(gpus)}

        def ones(size, device):
            if error := gpus[uuids[device]]:
                raise RuntimeError(f"{error}\nCUDA kernel errors might be reported later")
            return torch.zeros(size)

        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(
            torch.cuda, "get_device_properties", lambda device: SimpleNamespace(uuid=uuids[device])
        )
        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(devices, "_probe", environment.probe_gpus)

    return show


def names(*arguments):
    return [device.name for device in choose_devices(*arguments)]


def test_a_gpu_that_runs_no_kernel_is_passed_over_and_a_full_one_is_not(show_gpus, caplog):
    show_gpus(old=TOO_OLD, good=None, full="CUDA error: out of memory")
    assert names() == ["cuda:1", "cuda:2"]
    assert caplog.messages == [f"Training without cuda:0: {TOO_OLD}"]
    with pytest.raises(SpecError, match=TOO_OLD):
        names(["cuda:0"])


def test_with_no_working_gpu_the_cpu_trains_unless_one_was_asked_for(show_gpus, caplog):
    show_gpus(old=TOO_OLD)
    assert names([], 1) == ["cpu"]
    assert caplog.messages == [f"Training on the CPU, and not on cuda:0: {TOO_OLD}"]
    with pytest.raises(SpecError, match=TOO_OLD):
        names(["cuda"])


def test_the_real_probe_names_a_torch_without_gpu_support(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(devices, "DRIVERS", [tmp_path])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert names([], 1) == ["cpu"]
    assert ("built without GPU support" in caplog.text) != torch.backends.cuda.is_built()


def test_allocations_on_one_home_take_turns_only_on_the_same_device(
    show_gpus, monkeypatch, tmp_path
):
    def allocation(gpu, own_cores):
        show_gpus(**{gpu: None})
        monkeypatch.setattr(devices, "own_cores", lambda: own_cores)
        return choose_devices(["cuda:0", "cpu"], 1)

    settings = Settings(home=tmp_path)
    first, second, again = allocation("a", [0, 1]), allocation("b", [2, 3]), allocation("a", [0])
    for mine, beside, same in zip(first, second, again, strict=True):
        with (
            take_seat(settings, mine.seat) as is_mine,
            take_seat(settings, beside.seat) as is_beside,
            take_seat(settings, same.seat) as is_shared,
        ):
            assert (is_mine, is_beside, is_shared) == (True, True, False)
    assert len(choose_devices(["cpu"], 3)) == 3


@pytest.mark.parametrize(
    ("groups", "files", "omp", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, "", 64),
        ("0::/", {"cpu.max": "250000 100000"}, "", 3),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, "", 2),
        ("3:cpu,cpuacct:/docker/f0", {"cpu,cpuacct/cpu.cfs_quota_us": "50000"}, "", 1),
        ("3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, "", 64),
        ("0::/", {"cpu.max": "800000 100000"}, "4,2", 4),
        ("0::/", {}, "128", 64),
        ("0::/", {}, "many", 64),
    ],
)
def test_quotas_and_omp_num_threads_limit_the_cores(
    groups, files, omp, expected, tmp_path, monkeypatch
):
    for name, text in (files | {"own": groups, "cpu,cpuacct/cpu.cfs_period_us": "100000"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(cores, "own_cores", lambda: range(64))
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    assert len(choose_devices(["cpu"])) == min(expected, 8)
    with (shared := cores.Cores(slots=1)).using():
        assert shared.share(others_will_start=False) == expected


def test_both_of_torchs_ways_to_set_precision_are_read():
    program = """
import torch
from optbench.engine.environment import environment

torch.cuda.get_device_name = lambda device: "a chip"
for setting in [
    "torch.backends.cudnn.allow_tf32 = False",
    "torch.backends.cuda.matmul.allow_tf32 = True",
    "torch.backends.cuda.matmul.fp32_precision = 'ieee'",
    "torch.backends.cudnn.conv.fp32_precision = 'tf32'",
]:
    exec(setting)
    described = environment("cuda")
    print(int(described["tf32_convolutions"]), int(described["tf32_matrix_products"]), sep="")
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == ["00", "01", "00", "10"]


def test_a_plugins_settings_are_not_taken_for_credentials(monkeypatch):
    settings = {"PGD_STEPS": "7", "PAD_TOKEN": "<pad>", "EOS_TOKEN_ID": "2", "LABEL_KEY": "label"}
    secrets = {"PGHOST": "db", "DB_PASSWORD": "x", "HF_TOKEN": "x" * 37, "WANDB_API_KEY": "x" * 40}
    for name, value in (settings | secrets).items():
        monkeypatch.setenv(name, value)
    assert trainer._environment().keys() & (settings | secrets).keys() == settings.keys()
