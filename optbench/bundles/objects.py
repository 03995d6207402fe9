"""Classes and functions that live in memory, as a notebook's do, written out as plugin files.

They are pickled by value, with all that they refer to. Equal code gives equal files in any
process, so that its runs are found again after the notebook has restarted.
"""

import hashlib
import inspect
import io
import linecache
import marshal
import pickle
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from optbench.bundles.sources import SHARED, is_installed
from optbench.spec.errors import SpecError

_PLUGIN = """\
{imports}from optbench.bundles.objects import restore

restore("{name}.pickle", globals())
"""


def write_plugins(objects: Sequence[Any], folder: Path) -> list[Path]:
    """A file for each, so that editing one keeps the others' runs; one for all if they share."""
    with _local_modules_by_value():
        pickles = [_Pickle([each]) for each in objects]
        if max(Counter(key for each in pickles for key in each.state).values(), default=0) > 1:
            pickles = [_Pickle(objects)]
    return [each.write(folder) for each in pickles]


def restore(name: str, module: dict[str, Any]) -> None:
    """In a trainer: make the pickled objects the plugin module's own."""
    with Path(module["__file__"]).with_name(name).open("rb") as file:
        unpickler = pickle.Unpickler(file)
        offered, copied = unpickler.load(), unpickler.load()
    for each in copied:
        each.__module__ = module["__name__"]
        if isinstance(each, FunctionType):
            each.__globals__.update({key: module[key] for key in ("__name__", "__loader__")})
        elif each.__qualname__.isidentifier():
            module[each.__qualname__] = each  # where a checkpoint looks for it
    module.update({each.__name__: each for each in offered})


class _Pickle(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, objects: Sequence[Any]) -> None:
        super().__init__(content := io.BytesIO())
        self._copied: list[Any] = []
        self._libraries: set[str] = set()
        self._name = objects[0].__name__
        try:
            self.dump(list(objects))
        except (pickle.PicklingError, TypeError) as error:
            mend = "make that inside the function that needs it, or move the code to a file"
            raise SpecError("plugins", f"{self._name} cannot be copied: {error}; {mend}") from None
        self.dump(self._copied)
        self._content = content.getvalue()

    @property
    def state(self) -> set[int]:
        """The ids of what two separate copies would wrongly stop sharing."""
        seen = (each for _, each in self.memo.copy().values())
        changeable = [each for each in seen if isinstance(each, list | dict | set)]
        return {id(each) for each in [*changeable, *self._copied]}

    def write(self, folder: Path) -> Path:
        name = hashlib.sha256(self._content).hexdigest()[:32]
        imports = "".join(f"import {library}\n" for library in sorted(self._libraries - SHARED))
        (folder / name).mkdir(exist_ok=True)
        plugin = folder / name / f"{self._name}.py"
        plugin.write_text(_PLUGIN.format(imports=imports, name=name))
        plugin.with_name(f"{name}.pickle").write_bytes(self._content)
        return plugin

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            return _reduce_code(obj)
        if _is_plain_tensor(obj):  # torch would write its address
            return sys.modules["torch"].from_numpy, (obj.numpy(),)
        reduced = super().reducer_override(obj)
        if isinstance(obj, type | FunctionType) and isinstance(reduced, tuple) and reduced[2:]:
            self._copied.append(obj)
            make, arguments, *rest = reduced
            # A class comes with a random id, last but one, which only a round trip would need.
            steady = (*arguments[:-2], None, None) if isinstance(obj, type) else arguments
            return make, steady, *rest
        if isinstance(obj, type | FunctionType | ModuleType):
            module = obj.__name__ if isinstance(obj, ModuleType) else obj.__module__
            if module and not _is_local(sys.modules.get(module)):
                self._libraries |= {module.partition(".")[0]} - {"cloudpickle"}
        return reduced


def _reduce_code(code: CodeType) -> Any:
    """Counted from its own first line, since a cell's file is named anew in each session."""
    lines: list[str] = []
    with suppress(OSError):
        lines = inspect.getsourcelines(code)[0]
    name = f"<{code.co_qualname} {hashlib.sha256(''.join(lines).encode()).hexdigest()[:6]}>"

    def moved(inner: CodeType) -> CodeType:
        constants = (
            moved(each) if isinstance(each, CodeType) else each for each in inner.co_consts
        )
        line = inner.co_firstlineno - code.co_firstlineno + 1
        return inner.replace(co_filename=name, co_firstlineno=line, co_consts=tuple(constants))

    # Later versions of the format depend on reference counts.
    return _code, (marshal.dumps(moved(code), 2), lines)


def _code(marshalled: bytes, lines: list[str]) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)  # for tracebacks
    return code


def _is_plain_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor:
        return False
    fits_numpy = value.is_cpu and value.layout == torch.strided and value.dtype != torch.bfloat16
    return bool(fits_numpy and not value.requires_grad)


def _is_local(module: ModuleType | None) -> bool:
    """The user's own, which a trainer could not import, or not as it is in memory."""
    names = getattr(module, "__dict__", {})
    file, package = str(names.get("__file__")), str(names.get("__name__")).partition(".")[0]
    return file.endswith(".py") and package not in SHARED and not is_installed(Path(file))


@contextmanager
def _local_modules_by_value() -> Iterator[None]:
    already = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as registered:
        for name, module in list(sys.modules.items()):
            if name not in already and _is_local(module) and module.__name__ == name:
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
