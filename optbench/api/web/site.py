"""Adding the pages to the application."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

from optbench.api.dependencies import TheService
from optbench.api.errors import problem_of
from optbench.api.files import vega
from optbench.api.turns import IN_TURN
from optbench.api.web import actions, editor, job_page, lists, run_page, sessions
from optbench.api.web.responses import STATIC, render

KEPT = {"Cache-Control": "max-age=86400"}

Handler = Callable[[Request, Exception], Any]


class _KeptFiles(StaticFiles):
    """A file's address changes with its content, so a browser need not ask again."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(KEPT)
        return response


def mount_pages(app: FastAPI) -> None:
    """Call this after `problems.install`."""
    pages = APIRouter(dependencies=[Depends(sessions.require_reader), IN_TURN])
    for routes in (lists, job_page, run_page, editor, actions):
        pages.include_router(routes.router)
    app.include_router(pages, include_in_schema=False)
    app.include_router(sessions.router, include_in_schema=False)
    app.add_api_route("/static/vega.js", _vega_script, include_in_schema=False)
    app.mount("/static", _KeptFiles(directory=STATIC))
    for kind, respond in list(app.exception_handlers.items()):
        app.add_exception_handler(kind, _as_page_for_browsers(respond))


def _vega_script(service: TheService) -> Response:
    return FileResponse(vega.bundle(service.settings.home), headers=KEPT)


def _as_page_for_browsers(respond: Handler) -> Handler:
    def handle(request: Request, error: Exception) -> Any:
        path, query = request.url.path, request.url.query
        if path.startswith("/v1/") or "text/html" not in request.headers.get("accept", ""):
            return respond(request, error)
        problem, headers = problem_of(error)
        if problem.status == 401:
            back = urlencode({"next": f"{path}?{query}" if query else path})
            return RedirectResponse(f"/sign-in?{back}", 303)
        page = render(request, "problem.html", problem.status, problem=problem)
        page.headers.update(headers or {})
        return page

    return handle
