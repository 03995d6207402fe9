"""vl-convert, in a process of its own.

It holds the interpreter's lock while it works, for seconds on a large figure. In the server that
would stop every other request, and the embedded workers' heartbeats too.
"""

import json
import subprocess
import sys
import threading
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from optbench.atomic import replacing

PNG_SCALE = 4  # 288 dots an inch
MOST_PNG_PIXELS = 40_000_000

_CHILD = """
import json, sys, vl_convert
function, options = json.load(sys.stdin.buffer)
made = getattr(vl_convert, function)(**options)
sys.stdout.buffer.write(made.encode() if isinstance(made, str) else made)
"""
# Each child takes some 150 MB.
_turns = threading.BoundedSemaphore(2)


def to_image(spec: dict[str, Any], form: str) -> bytes:
    """`form` is svg, png or pdf."""
    options = {"ppi": 72 * _png_scale(spec)} if form == "png" else {}
    return _call(f"vegalite_to_{form}", vl_spec=spec, allowed_base_urls=[], **options)


def bundle(home: Path) -> Path:
    """Vega, Vega-Lite and Vega-Embed as one script, which is built at its first use."""
    file = home / "cache" / f"vega-{version('vl-convert-python')}.js"
    if not file.exists():
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                with replacing(file) as script:
                    script.write(_call("javascript_bundle"))
    return file


def _png_scale(spec: dict[str, Any]) -> float:
    area = sum(panel["width"] * panel["height"] for panel in spec["vconcat"][0]["concat"])
    return float(min(PNG_SCALE, (MOST_PNG_PIXELS / area) ** 0.5))


def _call(function: str, **options: Any) -> bytes:
    with _turns:
        return subprocess.run(
            [sys.executable, "-P", "-c", _CHILD],
            input=json.dumps([function, options], allow_nan=False).encode(),
            stdout=subprocess.PIPE,
            check=True,
            timeout=300,
        ).stdout
