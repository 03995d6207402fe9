"""Users, their tokens and their share of the devices."""

import getpass
import hashlib
import re
import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from optbench.spec.errors import SpecError, unknown
from optbench.store.database import Database, now
from optbench.store.errors import Forbidden, NotFound
from optbench.store.tables import TokenRow, UserRow

# Yesterday's marathon should not hold anyone back today.
USAGE_HALF_LIFE_SECONDS = 3600

_NAME = re.compile(r"\w[\w.@+-]{0,63}")


class Caller(NamedTuple):
    name: str
    is_admin: bool = False
    may_send_code: bool = False

    def require_code_right(self) -> None:
        if not self.may_send_code:
            raise Forbidden(
                "this token may not run its own code on the workers; ask an admin for one that "
                f"may: `optbench token create {self.name} --code`"
            )


class Token(NamedTuple):
    id: str
    user: str
    is_admin: bool
    may_send_code: bool
    created_at: datetime


def create_token(
    db: Database, user: str, is_admin: bool = False, may_send_code: bool = False
) -> str:
    if not _NAME.fullmatch(user):
        raise SpecError("user", "use up to 64 letters, digits and . _ @ + -")
    with db.change_queue() as session:
        return _add_token(session, Caller(user, is_admin, may_send_code))


def local_user(db: Database) -> Caller:
    """Whoever runs this process. They can open the database, so they need no token."""
    with db.change_queue() as session:
        return Caller(session.merge(UserRow(name=getpass.getuser())).name, may_send_code=True)


def local_token(db: Database, file: Path) -> str:
    """The embedded home's own token, written at first use and again once it has been revoked."""
    with db.change_queue() as session:
        if not file.exists() or _caller(session, file.read_text().strip()) is None:
            file.touch(mode=0o600)
            file.write_text(_add_token(session, Caller(getpass.getuser(), is_admin=True)) + "\n")
        return file.read_text().strip()


def authenticate(db: Database, token: str) -> Caller | None:
    with db.read() as session:
        return _caller(session, token)


def list_tokens(db: Database) -> list[Token]:
    with db.read() as session:
        return [
            Token(row.id, *caller_of(row), datetime.fromtimestamp(row.created_at, UTC))
            for row in session.scalars(select(TokenRow).order_by(TokenRow.created_at))
        ]


def revoke_token(db: Database, token_id: str) -> None:
    with db.write() as session:
        if not session.scalar(
            delete(TokenRow).where(TokenRow.id == token_id).returning(TokenRow.id)
        ):
            raise NotFound(f"no token has the id {token_id[:40]!r}; see `optbench token list`")


def find_user(session: Session, name: str) -> UserRow:
    if (user := session.get(UserRow, name)) is None:
        raise NotFound(unknown("user", name, session.scalars(select(UserRow.name)).all()))
    return user


def cap_devices(db: Database, name: str, most: int | None) -> None:
    """Slices that have begun run to their ends."""
    with db.change_queue() as session:
        find_user(session, name).max_devices = most


def usage(user: UserRow, at: float) -> float:
    return float(user.usage * 0.5 ** (max(at - user.usage_at, 0) / USAGE_HALF_LIFE_SECONDS))


def charge(session: Session, name: str, seconds: float) -> UserRow:
    user = session.get_one(UserRow, name)
    user.usage, user.usage_at = max(usage(user, now(session)) + seconds, 0), now(session)
    return user


def caller_of(token: TokenRow) -> Caller:
    return Caller(token.owner, token.is_admin, token.may_send_code)


def _add_token(session: Session, caller: Caller) -> str:
    session.merge(UserRow(name=caller.name))
    session.flush()
    token_id = secrets.token_hex(4)
    token = f"ob_{token_id}_{secrets.token_urlsafe(32)}"
    session.add(
        TokenRow(
            id=token_id,
            digest=hashed(token),
            owner=caller.name,
            is_admin=caller.is_admin,
            may_send_code=caller.may_send_code,
            created_at=now(session),
        )
    )
    return token


def _caller(session: Session, token: str) -> Caller | None:
    found = session.scalar(select(TokenRow).where(TokenRow.digest == hashed(token)))
    return caller_of(found) if found else None


def hashed(secret: str) -> str:
    """Our secrets are 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
