"""The requests of a conversation or a run, in the order in which they began."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any

import sqlalchemy as sa

from remand.records import search
from remand.records.entry import CONVERSATION_TAG, TENANT_TAG
from remand.records.queries import fetch, shown
from remand.records.rows import Row, time_of
from remand.records.search import LAST_SEQ, Scope
from remand.records.tables import verdicts

MAX_VERDICTS = 10_000  # that are read of one conversation or run
TOOL_RUNS_WITHIN = timedelta(minutes=10)  # of the turn that called it, where no later turn says more

_REPAIRS = ("retry", "redact", "recheck")  # another verdict of the same request follows these
_PLACEHOLDER_NUMBER = re.compile(r"(\[[A-Z_]+)_\d+\]")
_OUTLINE = sa.select(
    *verdicts.c["seq", "request", "started", "time", "action", "ending", "tags"],
    sa.func.substr(verdicts.c.input, 1, 100).label("input"),
)


def requests_of(rows: Sequence[Row]) -> list[list[Row]]:
    """The rows of each request. Those of older logs have no request's id, and are joined by their actions."""
    requests: dict[Any, list[Row]] = {}
    unfinished: dict[str | None, Row] = {}  # by tenant, an old row that a repair followed
    # Each process writes in batches, so with several of them the order of rows is not that of time.
    for row in sorted(rows, key=lambda row: (time_of(row["time"]), row["seq"])):
        key = row["request"] or row["seq"]
        if not row["request"]:
            before = unfinished.pop(_tenant(row), None)
            if before and (before["action"] == "redact" or before["input"] == row["input"]):
                key = before["key"]
            if row["action"] in _REPAIRS and not row["ending"]:
                unfinished[_tenant(row)] = row | {"key": key}
        requests.setdefault(key, []).append(row)
    return sorted(requests.values(), key=lambda request: _start(request[0]))


def conversation(connection: sa.Connection, id: str, scope: Scope, before: int | None, limit: int) -> Row:
    """The latest whole requests with this `conversation` tag, oldest first.

    Each verdict has the `number` of its request, counted for each tenant from the conversation's start.
    """
    tag = f"{CONVERSATION_TAG}:{id}"
    tenant = [each for each in scope.tags if each.startswith(f"{TENANT_TAG}:")]
    whole = search.newest(connection, "", [], Scope(tags=[tag, *tenant]), LAST_SEQ, MAX_VERDICTS)
    wanted = set(
        search.newest(connection, "", [search.filter_term("tag", tag)], scope, LAST_SEQ, MAX_VERDICTS)
    )
    counts: Counter[str | None] = Counter()
    numbered: list[dict[int, int]] = []  # for each request, its number by the `seq` of each of its rows
    for request in requests_of(fetch(connection, _OUTLINE.where(verdicts.c.seq.in_(whole)))):
        counts[_tenant(request[0])] += 1
        numbers = {row["seq"]: counts[_tenant(request[0])] for row in request}
        if before in numbers:
            break
        if not wanted.isdisjoint(numbers):
            numbered.append(numbers)
    page: dict[int, int] = {}
    while numbered and len(page) < limit:
        page = numbered.pop() | page
    rows = {row["seq"]: row for row in fetch(connection, verdicts.select().where(verdicts.c.seq.in_(page)))}
    return {
        "verdicts": [_as_turn(rows[seq]) | {"number": number} for seq, number in page.items()],
        "next": next(iter(page)) if numbered else None,
        "cut": len(whole) == MAX_VERDICTS,
    }


def run(connection: sa.Connection, id: str) -> list[Row]:
    """The verdicts of a chain's or an agent's run in order, each with the `number` of its request."""
    of_run = verdicts.select().where(verdicts.c.run == id, verdicts.c.shadow_of.is_(None))
    rows = fetch(connection, of_run.order_by(verdicts.c.seq + 0).limit(MAX_VERDICTS))
    if any(row["step"] for row in rows):
        return [_as_turn(row) for row in rows]
    requests = requests_of([*rows, *_stopped_tools(connection, rows)])
    return [_as_turn(row) | {"number": number} for number, rows in enumerate(requests, 1) for row in rows]


def _stopped_tools(connection: sa.Connection, turns: list[Row]) -> Iterator[Row]:
    """What `@guard.tool` did not pass of this run's calls, each with the turn that called it.

    A tool is given its arguments and no call's id, perhaps in another process, so they are what is matched.
    """
    called = [(row, call) for row in turns for call in (row["evidence"] or {}).get("tool_calls", ())]
    if not called:
        return
    starts = [_start(row) for row in turns]
    scope = Scope(start=min(starts).timestamp(), end=(max(starts) + TOOL_RUNS_WITHIN).timestamp())
    taken = {row["seq"] for row in turns}
    for name in {call["name"] for _, call in called}:
        found = search.newest(
            connection, "", [search.filter_term("tool", name)], scope, LAST_SEQ, MAX_VERDICTS
        )
        for tool in fetch(connection, verdicts.select().where(verdicts.c.seq.in_(set(found) - taken))):
            begun = _start(tool)
            latest = max((row["turn"] or 0 for row in turns if _start(row) <= begun), default=None)
            [asked] = tool["evidence"]["tool_calls"]
            callers = (row for row, call in called if row["turn"] == latest and _is_same_call(call, asked))
            if any(_may_share_owner(row, tool) for row in callers):
                yield tool | {"turn": latest}


def _may_share_owner(turn: Row, tool: Row) -> bool:
    """A gateway may add tags that the tool's own process knows nothing of."""
    ours, theirs = turn["tags"] or {}, tool["tags"] or {}
    return all(
        ours[key] == theirs[key] for key in {TENANT_TAG, CONVERSATION_TAG} & ours.keys() & theirs.keys()
    )


def _is_same_call(call: Row, asked: Row) -> bool:
    """A tool gets its defaults too, and each row numbers its placeholders anew."""
    given, got = (
        json.loads(_PLACEHOLDER_NUMBER.sub(r"\1]", json.dumps(each["arguments"]))) for each in (call, asked)
    )
    if call["name"] != asked["name"] or not (isinstance(given, dict) and isinstance(got, dict)):
        return False
    return all(got.get(name) == value for name, value in given.items())


def _start(row: Row) -> datetime:
    return time_of(row["started"] or row["time"])


def _tenant(row: Row) -> str | None:
    tags: dict[str, str] = row["tags"] or {}
    return tags.get(TENANT_TAG)


def _as_turn(row: Row) -> Row:
    """With the tool results that came just before it. The rest is in earlier turns."""
    history = (row["evidence"] or {}).get("history", [])
    results = list(takewhile(lambda message: message["role"] == "tool", reversed(history)))[::-1]
    names = {call.get("id"): call["name"] for message in history for call in message.get("tool_calls", ())}
    return shown(row) | {
        "tool_results": [{"name": names.get(result.get("tool_call_id")), **result} for result in results],
    }
