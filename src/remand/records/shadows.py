"""A shadow policy beside the live one: what each delivered, or would have, for the same requests."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from remand.records import search
from remand.records.queries import BRIEF, fetch, paged, shown
from remand.records.rows import Row
from remand.records.search import LAST_SEQ, Scope
from remand.records.tables import verdicts

Change = Literal["would_block", "would_allow", "would_change"]
# "repaired" is whatever may not go out as it was written: it is retried, redacted or put to a person.
Result = Literal["delivered", "repaired", "blocked"]

_shadow = verdicts.alias("shadow")
_PAIRS = verdicts.join(_shadow, _shadow.c.shadow_of == verdicts.c.id)
_VERSIONS = (
    verdicts.c.policy_name.label("policy"),
    verdicts.c.policy.label("version"),
    _shadow.c.policy_name.label("shadow"),
    _shadow.c.policy.label("shadow_version"),
)
_REPAIRS = ("retry", "redact", "recheck", "approve")
# Most requests are one verdict that both pass. These are counted by the database, and never read.
_BOTH_PASS = (verdicts.c.outcome == "pass") & (_shadow.c.outcome == "pass")
_IS_LAST = verdicts.c.ending.is_not(None) | (
    verdicts.c.request.is_(None) & sa.func.coalesce(verdicts.c.action, "").not_in(_REPAIRS)
)
_IS_CUT_SHORT = sa.func.coalesce(verdicts.c.ending, "").in_(("error", "cancelled"))
_COUNTS = (
    *("live_blocks", "shadow_blocks", "live_repairs", "shadow_repairs", "shadow_undecided"),
    *("would_block", "would_allow", "would_change"),
)


class _Request(NamedTuple):
    """A request of which either policy did not pass some verdict."""

    versions: tuple[str | None, ...]
    seq: int  # of the live verdict at which the shadow decided
    live: Result
    shadow: Result
    is_undecided: bool  # by the shadow

    @property
    def change(self) -> Change | None:
        if self.live == self.shadow:
            return None
        if self.shadow == "blocked":
            return "would_block"
        return "would_allow" if (self.live, self.shadow) == ("blocked", "delivered") else "would_change"


def comparisons(connection: sa.Connection, scope: Scope) -> list[Row]:
    """The counts for each version of a live policy and of its shadow, the latest first."""
    totals = _of_pairs(connection, scope, *_VERSIONS, sa.func.count(), sa.func.max(verdicts.c.seq))
    finished = connection.execute(totals.where(_IS_LAST, ~_IS_CUT_SHORT).group_by(sa.text("1, 2, 3, 4")))
    counts: defaultdict[tuple[str | None, ...], Counter[str]] = defaultdict(Counter)
    groups = sorted(finished, key=lambda group: group[-1], reverse=True)
    for request in _requests_with_a_fault(connection, scope):
        applies = {
            "live_blocks": request.live == "blocked",
            "shadow_blocks": request.shadow == "blocked",
            "live_repairs": request.live == "repaired",
            "shadow_repairs": request.shadow == "repaired",
            "shadow_undecided": request.is_undecided,
        }
        counts[request.versions].update(
            [name for name in _COUNTS if applies.get(name, name == request.change)]
        )
    return [
        {
            **{column.name: value for column, value in zip(_VERSIONS, versions, strict=True)},
            "pairs": pairs,
            **{name: counts[tuple(versions)][name] for name in _COUNTS},
        }
        for *versions, pairs, _ in groups
    ]


def differences(
    connection: sa.Connection,
    change: Change,
    scope: Scope,
    before: int | None,
    limit: int,
    version: str | None = None,
    shadow_version: str | None = None,
) -> Row:
    """The latest requests that the shadow would end otherwise: the verdicts at which it parts ways."""
    differing = {
        request.seq: request
        for request in _requests_with_a_fault(connection, scope)
        if request.change == change
        and version in (None, request.versions[1])
        and shadow_version in (None, request.versions[3])
    }
    latest = sorted((seq for seq in differing if seq < (before or LAST_SEQ)), reverse=True)[: limit + 1]
    live = fetch(connection, BRIEF.where(verdicts.c.seq.in_(latest)).order_by(verdicts.c.seq.desc()))
    of_live = BRIEF.where(verdicts.c.shadow_of.in_([row["id"] for row in live]))
    shadows = {row["shadow_of"]: shown(row) for row in fetch(connection, of_live)}
    found = []
    for row in live:
        request = differing[row["seq"]]
        results = {"live": request.live, "shadow": request.shadow}
        found.append(shown(row) | {"shadow": shadows[row["id"]], "results": results})
    return paged(found, limit) | {"total": len(differing)}


def _requests_with_a_fault(connection: sa.Connection, scope: Scope) -> Iterator[_Request]:
    """Those that have ended, and whose last verdict the shadow has judged."""
    columns = (
        *_VERSIONS,
        *verdicts.c["seq", "request", "outcome", "action", "ending", "approved"],
        _shadow.c.outcome.label("shadow_outcome"),
        _shadow.c.would,
        (_IS_LAST & ~_IS_CUT_SHORT).label("is_last"),
    )
    pairs = _of_pairs(connection, scope, *columns)
    faulty = _of_pairs(connection, scope, verdicts.c.request).where(~_BOTH_PASS).correlate(None)
    wanted = pairs.where(~_BOTH_PASS | verdicts.c.request.in_(faulty) | (verdicts.c.ending == "repaired"))
    requests: defaultdict[Any, list[Row]] = defaultdict(list)
    for row in sorted(fetch(connection, wanted), key=lambda row: row["seq"]):
        requests[row["request"] or row["seq"]].append(row)
    for rows in requests.values():
        if rows[-1]["is_last"]:
            live = _live_result(rows[-1])
            deciding, shadow = _shadow_result(rows, live)
            versions = tuple(rows[-1][column.name] for column in _VERSIONS)
            yield _Request(versions, deciding["seq"], live, shadow, deciding["shadow_outcome"] == "undecided")


def _live_result(last: Row) -> Result:
    if last["ending"] in ("repaired", "waiting") or last["approved"]:
        return "repaired"
    is_let_through = last["outcome"] == "pass" or last["action"] in ("allow", "watch")
    return "delivered" if is_let_through else "blocked"


def _shadow_result(rows: Sequence[Row], live: Result) -> tuple[Row, Result]:
    """Follow the live policy's attempts for as long as the shadow would have made them too."""
    if_it_passes: Result = "delivered"
    for row in rows:
        would = row["would"] or ("pass" if row["shadow_outcome"] == "pass" else "block")  # in older logs
        if would in ("pass", "allow"):
            return row, if_it_passes
        if would == "block":
            return row, "blocked"
        if would == "approve" and row["approved"] is not None and row is rows[-1]:
            return row, live  # the person's answer would have been the same
        if would != "admit":
            if would != row["action"] or row is rows[-1]:
                return row, "repaired"
            if would != "recheck" and row["shadow_outcome"] == "fail":
                if_it_passes = "repaired"
    return rows[-1], if_it_passes


def _of_pairs(connection: sa.Connection, scope: Scope, *columns: Any) -> sa.Select[*tuple[Any, ...]]:
    """The scope is the live verdict's."""
    query = sa.select(*columns).select_from(_PAIRS).where(scope.in_time)
    return query.where(search.found_by(connection, scope.terms)) if scope.terms else query
