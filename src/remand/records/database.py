"""From a URL to connections on an up-to-date verdict log."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sa

from remand.errors import ConfigError, RemandError, require
from remand.records.tables import REVISION, VERSION_TABLE
from remand.runtime.process import PerProcess

SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
CONNECT_SECONDS = 5
LOCK_SECONDS = 30  # for another process to let go of a SQLite file

_POSTGRESQL = {
    "client_encoding": "utf8",
    # Without these, a server that has vanished from the network holds a write for a quarter of an hour.
    "connect_timeout": CONNECT_SECONDS,
    "tcp_user_timeout": 30_000,
    "keepalives_idle": 30,
}
# The best plan depends on how common a filter is, and compiling one takes longer than running it.
_POSTGRESQL_SNAPSHOT = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;"
    " SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL jit = off"
)
_MIGRATION_LOCK = 0x72656D616E64  # PostgreSQL's advisory locks are named by number
_PROGRAM_LIMIT_EXCEEDED = "54"  # PostgreSQL's class of errors for a value that is too large

_alembic_lock = PerProcess(threading.Lock)  # Alembic keeps the running migration in module variables
_sqlite_databases: weakref.WeakSet[Database] = weakref.WeakSet()

logger = logging.getLogger("remand")


class LogUnavailable(RemandError):
    """The database can't be reached, read or written."""


class LogLocked(LogUnavailable):
    """Another process has held the SQLite file for too long."""


