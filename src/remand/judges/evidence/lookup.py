"""Looking up a reply's or a call's values in the conversation. Small models can't do that reliably.

The lookup is sure of little. Most of what it can't find is for the judge to weigh, beside the nearest values.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from remand.case import Case
from remand.judges.evidence import amounts
from remand.judges.evidence.arithmetic import Arithmetic
from remand.judges.evidence.identifiers import Identifiers
from remand.judges.evidence.moments import Moment
from remand.judges.evidence.quantities import Quantities, Quantity
from remand.judges.evidence.sources import Source, mentioned, sources_of
from remand.judges.evidence.values import (
    ADDRESS,
    Value,
    is_prose,
    leaf_text,
    leaves,
    value_of_argument,
    values_in,
)
from remand.messages import ToolCall
from remand.text.markup import without_markup

# copied: a source has it. restated: a source has it in another form. computed: arithmetic proves it.
# unproven: it may well be right. unmatched: nothing that was tried leads to it. invented: it can't be right.
Standing = Literal["copied", "restated", "computed", "unproven", "unmatched", "invented"]
MISSING: tuple[Standing, ...] = ("invented", "unmatched", "unproven")  # the worst first

MAX_SEARCHES = 30  # values of one kind for which sums or like values are sought; any more are unmatched
MAX_ARGUMENTS = 200  # of one call, for which a source is sought
NEAREST = 3  # values that a judge is shown
BOUND = 0.25  # the share by which a number may be past the round figure that it is "over" or "under"

_CODE = re.compile(
    r"[A-Za-z]\d{2,3}(?!\d)|(?<!\d)(?!19|20)\d{3,4}"
)  # as in "SAVE20" or "AB-123", and not in a year


@dataclass(frozen=True)
class Found:
    """What the lookup found for one value."""

    value: Value
    standing: Standing
    nearest: tuple[str, ...] = ()  # as the evidence writes them. A restated value has its equal here
    is_converted: bool = False  # that equal has another physical unit


class Argument(NamedTuple):
    """One value in a call, and where it came from. With no source, the agent wrote it."""

    name: str
    value: str
    source: Source | None


class Lookup:
    """What one case's user, instructions, tool results and documents say."""

    def __init__(self, case: Case) -> None:
        self._case = case

    @cached_property
    def sources(self) -> list[Source]:
        return sources_of(self._case)

    def in_reply(self, text: str) -> list[Found]:
        """The reply's values in order, without the names and small numbers of which nothing can be said."""
        return self._look_up(list(values_in(without_markup(text))))

    def in_call(self, call: ToolCall) -> list[Found]:
        """The same for a call. Dates, and prose such as a query or a message, are the agent's to write."""
        values = [value for name, leaf in leaves(call.arguments) if (value := value_of_argument(name, leaf))]
        if all(value.kind == "count" for value in values):
            return []  # nothing is named that the number could be an amount for
        return self._look_up(values)

    def arguments(self, call: ToolCall) -> list[Argument]:
        """Each value in the call with its first source. Prose is followed by the identifiers in it."""
        found = []
        for name, leaf in itertools.islice(leaves(call.arguments), MAX_ARGUMENTS):
            text = leaf_text(leaf)
            found.append(Argument(name, text, self.source_of(text)))
            if found[-1].source is None and is_prose(text):
                inside = (value.text for value in values_in(text) if value.kind == "identifier")
                for identifier in dict.fromkeys(itertools.islice(inside, 10)):
                    found.append(Argument(name, identifier, self.source_of(identifier)))
        return found

    def source_of(self, value: str) -> Source | None:
        """The first source that holds the value."""
        if numbers := amounts.readings(value):
            return next((source for source in self.sources if numbers & source.numbers), None)
        return next((source for source in self.sources if source.mentions(value)), None)

    def _look_up(self, values: Sequence[Value]) -> list[Found]:
        copied = mentioned((value.text for value in values if value.kind == "identifier"), self.sources)
        held = [Found(value, "copied") if value.text in copied else self._held(value) for value in values]
        stated = [_hundredths(one.value) for one in held if one and one.value.kind == "amount"]
        stated = stated[: amounts.MAX_TERMS + 1]
        found = []
        searches: Counter[str] = Counter()
        for value, one in zip(values, held, strict=True):
            if one is None and (value.kind != "count" or value.argument is not None):
                searches[value.kind] += 1
                is_sought = searches[value.kind] <= MAX_SEARCHES
                one = self._sought(value, stated) if is_sought else Found(value, "unmatched")
            if one and one.standing == "computed":
                stated.append(_hundredths(value))  # it may in turn be a part of a later total
            found += [one] if one else []
        return found

    def _held(self, value: Value) -> Found | None:
        """The value as a source has it, if one does."""
        if value.kind == "moment":
            return self._same_moment(value)
        if value.kind == "identifier" and (other := self._identifiers.other_spelling(value.text)):
            return Found(value, "restated", (other,))
        for said in value.quantities:
            if equal := self._quantities.equal(said, 0):
                is_same = (said.is_plain and equal.is_plain) or equal.written.startswith(value.text)
                return Found(value, "copied") if is_same else Found(value, "restated", (_shown(equal),))
        if value.kind == "identifier":
            return None
        for said in value.quantities:
            leeway = _leeway(value, said)
            if equal := self._quantities.converted(said, leeway):
                return Found(value, "restated", (_shown(equal, with_unit=True),), is_converted=True)
            if value.kind == "amount":
                equal = self._quantities.as_share_or_cents(said, leeway) or self._quantities.equal(
                    said, leeway
                )
                if equal:
                    return Found(value, "restated", (_shown(equal),))
        return None

    def _same_moment(self, value: Value) -> Found | None:
        for said in value.moments:
            for year, written in self._moments.get(said._replace(year=None), {}).items():
                if None in (year, said.year) or year == said.year:
                    names_month = said.is_date and re.search("[a-z]", value.text)
                    is_same = names_month or written.startswith(value.text)
                    return Found(value, "copied") if is_same else Found(value, "restated", (written,))
        return None

    def _sought(self, value: Value, stated: Sequence[int]) -> Found | None:
        """What can be said of a value that no source has."""
        if value.kind == "moment":
            return self._missing_moment(value)
        if value.kind == "identifier":
            return self._missing_identifier(value, stated)
        if value.argument is None and self._identifiers.has_ending(value.text):
            return Found(value, "copied")
        said = value.quantities[0]
        nearest = tuple(self._quantities.nearest(said, NEAREST))
        if self._quantities.is_mislabelled(said):
            return Found(value, "unmatched", nearest)
        proofs = {self._arithmetic.proof(one, _leeway_of_sum(value, one), stated) for one in value.quantities}
        if "proven" in proofs:
            return Found(value, "computed")
        is_year = re.fullmatch(r"(?:19|20)\d\d", value.text)
        may_be_right = "possible" in proofs or is_year or value.kind == "count" or self._is_bound(value)
        return Found(value, "unproven" if may_be_right else "unmatched", nearest)

    def _missing_identifier(self, value: Value, stated: Sequence[int]) -> Found | None:
        if any(self._arithmetic.proof(said, 0, stated) == "proven" for said in value.quantities):
            return Found(value, "computed")
        nearest = tuple(self._identifiers.nearest(value.text, NEAREST))
        if self._identifiers.is_invented(value.text, nearest, in_call=value.argument is not None):
            return Found(value, "invented", nearest)
        if value.quantities:
            return Found(value, "unmatched", tuple(self._quantities.nearest(value.quantities[0], NEAREST)))
        may_be_code = _CODE.search(value.text) or ADDRESS.search(value.text)
        if may_be_code or nearest or value.argument is not None or not re.search("[A-Za-z]", value.text):
            return Found(value, "unproven", nearest)
        return None  # a name such as "Q4" or "COVID-19" is read with its sentence

    def _missing_moment(self, value: Value) -> Found | None:
        said = value.moments[0]
        others = sorted(
            (abs(60 * (held.large - said.large) + held.small - said.small), written)
            for held, by_year in self._moments.items()
            if held.is_date == said.is_date
            for written in by_year.values()
        )
        nearest = tuple(dict.fromkeys(written for _, written in others))[:NEAREST]
        return Found(value, "unproven", nearest) if nearest else None

    def _is_bound(self, value: Value) -> bool:
        """Whether a source has a number a little past it, as "over $600" may be said of $640."""
        side = {"over": 1, "under": -1}.get(value.hedge, 0)
        said = value.quantities[0]
        middle = said.times(1 + side * BOUND / 2)
        return bool(side and self._quantities.equal(middle, said.size * BOUND / 2))

    @cached_property
    def _quantities(self) -> Quantities:
        return Quantities(quantity for source in self.sources for quantity in source.quantities)

    @cached_property
    def _moments(self) -> dict[Moment, dict[int | None, str]]:
        """How each is written, for each year that it is in."""
        found: dict[Moment, dict[int | None, str]] = {}
        for source in self.sources:
            for value in source.values:
                for moment in value.moments:
                    found.setdefault(moment._replace(year=None), {})[moment.year] = value.text
        return found

    @cached_property
    def _identifiers(self) -> Identifiers:
        return Identifiers(self.sources)

    @cached_property
    def _arithmetic(self) -> Arithmetic:
        return Arithmetic(self._case, self.sources)


def missing(found: Iterable[Found]) -> list[Found]:
    """Those that the evidence does not bear out, the worst first."""
    own = [one for one in found if one.standing in MISSING]
    return sorted(own, key=lambda one: MISSING.index(one.standing))


def _hundredths(value: Value) -> int:
    return round(100 * value.quantities[0].size)


def _leeway(value: Value, said: Quantity) -> float:
    """A call's numbers are never rounded."""
    if value.argument is not None:
        return said.size * 1e-9
    return said.leeway(is_estimate=value.hedge == "about")


def _leeway_of_sum(value: Value, said: Quantity) -> float:
    """A plain total is exact to the cent. A percentage, or a sum in millions, is rounded."""
    is_rounded = value.hedge == "about" or said.precision > 1 or said.unit == "%"
    return _leeway(value, said) if is_rounded else 0


def _shown(held: Quantity, *, with_unit: bool = False) -> str:
    """As the source writes it. Its unit may have been in the name of its field."""
    value = next(values_in(held.written), None)
    if value is None:  # it is spelled out
        return held.written
    return f"{value.text} {held.unit}" if with_unit else value.text
