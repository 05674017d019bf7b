"""The verdict log as data for `eval`, `calibrate` and `learn`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa

from remand.errors import ConfigError
from remand.records import totals
from remand.records.database import Database
from remand.records.entry import CONVERSATION_TAG, UNJUDGED, counts_as_verdict
from remand.records.masked_faults import masked_faults
from remand.records.rows import Row, evidence_of
from remand.records.search import Condition, Scope, has_terms
from remand.records.selection import Selection
from remand.records.tables import verdicts
from remand.records.weights import Result, traffic_weights

PAGE = 200

_IS_VERDICT = (
    verdicts.c.traffic & (verdicts.c.outcome != UNJUDGED) & verdicts.c.ending.is_distinct_from("waiting")
)
_HAS_WHOLE_CASE = verdicts.c.output.is_not(None) & (verdicts.c.images == 0)
_IS_USABLE = _HAS_WHOLE_CASE & ~verdicts.c.fault_masked
CAN_BE_LABELLED = _IS_VERDICT & _IS_USABLE


def read_log(url: str, selection: Selection | None = None) -> Iterator[dict[str, Any]]:
    """The logged cases with their verdicts and labels, oldest first.

    A labelled row's `sample_weight` is the number of verdicts that it stands for. Cases that can't be judged
    again are left out: the ones with pictures, and those kept without text.
    """
    database, selection = Database(url, create=False), selection or Selection()
    with database.snapshot() as connection:
        last = connection.scalar(sa.select(sa.func.max(verdicts.c.seq))) or 0
        selected = _selected(connection, selection)
        if selection and connection.scalar(sa.select(verdicts.c.seq).where(selected).limit(1)) is None:
            raise ConfigError(f"{database.name} has no verdicts {selection}")
        weights = _label_weights(connection, selected, selection)
    return _examples(database, selected & (verdicts.c.seq <= last), weights, is_empty=not last)


def policy_names(url: str) -> list[str]:
    """The names of the policies that have verdicts in the log; "" stands for guards with no name."""
    with Database(url, create=False).transaction() as connection:
        names = connection.scalars(sa.select(verdicts.c.policy_name).where(_IS_VERDICT).distinct())
        return sorted(name or "" for name in names)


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
    if masked_faults(row):
        return "what it failed for is masked in the stored text"
    return None


def _selected(connection: sa.Connection, selection: Selection) -> Condition:
    start, end = (moment.timestamp() if moment else None for moment in (selection.since, selection.until))
    scope = Scope(tags=selection.tags, start=start, end=end)
    condition = _IS_VERDICT & scope.in_time & has_terms(connection, scope.terms)
    if selection.policy is not None:
        condition &= sa.func.coalesce(verdicts.c.policy_name, "") == selection.policy
    if selection.outcomes:
        condition &= verdicts.c.outcome.in_(selection.outcomes)
    return condition


def _label_weights(
    connection: sa.Connection, selected: Condition, selection: Selection
) -> dict[Result, float]:
    counted = (
        sa.select(verdicts.c.outcome, verdicts.c.score, sa.func.count(), sa.func.count(verdicts.c.label))
        .where(selected, _IS_USABLE)
        .group_by(verdicts.c.outcome, verdicts.c.score)
    )
    # Pruning spares labelled verdicts, which would skew the counts. It takes the oldest ones.
    growth = {} if selection.since else _before_pruning(connection)
    rows, labelled = {}, {}
    for outcome, score, count, labels in connection.execute(counted):
        rows[outcome, score] = count * growth.get(outcome, 1)
        labelled[outcome, score] = labels
    return traffic_weights(rows, labelled)


def _before_pruning(connection: sa.Connection) -> dict[str, float]:
    """For each outcome, how many verdicts the totals remember for each one that is still there."""
    ever = totals.outcomes_ever(connection)
    kept = sa.select(verdicts.c.outcome, sa.func.count()).where(_IS_VERDICT).group_by(verdicts.c.outcome)
    return {outcome: max(1, ever.get(outcome, 0) / count) for outcome, count in connection.execute(kept)}


def _examples(
    database: Database, selected: Condition, weights: Mapping[Result, float], *, is_empty: bool
) -> Iterator[Row]:
    """Reads in short transactions, since a job may write to the log that it reads."""
    readable = verdicts.select().where(selected, _HAS_WHOLE_CASE)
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
    if not after and not is_empty:
        raise ConfigError(f"{database.name} holds no text to judge: only scores, or cases with pictures")


def _example(row: Row, weight: float | None) -> Row:
    masked = masked_faults(row)
    # A label without a weight was given after the reading began.
    label = row["label"] if weight and not masked else None
    evidence = evidence_of(row)
    has_reply = row["output"] or evidence.get("tool_calls")
    optional = {
        "sample_weight": weight if label else None,
        "note": row["note"] if label else None,
        "group": (row["tags"] or {}).get(CONVERSATION_TAG) or row["run"],
        "tags": row["tags"],
        "policy_name": row["policy_name"],
        "screened": not has_reply and _is_screening(row, evidence),
        "masked_faults": masked,
        "unused_label": row["label"] if masked else None,
    }
    return {
        **{key: row[key] for key in ("id", "output", "input")},
        **evidence,
        "label": label,
        **{f"label.{check}": label for check in _checks_meant_by(label, row["findings"])},
        **{key: row[key] for key in ("outcome", "score", "findings", "policy")},
        **{key: value for key, value in optional.items() if value},
    }


def _is_screening(row: Row, evidence: Row) -> bool:
    """Whether a row with no reply had an input or a passage to be judged."""
    return bool(row["input"] or evidence.get("context") or evidence.get("tool_specs"))


def _checks_meant_by(label: str | None, findings: list[Row]) -> list[str]:
    """A pass holds for every check. A failure is pinned on a check only where no other can be meant."""
    checks = [finding["check"] for finding in findings]
    if label != "fail":
        return checks if label else []
    suspects = [finding["check"] for finding in findings if finding["outcome"] == "fail"] or checks
    return suspects if len(suspects) == 1 else []