class Database:
    """Connects on first use. Without `create`, a log that does not exist is an error."""

    def __init__(self, url: str, *, create: bool = True) -> None:
        address = parse_url(url)
        self.sqlite = address.drivername == "sqlite"
        self.name = address.set(query={}).render_as_string()  # holds no password
        self._create = create
        self._ready = False
        self._file = _SqliteFile(Path(str(address.database))) if self.sqlite else None
        self._opening = PerProcess(threading.Lock)
        try:
            self._engine = PerProcess(partial(_create_engine, address))
        except (sa.exc.ArgumentError, ValueError) as error:
            raise ConfigError(f"{self.name}: {error}") from None
        weakref.finalize(self, lambda engine: engine.value.dispose(), self._engine)
        if self.sqlite:
            _sqlite_databases.add(self)

    @property
    def engine(self) -> sa.Engine:
        return self._engine.value

    @contextlib.contextmanager
    def transaction(self, *, autocommit: bool = False) -> Iterator[sa.Connection]:
        """Raises `LogUnavailable` for the database's faults, and other errors for those of the data."""
        try:
            self._open_if_needed()
            opened_file = self._file and self._file.opened
            engine = (
                self.engine.execution_options(isolation_level="AUTOCOMMIT") if autocommit else self.engine
            )
            with engine.begin() as connection:
                yield connection
            if self._file and self._file.identity() != opened_file:
                raise LogUnavailable(f"{self.name} was deleted or replaced")
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, OSError) as error:
            cause = getattr(error, "orig", error)
            too_large = str(getattr(cause, "sqlstate", "")).startswith(_PROGRAM_LIMIT_EXCEEDED)
            if too_large or isinstance(error, sa.exc.IntegrityError | sa.exc.DataError):
                raise
            self._ready = False
            first_line = str(cause).partition("\n")[0]
            locked = getattr(cause, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
            raise (LogLocked if locked else LogUnavailable)(f"{self.name}: {first_line}") from None

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """A transaction whose queries all see the log as it was at one moment."""
        with self.transaction() as connection:
            connection.exec_driver_sql("BEGIN" if self.sqlite else _POSTGRESQL_SNAPSHOT)
            yield connection

    def open(self) -> None:
        with self.transaction():
            pass

    def _open_if_needed(self) -> None:
        if self._ready and not (self._file and self._file.is_gone()):
            return
        with self._opening.value if self._file else contextlib.nullcontext():
            if self._file:
                if self._file.is_gone():
                    self._let_go_of_file(self._file)
                self._file.prepare(self._create)
            self._migrate()
            self._ready = True

    def _let_go_of_file(self, file: _SqliteFile) -> None:
        """SQLite would go on writing to a deleted file, where nobody can read it."""
        logger.error("%s was deleted, moved or replaced, with the verdicts in it; opening it anew", self.name)
        self._ready = False
        if cast(sa.QueuePool, self.engine.pool).checkedin():
            # A file that was moved gets its latest verdicts, which are still in the side files.
            with contextlib.suppress(sa.exc.DBAPIError), self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
        self.engine.dispose()
        file.forget()

    def _migrate(self) -> None:
        with self.engine.connect() as connection:
            revision = _revision(connection)
            if not revision and not self._create:
                raise ConfigError(f"{self.name} holds no verdict log")
            if revision and int(revision) > int(REVISION):
                raise LogUnavailable(f"{self.name} was written by a newer remand; upgrade this one")
            if revision != REVISION:
                with _alembic_lock.value:
                    self._lock_for_migration(connection)
                    _upgrade(connection)
                    connection.commit()
            if self._file:
                self._file.remember()

    def _lock_for_migration(self, connection: sa.Connection) -> None:
        if not self.sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            return
        for _ in range(20):  # this is the one statement that won't wait for another process
            with contextlib.suppress(sa.exc.OperationalError):
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").all()
                break
            time.sleep(0.05)
        connection.exec_driver_sql("BEGIN IMMEDIATE")


class _SqliteFile:
    """A path, and the file that was there when the log was opened."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.opened: int | None = None
        self._side_files: dict[str, int | None] = {}

    def identity(self) -> int | None:
        return _inode(self.path)

    def is_gone(self) -> bool:
        return self.opened is not None and self.identity() != self.opened

    def prepare(self, create: bool) -> None:
        """Only the owner may read a new file. SQLite gives its side files the same permissions."""
        if create:
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            if self.path.is_file() and not self.path.stat().st_size:
                self.path.chmod(0o600)
        elif not self.path.is_file():
            raise ConfigError(f"there is no verdict log at {self.path}")

    def remember(self) -> None:
        self.opened = self.identity()
        self._side_files = {name: _inode(name) for name in (f"{self.path}-wal", f"{self.path}-shm")}

    def forget(self) -> None:
        """Remove the side files of the file that is gone, which SQLite would take for the new one's."""
        self.opened = None
        for name, inode in self._side_files.items():
            if inode is not None and _inode(name) == inode:
                Path(name).unlink(missing_ok=True)


def _inode(path: str | Path) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None


def parse_url(url: str) -> sa.URL:
    """The URL with its driver and, for SQLite, an absolute path: one spelling for one database."""
    url = url.strip()
    if "://" not in url and url.lower().endswith(SQLITE_SUFFIXES):
        address = sa.URL.create("sqlite", database=url)
    else:
        try:
            address = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):  # the message would repeat the password
            raise ConfigError("the log's URL must be sqlite:///FILE or postgresql://USER@HOST/NAME") from None
    kind = address.get_backend_name()
    if kind in ("postgresql", "postgres"):
        require("postgres", "psycopg")
        if "@" in (address.host or ""):
            raise ConfigError("an @ in the password of the log's URL must be written %40")
        return address.set(drivername="postgresql+psycopg")
    if kind != "sqlite":
        raise ConfigError(f"the verdict log is kept in sqlite or postgresql, not {kind}")
    if address.host or address.database in (None, "", ":memory:") or "uri" in address.query:
        raise ConfigError("a SQLite log needs a file, after three slashes: sqlite:///verdicts.db")
    path = Path(str(address.database)).expanduser().resolve()
    return address.set(drivername="sqlite", database=str(path))


def _create_engine(address: sa.URL) -> sa.Engine:
    is_sqlite = address.drivername == "sqlite"
    settings = {"timeout": LOCK_SECONDS} if is_sqlite else _POSTGRESQL
    engine = sa.create_engine(
        address,
        connect_args={name: value for name, value in settings.items() if name not in address.query},
        hide_parameters=True,
        json_serializer=json.JSONEncoder(ensure_ascii=False).encode,
    )
    if is_sqlite:
        sa.event.listen(engine, "connect", _configure_sqlite)
    return engine


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.execute(sa.text(f"SELECT version_num FROM {VERSION_TABLE}")).scalar()


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.execute("PRAGMA synchronous = NORMAL")  # a commit outlives the process, not a power cut
    connection.execute("PRAGMA secure_delete = ON")


def _upgrade(connection: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "remand.records:migrations")
    command.upgrade(config, "head")


def _close_sqlite_files() -> None:
    """A child that inherits an open SQLite file believes that it holds its parent's locks."""
    for database in list(_sqlite_databases):
        database.engine.dispose()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_sqlite_files)
