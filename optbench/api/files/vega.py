"""vl-convert, in a process of its own.

It holds the interpreter's lock while it works, for seconds on a large figure. In the server that
would stop every other request, and the embedded workers' heartbeats too.
"""

import json
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from optbench.atomic import replacing

PNG_SCALE = 4  # 288 dots an inch
MOST_PNG_PIXELS = 40_000_000

_CHILD = """
import json, pickle, sys, vl_convert
function, calls = json.load(sys.stdin.buffer)
made = [getattr(vl_convert, function)(**options) for options in calls]
pickle.dump([each.encode() if isinstance(each, str) else each for each in made], sys.stdout.buffer)
"""
# Each child takes some 150 MB.
_turns = threading.BoundedSemaphore(2)


def to_images(specs: Sequence[dict[str, Any]], form: str) -> list[bytes]:
    """`form` is svg, png or pdf."""
    calls = [
        {"vl_spec": spec, "allowed_base_urls": []}
        | ({"ppi": 72 * _png_scale(spec)} if form == "png" else {})
        for spec in specs
    ]
    return _call(f"vegalite_to_{form}", calls)


def bundle(home: Path) -> Path:
    """Vega, Vega-Lite and Vega-Embed as one script, which is built at its first use."""
    file = home / "cache" / f"vega-{version('vl-convert-python')}.js"
    if not file.exists():
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                with replacing(file) as script:
                    script.write(_call("javascript_bundle", [{}])[0])
    return file


def _png_scale(spec: dict[str, Any]) -> float:
    area = sum(panel["width"] * panel["height"] for panel in spec["vconcat"][0]["concat"])
    return float(min(PNG_SCALE, (MOST_PNG_PIXELS / area) ** 0.5))


def _call(function: str, calls: list[dict[str, Any]]) -> list[bytes]:
    with _turns:
        made = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD],
            input=json.dumps([function, calls], allow_nan=False).encode(),
            stdout=subprocess.PIPE,
            check=True,
            timeout=300,
        )
    answers: list[bytes] = pickle.loads(made.stdout)
    return answers
