"""Looking through the verdict log, and labelling it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from remand.case import Case
from remand.checks.masking import Mask
from remand.records import search
from remand.records.entry import PLAIN_FIELDS, UNJUDGED
from remand.records.examples import why_label_is_unused
from remand.records.masked import always_masked
from remand.records.rows import Row, evidence_of, storable, time_of, verdict_of
from remand.records.search import LAST_SEQ, Scope
from remand.records.tables import totals, verdicts
from remand.records.totals import WORDING

PREVIEW = 300  # characters of a text in a list
MAX_TOTAL = 10_000  # matches that are counted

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
    """The latest matches, and the `before` that gives the next of them. `text` is words, or an id.

    The first page has their `total` too, or None if there are more than are counted.
    """
    terms = [search.filter_term(field, value) for field, value in filters.items()]
    id = text.strip().lower()
    if _ID.fullmatch(id):
        has_id = (verdicts.c.id == id) | (verdicts.c.run == id) | (verdicts.c.request == id)
        is_match = has_id & search.has_terms(connection, [*terms, *scope.terms]) & scope.beside_terms
        latest = sa.select(verdicts.c.seq).where(is_match, (before or LAST_SEQ) > _SEQ).order_by(_SEQ.desc())
        found = connection.scalars(latest.limit(MAX_TOTAL + 1)).all()
        count = len(found)
    else:
        found = search.newest(connection, text, terms, scope, before or LAST_SEQ, limit + 1)
        count = len(found)
        if count > limit and not before:
            count = search.count_up_to(connection, text, terms, scope, MAX_TOTAL + 1)
    rows = fetch(connection, BRIEF.where(verdicts.c.seq.in_(found[: limit + 1])).order_by(_SEQ.desc()))
    total = {} if before else {"total": count if count <= MAX_TOTAL else None}
    return paged([shown(row) for row in rows], limit) | total


def verdict(connection: sa.Connection, id: str) -> Row | None:
    """One verdict with its masked case, its shadow's verdict, and all the verdicts of its request."""
    row = _row(connection, id)
    if row is None:
        return None
    shadows = fetch(connection, BRIEF.where(verdicts.c.shadow_of == id))
    of_request = verdicts.select().where(verdicts.c.request == row["request"]).order_by(_SEQ)
    attempts = fetch(connection, of_request) if row["request"] else [row]
    return {
        **shown(row),
        **evidence_of(row),
        "attempts": [shown(each) for each in attempts],
        "documents": (row["evidence"] or {}).get("context"),
        "shadow": shown(shadows[0]) if shadows else None,
    }


def filter_choices(connection: sa.Connection) -> Row:
    """Every policy's name, every check that has ever been logged, and whether there is any verdict."""
    measures = connection.scalars(sa.select(totals.c.measure).distinct())
    parts = [measure.partition(":") for measure in measures]
    return {
        "policies": connection.scalars(_POLICY_NAMES).all(),
        "checks": sorted(
            {name.partition(WORDING)[0] for kind, _, name in parts if kind in ("pass", "fail", "undecided")}
        ),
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
    is_unchecked_step = not row["traffic"] and not row["shadow_of"]
    return {
        **verdict_of(row).to_dict(),
        "tags": row["tags"] or {},
        "criteria": row["criteria"] or {},
        "withheld": row["withheld"] or [],
        "time": time_of(row["time"]).isoformat(timespec="milliseconds"),
        **{name: row[name] for name in _SHOWN_COLUMNS},
        **({"outcome": UNJUDGED, "score": None} if is_unchecked_step else {}),
        "marks": row["marks"] or [],
        "tool": search.tool_of(row),
        "tool_calls": (row.get("evidence") or row).get("tool_calls") or [],
        "label_unused": why_label_is_unused(row),
    }


def _row(connection: sa.Connection, id: str) -> Row | None:
    rows = fetch(connection, verdicts.select().where(verdicts.c.id == id))
    return rows[0] if rows else None
