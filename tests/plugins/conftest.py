import sys
from textwrap import dedent

import pytest

from optbench.plugins import Registry


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a file under a fresh folder; afterwards, forget all that was imported from it."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def write(name, code):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(code))
        return path

    yield write
    Registry.load([])
