"""Templates, and the headers that every page is sent with."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import BaseModel

from optbench.analysis.reports import sections, wording
from optbench.api.web import phrases
from optbench.api.web.tracebacks import failure_of
from optbench.spec.errors import within

STATIC = Path(__file__).with_name("static")
CHART_SCRIPTS = ("vega.js", "legend.js", "crosshair.js", "zoom.js", "charts.js")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

Model = TypeVar("Model", bound=BaseModel)


def render(request: Request, template: str, status: int = 200, /, **context: Any) -> HTMLResponse:
    caller = getattr(request.state, "caller", None)
    page = templates().get_template(template).render(context, request=request, user=caller)
    return HTMLResponse(page, status, HEADERS)


def filled_in(request: Request, model: type[Model]) -> Model:
    """A page's query. A form sends the fields that were left blank too."""
    with within():
        return model.model_validate({k: v for k, v in request.query_params.items() if v})


def link(path: str, /, *given: Any, **more: Any) -> str:
    query = {key: value for key, value in dict(*given, **more).items() if value not in (None, "")}
    return f"{path}?{urlencode(query)}" if query else path


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("optbench.api.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(link=link, static=_static, zip=zip, chart_scripts=CHART_SCRIPTS)
    environment.filters.update(
        ago=phrases.ago,
        duration=phrases.duration,
        enumerate=enumerate,
        failure=failure_of,
        series_name=phrases.series_name,
        plain=phrases.plain,
        sentence=phrases.sentence,
        until=phrases.until,
        workload_facts=phrases.workload_facts,
        unwrapped=sections.unwrapped,
        counted=wording.counted,
        value_text=wording.value_text,
    )
    return environment


@cache
def _static(name: str) -> str:
    """An address that changes with the file, so that no browser keeps an old one."""
    if name == "vega.js":
        return link("/static/vega.js", v=version("vl-convert-python"))
    return link(f"/static/{name}", v=hashlib.sha256((STATIC / name).read_bytes()).hexdigest()[:8])
