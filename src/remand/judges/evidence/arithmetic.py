"""Whether an amount follows from the evidence by a sum, a difference, a quantity or a percentage.

The likeliest kinds of calculation are tried first. One that would also give many of the amount's
neighbours proves nothing. Amounts are in hundredths, so that sums of money are exact.
"""

from __future__ import annotations

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal

from remand.case import Case
from remand.judges.evidence import amounts, units
from remand.judges.evidence.index import terms
from remand.judges.evidence.quantities import Quantity
from remand.judges.evidence.sources import Source, folded, is_price
from remand.judges.evidence.values import MAX_COUNT, values_in

Proof = Literal["proven", "possible", "none"]

FEW = 8  # prices in a list whose sums are all tried
NEIGHBOURS = 10  # on each side of an amount
CHANCE = 0.25  # the share of them that the same calculations may also give
MAX_NAMED = 4  # prices in a total of the things that were named

_CLAUSE_BREAK = re.compile(r"[.;]\s|\n|(?<=\d), |\}, ?\{| and ")


class _Results:
    """The amounts of one list, each with one of another list added or taken away."""

    def __init__(self, first: Iterable[int], second: Iterable[int] = (0,)) -> None:
        self._short, self._long = sorted((sorted(set(first)), sorted(set(second))), key=len)

    def holds(self, amount: int, leeway: float) -> bool:
        for term in self._short:
            for rest in (amount - term, amount + term, term - amount):
                place = bisect.bisect_left(self._long, rest - leeway)
                is_there = place < len(self._long) and self._long[place] <= rest + leeway
                if is_there and self._long[place] != term:
                    return True
        return False


