"""Running sums by minute and by hour, so that charts need not read the verdicts themselves.

The sums of all traffic are written with each verdict. Those of a policy, a tag or a combination of them are
kept only once it is common, and are brought up to date a block at a time. A tag that is rare, such as a
conversation's id, thus costs the writer nothing, and a chart reads at most about one block of verdicts.
"""

from __future__ import annotations

import json
import math
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import combinations, compress, islice
from typing import Any

import sqlalchemy as sa

from remand.records import search
from remand.records.database import Database
from remand.records.entry import counts_as_verdict
from remand.records.rows import time_of
from remand.records.tables import filter_totals, filters, totals, verdicts

MINUTE, HOUR, DAY = 60, 3600, 86400
MINUTES_KEPT_FOR = 2 * HOUR
OUTCOMES = ("pass", "fail", "undecided")
LATENCY_CLASSES = 4  # to each doubling, so that a percentile is within a tenth of the truth

BLOCK = 7500  # verdicts of one filter
SAMPLE_ONE_IN = 500  # about one verdict in so many has its filters looked at
MAX_COMBINATIONS = 11  # for one verdict: all of them, where it has four common filters

# A measure is "kind:name", such as "outcome:pass", "decile:9", "sum:cost" or "fail:polite".
WORDING = "\x1f"  # between a criterion's name and the id of its words
Measures = dict[str, float]
Facts = Sequence[Any]  # one verdict's values of the columns below
_FACT_COLUMNS = ("time", "outcome", "score", "seconds", "cost_usd", "ending", "checks")
FACTS = sa.select(
    *(verdicts.c[name] for name in _FACT_COLUMNS[:-1]),
    # Rows of the first release have no `checks`, and their findings say the same.
    sa.func.coalesce(verdicts.c.checks, sa.cast(verdicts.c.findings, sa.Text)),
)

TABLES = (totals, filters, filter_totals)

_NOTHING = 1e-12  # what rounding may leave of a sum of costs
_WRITERS_LOCK = 0x72656D616E65  # an advisory lock that PostgreSQL's writers share
_random = random.SystemRandom()  # leaves the program's seeded generator alone


