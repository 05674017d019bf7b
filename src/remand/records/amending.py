"""Adding a judge's reasons to a verdict that is in the log already."""

from __future__ import annotations

import sqlalchemy as sa

from remand.records import search, totals
from remand.records.database import Database
from remand.records.entry import Entry
from remand.records.rows import USAGE_COLUMNS, row_for
from remand.records.tables import verdicts
from remand.verdict import Usage


def add_reasons(database: Database, entry: Entry, spent: Usage) -> bool:
    """Store the entry's findings and usage, which includes `spent`. False if its row is not there yet."""
    is_it = verdicts.c.id == entry.verdict.id
    with database.transaction() as connection:
        stored = connection.execute(sa.select(verdicts).where(is_it).with_for_update()).mappings().first()
        if stored is None:
            return False
        row = row_for(entry, store_text=True)
        changes = {name: row[name] for name in ("findings", "marks", *USAGE_COLUMNS)}
        connection.execute(
            verdicts.update().where(is_it).values(**changes, terms=search.terms({**stored, **changes}))
        )
        totals.add_cost(connection, stored["time"], spent.cost_usd or 0)
    return True
