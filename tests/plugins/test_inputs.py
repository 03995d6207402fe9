"""A run stands in for another only while all that its plugin read is the same."""

import ctypes
import os
import sys
from collections import OrderedDict
from importlib import invalidate_caches

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from llvmlite import binding
from safetensors.torch import save_file

from optbench.engine.inputs import RunInputs
from optbench.engine.resources import Resources
from optbench.plugins import Registry, inputs
from optbench.plugins.importer import is_plugin_code
from optbench.results.inputs import UNSURE, pinned, rehearsal_of, still_hold, without_neighbours
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan

MARKED = """
import glob, os, subprocess, numpy, optbench, torch
from pathlib import Path
HERE = Path(__file__).parent
{at_import}
@optbench.optimizer
def mine(params):
    {in_training}
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    return params and torch.optim.SGD(params, 1e-4)
"""


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if name.startswith("lab_"):
            del sys.modules[name]


def trained(*plugins, name="mine", root=None):
    """The registry, and the inputs that a run of `name` would store."""
    registry = Registry.load(plugins, root)
    assert not registry.describe().broken
    registry.optimizer(name)([])
    (entry,) = (each for each in registry.describe().optimizers if each.name == name)
    return registry, registry.inputs.of([entry.source])


def is_reused(read, *plugins, root=None):
    """By a trainer that starts now, and has trained nothing."""
    invalidate_caches()
    log = Registry.load(plugins, root).inputs
    return still_hold(read, {name: log.present(name) for name in read})