def measure(facts: Sequence[Facts]) -> Measures:
    """What some verdicts add up to."""
    _, outcomes, scores, seconds, costs, endings, checks = zip(*facts, strict=True)
    counted = list(map(counts_as_verdict, outcomes, endings))
    if not all(counted):
        outcomes, scores, seconds, checks = (
            tuple(compress(column, counted)) for column in (outcomes, scores, seconds, checks)
        )
    scored = [score for score in scores if score is not None]
    counts = {
        "outcome": Counter(outcomes),
        "ending": Counter(ending for ending in endings if ending),
        "decile": Counter([min(score // 10, 9) for score in scored]),
        "latency": Counter([round(LATENCY_CLASSES * math.log2(max(each, 1e-4))) for each in seconds]),
    }
    measures: Measures = defaultdict(float)
    for kind, counter in counts.items():
        measures.update({f"{kind}:{name}": count for name, count in counter.items()})
    for text, count in Counter(checks).items():
        for name in _check_measures(text):
            measures[name] += count
    measures["sum:score"] = sum(scored)
    measures["sum:cost"] = sum(cost for cost in costs if cost)
    measures["sum:unpriced"] = costs.count(None)
    return measures


@lru_cache(1024)
def _check_measures(checks: str) -> list[str]:
    measures = []
    for finding in json.loads(checks):
        wording = WORDING + finding["wording"] if "wording" in finding else ""
        measures.append(f"{finding['outcome']}:{finding['check']}{wording}")
    return measures


def unix_time(moment: datetime) -> float:
    return time_of(moment).timestamp()


def insert_verdicts(connection: sa.Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    """Store rows, and add those that are traffic to the totals."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock_shared(_WRITERS_LOCK)))
    connection.execute(verdicts.insert(), rows)
    facts = ([row[name] for name in _FACT_COLUMNS] for row in rows if row["traffic"])
    _add(connection, totals, _sums_by_period(facts))


def add_cost(connection: sa.Connection, moment: datetime, cost: float) -> None:
    """Add what was spent on a verdict after it was stored."""
    second = int(unix_time(moment))
    starts = [{"period": period, "start": second - second % period} for period in (MINUTE, HOUR)]
    _add(connection, totals, [start | {"measure": "sum:cost", "amount": cost} for start in starts if cost])


def delete_verdicts(connection: sa.Connection, which: search.Condition) -> None:
    """Delete rows, and take them out of the totals as if they had never been."""
    facts = connection.execute(FACTS.where(which, verdicts.c.traffic).with_for_update()).all()
    connection.execute(verdicts.delete().where(which))
    _add(connection, totals, [row | {"amount": -row["amount"]} for row in _sums_by_period(facts)])
    connection.execute(totals.delete().where(totals.c.amount < _NOTHING))


def _sums_by_period(facts: Iterable[Facts], **key: str) -> list[dict[str, Any]]:
    """Rows for a table of totals, in one order, so that two writers can't deadlock."""
    minutes_from = time.time() - MINUTES_KEPT_FOR
    groups: defaultdict[tuple[int, int], list[Facts]] = defaultdict(list)
    for fact in facts:
        moment = int(unix_time(fact[0]))
        groups[HOUR, moment - moment % HOUR].append(fact)
        if moment >= minutes_from:
            groups[MINUTE, moment - moment % MINUTE].append(fact)
    return [
        {**key, "period": period, "start": start, "measure": name, "amount": amount}
        for period, start in sorted(groups)
        for name, amount in sorted(measure(groups[period, start]).items())
        if amount
    ]


def _add(connection: sa.Connection, table: sa.Table, sums: list[dict[str, Any]]) -> None:
    if sums:
        connection.execute(_upsert(table), sums)


@lru_cache
def _upsert(table: sa.Table) -> sa.TextClause:
    columns, key = table.c.keys(), table.primary_key.columns.keys()
    return sa.text(
        f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES (:{', :'.join(columns)})"
        f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET amount = {table.name}.amount + excluded.amount"
    )


def forget_minutes(database: Database) -> None:
    """Only the last hour is shown by the minute."""
    old = int(time.time()) - MINUTES_KEPT_FOR - MINUTE
    with database.transaction() as connection:
        connection.execute(totals.delete().where(totals.c.period == MINUTE, totals.c.start < old))
        of_any_filter = filter_totals.c.terms.in_(sa.select(filters.c.terms))  # lets it use the index
        is_old = (filter_totals.c.period == MINUTE) & (filter_totals.c.start < old)
        connection.execute(filter_totals.delete().where(of_any_filter, is_old))


def outcomes_ever(connection: sa.Connection) -> dict[str, float]:
    """How many verdicts had each outcome, pruned ones included."""
    names = {f"outcome:{outcome}": outcome for outcome in OUTCOMES}
    query = (
        sa.select(totals.c.measure, sa.func.sum(totals.c.amount))
        .where(totals.c.period == HOUR, totals.c.measure.in_(names))
        .group_by(totals.c.measure)
    )
    return {names[name]: amount for name, amount in connection.execute(query)}


def summed_through(connection: sa.Connection, terms: Sequence[str]) -> int:
    """The last `seq` that the totals of this filter include; 0 if it has none."""
    return connection.scalar(sa.select(filters.c.through).where(filters.c.terms == " ".join(terms))) or 0


def sum_up_common_filters(database: Database, rows: Iterable[Mapping[str, Any]]) -> None:
    """Now and then, bring one filter of a new verdict up to date. Chance finds the common ones."""
    scopes = [search.Scope.of(row) for row in rows if row["traffic"] and (row["tags"] or row["policy_name"])]
    if not scopes or _random.random() * SAMPLE_ONE_IN >= len(scopes):
        return
    with database.transaction() as connection:
        candidates = _filters_worth_totals(connection, _random.choice(scopes).terms)
        due = next((terms for terms in candidates if _is_a_block_behind(connection, terms)), None)
    if due:
        _sum_up(database, due)


def _filters_worth_totals(connection: sa.Connection, terms: list[str]) -> Iterator[Sequence[str]]:
    """Each term, and then the combinations of those that are known to be common."""
    yield from ([term] for term in terms)
    common = [term for term in terms if summed_through(connection, [term])]
    several = (some for size in range(2, len(common) + 1) for some in combinations(common, size))
    yield from islice(several, MAX_COMBINATIONS)


def _is_a_block_behind(connection: sa.Connection, terms: Sequence[str]) -> bool:
    return search.count(connection, terms, after=summed_through(connection, terms)) >= BLOCK


def _sum_up(database: Database, terms: Sequence[str], *, afresh: bool = False) -> None:
    """Add the verdicts that a filter's totals lack or, `afresh`, replace its totals."""
    key = " ".join(terms)
    last = _last_committed_seq(database)
    with database.transaction() as connection:
        through = 0 if afresh else summed_through(connection, terms)
        missing = FACTS.where(search.found_by(connection, terms, through), verdicts.c.seq + 0 <= last)
        sums = _sums_by_period(connection.execute(missing), terms=key)
    with database.transaction() as connection:
        connection.execute(_NEW_FILTER, {"terms": key})
        advance = filters.update().where(filters.c.terms == key).values(through=last)
        if afresh:
            connection.execute(advance)
            connection.execute(filter_totals.delete().where(filter_totals.c.terms == key))
        elif last <= through or not connection.execute(advance.where(filters.c.through == through)).rowcount:
            return  # another process was quicker
        _add(connection, filter_totals, sums)


_NEW_FILTER = sa.text("INSERT INTO remand_filters (terms, through) VALUES (:terms, 0) ON CONFLICT DO NOTHING")


def _last_committed_seq(database: Database) -> int:
    """PostgreSQL hands out numbers before the commit, so wait for the writers that hold earlier ones."""
    with database.transaction() as connection:
        if not database.sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_WRITERS_LOCK)))
        return connection.scalar(sa.select(sa.func.max(verdicts.c.seq))) or 0


def recount_filters(database: Database) -> None:
    """After verdicts were deleted, so that common filters and rare ones alike count those that are left."""
    with database.transaction() as connection:
        keys = connection.scalars(sa.select(filters.c.terms)).all()
    for key in keys:
        _sum_up(database, key.split(), afresh=True)
    with database.transaction() as connection:
        connection.execute(
            filters.delete().where(~sa.exists().where(filter_totals.c.terms == filters.c.terms))
        )
