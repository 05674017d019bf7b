"""The log's latest failures, grouped by their cause as `remand batch --report` groups them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from remand.records import search
from remand.records.queries import BRIEF, fetch, shown
from remand.records.rows import Row, verdict_of
from remand.records.search import LAST_SEQ, Scope
from remand.records.tables import verdicts
from remand.tuning.causes import Block, Cause, faulty_text, group_by_cause

MAX_FAILURES = 500
MAX_TYPICAL = 400  # characters of a group's typical text


def latest_failures(connection: sa.Connection, scope: Scope) -> list[Row]:
    failed = [search.filter_term("outcome", "fail")]
    latest = search.newest(connection, "", failed, scope, LAST_SEQ, MAX_FAILURES)
    query = BRIEF.add_columns(verdicts.c.output.label("whole_output")).where(verdicts.c.seq.in_(latest))
    return fetch(connection, query.order_by(verdicts.c.seq.desc()))


def causes_of(failures: list[Row]) -> dict[str, Any]:
    """A verdict that failed two checks is in a group of each. It may load the embedder."""
    blocks = []
    checks: dict[str, Row] = {}  # criteria of one name are kept apart by their words
    for row in failures:
        for finding in verdict_of(row).deciding:
            about = {"check": finding.check, "criterion": (row["criteria"] or {}).get(finding.check)}
            checks[key := repr(about)] = about
            blocks.append(Block(row["id"], key, faulty_text(finding, row["whole_output"] or "")))
    return {
        "causes": [
            {
                **checks[cause.check],
                "typical": cause.typical and cause.typical[:MAX_TYPICAL],
                "share": len(cause.blocks) / len(failures),
                "ids": [block.source for block in cause.blocks],
            }
            for cause in _grouped(tuple(blocks))
        ],
        "verdicts": [shown(row) for row in failures],
        "cut": len(failures) == MAX_FAILURES,
    }


@lru_cache(1)
def _grouped(blocks: tuple[Block[str], ...]) -> list[Cause[str]]:
    """The last answer is kept, since a person comes back to the page after each example."""
    return group_by_cause(blocks)
