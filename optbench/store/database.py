"""Connections and transactions, alike on Postgres and SQLite."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Engine,
    create_engine,
    event,
    func,
    make_url,
    text,
)
from sqlalchemy.exc import (
    ArgumentError,
    InterfaceError,
    InternalError,
    OperationalError,
    TimeoutError,
)
from sqlalchemy.orm import Session

from optbench.settings import Settings
from optbench.spec.errors import SpecError
from optbench.store.mounts import network_file_system

Item = TypeVar("Item")

# What passes with time. Postgres reports a transaction that it ended for idling as InternalError.
OUTAGES = (OperationalError, InterfaceError, InternalError, TimeoutError)

# A frozen process would otherwise keep the queue's lock for good.
FROZEN_SECONDS = 10

_QUEUE_LOCK = 0x6F707462


class Database:
    def __init__(self, url: str | URL) -> None:
        url = make_url(url)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = _sqlite_engine(url) if self.is_sqlite else _postgres_engine(url)
        self._writer = self.engine.execution_options(writes=True)
        # SQLite makes a waiting writer sleep and poll; threads take turns much sooner this way.
        self._turn: AbstractContextManager[Any] = (
            threading.Lock() if self.is_sqlite else nullcontext()
        )

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        with self._turn, Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session

    @contextmanager
    def change_queue(self) -> Iterator[Session]:
        """A write that runs alone among those that change who holds or wants a run."""
        with self.write() as session:
            take_queue_lock(session.connection())
            yield session

    def ping(self) -> None:
        with self.read() as session:
            session.execute(text("SELECT 1"))

    def close(self) -> None:
        self.engine.dispose()


def connect(settings: Settings) -> Database:
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if settings.database_url:
        return Database(_parsed(settings.database_url))
    file = settings.home / "optbench.db"
    # Its write-ahead log is indexed in shared memory, which two machines do not share.
    if kind := network_file_system(file):
        raise SpecError(
            "OPTBENCH_HOME",
            f"{settings.home} is on a network file system ({kind}), where SQLite can corrupt its "
            "data; move that folder to a local disk and point OPTBENCH_HOME at it, or set "
            "OPTBENCH_DATABASE_URL to a Postgres server",
        )
    return Database(URL.create("sqlite", database=str(file)))


def _parsed(url: str) -> URL:
    """The error does not repeat the URL, which may hold a password."""
    with suppress(ArgumentError, ValueError):
        if make_url(url).get_backend_name() in ("postgresql", "postgres", "sqlite"):
            return make_url(url)
    raise SpecError(
        "OPTBENCH_DATABASE_URL", "write it as postgresql://USER:PASSWORD@HOST:PORT/NAME"
    )


def take_queue_lock(connection: Connection) -> None:
    """Until the transaction ends. On SQLite every write holds it already."""
    if connection.dialect.name == "postgresql":
        connection.execute(text(f"SELECT pg_advisory_xact_lock({_QUEUE_LOCK})"))


def now(session: Session) -> float:
    """The database's clock, read once in a transaction. Machines' own clocks disagree."""
    if "now" not in session.info:
        clock = text("SELECT extract(epoch FROM clock_timestamp())::float8")
        on_postgres = session.get_bind().dialect.name == "postgresql"
        session.info["now"] = session.scalar(clock) if on_postgres else time.time()
    return float(session.info["now"])


def next_fence(session: Session) -> ColumnElement[int] | None:
    """No lower than the clock: a restored backup would hand out numbers that workers still hold."""
    if session.get_bind().dialect.name != "postgresql":
        return None
    sequence = func.pg_get_serial_sequence("leases", "id")
    return func.setval(sequence, func.greatest(func.nextval(sequence), int(now(session) * 1e6)))


def batches(items: Sequence[Item], size: int = 5000) -> Iterator[Sequence[Item]]:
    """Few enough for one statement's parameters."""
    return (items[start : start + size] for start in range(0, len(items), size))


def equal_where_given(*pairs: tuple[Any, Any]) -> list[ColumnElement[bool]]:
    """Conditions for the (column, value) pairs of a filter that are not None."""
    return [column == value for column, value in pairs if value is not None]


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(url, connect_args={"timeout": 30}, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # `begin` below starts every transaction
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA foreign_keys=ON")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine


def _postgres_engine(url: URL) -> Engine:
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        pool_pre_ping=True,
        pool_timeout=10,
        max_overflow=30,
        connect_args={
            "autocommit": True,  # `begin` below starts every transaction
            "connect_timeout": 3,
            "tcp_user_timeout": 30_000,
            "application_name": "optbench",
        },
    )

    @event.listens_for(engine, "connect", insert=True)
    def configure(connection: Any, _: Any) -> None:
        # A pooler introduces itself with a process id of its own. Behind one, each transaction may
        # meet another server process, which lacks our prepared statements or has someone else's.
        (server,) = connection.execute("SELECT pg_backend_pid()").fetchone()
        if server != connection.info.backend_pid:
            connection.prepare_threshold = None

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # Whoever has waited for the queue's lock must see what its last holder wrote. The settings
        # are the transaction's, since a pooler would hand a session's to other clients.
        connection.exec_driver_sql(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL jit = off; "
            f"SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s'"
        )

    return engine
