"""Signing in and out, and what pages and forms require. The store explains the secrets."""

import hmac
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response
from pydantic import BaseModel

from optbench.api.dependencies import TheService
from optbench.api.web.responses import render
from optbench.store.accounts.sessions import (
    LIFETIME_SECONDS,
    BrowserSession,
    close_session,
    find_session,
    open_session,
)
from optbench.store.accounts.users import Caller

router = APIRouter()


class SignedIn(BaseModel):
    form_key: str


def require_reader(request: Request, service: TheService) -> BrowserSession:
    session = find_session(service.db, request.cookies.get(_cookie_name(request), ""))
    if session is None:
        raise HTTPException(401, "you are signed out; sign in again")
    request.state.caller = session.caller
    return session


def require_sender(
    session: Annotated[BrowserSession, Depends(require_reader)],
    x_form_key: Annotated[str, Header()] = "",
) -> Caller:
    """No other site, and no other port of this host, can read the key or send this header."""
    if not hmac.compare_digest(x_form_key.encode(), session.form_key.encode()):
        raise HTTPException(403, "this request lacks your session's key; sign in again")
    return session.caller


TheSender = Annotated[Caller, Depends(require_sender)]


@router.get("/sign-in")
def sign_in_page(request: Request) -> Response:
    return render(request, "sign_in.html")


@router.post("/sign-in")
def sign_in(
    request: Request,
    response: Response,
    service: TheService,
    authorization: Annotated[str, Header()] = "",
    origin: Annotated[str, Header()] = "",
) -> SignedIn:
    """The token comes in a header, which a form on another site cannot set."""
    session = open_session(service.db, authorization.removeprefix("Bearer "))
    if session is None:
        raise HTTPException(401, "this token is unknown or revoked")
    response.set_cookie(
        _cookie_name(request),
        session.cookie,
        max_age=LIFETIME_SECONDS,
        httponly=True,
        samesite="lax",
        # Behind a TLS proxy, only the browser's own word tells that the page is on https.
        secure=origin.startswith("https:") or request.url.scheme == "https",
    )
    return SignedIn(form_key=session.form_key)


@router.post("/sign-out", status_code=204)
def sign_out(
    request: Request, response: Response, service: TheService, x_form_key: Annotated[str, Header()]
) -> None:
    """Any key will do, so that a browser which has lost its own can still leave."""
    close_session(service.db, request.cookies.get(_cookie_name(request), ""))
    response.delete_cookie(_cookie_name(request))


def _cookie_name(request: Request) -> str:
    """By port, so that two servers on one host do not sign each other out."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"optbench-{port}" if port.isascii() and port.isdecimal() else "optbench"
