"""What the loaded plugins offer, by name."""

import hashlib
import inspect
import random
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import EntryPoint, entry_points
from operator import attrgetter
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from optbench.bundles.sources import SHARED, likely_names
from optbench.datasets import RawData
from optbench.plugins.importer import Importer
from optbench.plugins.patches import is_patched
from optbench.plugins.signatures import Signature
from optbench.problems.contract import Problem
from optbench.registration import Registration, registration_of
from optbench.spec.catalog.datasets import DATASETS
from optbench.spec.catalog.models import MODELS
from optbench.spec.catalog.optimizers import OPTIMIZERS
from optbench.spec.catalog.plugins import PluginEntry, Plugins, ProblemEntry
from optbench.spec.errors import unknown
from optbench.spec.fields import digest

ENTRY_POINTS = "optbench.plugins"

_BUILT_IN: dict[str, Mapping[str, Any]] = {
    "optimizer": OPTIMIZERS,
    "model": MODELS,
    "dataset": DATASETS,
    "problem": {},
}
Found = TypeVar("Found")


class PluginError(Exception):
    """A plugin that loads, but cannot be offered as it is."""


class Registry:
    """A plugin that fails to load is described as `broken`, and costs the others nothing."""

    def __init__(self, root: Path | None = None, left_behind: Collection[str] = ()) -> None:
        self._importer = Importer(root, left_behind)
        self.inputs = self._importer.inputs
        self._description = Plugins()
        self._taken: dict[Registration, tuple[Any, str]] = {}
        self._optimizers: dict[str, Signature] = {}
        self._models: dict[str, Signature] = {}
        self._problems: dict[str, Signature] = {}
        self._origin: tuple[Sequence[Path], Path | None, Collection[str]] = (), None, ()
        self._datasets: dict[str, RawData] = {}
        self.stateful: set[str] = set()
        """The libraries that have been seen to keep runs' state in their globals."""

    @classmethod
    def load(
        cls, files: Sequence[Path], root: Path | None = None, left_behind: Collection[str] = ()
    ) -> Self:
        """Load these files, and the `optbench.plugins` entry points of installed packages.

        `root` and `left_behind` are those of the bundle that they came in, if they did.
        """
        registry = cls(root, left_behind)
        registry._origin = files, root, left_behind
        registry._importer.install()
        for path in dict.fromkeys(Path(file).resolve() for file in files):
            with registry._guard(path.name):
                module, sources = registry._importer.import_file(path)
                registry._offer_all(path.name, vars(module), sources.hash())
            if path.name in registry._description.broken:
                registry._description.withheld += likely_names(path)
        for point in sorted(entry_points(group=ENTRY_POINTS), key=attrgetter("name")):
            with registry._guard(point.name):
                registry._load_entry_point(point)
        registry.inputs.end_loading()
        return registry

    def again(self) -> Self:
        """The same plugins and `stateful` libraries, imported afresh: with globals of their own."""
        for name, module in [*sys.modules.items()]:
            is_python = str(getattr(module, "__dict__", {}).get("__file__")).endswith(".py")
            if is_python and name.partition(".")[0] in self.stateful:
                del sys.modules[name]
        fresh = self.load(*self._origin)
        fresh.stateful, fresh.inputs = self.stateful, self.inputs
        if fresh.describe().sources != self.describe().sources:
            raise PluginError("a plugin was edited while its job trained; submit the job again")
        return fresh

    def describe(self) -> Plugins:
        return self._description

    def patches(self) -> list[str]:
        """Every plugin's hash, if one may change what another computes by having patched torch."""
        plugins = self._importer.plugins
        return sorted(each.hash() for each in plugins) if len(plugins) > 1 and is_patched() else []

    def is_stale(self) -> bool:
        """Whether a plugin's code, or a file that it read as it loaded, has changed on disk."""
        edited = any(sources.changed() for sources in self._importer.plugins)
        return edited or self.inputs.changed_since_loading()

    def optimizer(self, name: str) -> Signature:
        """A factory of what it `asks_for`, and its hyperparameters."""
        return _find("optimizer", self._optimizers, name)

    def model(self, name: str) -> Callable[..., nn.Module]:
        """A factory `(data: DataShape, **options)`."""
        return _find("model", self._models, name)

    def dataset(self, name: str) -> RawData:
        return _find("dataset", self._datasets, name)

    def problem(self, name: str, options: Mapping[str, Any]) -> Problem:
        return _make_problem(_find("problem", self._problems, name), options)

    def _load_entry_point(self, point: EntryPoint) -> None:
        module, sources = self._importer.import_installed(point.module)
        values = {point.name: attrgetter(point.attr)(module)} if point.attr else vars(module)
        self._offer_all(point.name, values, sources.hash())

    def _offer_all(self, origin: str, values: Mapping[str, Any], source: str) -> None:
        offers = [(mark, x) for name, x in values.items() if (mark := _offer_of(name, x))]
        if not offers:
            raise PluginError(
                "it offers nothing; define a torch.optim.Optimizer subclass, or mark a function "
                "with @optbench.optimizer, @optbench.problem, @optbench.model "
                "or @optbench.dataset"
            )
        for mark, factory in offers:
            with self._guard(origin):
                if self._take(mark, factory, origin):
                    self._offer(mark, factory, source)
        self.inputs.note_sources(self._description.sources)

    def _take(self, mark: Registration, factory: Any, origin: str) -> bool:
        """Claim a name. It is False for an object that two plugins both import."""
        mend = f'give it another name with @optbench.{mark.kind}("my_{mark.name}")'
        if mark.name in _BUILT_IN[mark.kind]:
            raise PluginError(f"{mark.name!r} is a built-in {mark.kind}; {mend}")
        if mark not in self._taken:
            self._taken[mark] = factory, origin
            return True
        holder, other = self._taken[mark]
        if holder is factory or _definition(holder) == _definition(factory):
            return False
        raise PluginError(f"{other} already offers the {mark.kind} {mark.name!r}; {mend}")

    def _offer(self, mark: Registration, factory: Any, source: str) -> None:
        summary = inspect.cleandoc(factory.__doc__ or "").partition("\n")[0]
        if mark.kind == "dataset":
            raw = _as_raw_data(factory())
            described = {"summary": summary, "source": digest([source, _content_hash(raw)])}
            self._description.datasets.append(raw.describe(mark.name).model_copy(update=described))
            self._datasets[mark.name] = raw
            return
        signature = Signature.of(factory, mark.kind)
        # A default may come from a file, and a spec is filled in with it.
        source = digest([source, options := signature.schema()])
        entry = PluginEntry(name=mark.name, source=source, summary=summary, options=options)
        if mark.kind == "optimizer":
            entry.takes_groups = "params" in signature.asks_for.values()
            self._description.optimizers.append(entry)
            self._optimizers[mark.name] = signature
        elif mark.kind == "problem":
            if required := entry.options["required"]:
                raise PluginError(f"give {required[0]!r} of the problem {mark.name} a default")
            outline = _make_problem(signature, {}).outline()
            self._description.problems.append(ProblemEntry(**dict(entry), outline=outline))
            self._problems[mark.name] = signature
        else:
            self._description.models.append(entry)
            self._models[mark.name] = signature

    @contextmanager
    def _guard(self, origin: str) -> Iterator[None]:
        _seed()
        try:
            yield
        except (Exception, SystemExit) as error:
            broken = self._description.broken
            broken[origin] = "\n".join(filter(None, [broken.get(origin), _explain(error)]))


