"""The figures of the dashboard's charts."""

from __future__ import annotations

import math
import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, get_args

import sqlalchemy as sa

from remand.records import search, tables, totals
from remand.records.entry import ReplyEnding
from remand.records.search import Scope
from remand.records.totals import DAY, FACTS, HOUR, MINUTE, OUTCOMES, Facts, Measures

SPANS = {"hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 30 * DAY, "quarter": 90 * DAY}
MAX_POINTS = 100
MAX_WORDED = 20  # checks whose words are looked up


def overview(connection: sa.Connection, scope: Scope, zone: tzinfo = UTC) -> dict[str, Any]:
    """Figures for the scope, by default the last day, and for each point of its time.

    Days begin at midnight in `zone`. The connection must be a snapshot.
    """
    now = time.time()
    end = now if scope.end is None else scope.end
    start = end - DAY if scope.start is None else scope.start
    step = _step(start, end, now)
    times = _point_times(start, end, step, zone)
    # The first and last points are cut to the scope. With no end given, the last one is still filling.
    edges = [start, *times[1:-1], times[-1] if scope.end is None else end]
    points = _measure_points(connection, scope.terms, edges, min(step, HOUR))
    whole: Measures = defaultdict(float)
    for point in points:
        _add_to(whole, point)
    kinds = _by_kind(whole)
    return {
        **_figures(kinds),
        "step": step,
        "series": [
            {"time": at, **_figures(_by_kind(point))} for at, point in zip(times, points, strict=False)
        ],
        "deciles": [int(kinds["decile"][str(decile)]) for decile in range(10)],
        "endings": {ending: int(kinds["ending"][ending]) for ending in get_args(ReplyEnding)},
        "checks": _checks(connection, scope, kinds),
        "pruned_before": None if scope.terms else _pruned_before(connection, start),
    }


def _step(start: float, end: float, now: float) -> int:
    """The seconds in a point."""
    has_minutes = start >= now - totals.MINUTES_KEPT_FOR + MINUTE
    for step in (MINUTE, HOUR, 6 * HOUR) if has_minutes else (HOUR, 6 * HOUR):
        if end - start <= step * MAX_POINTS:
            return step
    return DAY * math.ceil((end - start) / DAY / MAX_POINTS)


def _point_times(start: float, end: float, step: int, zone: tzinfo) -> list[int]:
    """When each point begins, and when the last one ends."""
    if step <= HOUR:
        first = int(start // step * step)
        return list(range(first, max(int(end), first) + step + 1, step))
    # Adding to a local time goes by the clock, so days begin at midnight after summer time ends too.
    local = datetime.fromtimestamp(start, zone)
    hour = local.hour - local.hour % min(step // HOUR, 24)
    local = local.replace(hour=hour, minute=0, second=0, microsecond=0)
    times = [int(local.timestamp())]
    while times[-1] <= max(start, end):
        local += timedelta(seconds=step)
        times.append(int(local.timestamp()))
    return times


def _measure_points(
    connection: sa.Connection, terms: Sequence[str], edges: list[float], period: int
) -> list[Measures]:
    """What the verdicts between each two edges add up to."""
    points: list[Measures] = [defaultdict(float) for _ in edges[1:]]
    through = totals.summed_through(connection, terms) if terms else search.LAST_SEQ
    if through:
        _add_totals(connection, terms, edges, period, points)
        _move_split_periods(connection, terms, through, edges, period, points)
    if terms:
        after = max(through, search.seq_before(connection, edges[0]))
        not_summed = FACTS.where(search.found_by(connection, terms, after))
        facts = connection.execute(not_summed.where(search.between(edges[0], edges[-1])))
        for index, measures in _measure_between(edges, facts).items():
            _add_to(points[index], measures)
    return points


def _add_totals(
    connection: sa.Connection, terms: Sequence[str], edges: list[float], period: int, points: list[Measures]
) -> None:
    """Give each point the periods that begin in it."""
    table = tables.filter_totals if terms else tables.totals
    conditions = [table.c.period == period, *([table.c.terms == " ".join(terms)] if terms else [])]
    starts = [math.ceil(edge) for edge in edges]
    query = (
        sa.select(_point_of(table.c.start, starts), table.c.measure, sa.func.sum(table.c.amount))
        .where(*conditions, table.c.start >= starts[0], table.c.start < starts[-1])
        .group_by(sa.text("1, 2"))
    )
    for index, name, amount in connection.execute(query):
        points[index][name] += amount


def _point_of(start: sa.ColumnElement[int], edges: list[int], first: int = 0) -> sa.ColumnElement[int]:
    """A binary search in SQL. Division would not do, since days differ in length."""
    if len(edges) == 2:
        return sa.literal(first)
    middle = len(edges) // 2
    earlier = _point_of(start, edges[: middle + 1], first)
    later = _point_of(start, edges[middle:], first + middle)
    return sa.case((start < edges[middle], earlier), else_=later)


def _move_split_periods(
    connection: sa.Connection,
    terms: Sequence[str],
    through: int,
    edges: list[float],
    period: int,
    points: list[Measures],
) -> None:
    """Where an edge falls inside a period, as midnight does in India, move the verdicts after it."""
    summed = FACTS.where(search.has_terms(connection, terms), tables.verdicts.c.seq + 0 <= through)
    for index, edge in enumerate(edges):
        if not edge % period:
            continue
        period_end = math.ceil(edge / period) * period
        if facts := connection.execute(summed.where(search.between(edge, period_end))).all():
            measures = totals.measure(facts)
            if index > 0:
                _add_to(points[index - 1], measures, -1)
            if index < len(points):
                _add_to(points[index], measures)


def _measure_between(edges: list[float], facts: Iterable[Facts]) -> dict[int, Measures]:
    groups: defaultdict[int, list[Facts]] = defaultdict(list)
    for fact in facts:
        groups[bisect_right(edges, totals.unix_time(fact[0]), 1, len(edges) - 1) - 1].append(fact)
    return {index: totals.measure(group) for index, group in groups.items()}


def _add_to(sums: Measures, more: Measures, sign: int = 1) -> None:
    for name, amount in more.items():
        sums[name] += sign * amount


def _by_kind(measures: Measures) -> Mapping[str, Measures]:
    kinds: defaultdict[str, Measures] = defaultdict(lambda: defaultdict(float))
    for measure, amount in measures.items():
        kind, _, name = measure.partition(":")
        kinds[kind][name] = amount
    return kinds


def _figures(kinds: Mapping[str, Measures]) -> dict[str, Any]:
    scored = sum(kinds["decile"].values())
    cost, unpriced = round(kinds["sum"]["cost"], 12), int(kinds["sum"]["unpriced"])
    return {
        **{outcome: int(kinds["outcome"][outcome]) for outcome in OUTCOMES},
        "mean_score": kinds["sum"]["score"] / scored if scored else None,
        "median_seconds": _percentile(kinds["latency"], 0.5),
        "p95_seconds": _percentile(kinds["latency"], 0.95),
        # Rules are free, so a sum of nothing beside calls of unknown price says nothing about the cost.
        "cost_usd": None if unpriced and not cost else cost,
        "unpriced": unpriced,
    }


def _checks(connection: sa.Connection, scope: Scope, kinds: Mapping[str, Measures]) -> list[dict[str, Any]]:
    """Each check's counts, with the one that passed least first. Criteria are told apart by their words."""
    counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    # Older logs have no words. A list can't leave those verdicts out, so their namesakes count with them.
    unworded = {name for outcome in ("fail", "undecided") for name, count in kinds[outcome].items() if count}
    for outcome in OUTCOMES:
        for measure, count in kinds[outcome].items():
            name, _, wording = measure.partition(totals.WORDING)
            if count:
                counts[name, "" if name in unworded else wording][outcome] += int(count)
    checks: list[dict[str, Any]] = [
        {"check": name, **({"wording": wording} if wording else {}), **{each: own[each] for each in OUTCOMES}}
        for (name, wording), own in sorted(counts.items())
    ]
    checks.sort(key=lambda check: (check["fail"] + check["undecided"], check["fail"]), reverse=True)
    for check in checks[:MAX_WORDED]:
        if "wording" in check and check["fail"] + check["undecided"]:
            check["criterion"] = _words(connection, scope, check["check"], check["wording"])
    return checks


def _words(connection: sa.Connection, scope: Scope, check: str, wording: str) -> str | None:
    """The totals hold no text, so the words come from a verdict."""
    term = search.filter_term("wording", f"{check}:{wording}")
    latest = search.newest(connection, "", [term], Scope(scope.policy), search.LAST_SEQ, 1)
    criteria = connection.scalar(
        sa.select(tables.verdicts.c.criteria).where(tables.verdicts.c.seq.in_(latest))
    )
    return criteria[check] if criteria else None


def _pruned_before(connection: sa.Connection, start: float) -> str | None:
    """When the lists begin, if the totals since `start` count verdicts that were pruned before that."""
    verdicts, sums = tables.verdicts.c, tables.totals.c
    first = connection.scalar(
        sa.select(verdicts.time).where(verdicts.label.is_(None)).order_by(verdicts.time).limit(1)
    )
    hour = (totals.unix_time(first) if first else time.time()) // HOUR * HOUR
    is_earlier = (sums.period == HOUR) & (sums.start >= start) & (sums.start < hour)
    outcomes = sums.measure.in_([f"outcome:{outcome}" for outcome in OUTCOMES])
    counted = connection.scalar(sa.select(sa.func.sum(sums.amount)).where(is_earlier, outcomes)) or 0
    kept = sa.select(sa.func.count()).where(search.between(start, hour), verdicts.traffic)
    return (
        datetime.fromtimestamp(hour, UTC).isoformat()
        if counted > connection.execute(kept).scalar_one()
        else None
    )


def _percentile(classes: Measures, share: float) -> float | None:
    left = share * sum(classes.values())
    for name in sorted(classes, key=int):
        left -= classes[name]
        if classes[name] and left <= 0:
            return float(2 ** (int(name) / totals.LATENCY_CLASSES))
    return None
