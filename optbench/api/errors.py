"""Every error becomes an RFC 9457 problem document here."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from optbench.results.jobs import ErrorDocument
from optbench.spec.catalog.lookup import AmbiguousPlugin
from optbench.spec.errors import Fault, SpecError, field_path
from optbench.store.database import OUTAGES
from optbench.store.errors import Conflict, Forbidden, NotFound, Refusal, TooMany

MEDIA_TYPE = "application/problem+json"
RETRY_SOON = {"Retry-After": "2"}

_STATUSES = {NotFound: 404, Forbidden: 403, Conflict: 409, TooMany: 429}

log = logging.getLogger(__name__)


def problem_of(error: Exception) -> tuple[ErrorDocument, Mapping[str, str] | None]:
    """The document for an error, and the headers that go with it."""
    match error:
        case SpecError():
            return _of_faults(
                409 if isinstance(error, AmbiguousPlugin) else 422, error.faults
            ), None
        case RequestValidationError():
            # Without the input, which may be NaN or half a surrogate pair.
            faults = [
                Fault(field_path(*each["loc"][1:]), each["msg"].removeprefix("Value error, "))
                for each in error.errors()
            ]
            return _of_faults(422, faults), None
        case Refusal():
            return _problem(_STATUSES[type(error)], str(error)), None
        case HTTPException():
            return _problem(error.status_code, error.detail), error.headers
        case OSError():
            log.warning("Storage failed: %s", error)
            return _problem(503, f"storage failed ({error.strerror}); try again later"), RETRY_SOON
    log.warning("The database is unreachable: %s", str(error).splitlines()[0])
    return _problem(503, "the database is unreachable; try again shortly"), RETRY_SOON


def install(app: FastAPI) -> None:
    for kind in (SpecError, RequestValidationError, Refusal, HTTPException, OSError, *OUTAGES):
        app.add_exception_handler(kind, _respond)


def _respond(_: Request, error: Exception) -> Response:
    problem, headers = problem_of(error)
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def _problem(status: int, detail: str) -> ErrorDocument:
    return ErrorDocument(title=HTTPStatus(status).phrase, status=status, detail=detail)


def _of_faults(status: int, faults: Sequence[Fault]) -> ErrorDocument:
    problem = _problem(status, "\n".join(map(str, faults)))
    problem.errors = [ErrorDocument.Fault(**fault._asdict()) for fault in faults]
    return problem