def _offer_of(name: str, value: Any) -> Registration | None:
    """Marked objects, and optimizer classes: a file's own, or a library's that it imports."""
    if mark := registration_of(value):
        return mark
    if not (isinstance(value, type) and issubclass(value, Optimizer)) or inspect.isabstract(value):
        return None
    is_offered = value.__module__.partition(".")[0] not in SHARED and not name.startswith("_")
    return Registration("optimizer", name) if is_offered else None


def _definition(factory: Any) -> tuple[str, str]:
    """Where it is written. A plugin file that another one imports is executed twice."""
    return inspect.getfile(factory), factory.__qualname__


def _seed() -> None:
    """So that made-up data and random splits are the same for every run, in every trainer."""
    torch.manual_seed(0)
    np.random.seed(0)
    random.seed(0)


def _make_problem(factory: Signature, options: Mapping[str, Any]) -> Problem:
    _seed()
    if not isinstance(problem := factory(**options), Problem):
        raise PluginError("a problem must return optbench.Problem(model=..., loss=..., train=...)")
    return problem


def _as_raw_data(value: Any) -> RawData:
    if isinstance(value, RawData):
        return value
    raise PluginError("a data set must return RawData.from_arrays(train=(inputs, targets))")


def _content_hash(raw: RawData) -> str:
    """The code's hash would miss a change in the files that it reads."""
    content = hashlib.sha256()
    for split in raw.splits.values():
        for array in split.inputs, split.targets:
            content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()


def _explain(error: BaseException) -> str:
    """The traceback, from the plugin's first frame on."""
    if isinstance(error, PluginError):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    ours = (str(Path(__file__).parent), "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    return "".join(report.format()).rstrip()


def _find(kind: str, table: Mapping[str, Found], name: str) -> Found:
    if name not in table:
        raise LookupError(unknown(kind, name, table))
    return table[name]