class Arithmetic:
    """The calculations that one case's numbers allow."""

    def __init__(self, case: Case, sources: Sequence[Source]) -> None:
        self._case = case
        self._sources = sources

    def proof(self, said: Quantity, leeway: float, stated: Sequence[int]) -> Proof:
        """`stated` are the amounts that stand beside it, and are known to be right."""
        amount, leeway = round(100 * said.size), 100 * leeway
        stated = stated[-amounts.MAX_TERMS :]
        tried = []
        is_share = said.unit == units.PERCENT
        for results in self._shares(stated) if is_share else self._totals(stated, self._running_total):
            tried.append(results)
            if results.holds(amount, leeway):
                others = _neighbours(amount, leeway)
                hits = sum(any(one.holds(other, leeway) for one in tried) for other in others)
                return "proven" if hits <= CHANCE * len(others) else "possible"
        return "none"

    def _totals(self, stated: Sequence[int], running: Sequence[int] = ()) -> Iterator[_Results]:
        sums = amounts.subset_sums(stated)
        yield _Results({sum(stated), *self._scaled(stated), *self._scaled([sum(stated)])})
        yield _Results(self._of_named_things)
        yield _Results(running, [*stated, sum(stated), *self._of_named_things])
        yield _Results(stated, stated)
        yield _Results(sums)
        short_lists = (source.prices for source in self._sources if len(source.prices) <= FEW)
        yield _Results(itertools.chain.from_iterable(map(amounts.subset_sums, short_lists)))
        yield _Results(self._scaled(self._few_amounts))
        operands = {*sums, *self._few_amounts}
        yield _Results(operands, operands)
        if len(self._prices) <= FEW:
            yield _Results(amounts.basket_totals(self._few_amounts, self._counts[:4]))
        else:
            yield _Results(sums, self._prices)  # a refund, when the reply names the new price and not the old

    def _shares(self, stated: Sequence[int]) -> Iterator[_Results]:
        """One amount as a percentage of another, the change between two, and sums of percentages."""
        numbers = self._numbers if len(self._numbers) <= FEW else self._few_amounts
        for known in ({*stated}, {*stated, *numbers}):
            ratios = [part / whole for part, whole in itertools.permutations(known - {0}, 2)]
            yield _Results(round(10_000 * share) for ratio in ratios for share in (ratio, abs(ratio - 1)))
        yield _Results(self._percentages, [*self._percentages, 10_000])

    def _scaled(self, known: Iterable[int]) -> set[int]:
        return amounts.multiples(known, self._counts, self._percentages)

    @cached_property
    def _running_total(self) -> list[int]:
        """The last amount that the assistant gave, if the evidence can lead to it."""
        said = (message.text for message in reversed(self._case.messages) if message.role == "assistant")
        latest = next(filter(None, (Source("document", text).prices for text in said)), [])[-1:]
        return [one for one in latest if any(results.holds(one, 0) for results in self._totals(()))]

    @cached_property
    def _of_named_things(self) -> set[int]:
        """The totals of all the prices whose things the reply or the question names."""
        if len(self._prices) > 4 * FEW:
            return set()
        texts = (source.text for source in self._sources if source.prices)
        clauses = [Source("document", clause) for text in texts for clause in _CLAUSE_BREAK.split(text)]
        priced = [(terms(clause.text), clause.prices) for clause in clauses if clause.prices]
        spread = Counter(term for own, _ in priced for term in own)
        said = terms(f"{self._case.question} {self._case.text}")
        telling = {term for term in said if isinstance(term, str) and len(term) > 2 and spread[term] == 1}
        named = [price for own, prices in priced if own & telling for price in prices]
        if not 0 < len(named) <= MAX_NAMED:
            return set()
        totals = {0}
        for price in named:
            lines = {price, *(round(price * count / 100) for count in self._counts[:4])}
            totals = {total + line for total in totals for line in lines}
        return totals | amounts.multiples(totals, (), self._percentages)

    @cached_property
    def _numbers(self) -> set[int]:
        written = (value.quantities[0] for one in self._sources for value in one.values if value.quantities)
        return {round(100 * quantity.size) for quantity in written}

    @cached_property
    def _prices(self) -> set[int]:
        return {price for source in self._sources for price in source.prices}

    @cached_property
    def _few_amounts(self) -> set[int]:
        """The amounts that the conversation is about: those that were spoken of, or all if there are few."""
        if len(self._numbers) <= FEW and not self._prices:
            return self._numbers
        if len(self._prices) <= amounts.MAX_TERMS:
            return self._prices
        spoken = [message.text for message in self._case.conversation if message.role != "tool"]
        prices = [price for text in spoken for price in Source("user", text).prices]
        return set([price for price in prices if price in self._numbers][-amounts.MAX_TERMS :])

    @cached_property
    def _counts(self) -> list[int]:
        """The quantities in the reply and then in the user's messages, the latest first."""
        spoken = [source.text for source in self._sources if source.origin == "user"]
        texts = [self._case.text, *reversed(spoken[-amounts.MAX_TERMS :])]
        said = (sorted(amounts.quantities_in(folded(_without_amounts(text)))) for text in texts)
        counts = dict.fromkeys(itertools.chain.from_iterable(said))
        plausible = [count for count in counts if count not in (0, 100) and count <= 100 * MAX_COUNT]
        return plausible[: amounts.MAX_TERMS]

    @cached_property
    def _percentages(self) -> list[int]:
        held = (quantity for source in self._sources for quantity in source.quantities)
        return sorted({round(100 * one.size) for one in held if one.unit == units.PERCENT})[
            : amounts.MAX_TERMS
        ]


def _neighbours(amount: int, leeway: float) -> list[int]:
    """The amounts nearby that are as round as this one."""
    roundness = next(step for step in (500, 100, 10, 1) if amount % step == 0)
    step = max(roundness, round(2 * leeway), 10 ** (len(str(amount)) - len(str(amount).rstrip("0")) - 1))
    others = (amount + distance * step for distance in range(-NEIGHBOURS, NEIGHBOURS + 1) if distance)
    return [other for other in others if other > 0]


def _without_amounts(text: str) -> str:
    """What is left are quantities, such as the 3 of "3 kilos". A list's numbering is none."""
    text = re.sub(r"(?m)^\W{0,8}\d+[.)] ", " ", text)
    kept, position = [], 0
    for value in values_in(text):
        is_share = any(quantity.unit == units.PERCENT for quantity in value.quantities)
        is_quantity = value.quantities and not is_share and not (is_price(value) and not value.unit_text)
        if value.span and not is_quantity:
            kept.append(text[position : value.span.start])
            position = value.span.end
    return " ".join([*kept, text[position:]])
