"""Deleting old verdicts while others go on writing."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from datetime import UTC, datetime

import sqlalchemy as sa

from remand.records import totals
from remand.records.approvals import Approvals
from remand.records.database import Database
from remand.records.tables import verdicts

ROWS_AT_A_TIME = 2000
PAGES_AT_A_TIME = 500  # of SQLite's search index

_MERGE = sa.text("INSERT INTO remand_search (remand_search, rank) VALUES ('merge', :pages)")
_CHANGES = sa.text("SELECT total_changes()")


def prune(
    database: Database, before: datetime, *, labelled: bool = False, dry_run: bool = False
) -> dict[str, int]:
    """Delete the older verdicts; the labelled ones only if asked."""
    is_old = verdicts.c.time < before.astimezone(UTC)
    to_delete = is_old if labelled else is_old & verdicts.c.label.is_(None)
    count = sa.select(sa.func.count()).select_from(verdicts)
    with database.transaction() as connection:
        old = connection.execute(count.where(is_old)).scalar_one()
        deleted = connection.execute(count.where(to_delete)).scalar_one()
    if not dry_run:
        Approvals(database).forget_expired()
    if deleted and not dry_run:
        some = sa.select(verdicts.c.seq).where(to_delete).limit(ROWS_AT_A_TIME)
        delete_some = verdicts.delete().where(verdicts.c.seq.in_(some))
        repeat(database, lambda connection: connection.execute(delete_some).rowcount > 0)
        totals.recount_filters(database)
        if database.sqlite:
            merge_search_index(database)
            with database.transaction() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all()
    return {"deleted": deleted, "kept_labelled": old - deleted}


def repeat(database: Database, work: Callable[[sa.Connection], bool]) -> None:
    """Run `work` until it returns False. SQLite's other writers only poll, so they need pauses to get in."""
    while True:
        started = time.monotonic()
        with database.transaction() as connection:
            if not work(connection):
                return
        if database.sqlite:
            time.sleep(min(time.monotonic() - started, 0.1))


def merge_search_index(database: Database) -> None:
    """Deleted words linger in SQLite's search index until it is rewritten."""
    # A negative number starts a merge of the whole index, and positive ones carry it on.
    pages = itertools.chain([-PAGES_AT_A_TIME], itertools.repeat(PAGES_AT_A_TIME))

    def merge(connection: sa.Connection) -> bool:
        before: int = connection.scalar(_CHANGES)
        connection.execute(_MERGE, {"pages": next(pages)})
        return bool(connection.scalar(_CHANGES) > before + 1)

    repeat(database, merge)
