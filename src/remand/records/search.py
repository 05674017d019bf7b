"""Finding verdicts. Words and filters alike are terms of one full-text index, the same on both databases."""

from __future__ import annotations

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import TSQUERY

from remand.records.tables import verdicts

MAX_WORDS = 5000  # distinct words of one verdict that can be searched for
MIN_PREFIX = 3  # letters of an unfinished word
RECENT = 10_000  # rows that PostgreSQL reads in order before it turns to its index
LAST_SEQ = 2**63 - 1

_UNSPACED = (
    "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # in Thai, Lao, Japanese and Chinese, a character is a term
)
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]{{1,40}}")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u064b-\u065f]")
_HEBREW_PREFIXES = "ובהלמשכ"  # prepositions and articles, which Hebrew writes onto the word

_index = sa.table("remand_search", sa.column("rowid"), sa.column("remand_search"))  # SQLite's

Condition = sa.ColumnElement[bool]


@dataclass(frozen=True)
class Scope:
    """The verdicts that a page is about: those of one policy, with all these tags, between two times."""

    policy: str | None = None
    tags: Sequence[str] = ()  # each as "key:value"
    start: float | None = None  # Unix time
    end: float | None = None
    only: Sequence[Condition] = ()  # further conditions, which have no term

    @property
    def terms(self) -> list[str]:
        policy = [filter_term("policy", self.policy)] if self.policy else []
        return sorted({*policy, *(filter_term("tag", tag) for tag in self.tags)})

    @property
    def in_time(self) -> Condition:
        return between(self.start, self.end)

    @property
    def beside_terms(self) -> Condition:
        return sa.and_(self.in_time, *self.only)

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Scope:
        """The narrowest scope by policy and tags that holds this verdict."""
        return cls(row["policy_name"], [f"{key}:{value}" for key, value in (row["tags"] or {}).items()])


def between(start: float | None, end: float | None) -> Condition:
    conditions = []
    if start is not None:
        conditions.append(verdicts.c.time >= datetime.fromtimestamp(start, UTC))
    if end is not None:
        conditions.append(verdicts.c.time < datetime.fromtimestamp(end, UTC))
    return sa.and_(sa.true(), *conditions)


def words(text: str) -> list[str]:
    """Without letter case and accents, each once."""
    if text.isascii():
        folded = text.lower()
    else:
        folded = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return list(dict.fromkeys(_WORD.findall(folded)))


@lru_cache(1024)
def filter_term(field: str, value: str) -> str:
    """A filter as a term. It starts with a sign that is in no word."""
    return "§" + hashlib.blake2b(f"{field}={value}".encode(errors="replace"), digest_size=6).hexdigest()


@lru_cache(1024)
def wording_id(criterion: str) -> str:
    """Tells apart criteria that share a name, in the places that hold no text."""
    return hashlib.blake2b(criterion.encode(errors="replace"), digest_size=6).hexdigest()


