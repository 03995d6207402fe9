"""What routes ask for: the service, the caller, and a request's body."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from optbench.service import Service
from optbench.spec.documents import read_document
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits
from optbench.store.accounts.users import Caller, authenticate


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


def require_caller(
    service: TheService,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> Caller:
    if bearer and (caller := authenticate(service.db, bearer.credentials)):
        return caller
    fault = "this token is unknown or revoked" if bearer else "send `Authorization: Bearer TOKEN`"
    detail = f"{fault}; `optbench token create USER` makes one"
    raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


TheCaller = Annotated[Caller, Depends(require_caller)]


async def note_caller(request: Request, caller: TheCaller) -> None:
    request.state.caller = caller


async def body_within(request: Request, limits: Limits, limit: str) -> AsyncIterator[bytes]:
    """The body as it arrives. One that is declared too long is refused before any is read."""

    def require(size: int) -> None:
        try:
            limits.require(limit, size, "", "send less")
        except SpecError as error:
            raise HTTPException(413, str(error)) from None

    require(int(request.headers.get("content-length", 0)))
    received = 0
    async for piece in request.stream():
        received += len(piece)
        require(received)
        yield piece


async def _spec_text(request: Request, service: TheService) -> bytes:
    pieces = body_within(request, service.settings, "max_spec_bytes")
    return b"".join([piece async for piece in pieces])


SpecText = Annotated[bytes, Depends(_spec_text)]


def _document(text: SpecText) -> Any:
    """JSON or YAML, whatever the content type says: `curl -d` calls everything a form."""
    return read_document(text)


Document = Annotated[Any, Depends(_document)]


def documented_body(model: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI description of a `Document`. `app` adds the schema that it refers to."""
    schema = {"schema": {"$ref": f"#/components/schemas/{model.__name__}Body"}}
    return {
        "requestBody": {
            "required": True,
            "content": {"application/json": schema, "application/yaml": schema},
        }
    }
