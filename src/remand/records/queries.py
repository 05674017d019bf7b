"""Looking through the verdict log, and labelling it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import sqlalchemy as sa

from remand.case import Case
from remand.checks.masking import Mask
from remand.records import search
from remand.records.entry import CONVERSATION_TAG, PLAIN_FIELDS
from remand.records.examples import why_label_is_unused
from remand.records.masked import always_masked
from remand.records.rows import Row, evidence_of, storable, time_of, verdict_of
from remand.records.search import LAST_SEQ, Scope
from remand.records.tables import totals, verdicts

PREVIEW = 300  # characters of a text in a list
MAX_RUN = 10_000  # verdicts shown of one run

_TEXTS = ("output", "input", "delivered")

BRIEF = sa.select(
    *(column for column in verdicts.c if column.name not in ("terms", "evidence", *_TEXTS)),
    *(sa.func.substr(verdicts.c[name], 1, PREVIEW).label(name) for name in _TEXTS),
    # The evidence can be long, so it is opened only where the calls are all there is to show.
    sa.case((verdicts.c.output == "", verdicts.c.evidence["tool_calls"])).label("tool_calls"),
)
_ID = re.compile("[0-9a-f]{32}")
_SHOWN_COLUMNS = ("seq", *PLAIN_FIELDS, "blame", "label", "note", "images", "outcome", "score", *_TEXTS)
# `seq + 0` keeps a planner from walking the whole table in the order of `seq`.
_SEQ = verdicts.c.seq + 0

# Steps from each name to the next through the index, where DISTINCT would read every verdict.
_POLICY_NAMES = sa.text("""
    WITH RECURSIVE names (name) AS (
        SELECT min(policy_name) FROM remand_verdicts WHERE traffic AND policy_name IS NOT NULL
        UNION ALL
        SELECT (SELECT min(policy_name) FROM remand_verdicts WHERE traffic AND policy_name > name)
        FROM names WHERE name IS NOT NULL
    )
    SELECT name FROM names WHERE name IS NOT NULL
""")


def page(
    connection: sa.Connection,
    text: str,
    filters: Mapping[str, str],
    before: int | None,
    limit: int,
    scope: Scope = Scope(),  # noqa: B008 (it is frozen)
) -> Row:
    """The latest matches, and the `before` that gives the next of them. `text` is words, or an id."""
    before = before or LAST_SEQ
    terms = [search.filter_term(field, value) for field, value in filters.items()]
    id = text.strip().lower()
    match: search.Condition
    if _ID.fullmatch(id):
        has_id = (verdicts.c.id == id) | (verdicts.c.run == id)
        match = (
            has_id & search.has_terms(connection, [*terms, *scope.terms]) & scope.in_time & (before > _SEQ)
        )
    else:
        match = verdicts.c.seq.in_(search.newest(connection, text, terms, scope, before, limit + 1))
    rows = fetch(connection, BRIEF.where(match).order_by(_SEQ.desc()).limit(limit + 1))
    return paged([shown(row) for row in rows], limit)


def verdict(connection: sa.Connection, id: str) -> Row | None:
    """One verdict with its masked case, and with its shadow's verdict if it has one."""
    row = _row(connection, id)
    if row is None:
        return None
    shadows = fetch(connection, BRIEF.where(verdicts.c.shadow_of == id))
    return {
        **shown(row),
        **evidence_of(row),
        "documents": (row["evidence"] or {}).get("context"),
        "shadow": shown(shadows[0]) if shadows else None,
    }


def run(connection: sa.Connection, id: str) -> list[Row]:
    """The verdicts of a chain's or an agent's run, in order."""
    of_run = verdicts.select().where(verdicts.c.run == id, verdicts.c.shadow_of.is_(None))
    rows = connection.execute(of_run.order_by(_SEQ).limit(MAX_RUN)).mappings()
    return [_as_turn(dict(row)) for row in rows]


def conversation(connection: sa.Connection, id: str, scope: Scope, before: int | None, limit: int) -> Row:
    """The latest verdicts that share a `conversation` tag, oldest first."""
    tag = search.filter_term("tag", f"{CONVERSATION_TAG}:{id}")
    latest = search.newest(connection, "", [tag], scope, before or LAST_SEQ, limit + 1)
    rows = fetch(connection, verdicts.select().where(verdicts.c.seq.in_(latest)).order_by(_SEQ.desc()))
    found = paged([_as_turn(row) for row in rows], limit)
    # Each process writes in batches, so with several of them the order of rows is not that of time.
    found["verdicts"].sort(key=lambda turn: (turn["time"], turn["seq"]))
    return found


def filter_choices(connection: sa.Connection) -> Row:
    """Every policy's name, every check that has ever been logged, and whether there is any verdict."""
    measures = connection.scalars(sa.select(totals.c.measure).distinct())
    parts = [measure.partition(":") for measure in measures]
    return {
        "policies": connection.scalars(_POLICY_NAMES).all(),
        "checks": sorted({name for kind, _, name in parts if kind in ("pass", "fail", "undecided")}),
        "empty": not parts,
    }


def set_label(connection: sa.Connection, id: str, label: str | None, note: str | None = None) -> Row | None:
    """Say what the outcome should have been, and why. None if there is no such verdict.

    Without a `note`, an earlier one stays as long as the label does.
    """
    row = _row(connection, id)
    if row is None:
        return None
    if note is None:
        note = row["note"] if label == row["label"] else None
    else:
        note = storable(Mask(always_masked(), Case()).text(note.strip()))
    stored = {"label": label, "note": (label and note) or None}
    change = verdicts.update().where(verdicts.c.id == id)
    connection.execute(change.values(**stored, terms=search.terms(row | stored)))
    return stored


def fetch(connection: sa.Connection, query: sa.Select[Any]) -> list[Row]:
    return [dict(row) for row in connection.execute(query).mappings()]


def paged(found: Sequence[Row], limit: int) -> Row:
    """A page from up to one more verdict than it holds, latest first."""
    return {"verdicts": list(found[:limit]), "next": found[limit - 1]["seq"] if len(found) > limit else None}


def shown(row: Row) -> Row:
    """A row as the API gives it: `Verdict.to_dict()`, with what the log knows besides."""
    return {
        **verdict_of(row).to_dict(),
        "tags": row["tags"] or {},
        "criteria": row["criteria"] or {},
        "withheld": row["withheld"] or [],
        "time": time_of(row["time"]).isoformat(timespec="milliseconds"),
        **{name: row[name] for name in _SHOWN_COLUMNS},
        "tool_calls": (row.get("evidence") or row).get("tool_calls") or [],
        "label_unused": why_label_is_unused(row),
    }


def _row(connection: sa.Connection, id: str) -> Row | None:
    rows = fetch(connection, verdicts.select().where(verdicts.c.id == id))
    return rows[0] if rows else None


def _as_turn(row: Row) -> Row:
    """With the tool results that came just before it. The rest is in earlier turns."""
    history = (row["evidence"] or {}).get("history", [])
    results = list(takewhile(lambda message: message["role"] == "tool", reversed(history)))[::-1]
    names = {call.get("id"): call["name"] for message in history for call in message.get("tool_calls", ())}
    return shown(row) | {
        "tool_results": [{"name": names.get(result.get("tool_call_id")), **result} for result in results],
    }
