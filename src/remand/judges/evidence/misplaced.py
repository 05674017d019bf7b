"""An amount that is in the evidence, but belongs to something other than what the reply gives it to."""

from __future__ import annotations

import re
from dataclasses import dataclass

from remand.case import Case
from remand.judges.evidence import amounts
from remand.judges.evidence.index import Chunk, Evidence, Term, terms
from remand.judges.evidence.statements import Statement, statements
from remand.judges.evidence.values import Value, values_in
from remand.verdict import Span

MARGIN = 1.0  # by which another record must fit the reply better
COMMON = 0.75  # the share of records past which a value tells none of them apart

_LABEL = re.compile(r"([^\W\d][\w ]{0,40}): ")
_BRACKETS = re.compile(r"\([^)]{0,600}\)")
_BLOCK_BREAK = re.compile(r"\n\s*\n|\n(?=\d+[.)] )")
_NUMERIC_FIELD = re.compile(r"([^\W\d][\w ]{0,40}): -?(\d{1,9}(?:\.\d+)?)(?=[,)]|$)")


@dataclass(frozen=True)
class Misplaced:
    value: Value
    hundredths: int
    part: Statement
    home: str  # the record that holds the amount
    rival: str  # the record that the words around it describe
    margin: float  # by how much the rival fits better


def misplaced_amounts(text: str, money: list[Value], case: Case, evidence: Evidence) -> list[Misplaced]:
    """Each sum of money whose own record fits the words around it worse than another."""
    parts = statements(text)
    stated = [max(amounts.hundredths_in(value.text), default=0) for value in money]
    in_reply = dict.fromkeys(terms(case.question), 0.15) | dict.fromkeys(terms(text), 0.3)
    found = []
    for value, amount in zip(money, stated, strict=True):
        homes = evidence.holding(amount)
        if not homes or not all(home.is_record for home in homes) or _is_computed(amount, stated):
            continue
        part = next((part for part in parts if value.span and part.span.end >= value.span.end), None)
        if part is None:
            continue
        block = _block(text, part.span)
        weights = in_reply | dict.fromkeys(terms(block), 0.6) | dict.fromkeys(terms(part.text), 1.0)
        for number in stated:
            weights[number] = 0.0
        rivals = _rivals(homes, stated, evidence)
        # An order's total stands beside its items, and an item's price beside its refund. So where the
        # amount's own record is named, only a record of the same kind can have been confused with it.
        named = [home for home in homes if _is_named(home, terms(block).difference(stated), evidence)]
        if named:
            rivals = [rival for rival in rivals if any(_labels(rival) == _labels(home) for home in named)]
        fits = {chunk.text: _fit(chunk, weights, evidence) for chunk in [*homes, *rivals]}
        home = max((home.text for home in homes), key=fits.__getitem__)
        best = max(fits, key=fits.__getitem__)
        if fits[best] - fits[home] > MARGIN:
            found.append(Misplaced(value, amount, part, home, best, fits[best] - fits[home]))
    return found


def money_in(text: str) -> list[Value]:
    return [value for value in values_in(text) if value.is_money]


def _fit(chunk: Chunk, weights: dict[Term, float], evidence: Evidence) -> float:
    """How much of the record the reply mentions; rare terms, and those near the amount, count most."""
    return sum(weights[term] * evidence.rarity(term) for term in chunk.terms & weights.keys())


def _labels(record: Chunk) -> set[str]:
    """The names of its own fields, which records of one kind share."""
    return set(_LABEL.findall(_BRACKETS.sub("", record.text)))


def _is_named(record: Chunk, said: set[Term], evidence: Evidence) -> bool:
    """Whether one of its values is said, and not one that nearly all records have."""
    values = terms(_LABEL.sub(" ", record.text))
    return any(len(evidence.holding(term)) < COMMON * len(evidence.chunks) for term in values & said)


def _rivals(homes: list[Chunk], stated: list[int], evidence: Evidence) -> list[Chunk]:
    """The records that hold an amount too, and none of those that the reply gives."""
    labels = {
        label
        for home in homes
        for label, number in _NUMERIC_FIELD.findall(home.text)
        if amounts.readings(number).intersection(stated)
    }

    def has_amount(chunk: Chunk) -> bool:
        return any("." in number or label in labels for label, number in _NUMERIC_FIELD.findall(chunk.text))

    return [
        chunk
        for chunk in evidence.chunks
        if chunk.is_record and chunk.terms.isdisjoint(stated) and has_amount(chunk)
    ]


def _is_computed(amount: int, stated: list[int]) -> bool:
    """A total or a difference of the reply's other amounts may equal some record's price by chance."""
    others = [other for other in stated if other != amount]
    multiples = {other * count for other in others for count in range(2, 6)}
    return amount in amounts.subset_sums(others) | multiples or amounts.is_sum_or_difference(
        amount, set(others)
    )


def _block(text: str, span: Span) -> str:
    """The paragraph, or the item of a numbered list, in which the span lies."""
    start = max((found.end() for found in _BLOCK_BREAK.finditer(text, 0, span.start + 1)), default=0)
    end = _BLOCK_BREAK.search(text, span.end)
    return text[start : end.start() if end else len(text)]
