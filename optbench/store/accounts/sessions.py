"""Browser sessions. One ends at sign-out, in two weeks, or when its token is revoked.

Browsers send a cookie to every port of a host, so another user's server there may see it. The
cookie therefore only reads pages. Changing anything also takes the form key, which the browser
keeps for one origin, port included.
"""

import secrets
from typing import NamedTuple

from sqlalchemy import delete, select

from optbench.store.accounts.users import Caller, caller_of, hashed
from optbench.store.database import Database, now
from optbench.store.tables import SessionRow, TokenRow

LIFETIME_SECONDS = 14 * 86_400


class BrowserSession(NamedTuple):
    caller: Caller
    cookie: str
    form_key: str


def open_session(db: Database, token: str) -> BrowserSession | None:
    cookie, form_key = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    with db.write() as session:
        row = session.scalar(select(TokenRow).where(TokenRow.digest == hashed(token)))
        if row is None:
            return None
        session.execute(delete(SessionRow).where(SessionRow.expires_at < now(session)))
        expires_at = now(session) + LIFETIME_SECONDS
        session.add(
            SessionRow(
                digest=hashed(cookie), token_id=row.id, form_key=form_key, expires_at=expires_at
            )
        )
        return BrowserSession(caller_of(row), cookie, form_key)


def find_session(db: Database, cookie: str) -> BrowserSession | None:
    query = select(TokenRow, SessionRow.form_key).join_from(SessionRow, TokenRow)
    with db.read() as session:
        is_open = (SessionRow.digest == hashed(cookie)) & (SessionRow.expires_at > now(session))
        row = session.execute(query.where(is_open)).first()
        return BrowserSession(caller_of(row[0]), cookie, row.form_key) if row else None


def close_session(db: Database, cookie: str) -> None:
    with db.write() as session:
        session.execute(delete(SessionRow).where(SessionRow.digest == hashed(cookie)))