def terms(row: Mapping[str, Any]) -> str:
    """All that this verdict can be found by. What is not traffic has no terms, so no filter finds it."""
    if not row["traffic"]:
        return ""
    faults = [finding for finding in row["findings"] if finding["outcome"] != "pass"]
    calls = [json.dumps(call, ensure_ascii=False) for call in (row["evidence"] or {}).get("tool_calls", ())]
    reasons = [f"{finding['check']} {finding['justification']}" for finding in faults]
    texts = [row["step"], *reasons, row["output"], row["input"], *calls]
    found = words(" ".join(text for text in texts if text))
    filters = [filter_term(field, value) for field, value in _filters(row)]
    stems = islice(_without_hebrew_prefixes(found), MAX_WORDS // 5)
    return " ".join([*Scope.of(row).terms, *filters, *found[:MAX_WORDS], *stems])


def _filters(row: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The list's filters that this verdict meets. A new one needs a parameter in server/dashboard.py too."""
    # The charts don't count a waiting request's verdict, so the lists that they lead to leave it out too.
    if row["ending"] != "waiting" or not row["findings"]:
        yield "outcome", row["outcome"]
        for check in (finding["check"] for finding in row["findings"] if finding["outcome"] != "pass"):
            yield "check", check
            if criterion := (row["criteria"] or {}).get(check):
                yield "wording", f"{check}:{wording_id(criterion)}"
    if row["outcome"] != "pass" and (tool := tool_of(row)):
        yield "tool", tool
    if row["label"]:
        yield "label", "any"
        yield "label", "right" if row["label"] == row["outcome"] else "wrong"
    if row["run"]:
        yield "source", "chain" if row["step"] else "agent"
    if row["ending"]:
        yield "ending", row["ending"]


def tool_of(row: Mapping[str, Any]) -> str | None:
    """The tool, if this is the verdict of `@guard.tool`, whose output is the call itself."""
    calls = (row.get("evidence") or {}).get("tool_calls") or []
    if len(calls) != 1 or calls[0].get("id"):
        return None
    name: str = calls[0]["name"]
    return name if row["output"].startswith(json.dumps({"name": name}, ensure_ascii=False)[:-1]) else None


def _without_hebrew_prefixes(found: list[str]) -> Iterator[str]:
    for word in (word for word in found if word[0] in _HEBREW_PREFIXES):
        for cut in (1, 2, 3):
            if len(word) <= cut + 1 or word[cut - 1] not in _HEBREW_PREFIXES:
                break
            yield word[cut:]


def has_terms(connection: sa.Connection, wanted: Sequence[str]) -> Condition:
    """A test of each row for filter terms, for a query that picks its few rows in another way."""
    if connection.dialect.name == "sqlite" or not wanted:
        return sa.and_(verdicts.c.traffic, *(sa.func.instr(verdicts.c.terms, term) > 0 for term in wanted))
    return _matches_in_postgresql(wanted)


def found_by(connection: sa.Connection, wanted: Sequence[str], after: int = 0) -> Condition:
    """The rows past the `seq` of `after` that have these terms, as the index finds them."""
    if not wanted:
        return verdicts.c.traffic & (verdicts.c.seq > after)
    if connection.dialect.name == "sqlite":
        return verdicts.c.seq.in_(_matches_in_sqlite(wanted).where(_index.c.rowid > after))
    return _matches_in_postgresql(wanted) & (verdicts.c.seq > after)


def count(connection: sa.Connection, wanted: Sequence[str], after: int) -> int:
    """How many rows `found_by` gives. SQLite can tell without reading them."""
    if connection.dialect.name == "sqlite":
        found = _matches_in_sqlite(wanted).where(_index.c.rowid > after)
    else:
        found = sa.select(verdicts.c.seq).where(found_by(connection, wanted, after))
    return connection.execute(sa.select(sa.func.count()).select_from(found.subquery())).scalar_one()


def seq_before(connection: sa.Connection, start: float | None) -> int:
    """A `seq` below that of every row from this time on. PostgreSQL's planner does without it."""
    if start is None or connection.dialect.name != "sqlite":
        return 0
    if not connection.scalar(sa.select(sa.exists().where(between(None, start)))):
        return 0
    # The `+ 0` makes SQLite use the index on time.
    first = connection.scalar(sa.select(sa.func.min(verdicts.c.seq + 0)).where(between(start, None)))
    return LAST_SEQ if first is None else int(first) - 1


def newest(
    connection: sa.Connection, text: str, filters: Sequence[str], scope: Scope, before: int, limit: int
) -> Sequence[int]:
    """The `seq` of the latest matches."""
    if (query := _query(text, filters, scope)) is None:
        return []
    find = _newest_in_sqlite if connection.dialect.name == "sqlite" else _newest_in_postgresql
    return find(connection, *query, scope, before, limit)


def count_up_to(connection: sa.Connection, text: str, filters: Sequence[str], scope: Scope, most: int) -> int:
    """How many matches `newest` has. PostgreSQL would have to sort them all to find so many of the latest."""
    query = _query(text, filters, scope)
    if query is None or connection.dialect.name == "sqlite":
        return len(newest(connection, text, filters, scope, LAST_SEQ, most))
    matches = _matches_in_postgresql(*query) if any(query) else verdicts.c.traffic
    found = sa.select(verdicts.c.seq).where(matches, scope.beside_terms).limit(most).subquery()
    return connection.execute(sa.select(sa.func.count()).select_from(found)).scalar_one()


def _query(text: str, filters: Sequence[str], scope: Scope) -> tuple[list[str], str | None] | None:
    """The whole terms, and the last word, which alone may be unfinished: a prefix is slow to find."""
    given = words(text)
    if text.strip() and not given:
        return None
    prefix = given.pop() if given and len(given[-1]) >= MIN_PREFIX else None
    return [*given, *filters, *scope.terms], prefix


def _newest_in_sqlite(
    connection: sa.Connection, wanted: list[str], prefix: str | None, scope: Scope, before: int, limit: int
) -> Sequence[int]:
    seq: sa.ColumnElement[int] = verdicts.c.seq
    query = sa.select(seq).where(verdicts.c.traffic, scope.beside_terms)
    if wanted or prefix:
        seq = _index.c.rowid
        query = _matches_in_sqlite(wanted, prefix).where(query.where(verdicts.c.seq == seq).exists())
    # Without bounds on `seq`, a search with few matches in its time would read all the other matches.
    query = query.where(seq > seq_before(connection, scope.start))
    if scope.end is not None:
        last = connection.scalar(sa.select(sa.func.max(verdicts.c.seq + 0)).where(scope.in_time))
        before = min(before, (last or 0) + 1)
    return connection.scalars(query.where(seq < before).order_by(seq.desc()).limit(limit)).all()


def _newest_in_postgresql(
    connection: sa.Connection, wanted: list[str], prefix: str | None, scope: Scope, before: int, limit: int
) -> Sequence[int]:
    """Its index has no order: common terms are quickest found in the latest rows, rare ones through it."""
    seq = verdicts.c.seq
    latest = sa.select(seq).where(verdicts.c.traffic, scope.beside_terms, seq < before).order_by(seq.desc())
    if not (wanted or prefix):
        return connection.scalars(latest.limit(limit)).all()
    recent = latest.add_columns(verdicts.c.terms).limit(RECENT).subquery()
    among_recent = sa.select(recent.c.seq).where(_matches_in_postgresql(wanted, prefix, recent.c.terms))
    found = connection.scalars(among_recent.order_by(recent.c.seq.desc()).limit(limit)).all()
    if len(found) == limit:
        return found
    # The `+ 0` keeps the planner from walking the whole table in the order of `seq`.
    among_all = sa.select(seq).where(
        _matches_in_postgresql(wanted, prefix), scope.beside_terms, seq + 0 < before
    )
    return connection.scalars(among_all.order_by((seq + 0).desc()).limit(limit)).all()


def _matches_in_sqlite(wanted: Sequence[str], prefix: str | None = None) -> sa.Select[Any]:
    phrases = [f'"{term}"' for term in wanted] + ([f'"{prefix}"*'] if prefix else [])
    return sa.select(_index.c.rowid).where(_index.c.remand_search.op("MATCH")(" ".join(phrases)))


def _matches_in_postgresql(
    wanted: Sequence[str], prefix: str | None = None, column: sa.ColumnElement[Any] = verdicts.c.terms
) -> Condition:
    phrases = [f"'{term}'" for term in wanted] + ([f"'{prefix}':*"] if prefix else [])
    return column.bool_op("@@")(sa.cast(" & ".join(phrases), TSQUERY))
