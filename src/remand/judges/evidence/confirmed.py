"""Where a tool call differs from what the user has just confirmed.

People confirm a thing by its description ("the blue one", "my Visa"), and a call names it by its id. So each
id is followed to its record in the tool results, and held against the other records of its kind.
"""

from __future__ import annotations

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from remand.case import Case
from remand.judges.evidence import amounts
from remand.judges.evidence.lookup import Lookup
from remand.judges.evidence.sources import Source
from remand.judges.evidence.statements import words
from remand.messages import ToolCall

DIFFERS = 40  # the score of such a call
MAX_EXCHANGES = 3  # details are often settled one after another
MAX_VALUES = 20  # of one call
MAX_RIVALS = 100  # for one value
MAX_DEPTH = 8
DETAIL_DEPTH = 3
MAX_DETAILS = 200  # of one record
LONGEST_DETAIL = 60  # characters of a value that may describe its record
MAX_SHOWN = 120  # characters that a reason repeats of the confirmation
SHORTEST = 3  # characters; a shorter detail, such as a size S, turns up anywhere by chance

# By custom a tool's name starts with a verb. An agent is free to look up what nobody has confirmed.
_LOOKS_UP = re.compile(
    r"(?i:(?:^|__|[./:])(?:get|list|find|search|read|fetch|look_?up|query|check|view|show|describe|retrieve))"
    r"(?![a-z])"
)
_NAMES_MONEY = re.compile("amount|price", re.IGNORECASE)
_AGREEMENT = frozenset(
    words("yes yeah yep ok okay sure fine correct right I confirm confirmed please go ahead proceed do it")
    + words("that's is sounds good great perfect thanks thank you")
)


class Difference(NamedTuple):
    argument: str
    used: str
    confirmed: str

    def described(self, call: ToolCall) -> str:
        """The agent is told this as the user's words, so it holds only what has been said already."""
        return (
            f"The user confirmed {self.confirmed}, but the call of {call.name} has {self.used} "
            f"as its {self.argument}. Use what was confirmed, or ask again."
        )


class _Record(NamedTuple):
    """A thing in a result, under one of its ids."""

    id: str
    kind: tuple[Any, ...]  # the same for things that could stand in for each other
    details: tuple[str, ...]  # its plain values, the id among them


