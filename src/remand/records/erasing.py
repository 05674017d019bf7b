"""Erasing one customer: the rows with their tag, and every copy of the text that a database keeps."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

import sqlalchemy as sa

from remand.errors import RemandError
from remand.records import search, totals
from remand.records.database import Database
from remand.records.pruning import ROWS_AT_A_TIME, merge_search_index, repeat
from remand.records.tables import metadata, verdicts

READER_SECONDS = 30  # for other programs' transactions to end

_LOCK_NOT_AVAILABLE = "55P03"
_OLDER_TRANSACTIONS = sa.text("""
    SELECT count(*) FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND (
        age(backend_xid) > age(CAST(:after AS xid))
        OR (datname = current_database() AND usesysid IS NOT NULL
            AND age(backend_xmin) > age(CAST(:after AS xid)))
    )
""")


class NotErased(RemandError):
    """The rows are deleted, but their text may still be in the database's files."""

    def __init__(self, database: Database) -> None:
        super().__init__(
            f"the rows are deleted, but another program has a transaction open on {database.name}, "
            "which keeps their text in its files; end that, and run this again"
        )


def erase(
    database: Database, tags: Mapping[str, str], before: datetime | None = None, *, dry_run: bool = False
) -> dict[str, int]:
    """Delete the verdicts that have all these tags, labelled or not, and their approvals.

    The files are rewritten even if nothing matches, which finishes an erasure that was cut short.
    """
    assert tags
    tagged_tables = [table for table in metadata.sorted_tables if "tags" in table.c]
    others = [table for table in tagged_tables if table is not verdicts]
    # Shadows and unchecked steps are not in the search index, so the column itself is read.
    wanted = _has_tags(verdicts, tags)
    if before:
        wanted &= verdicts.c.time < before.astimezone(UTC)
    with database.transaction() as connection:
        found = list(connection.scalars(sa.select(verdicts.c.seq).where(wanted)))
        counts = (sa.select(sa.func.count()).where(_has_tags(table, tags)) for table in others)
        approvals = 0 if before else sum(connection.execute(count).scalar_one() for count in counts)
    result = {"deleted": len(found), "kept_labelled": 0, "approvals": approvals}
    if dry_run:
        return result

    def delete_some(connection: sa.Connection) -> bool:
        totals.delete_verdicts(connection, wanted & verdicts.c.seq.in_(found[:ROWS_AT_A_TIME]))
        del found[:ROWS_AT_A_TIME]
        return bool(found)

    repeat(database, delete_some)
    if not before:
        with database.transaction() as connection:
            for table in others:
                connection.execute(table.delete().where(_has_tags(table, tags)))
    totals.recount_filters(database)
    if database.sqlite:
        _rewrite_sqlite(database)
    else:
        _rewrite_postgresql(database, [*tagged_tables, *totals.TABLES])
    return result


def _has_tags(table: sa.Table, tags: Mapping[str, str]) -> search.Condition:
    return sa.and_(*(table.c.tags[key].as_string() == value for key, value in tags.items()))


def _rewrite_sqlite(database: Database) -> None:
    """`secure_delete` misses the copies that a page keeps of rows that were moved, so the file is rebuilt."""
    merge_search_index(database)
    with database.transaction() as connection:
        connection.exec_driver_sql("VACUUM")
        # A checkpoint does not wait for another one, which a writer starts after so large a change.
        _wait_while(lambda: connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0], database)


def _rewrite_postgresql(database: Database, tables: list[sa.Table]) -> None:
    """A plain VACUUM only marks the space as free. The planner's statistics hold samples of text too."""
    with database.transaction(autocommit=True) as connection:
        # Writers queue behind a statement that waits for its lock, so it must not wait for ever.
        connection.exec_driver_sql(f"SET lock_timeout = {int(READER_SECONDS * 1000)}")
        try:
            _wait_for_older_transactions(connection, database)
            for table in tables:
                _renew_statistics(connection, table)
                connection.exec_driver_sql(f"VACUUM FULL {table.name}")
            _wait_for_older_transactions(connection, database)
            connection.exec_driver_sql("VACUUM FULL pg_statistic")  # skipped, unless we own the database
            connection.exec_driver_sql("RESET lock_timeout")
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                raise
            raise NotErased(database) from None


def _renew_statistics(connection: sa.Connection, table: sa.Table) -> None:
    if connection.scalar(sa.select(sa.exists().select_from(table))):
        connection.exec_driver_sql(f"ANALYZE {table.name}")
        return
    # ANALYZE leaves the statistics of an empty table as they were. Setting a column's type drops them.
    for column in table.c:
        kind = column.type.compile(connection.dialect)
        if kind in ("TEXT", "TSVECTOR"):
            connection.exec_driver_sql(f'ALTER TABLE {table.name} ALTER "{column.name}" TYPE {kind}')


def _wait_for_older_transactions(connection: sa.Connection, database: Database) -> None:
    """VACUUM keeps every deleted row that one of them could still see."""
    after = connection.scalar(sa.text("SELECT CAST(CAST(pg_current_xact_id() AS xid) AS text)"))
    _wait_while(lambda: connection.scalar(_OLDER_TRANSACTIONS, {"after": after}), database)


def _wait_while(is_busy: Callable[[], object], database: Database) -> None:
    deadline = time.monotonic() + READER_SECONDS
    while is_busy():
        if time.monotonic() > deadline:
            raise NotErased(database)
        time.sleep(0.05)
