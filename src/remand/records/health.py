"""Judges that have stopped answering, as the log's latest verdicts show them."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

import sqlalchemy as sa

from remand.records import search
from remand.records.queries import fetch
from remand.records.rows import Row, time_of
from remand.records.search import LAST_SEQ, Scope
from remand.records.tables import verdicts
from remand.records.totals import DAY

LOOKED_AT = 100  # undecided verdicts of the last day, and then the latest verdicts of each of their policies
# How many verdicts in a row must have a cause. A wrong key never mends itself, but one timeout is no outage.
IN_A_ROW = {"config": 1, "outage": 3}

_FINDINGS = sa.select(*verdicts.c["id", "time", "policy", "policy_name", "step", "findings"])


def failing_judges(connection: sa.Connection) -> list[Row]:
    """For each policy and judge, the checks whose latest verdicts were undecided by a fault of that judge."""
    since = time.time() - DAY
    undecided = _latest(connection, Scope(start=since), [search.filter_term("outcome", "undecided")])
    failing: dict[tuple[str | None, str], Row] = {}
    for policy in dict.fromkeys(row["policy_name"] for row in undecided):
        rows = [
            row for row in _latest(connection, Scope(policy, start=since)) if row["policy_name"] == policy
        ]
        for row, finding in _failing_checks(rows):
            about = {
                "policy": policy,
                "judge": finding["judge"],
                "cause": finding["cause"],
                "reason": finding["justification"],
                "checks": [],
                "verdict": row["id"],
                "time": time_of(row["time"]).isoformat(timespec="seconds"),
            }
            failing.setdefault((policy, finding["judge"]), about)["checks"].append(finding["check"])
    return list(failing.values())


def _latest(connection: sa.Connection, scope: Scope, filters: Sequence[str] = ()) -> list[Row]:
    found = search.newest(connection, "", filters, scope, LAST_SEQ, LOOKED_AT)
    return fetch(connection, _FINDINGS.where(verdicts.c.seq.in_(found)).order_by(verdicts.c.seq.desc()))


def _failing_checks(rows: list[Row]) -> Iterator[tuple[Row, Row]]:
    """The latest row and finding of each such check. A policy's earlier versions no longer count."""
    versions: dict[str | None, str] = {}  # each step of a chain has its own
    by_check: defaultdict[str, list[tuple[Row, Row]]] = defaultdict(list)
    for row in rows:
        if versions.setdefault(row["step"], row["policy"]) == row["policy"]:
            for finding in row["findings"]:
                by_check[finding["check"]].append((row, finding))
    for found in by_check.values():
        causes = list(takewhile(IN_A_ROW.__contains__, (finding["cause"] for _, finding in found)))
        if causes and len(causes) >= IN_A_ROW[causes[0]]:
            yield found[0]
