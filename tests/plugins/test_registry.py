import importlib.util
import os
import py_compile
import sys
from pathlib import Path

import pytest

from optbench.plugins import Registry
from optbench.spec.catalog.lookup import Catalog
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits
from optbench.spec.plan import make_plan
from tests.engine.updates.bench import MINI_BATCH, Bench, assert_identical

EXAMPLES = Path(__file__).parents[2] / "examples" / "plugins"
CLASS = "import torch\nclass {}(torch.optim.SGD): pass\n"
# Each factory returns its helper's value, so that a test sees which code ran.
EAGER = "import optbench, knobs\n@optbench.optimizer\ndef mine(params): return knobs.VALUE\n"
LAZY = """
import optbench
@optbench.optimizer
def mine(params):
    from parts.inner import VALUE
    return VALUE
"""


def names(registry):
    assert not registry.describe().broken
    return [entry.name for entry in registry.describe().optimizers]


def source(registry):
    assert not registry.describe().broken
    (only,) = registry.describe().sources
    return only


def test_classes_are_offered_by_name_and_marked_objects_by_their_marks(write):
    code = """
    import abc, optbench
    from torch.optim import Adam
    from schedulefree import RAdamScheduleFree
    class Lion(Adam): pass
    class _Private(Adam): pass
    class Abstract(Adam, abc.ABC):
        @abc.abstractmethod
        def rule(self): ...
    @optbench.optimizer("renamed")
    class Marked(Adam): pass
    class Child(Marked): pass
    @optbench.optimizer
    def made(params): return Adam(params)
    """
    offered = ["RAdamScheduleFree", "Lion", "renamed", "Child", "made"]
    assert names(Registry.load([write("mine.py", code)])) == offered


def test_only_an_optimizer_that_is_given_parameters_can_have_rates_by_role(write):
    code = """
    import optbench, torch
    @optbench.optimizer
    def plain(params, lr=0.1): return torch.optim.SGD(params, lr)
    @optbench.optimizer
    def knowing(model, lr=0.1): return torch.optim.SGD(model.parameters(), lr)
    """
    spec = {
        "workload": {"model": "lm", "dataset": "tiny_shakespeare"},
        "optimizers": ["plain", "knowing"],
        "tune": {"budget": 24},
    }
    catalog = Catalog.of([Registry.load([write("mine.py", code)]).describe()])
    plan, _ = make_plan(spec, catalog, Limits())
    further = [entry.search.deferred for entry in plan.entries]
    assert further == [["groups.embedding.lr"], ["schedule.warmup_fraction"]]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("x = (", "SyntaxError"),
        ("\n1 / 0", 'bad.py", line 2'),
        ("import not_installed_anywhere", "No module named 'not_installed_anywhere'"),
        ("raise SystemExit(2)", "SystemExit"),
        ("x = 1", "it offers nothing"),
        (CLASS.format("adam"), '@optbench.optimizer("my_adam")'),
        (CLASS.format("Good"), "good.py already offers the optimizer 'Good'"),
        ("import optbench\n@optbench.dataset\ndef d(): return [1]", "RawData.from_arrays"),
        (None, "cannot read the file"),
    ],
)
def test_a_broken_plugin_says_why_and_costs_the_others_nothing(write, tmp_path, code, cause):
    bad = tmp_path / "bad.py" if code is None else write("bad.py", code)
    plugins = Registry.load([write("good.py", "# good\n" + CLASS.format("Good")), bad]).describe()
    assert [entry.name for entry in plugins.optimizers] == ["Good"]
    assert cause in plugins.broken["bad.py"]
    assert "importing.py" not in plugins.broken["bad.py"]


def test_the_hash_ignores_the_folder_and_line_endings_run_as_saved(write, tmp_path):
    first, second = (write(f"{folder}/mine.py", CLASS.format("Mine")) for folder in "ab")
    assert source(Registry.load([first])) == source(Registry.load([second]))
    second.write_bytes(b"\xef\xbb\xbf" + first.read_bytes().replace(b"\n", b"\r\n"))
    assert names(Registry.load([second])) == ["Mine"]


