"""The queue of approvals: a table of the verdict log, which every process shares.

A row is pending until a person answers it, and an approved one is used once. Each step is one conditional
statement, so that of two processes only one can take it. What the approver reads is erased with the answer,
and the whole row when it expires.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from remand.errors import RemandError
from remand.records.database import Database
from remand.records.rows import Row, storable, time_of
from remand.records.tables import approvals

State = Literal["pending", "approved", "declined", "used"]

MAX_PENDING = 10_000


class QueueFull(RemandError):
    """Too many approvals wait already."""


class Standing(NamedTuple):
    """Where one approval stands."""

    id: str
    state: State
    approver: str | None


class Backlog(NamedTuple):
    pending: int
    oldest_seconds: float


class _UsedAlready(Exception):
    """Undoes a transaction that could use only some of its approvals."""


class Approvals:
    """Its methods block, and raise `LogUnavailable` if the database is down."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, keys: Collection[str]) -> dict[str, Standing]:
        """The approvals with these keys that are neither used nor expired."""
        columns = (approvals.c.key, approvals.c.id, approvals.c.state, approvals.c.approver)
        with self._database.transaction() as connection:
            rows = connection.execute(sa.select(*columns).where(approvals.c.key.in_(keys), _is_current()))
            return {row.key: Standing(row.id, row.state, row.approver) for row in rows}

    def add(
        self, shown: Mapping[str, Row], policy_name: str | None, tags: Mapping[str, str], seconds: float
    ) -> None:
        """Ask for approvals, given what to show for each key. One that is there already stays as it is."""
        self.forget_expired()
        if self.backlog().pending + len(shown) > MAX_PENDING:
            raise QueueFull(f"the queue is at its limit of {MAX_PENDING:,} approvals")
        now = datetime.now(UTC)
        common = {"state": "pending", "time": now, "expires": now + timedelta(seconds=seconds)}
        common |= {"policy_name": policy_name, "tags": dict(tags) or None}
        rows = [
            storable({"id": os.urandom(16).hex(), "key": key, "shown": shown[key], **common})
            for key in sorted(shown)  # one order for all processes, or two could wait for each other
        ]
        insert = (sqlite if self._database.sqlite else postgresql).insert(approvals)
        with self._database.transaction() as connection:
            connection.execute(insert.on_conflict_do_nothing(index_elements=["key"]), rows)

    def answer(self, id: str, approved: bool, approver: str | None) -> State | None:
        """Answer a pending approval. Gives the state that it was in, or None if there is no such one."""
        is_this = (approvals.c.id == id) & _is_current()
        answered = {"state": "approved" if approved else "declined", "approver": approver, "shown": None}
        update = approvals.update().where(is_this, approvals.c.state == "pending").values(storable(answered))
        with self._database.transaction() as connection:
            if not connection.execute(update).rowcount:
                state: State | None = connection.scalar(sa.select(approvals.c.state).where(is_this))
                return state
        self._checkpoint("TRUNCATE")
        return "pending"

    def use(self, ids: Sequence[str]) -> bool:
        """Use up all of these approvals or none. False if one was used by another request, or has expired."""
        update = approvals.update().where(approvals.c.state == "approved", _is_current())
        try:
            with self._database.transaction() as connection:
                for id in sorted(ids):
                    used = update.where(approvals.c.id == id).values(state="used", key=None)
                    if not connection.execute(used).rowcount:
                        raise _UsedAlready
        except _UsedAlready:
            return False
        self._checkpoint("PASSIVE")
        return True

    def give_back(self, ids: Mapping[str, str]) -> None:
        """Undo `use`, for a request that was cancelled meanwhile. `ids` are by key."""
        with self._database.transaction() as connection:
            for key, id in sorted(ids.items()):
                # The same call may have been asked for again since.
                connection.execute(approvals.delete().where(approvals.c.key == key))
                update = approvals.update().where(approvals.c.id == id)
                connection.execute(update.values(state="approved", key=key))

    def pending(self, limit: int) -> list[Row]:
        """Those that have waited longest."""
        self.forget_expired()
        query = sa.select(approvals).where(_is_pending()).order_by(approvals.c.time, approvals.c.id)
        with self._database.transaction() as connection:
            return [_listed(row) for row in connection.execute(query.limit(limit))]

    def backlog(self) -> Backlog:
        query = sa.select(sa.func.count(), sa.func.min(approvals.c.time)).where(_is_pending())
        with self._database.transaction() as connection:
            count, oldest = connection.execute(query).one()
        return Backlog(count, (datetime.now(UTC) - time_of(oldest)).total_seconds() if count else 0)

    def forget_expired(self) -> None:
        with self._database.transaction() as connection:
            # Looking first spares SQLite's one writer.
            if not connection.scalar(sa.select(sa.exists().where(~_is_current()))):
                return
            connection.execute(approvals.delete().where(~_is_current()))
        self._checkpoint("TRUNCATE")

    def _checkpoint(self, mode: Literal["PASSIVE", "TRUNCATE"]) -> None:
        """Make a change to SQLite outlast a power cut. TRUNCATE also erases old text from its side file."""
        if self._database.sqlite:
            with self._database.transaction() as connection:
                connection.exec_driver_sql(f"PRAGMA wal_checkpoint({mode})").all()


def _is_current() -> sa.ColumnElement[bool]:
    return approvals.c.expires > datetime.now(UTC)


def _is_pending() -> sa.ColumnElement[bool]:
    return (approvals.c.state == "pending") & _is_current()


def _listed(row: Any) -> Row:
    times = {"time": time_of(row.time).isoformat(), "expires": time_of(row.expires).isoformat()}
    return {"id": row.id, **times, "policy_name": row.policy_name, "tags": row.tags or {}, **row.shown}
