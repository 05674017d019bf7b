"""The verdict log as data for `eval`, `calibrate` and `learn`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from remand.apis.json_tools import omit
from remand.errors import ConfigError
from remand.records import totals
from remand.records.database import Database
from remand.records.entry import CONVERSATION_TAG, UNJUDGED, counts_as_verdict
from remand.records.rows import Row, evidence_of
from remand.records.tables import verdicts
from remand.records.weights import Result, traffic_weights

PAGE = 200

_IS_VERDICT = (
    verdicts.c.traffic & (verdicts.c.outcome != UNJUDGED) & verdicts.c.ending.is_distinct_from("waiting")
)
_HAS_WHOLE_CASE = verdicts.c.output.is_not(None) & (verdicts.c.images == 0)


def read_log(url: str) -> Iterator[dict[str, Any]]:
    """The logged cases with their verdicts and labels, oldest first.

    A labelled row's `sample_weight` is the number of verdicts that it stands for. Cases that can't be judged
    again are left out: the ones with pictures, and those kept without text.
    """
    database = Database(url, create=False)
    with database.snapshot() as connection:
        last = connection.scalar(sa.select(sa.func.max(verdicts.c.seq))) or 0
        weights = _label_weights(connection)
    return _examples(database, last, weights)


def why_label_is_unused(row: Mapping[str, Any]) -> str | None:
    """What keeps a label on this verdict out of `read_log`, if anything."""
    if not row["traffic"]:
        return "this verdict is not part of the traffic"
    if not counts_as_verdict(row["outcome"], row["ending"]):
        return "this request has no final verdict"
    if row["output"] is None:
        return "its text was not stored"
    if row["images"]:
        return "its pictures were not stored"
    if row["fault_masked"]:
        return "what it failed for is masked in the stored text"
    return None


def _label_weights(connection: sa.Connection) -> dict[Result, float]:
    usable = _HAS_WHOLE_CASE & ~verdicts.c.fault_masked
    counted = (
        sa.select(
            verdicts.c.outcome, verdicts.c.score, usable, sa.func.count(), sa.func.count(verdicts.c.label)
        )
        .where(_IS_VERDICT)
        .group_by(sa.text("1, 2, 3"))
    )
    groups = connection.execute(counted).all()
    kept: Counter[str] = Counter()
    for outcome, _, _, count, _ in groups:
        kept[outcome] += count
    # Pruning spares labelled verdicts, which would skew the counts. The totals remember the others.
    ever = totals.outcomes_ever(connection)
    rows, labelled = {}, {}
    for outcome, score, is_usable, count, labels in groups:
        if is_usable:
            rows[outcome, score] = count * max(1, ever.get(outcome, 0) / kept[outcome])
            labelled[outcome, score] = labels
    return traffic_weights(rows, labelled)


def _examples(database: Database, last: int, weights: Mapping[Result, float]) -> Iterator[Row]:
    """Reads in short transactions, and only up to `last`: a job may write to the log that it reads."""
    readable = verdicts.select().where(_IS_VERDICT, _HAS_WHOLE_CASE, verdicts.c.seq <= last)
    after = 0
    while True:
        page = readable.where(verdicts.c.seq > after).order_by(verdicts.c.seq).limit(PAGE)
        with database.transaction() as connection:
            rows = [dict(row) for row in connection.execute(page).mappings()]
        if not rows:
            break
        for row in rows:
            yield _example(row, weights.get((row["outcome"], row["score"])))
        after = rows[-1]["seq"]
    if last and not after:
        raise ConfigError(f"{database.name} holds no text to judge: only scores, or cases with pictures")


def _example(row: Row, weight: float | None) -> Row:
    # A label without a weight was given after the reading began.
    label = row["label"] if weight and not why_label_is_unused(row) else None
    optional = {
        "sample_weight": weight if label else None,
        "group": (row["tags"] or {}).get(CONVERSATION_TAG) or row["run"],
        "tags": row["tags"],
        "policy_name": row["policy_name"],
    }
    return {
        **{key: row[key] for key in ("id", "output", "input")},
        **omit(evidence_of(row), "asides"),
        "label": label,
        **{f"label.{check}": label for check in _checks_meant_by(label, row["findings"])},
        **{key: row[key] for key in ("outcome", "score", "findings", "policy")},
        **{key: value for key, value in optional.items() if value},
    }


def _checks_meant_by(label: str | None, findings: list[Row]) -> list[str]:
    """A pass holds for every check. A failure is pinned on a check only where no other can be meant."""
    checks = [finding["check"] for finding in findings]
    if label != "fail":
        return checks if label else []
    suspects = [finding["check"] for finding in findings if finding["outcome"] == "fail"] or checks
    return suspects if len(suspects) == 1 else []