class Confirmation:
    """The user's latest answers, each with the assistant's proposal before it."""

    def __init__(self, case: Case, lookup: Lookup) -> None:
        self._case = case
        self._lookup = lookup
        spoken = [each for each in case.conversation if each.role in ("user", "assistant") and each.text]
        answered = [
            Source("user", f"{proposal.text}\n{answer.text}")
            for proposal, answer in itertools.pairwise(spoken)
            if (proposal.role, answer.role) == ("assistant", "user")
        ]
        self._exchanges = answered[::-1][:MAX_EXCHANGES]  # the latest first

    def differences(self, call: ToolCall) -> list[Difference]:
        if not self._exchanges or _LOOKS_UP.search(call.name):
            return []
        arguments = [(each.name, each.value) for each in self._lookup.arguments(call)][:MAX_VALUES]
        found = (self._other_amount(*each) or self._other_record(*each) for each in arguments)
        return [difference for difference in found if difference]

    def _other_amount(self, argument: str, value: str) -> Difference | None:
        """An amount of money that does not follow from a proposal to which the user just said yes."""
        latest = self._exchanges[0]
        is_money = _NAMES_MONEY.search(argument) and any(amounts.readings(value))
        if not is_money or not latest.prices or not self._is_plain_yes:
            return None
        proposal = Lookup(Case(input=latest.text))
        found = (
            one
            for said in (f"{max(amounts.readings(value)) / 100:.2f}", f"{value} cents")
            for one in proposal.in_reply(said)
        )
        if any(one.standing != "unmatched" for one in found):
            return None
        prices = dict.fromkeys(f"{price / 100:.2f}" for price in latest.prices)
        return Difference(argument, value, ", ".join(prices)[:MAX_SHOWN])

    @cached_property
    def _is_plain_yes(self) -> bool:
        """Any other answer, such as "just the shirt", may change the amount."""
        answer = words(self._case.question)
        return bool(answer) and _AGREEMENT.issuperset(answer)

    def _other_record(self, argument: str, value: str) -> Difference | None:
        """A thing in the call, where the user last spoke of another of its kind."""
        by_id, by_kind = self._records
        if value not in by_id:
            return None
        own = dict.fromkeys(detail for record in by_id[value] for detail in record.details)
        kinds = dict.fromkeys(record.kind for record in by_id[value])
        rivals = (rival for kind in kinds for rival in by_kind[kind] if rival.id not in self._in_use)
        accounted_for = self._accounted_for(value)
        for rival in itertools.islice(rivals, MAX_RIVALS):
            only_own = [detail for detail in own if detail not in rival.details and detail != value]
            telling = [each for each in rival.details if len(each) >= SHORTEST and each not in accounted_for]
            if confirmed := self._said_after(telling, [value, *only_own]):
                return Difference(argument, value, ", ".join(confirmed)[:MAX_SHOWN])
        return None

    def _said_after(self, details: list[str], others: list[str]) -> list[str]:
        """The details that were said in a later exchange than any of the others."""
        for exchange in self._exchanges:
            if any(map(exchange.mentions, others)):
                break
            if said := list(filter(exchange.mentions, details)):
                return said
        return []

    def _accounted_for(self, value: str) -> set[str]:
        """The details of what the calls use. An order does not account for its items when one is chosen."""
        by_id, _ = self._records
        used = (record for each in self._in_use - {value} for record in by_id.get(each, ()))
        beside = (record for record in used if value not in record.details)
        return self._in_use | {detail for record in (*by_id[value], *beside) for detail in record.details}

    @cached_property
    def _in_use(self) -> set[str]:
        """One yes may cover several calls. What the others have taken is not what this one missed."""
        earlier = [call for message in self._case.messages for call in message.tool_calls]
        actions = [call for call in (*earlier, *self._case.own_calls) if not _LOOKS_UP.search(call.name)]
        return {value for call in actions for value in _details(call.arguments, 0)}

    @cached_property
    def _records(self) -> tuple[dict[str, list[_Record]], dict[tuple[Any, ...], list[_Record]]]:
        by_id, by_kind = defaultdict(list), defaultdict(list)
        for number, source in enumerate(self._lookup.sources):
            if source.origin == "result":
                tool = source.call.name if source.call else ""
                for record in _records_in(_parsed(source.text), (tool,), (number,)):
                    by_id[record.id].append(record)
                    by_kind[record.kind].append(record)
        return by_id, by_kind


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _records_in(node: Any, kind: tuple[Any, ...], place: tuple[Any, ...]) -> Iterator[_Record]:
    """The members of one list or table are of a kind, and so are the whole results of one tool."""
    if len(place) > MAX_DEPTH:
        return
    if isinstance(node, dict):
        details = tuple(dict.fromkeys(itertools.islice(_details(node, 0), MAX_DETAILS)))
        for key, value in node.items():
            if type(value) in (str, int) and _is_id(str(value)):
                yield _Record(str(value), (*kind, key), details)
    elif isinstance(node, str) and len(kind) > 1 and _is_id(node):
        yield _Record(node, kind, (node,))
    members = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, member in members:
        if isinstance(node, list) or isinstance(member, dict | list):
            yield from _records_in(member, (*place, "members"), (*place, key))


def _details(node: Any, depth: int) -> Iterator[str]:
    """The short values of a record and of its near parts: an item's options, or an order's items."""
    if type(node) in (str, int, float) and len(str(node)) <= LONGEST_DETAIL:
        yield f"{node:.2f}" if isinstance(node, float) and node == round(node, 2) != int(node) else str(node)
    elif isinstance(node, dict | list) and depth < DETAIL_DEPTH:
        for member in node.values() if isinstance(node, dict) else node:
            yield from _details(member, depth + 1)


def _is_id(text: str) -> bool:
    return len(text) >= SHORTEST and " " not in text and any(map(str.isdigit, text))