@pytest.mark.parametrize("when", ["at_import", "in_training"])
@pytest.mark.parametrize(
    ("reading", "changed"),
    [
        ("(HERE / 'knobs.txt').read_text()", "mine/knobs.txt"),
        ("open('mine/knobs.txt').close()", "mine/knobs.txt"),
        ("numpy.loadtxt(HERE / 'knobs.txt')", "mine/knobs.txt"),
        ("numpy.fromfile(HERE / 'knobs.txt', 'u1')", "mine/knobs.txt"),
        ("torch.from_file(f'{HERE}/knobs.txt')", "mine/knobs.txt"),
        ("(HERE / 'optional.txt').exists()", "mine/optional.txt"),
        ("os.path.isfile('optional.txt')", "optional.txt"),
        ("glob.glob(f'{HERE}/*.txt')", "mine/more.txt"),
        ("os.listdir(HERE)", "mine/more.txt"),
        ("os.getenv('LAB_BETA')", "LAB_BETA"),
        ("os.environ['LAB_BETA']", "LAB_BETA"),
        ("'LAB_UNSET' in os.environ", "LAB_UNSET"),
        ("os.environ.setdefault('LAB_BETA', '0')", "LAB_BETA"),
        ("[name for name in os.environ if name.startswith('LAB_')]", "LAB_UNSET"),
    ],
)
def test_a_run_is_reused_until_something_that_it_read_changes(
    write, monkeypatch, when, reading, changed
):
    monkeypatch.setenv("LAB_BETA", "1")
    stamp = write("mine/knobs.txt", "1").stat()
    plugin = write(
        "mine/mine.py", MARKED.format(**{"at_import": "", "in_training": "", when: reading})
    )
    registry, read = trained(plugin)
    write("unrelated/notes.txt", "2")
    if "for name" not in reading:
        monkeypatch.setenv("LAB_OTHER", "2")
    assert is_reused(read, plugin)
    assert not registry.inputs.changed_since_read()

    if changed.startswith("LAB_"):
        monkeypatch.setenv(changed, "2")
    else:
        os.utime(write(changed, "2"), ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
        assert registry.inputs.changed_since_read()
        assert registry.is_stale()
    assert not is_reused(read, plugin)
    if "for name" not in reading:
        assert pinned(read).keys() == pinned(later := trained(plugin)[1]).keys()
        assert pinned(read) != pinned(later)


def plugin_that(write, in_training, at_import="", path="mine/mine.py"):
    return write(path, MARKED.format(at_import=at_import, in_training=in_training))


def test_what_torch_reads_for_itself_is_no_input(write):
    assert trained(plugin_that(write, "pass"))[1] == {}


def test_our_kernels_compiling_inside_a_forward_pass_is_no_input(write, monkeypatch):
    def through_ctypes():  # as llvmlite does at its first call in a process
        return ctypes.CDLL(None).getpid and initialize()

    initialize = binding.initialize_native_target
    monkeypatch.setattr(binding, "initialize_native_target", through_ctypes)
    compiles = "Launch(lambda p, x: p.clear(x), torch.ones(1, 1, 1))"
    plugin = plugin_that(write, compiles, "from optbench.kernels.cpu.launch import Launch")
    assert trained(plugin)[1] == {}


def test_a_variables_value_is_not_kept(write, monkeypatch):
    monkeypatch.setenv("LAB_BETA", "confidential")
    _, read = trained(plugin_that(write, "os.environ['LAB_BETA']"))
    assert "variable:LAB_BETA" in read
    assert "confidential" not in str(read)


def test_a_copy_in_another_folder_does_not_answer_for_the_first_folders_file(write):
    first, second = (
        plugin_that(write, "(HERE / 'knobs.txt').read_text()", path=f"{name}/mine.py")
        for name in "ab"
    )
    write("a/knobs.txt", "1")
    write("b/knobs.txt", "2")
    assert not is_reused(trained(first)[1], second)


def test_two_copies_of_a_plugin_pin_their_files_under_one_name(write):
    pins = []
    for folder, knobs in {"a": "1", "b": "1", "c": "2"}.items():
        write(f"{folder}/knobs.txt", knobs)
        plugin = plugin_that(write, "(HERE / 'knobs.txt').read_text()", path=f"{folder}/mine.py")
        pins.append(pinned(trained(plugin)[1]))
    assert pins[0] == pins[1] != pins[2]
    assert pins[0].keys() == pins[2].keys()


@pytest.mark.parametrize(
    "doing",
    [
        "os.getenv('SLURM_JOB_ID'), os.getenv('LOCAL_RANK'), os.path.expanduser('~')",
        "dict(os.environ)",
        "os.path.exists('logs') or os.mkdir('logs'); os.path.isdir('logs')",
        "os.path.exists('log'); Path('log').write_text('step'); os.listdir()",
        "os.path.exists('cache.pt') or torch.save(1, 'cache.pt')",
    ],
)
def test_what_describes_the_machine_or_is_a_plugins_own_work_is_not_pinned(write, doing):
    assert pinned(trained(plugin_that(write, doing))[1]) == {}


def test_a_file_that_changes_between_two_readings_is_pinned_to_neither(write):
    write("knobs.txt", "1")
    twice = "open('knobs.txt').close(); os.truncate('knobs.txt', 0); open('knobs.txt').close()"
    assert [*pinned(trained(plugin_that(write, twice))[1]).values()] == [UNSURE]


def test_bundles_that_hold_the_same_file_share_their_runs(write, tmp_path, monkeypatch):
    for name, knobs in {"a": "1", "b": "1", "c": "2"}.items():
        plugin_that(write, "(HERE / 'knobs.txt').read_text()", path=f"{name}/mine.py")
        write(f"{name}/knobs.txt", knobs)
    monkeypatch.chdir(root := tmp_path / "a")
    _, read = trained(root / "mine.py", root=root)
    for name, is_same in {"b": True, "c": False}.items():
        monkeypatch.chdir(root := tmp_path / name)
        assert is_reused(read, root / "mine.py", root=root) == is_same


def test_one_plugins_file_is_no_input_of_another(write):
    write("knobs.txt", "1")
    reader = plugin_that(write, "pass", at_import="open('knobs.txt').close()")
    other = write("other.py", "import optbench\n@optbench.optimizer\ndef other(params): pass")
    assert trained(reader, other, name="other")[1] == {}


@pytest.mark.parametrize(
    ("patch", "is_patch"),
    [
        ("torch.nn.functional.relu = functools.wraps(torch.relu)(lambda x: x)", True),
        ("torch.nn.ReLU.forward = lambda self, x: x", True),
        ("class Tanh(torch.nn.ReLU): pass\ntorch.nn.Tanh = Tanh", True),
        ("torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: None)", True),
        ("class Tanh(torch.nn.ReLU): pass", False),
    ],
)
def test_a_plugin_that_patches_torch_is_an_input_of_the_others(write, monkeypatch, patch, is_patch):
    monkeypatch.setattr("torch.nn.functional.relu", torch.nn.functional.relu)
    monkeypatch.setattr("torch.nn.ReLU.forward", torch.nn.ReLU.forward)
    monkeypatch.setattr("torch.nn.Tanh", torch.nn.Tanh)
    monkeypatch.setattr("torch.nn.modules.module._global_forward_pre_hooks", OrderedDict())
    other = write("other.py", "import optbench\n@optbench.optimizer\ndef other(params): pass")
    document = {"workload": {"function": "quartic"}, "optimizers": ["other"]}

    def read(*plugins):
        registry = Registry.load(plugins)
        runs = [make_plan(document, Catalog.of([registry.describe()]), Limits())[1][0].spec]
        return RunInputs(Resources(None, registry), "loop").of(runs)

    alone = read(other)
    beside = read(other, plugin_that(write, "pass", f"import functools\n{patch}"))
    assert still_hold(alone, beside) != is_patch


@pytest.mark.parametrize(
    ("reading", "option"),
    [
        ("safetensors.torch.load_file(HERE / ('w.safe' + 'tensors'.lower()))", ""),
        ("safetensors.safe_open(HERE / 'w.safetensors', 'pt')", ""),
        ("safetensors.safe_open(file, 'pt')", "mine/w.safetensors"),
        ("safetensors.safe_open(filename=f'{HERE}/w.{\"safetensors\"}', framework='pt')", ""),
    ],
)
def test_a_file_that_compiled_code_opens_is_an_input(write, tmp_path, reading, option):
    code = MARKED.format(at_import="import safetensors.torch", in_training=reading)
    plugin = write("mine/mine.py", code.replace("(params)", "(params, file='')"))
    save_file({"w": torch.zeros(1)}, file := tmp_path / "mine/w.safetensors")
    registry = Registry.load([plugin])
    document = {
        "workload": {"function": "quartic"},
        "optimizers": [{"name": "mine", "file": option}],
    }
    runs = [make_plan(document, Catalog.of([registry.describe()]), Limits())[1][0].spec]
    (trainer := RunInputs(Resources(None, registry), "loop")).present(runs, [])
    registry.optimizer("mine")([], file=option)
    read = trainer.of(runs)
    assert still_hold(read, trainer.present(runs, read))

    save_file({"w": torch.ones(1)}, file)
    assert not still_hold(read, trainer.present(runs, read))


def test_a_file_whose_name_is_worked_out_for_a_compiled_reader_is_an_input(write, tmp_path):
    reading = "import pyarrow.parquet as pq; pq.ParquetFile(f'{HERE}/rates.' + 'parquet')"
    plugin = plugin_that(write, reading)
    pq.write_table(pa.table({"lr": [0.1]}), file := tmp_path / "mine/rates.parquet")
    registry, read = trained(plugin)
    assert registry.inputs.present(name := f"file:{file}") == read[name]
    pq.write_table(pa.table({"lr": [0.2]}), file)
    assert registry.inputs.present(name) != read[name]


def test_a_log_that_a_plugin_writes_and_reads_back_is_no_input(write):
    plugin = plugin_that(write, "Path('log').write_text('step'); Path('log').read_text()")
    registry, read = trained(plugin)
    assert (read, registry.inputs.changed_since_read()) == ({}, False)


def test_a_plugin_that_rewrites_what_it_read_is_trained_again_but_not_reloaded_for_ever(write):
    write("count", "")
    plugin = plugin_that(write, "pass", "Path('count').write_text(Path('count').read_text() + '1')")
    registry, read = trained(plugin)
    assert not registry.is_stale()
    assert not registry.inputs.changed_since_read()
    assert not is_reused(read, plugin)


@pytest.mark.parametrize(
    "doing",
    [
        "subprocess.run('true')",
        "open('knobs.txt').close(); os.truncate('knobs.txt', 0); open('knobs.txt').close()",
        "[os.path.exists(str(number)) for number in range(11)]",
    ],
    ids=["subprocess", "changed_meanwhile", "too_many"],
)
def test_what_cannot_be_checked_is_trained_again(write, monkeypatch, doing):
    monkeypatch.setattr(inputs, "MOST_INPUTS", 10)
    write("knobs.txt", "1")
    plugin = plugin_that(write, doing)
    _, read = trained(plugin)
    write("knobs.txt", "1")
    assert not is_reused(read, plugin)


@pytest.mark.parametrize(
    "changed",
    [
        "lab_core/__init__.py",
        "lab_core/_kernels.cpython-311-x86_64-linux-gnu.so",
        "lab_late.py",
        "lab_optional.py",
        "lab_optim/defaults.txt",
    ],
)
def test_a_librarys_dependencies_and_compiled_parts_are_inputs(
    write, tmp_path, monkeypatch, changed
):
    library = """
    import contextlib, pathlib, lab_core
    with contextlib.suppress(ImportError):
        import lab_optional
    def step():
        import lab_late
        pathlib.Path(__file__).with_name("defaults.txt").read_text()
    """
    write("site/lab_optim/__init__.py", library)
    for name in "lab_core/__init__.py", "lab_late.py", "lab_optim/defaults.txt":
        write(f"site/{name}", "")
    write("site/lab_core/_kernels.cpython-311-x86_64-linux-gnu.so", "")
    monkeypatch.setattr("site.getusersitepackages", lambda: str(tmp_path / "site"))
    sys.path.append(str(tmp_path / "site"))
    plugin = plugin_that(write, "lab_optim.step()", "import lab_optim")
    registry, read = trained(plugin)
    assert is_reused(read, plugin)
    assert ["defaults.txt" in name for name in pinned(read)] == [True]

    write(f"site/{changed}", "# another release")
    assert not is_reused(read, plugin)
    assert registry.inputs.changed_since_read()


def test_a_plugin_built_on_installed_libraries_is_reused(write):
    plugin = plugin_that(write, "scipy.special.expit(0)", "import schedulefree, scipy.special")
    _, read = trained(plugin)
    assert {"library:schedulefree", "library:scipy"} <= read.keys()
    assert is_reused(read, plugin)


UNSEEN_DATA = """
import ctypes, optbench, torch
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
class Noisy(torch.utils.data.Dataset):
    def __init__(self): self.last = float(getenv(b"LAB_LAST"))
    def __len__(self): return 100
    def __getitem__(self, row): return {"x": torch.rand(2), "y": self.last * (row == 99)}
@optbench.problem
def mine():
    loss = lambda net, batch: net(batch["x"]).sum()
    return optbench.Problem(model=torch.nn.PReLU, loss=loss, train=Noisy())
"""


def test_a_problems_data_counts_by_what_it_yields_though_no_hook_sees_it_read(write, monkeypatch):
    monkeypatch.setenv("LAB_LAST", "1")
    registry = Registry.load([write("mine.py", UNSEEN_DATA)])
    document = {"workload": {"problem": "mine"}, "optimizers": ["sgd"]}
    runs = [make_plan(document, Catalog.of([registry.describe()]), Limits())[1][0].spec]
    trainer = RunInputs(Resources(None, registry), "loop")
    read = trainer.of(runs)

    def holds_for(job):
        assert not trainer.is_outdated(job)
        return still_hold(read, trainer.present(runs, read))

    assert holds_for("second")
    monkeypatch.setenv("LAB_LAST", "2")
    assert not holds_for("third")
    monkeypatch.setenv("LAB_LAST", "1")
    monkeypatch.setattr("optbench.engine.inputs.MOST_HASHING_SECONDS", 0)
    assert not holds_for("too slow to tell")


LAZY_DATA = """
import numpy, optbench, torch
class Lazy(torch.utils.data.Dataset):
    def __len__(self): return 3
    def __getitem__(self, row): return float(open("value").read()) + {noise}
@optbench.problem
def mine():
    return optbench.Problem(model=torch.nn.Identity, loss=print, train=Lazy())
"""


@pytest.mark.parametrize(
    ("noise", "pins"), [("torch.rand(())", 2), ("numpy.random.default_rng().random()", 0)]
)
def test_data_that_is_read_as_it_trains_is_pinned_if_it_repeats(write, monkeypatch, noise, pins):
    monkeypatch.setattr("optbench.engine.inputs.HASHING_SHARE", 1)
    registry = Registry.load([write("mine.py", LAZY_DATA.format(noise=noise))])
    document = {"workload": {"problem": "mine"}, "optimizers": ["sgd"]}
    runs = [make_plan(document, Catalog.of([registry.describe()]), Limits())[1][0].spec]
    trainer, seen = RunInputs(Resources(None, registry), "loop"), set()
    for value in "112":
        write("value", value)
        seen |= pinned(trainer.of(runs)).items()
    assert len(seen) == pins


COMPILED_READER = """
import time, optbench, pyarrow.fs, torch
BEGAN = time.time()
def read(): return float(pyarrow.fs.LocalFileSystem().open_input_file("knobs").read())
LATE = {at_import}
class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.late, self.unset = {in_model}, torch.empty(9)
class Mine(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        self.late = {{"rates": [{in_optimizer}]}}
@optbench.problem
def mine():
    rows = torch.utils.data.TensorDataset(torch.rand(64, 1))
    return optbench.Problem(
        model=Net,
        loss=lambda net, batch: net(batch[0]).square().mean() * {in_loss},
        train=rows,
        validation=rows,
        evaluate=lambda net, batches: {{"loss": {in_evaluation}}},
    )
"""
PLACES = "at_import", "in_model", "in_optimizer", "in_loss", "in_evaluation"


def trainer_and_runs(plugin, *optimizers):
    registry = Registry.load([plugin])
    document = {"workload": {"problem": "mine"}, "optimizers": [*optimizers], "seeds": 2}
    planned = make_plan(document, Catalog.of([registry.describe()]), Limits())[1]
    return RunInputs(Resources(None, registry), "loop"), [each.spec for each in planned]


@pytest.mark.parametrize("place", PLACES)
def test_what_compiled_code_reads_shows_in_a_rehearsal(write, place):
    code = COMPILED_READER.format(**dict.fromkeys(PLACES, 1) | {place: "read()"})
    plugin, _ = write("mine.py", code), write("knobs", "1")
    trainer, runs = trainer_and_runs(plugin, {"name": "Mine", "lr": [0.1, 0.2]})
    read = without_neighbours(trainer.of(runs), runs[-1].model_dump(mode="json"))
    assert not any("knobs" in name for name in read)
    for knobs, is_same in {"1": True, "2": False}.items():
        write("knobs", knobs)
        trainer, runs = trainer_and_runs(plugin, {"name": "Mine", "lr": 0.2})
        assert still_hold(read, trainer.present(runs, read)) == is_same


def test_a_variable_that_c_reads_shows_in_a_rehearsal(write, monkeypatch):
    reading = "ctypes.CDLL(None).atoi(ctypes.c_void_p(getenv(b'LAB_C')))"
    code = COMPILED_READER.format(**dict.fromkeys(PLACES, 1) | {"in_optimizer": reading})
    libc = "ctypes, torch\ngetenv = ctypes.CDLL(None).getenv; getenv.restype = ctypes.c_void_p"
    plugin = write("mine.py", code.replace("pyarrow.fs, torch", libc))
    monkeypatch.setenv("LAB_C", "1")
    trainer, runs = trainer_and_runs(plugin, "Mine")
    read = trainer.of(runs)
    for value, is_same in {"1": True, "2": False}.items():
        monkeypatch.setenv("LAB_C", value)
        trainer, runs = trainer_and_runs(plugin, "Mine")
        assert still_hold(read, trainer.present(runs, read)) == is_same


def test_a_rehearsal_leaves_no_trace_in_a_plugins_globals(write):
    code = COMPILED_READER.format(
        **dict.fromkeys(PLACES, 1) | {"at_import": "[]", "in_loss": "(LATE.append(1) or 1)"}
    )
    trainer, runs = trainer_and_runs(write("mine.py", code), "Mine")
    assert trainer.present(runs, [])[rehearsal_of(runs[0])] != UNSURE
    assert [x.LATE for x in [*sys.modules.values()] if is_plugin_code(x)] == [[]]