@pytest.mark.parametrize(
    ("main", "code", "helper"),
    [
        ("mine.py", EAGER, "knobs.py"),
        ("mine.py", LAZY, "parts/inner.py"),
        ("mine.py", "import sys\nsys.path.append(__file__[:-7] + 'lib')\n" + EAGER, "lib/knobs.py"),
        ("pack/mine.py", EAGER.replace(", knobs", "\nfrom . import knobs"), "pack/knobs.py"),
        ("pack/mine.py", EAGER.replace(", knobs", ", pack.knobs as knobs"), "pack/knobs.py"),
    ],
    ids=["sibling", "inside_a_function", "sys_path", "relative", "own_package"],
)
def test_an_edited_import_is_noticed_and_run_despite_a_cached_pyc(write, main, code, helper):
    write("pack/__init__.py", "")
    plugin, helper = write(main, code), write(helper, "VALUE = 1")
    py_compile.compile(helper)
    before, stamp = Registry.load([plugin]), helper.stat()
    assert not before.is_stale()

    helper.write_text("VALUE = 2")
    os.utime(helper, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert before.is_stale()
    assert before.optimizer("mine")([]) == 1
    after = Registry.load([plugin])
    assert after.optimizer("mine")([]) == 2
    assert source(after) != source(before)


def test_an_edit_changes_only_its_own_plugins_hash(write):
    files = [write(f"{name}.py", CLASS.format(name)) for name in ("One", "Two")]
    before = Registry.load(files).describe().optimizers
    write("Two.py", CLASS.format("Two") + "# edited")
    after = Registry.load(files).describe().optimizers
    assert [a.source == b.source for a, b in zip(before, after, strict=True)] == [True, False]


def test_writing_a_missing_import_makes_a_broken_plugin_stale(write):
    registry = Registry.load([write("mine.py", EAGER)])
    assert (bool(registry.describe().broken), registry.is_stale()) == (True, False)
    write("knobs.py", "VALUE = 1")
    assert registry.is_stale()


def test_two_plugins_never_run_each_others_helper_of_one_name(write):
    write("a/knobs.py", "VALUE = 1")
    write("b/knobs.py", "VALUE = 2")
    registry = Registry.load(
        [write("a/one.py", EAGER), write("b/two.py", EAGER.replace("mine", "other"))]
    )
    assert registry.optimizer("mine")([]) == 1
    assert "both imported as knobs; rename one" in registry.describe().broken["two.py"]


def test_a_plugin_may_build_on_another(write):
    base = write("base.py", CLASS.format("Base"))
    child = write("child.py", "from base import Base\nclass Child(Base): pass")
    assert names(Registry.load([base, child])) == ["Base", "Child"]


def test_a_plugins_folder_shadows_no_library(write, tmp_path):
    write("random.py", "raise RuntimeError")
    assert names(Registry.load([write("mine.py", "import random\n" + CLASS.format("Mine"))])) == [
        "Mine"
    ]
    assert str(tmp_path) not in sys.path


def test_a_packages_modules_shadow_no_library_either(write):
    write("pack/__init__.py", "")
    write("pack/fast_kernels.py", "import fast_kernels")
    code = CLASS.format("Mine") + "def late():\n    import pack.fast_kernels"
    assert names(Registry.load([write("pack/mine.py", code)])) == ["Mine"]
    assert importlib.util.find_spec("fast_kernels") is None


def test_an_installed_package_offers_a_module_or_one_object_through_an_entry_point(write, tmp_path):
    write("site/theirs/__init__.py", "from theirs.inner import Whole")
    inner = write("site/theirs/inner.py", CLASS.format("Whole") + CLASS.format("Single"))
    write("site/theirs-1.dist-info/METADATA", "Name: theirs\nVersion: 1")
    points = "[optbench.plugins]\nall = theirs\none = theirs.inner:Single"
    write("site/theirs-1.dist-info/entry_points.txt", points)
    sys.path.append(str(tmp_path / "site"))
    before = Registry.load([])
    assert names(before) == ["Whole", "one"]
    inner.write_text(inner.read_text() + "# edited")
    assert before.is_stale()
    assert not before.describe().sources & Registry.load([]).describe().sources


def test_a_data_sets_hash_follows_the_files_that_it_reads(write):
    code = """
    import pathlib, numpy, optbench
    from optbench.datasets import RawData
    @optbench.dataset
    def mine():
        scale = float(pathlib.Path(__file__).with_name("scale.txt").read_text())
        return RawData.from_arrays(train=(scale * numpy.eye(10), numpy.arange(10) % 2))
    """
    plugin, hashes = write("mine.py", code), []
    for scale in "1", "1", "2":
        write("scale.txt", scale)
        hashes.append(source(Registry.load([plugin])))
    assert hashes[0] == hashes[1] != hashes[2]


def test_the_three_examples_train_together_and_resume(write, tmp_path):
    bench = Bench(tmp_path, Registry.load(sorted(EXAMPLES.glob("*.py"))))
    model = {"name": "gated_mlp", "width": 32}
    workload = MINI_BATCH | {"model": model, "dataset": "spirals", "steps": 60, "eval_every": 20}
    runs = bench.runs(workload, {"name": "signum", "lr": 0.02})
    (trained,) = bench.train(runs)
    assert trained.series["val_loss"][-1] < 1  # chance is log 3
    assert_identical(trained, bench.train(runs, 30)[0])


@pytest.mark.parametrize("code", [CLASS.format("Muon") + "def (", "from not_installed import Muon"])
def test_a_broken_plugins_name_does_not_fall_to_the_built_in(write, code):
    catalog = Catalog.of([Registry.load([write("mine.py", code)]).describe()])
    with pytest.raises(SpecError, match=r"mine\.py did not load"):
        catalog.find("optimizer", catalog.optimizers, "Muon")
    found = [catalog.find("optimizer", catalog.optimizers, name) for name in ("muon", "SGD")]
    assert [info.name for info in found] == ["muon", "sgd"]


def test_data_that_a_plugin_draws_as_it_loads_is_the_same_in_every_trainer(write):
    code = """
    import numpy, optbench, torch
    from optbench.datasets import RawData
    X = torch.randn(10, 2).numpy()
    @optbench.dataset
    def noise():
        return RawData.from_arrays((X, numpy.random.rand(10)))
    """
    plugin = write("noise.py", code)
    first, second = (Registry.load([plugin]).describe().sources for _ in range(2))
    assert first == second != set()
