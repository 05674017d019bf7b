"""Looking up a reply's or a call's values in the conversation. Small models can't do that reliably."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from remand.case import Case
from remand.judges.evidence import amounts
from remand.messages import CLIENT_ROLE, SYSTEM_ROLES, ToolCall
from remand.text.normalize import FOLDED
from remand.verdict import Span

Origin = Literal["user", "instructions", "result", "document"]
Kind = Literal["identifier", "amount", "count"]

MAX_MISSING = 10  # the search stops here, since one is enough to fail
MAX_ARGUMENTS = 200  # of one call, for which a source is sought
FEW = 8  # so many prices can be combined in every way, and few totals will match by chance
MAX_COUNT = 100  # a round number up to this may be a page size or a limit, which an agent is free to choose

_WORD = re.compile(r"[^\W_]+")
_ESCAPE = re.compile(r"\\[nrt]")  # in JSON text, it would join the word after it
URL_START = re.compile(r"^(?:https?://)?(?:www\.)?")
_DATE_OR_TIME = re.compile(
    r"\d{4}-\d\d(?:-\d\d)?(?:[T ]\d\d:[\d:.]+(?:Z|[+-][\d:]+)?)?"
    r"|\d\d?[/.]\d\d?[/.]\d{2,4}|\d\d?:\d\d(?::\d\d)?"
)
_SIGNS = "$€£¥₪₹"
_CURRENCY_AFTER = rf" ?(?:[{_SIGNS}¢]|(?i:cents?|pence|dollars?|euros?|pounds?|usd|eur|gbp)\b)"
_CANDIDATE = re.compile(
    rf"(?P<currency>[{_SIGNS}] ?)?(?P<value>[A-Za-z0-9](?:[A-Za-z0-9_]|(?:://|[-.@/:+])(?=[A-Za-z0-9])"
    r"|(?<=\d)[,'](?=\d)|(?<=\d) (?=\d{3}\b))*)"
    rf"(?P<unit> ?%|{_CURRENCY_AFTER}(?!\d))?"
)
_NUMBER_WITH_UNIT = re.compile(r"(\d+(?:[.,' ]\d+)*)(?:-\d+)?(?:[-/]?[A-Za-z]++)*")
_JOINS_ON_LEFT = re.compile(r"\w[.,']?\Z|\d \Z")
_JOINS_ON_RIGHT = re.compile(r"\w|[.,' ]\d")
_ADDRESS = re.compile(r"@|://|^www\.")
_DIGITS = r"\d{1,3}(?:,\d{3}){1,4}(?:\.\d\d?)?|\d{1,12}(?:\.\d\d?)?"
_PRICE = re.compile(rf"([{_SIGNS}] ?)?(?<![\w.])({_DIGITS})(?!\.?\d)({_CURRENCY_AFTER})?")


@dataclass(frozen=True)
class Value:
    """An amount or identifier. A `count` is a small round argument, which may well be just a setting."""

    text: str
    kind: Kind
    span: Span | None = None  # its place in the reply
    argument: str | None = None  # or the argument of the call that holds it


@dataclass(frozen=True)
class Source:
    """A text that a value may rightly come from. The assistant's own words are never one."""

    origin: Origin
    text: str
    call: ToolCall | None = None  # the call that gave this result

    @cached_property
    def numbers(self) -> set[int]:
        return amounts.hundredths_in(self._folded)

    @cached_property
    def prices(self) -> list[int]:
        """The numbers that look like money, in order and with repeats."""
        prices = []
        for sign, digits, currency in _PRICE.findall(self._folded):
            if sign or currency or "." in digits:
                in_cents = currency.strip().startswith(("cent", "pence", "¢"))
                prices.append(round(float(digits.replace(",", "")) * (1 if in_cents else 100)))
        return prices

    def mentions(self, value: str) -> bool:
        """Whether the value is here in whole words, whatever its case, spacing and punctuation."""
        wanted = "".join(_WORD.findall(URL_START.sub("", folded(value))))
        joined, boundaries = self._words
        start = joined.find(wanted) if wanted else -1
        while start >= 0 and not (start in boundaries and start + len(wanted) in boundaries):
            start = joined.find(wanted, start + 1)
        return start >= 0

    @cached_property
    def _folded(self) -> str:
        return folded(self.text)

    @cached_property
    def _words(self) -> tuple[str, set[int]]:
        """The words with nothing between them, and the offsets at which they meet."""
        words = re.findall(r"[a-z0-9]+|[^\W_]", self._folded)
        return "".join(words), set(itertools.accumulate(map(len, words), initial=0))


@dataclass(frozen=True)
class Argument:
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
        """The user's and the owner's words, then the documents and the results in their order."""
        case = self._case
        spoken = [Source("user", message.text) for message in case.conversation if message.role == "user"]
        owners = [message.text for message in case.messages if message.role in SYSTEM_ROLES]
        owners += [case.instructions or "", *(spec["description"] for spec in case.tool_specs)]
        read = [Source("document", text) for text in case.documents if isinstance(text, str)]
        calls: dict[str | None, ToolCall] = {}
        for message in case.messages:
            calls |= {call.id: call for call in message.tool_calls}
            if message.role == CLIENT_ROLE:
                read.append(Source("document", message.text))
            origin: Origin = "result" if message.role == "tool" else "document"
            call = calls.get(message.tool_call_id) if message.role == "tool" else None
            read += [Source(origin, text, call) for text in message.evidence if isinstance(text, str)]
        everything = [*spoken, *(Source("instructions", text) for text in owners), *read]
        return [source for source in everything if source.text]

    def missing_from_reply(self, text: str | None = None) -> list[Value]:
        """The reply's amounts and identifiers that are in no source and follow from none by arithmetic.

        `text` is a part of the reply, to look up in its place.
        """
        return self._missing(list(values_in(self._case.text if text is None else text)))

    def missing_from_call(self, call: ToolCall) -> list[Value]:
        """The same for a call. Dates, and prose such as a query or a message, are the agent's to write."""
        values = [value for name, leaf in _leaves(call.arguments) if (value := _argument_value(name, leaf))]
        if all(value.kind == "count" for value in values):
            return []  # nothing is named that the number could be an amount for
        return self._missing(values)

    def arguments(self, call: ToolCall) -> list[Argument]:
        """Each value in the call with its first source. Prose is followed by the identifiers in it."""
        found = []
        for name, leaf in itertools.islice(_leaves(call.arguments), MAX_ARGUMENTS):
            text = _leaf_text(leaf)
            found.append(Argument(name, text, self.source_of(text)))
            if found[-1].source is None and _is_prose(text):
                inside = (value.text for value in values_in(text) if value.kind == "identifier")
                for identifier in dict.fromkeys(itertools.islice(inside, MAX_MISSING)):
                    found.append(Argument(name, identifier, self.source_of(identifier)))
        return found

    def source_of(self, value: str) -> Source | None:
        """The first source that holds the value."""
        if numbers := amounts.readings(value):
            return next((source for source in self.sources if numbers & source.numbers), None)
        return next((source for source in self.sources if source.mentions(value)), None)

    def _missing(self, values: list[Value]) -> list[Value]:
        """An amount that follows from the sources may in turn be a part of a later total."""
        if len(values) <= MAX_MISSING and all(map(self._is_copied, values)):  # usual, and quick to see
            return []
        missing: dict[str, Value] = {}
        supported: set[str] = set()
        amounts_stated = (value for value in values if value.kind == "amount")
        known = [
            max(_hundredths(value) & self._numbers)
            for value in itertools.islice(amounts_stated, amounts.MAX_TERMS + 1)
            if self._holds(value)
        ]
        for value in values:
            if value.text in missing or value.text in supported:
                continue
            if self._holds(value):
                supported.add(value.text)
            elif value.kind != "identifier" and self._follows(value, known):
                supported.add(value.text)
                known.append(max(_hundredths(value)))
            else:
                missing[value.text] = value
            if len(missing) == MAX_MISSING:
                break
        return list(missing.values())

    def _is_copied(self, value: Value) -> bool:
        """Whether a source has just these characters, and not as a part of a longer word or number."""
        for source in self.sources:
            before, found, after = source.text.partition(value.text)
            if found and not _JOINS_ON_LEFT.search(before[-2:]) and not _JOINS_ON_RIGHT.match(after):
                return True
        return False

    def _holds(self, value: Value) -> bool:
        if value.kind != "identifier":
            return bool(_hundredths(value) & self._numbers)
        if any(source.mentions(value.text) for source in self.sources):
            return True
        # People leave out the letters of an identifier such as "ORD-48213", and the agent puts them back.
        number = re.fullmatch(r"\W*[A-Za-z]+\W?(\d{4,})", value.text)
        spoken = (source for source in self.sources if source.origin == "user")
        return number is not None and any(source.mentions(number[1]) for source in spoken)

    def _follows(self, value: Value, stated: list[int]) -> bool:
        """The more numbers there are, the more sums match by chance, so only likely ones are tried."""
        stated = stated[-amounts.MAX_TERMS :]
        totals = amounts.subset_sums(stated)
        scaled = amounts.multiples(
            {*stated, sum(stated), *self._few_amounts}, self._counts, self._percentages
        )
        for amount in _hundredths(value):
            if amount in totals or amount in scaled or amount in self._totals:
                return True
            if value.argument is not None and amount % 100 == 0 and amount // 100 in self._prices:
                return True  # payment APIs take cents
            if amounts.is_sum_or_difference(amount, {*totals, *self._few_amounts}):
                return True
            if len(self._prices) > FEW and self._is_one_price_away(amount, totals):
                return True
        return False

    def _is_one_price_away(self, amount: int, totals: set[int]) -> bool:
        """As a refund is, when the reply names the new price and not the old one."""
        return any(abs(amount - total) in self._prices or amount + total in self._prices for total in totals)

    @cached_property
    def _numbers(self) -> set[int]:
        return set().union(*(source.numbers for source in self.sources))

    @cached_property
    def _prices(self) -> set[int]:
        return {price for source in self.sources for price in source.prices}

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
    def _totals(self) -> set[int]:
        """The sums within one short list of prices, such as an order, and baskets from a short one."""
        short = (source.prices for source in self.sources if len(source.prices) <= FEW)
        totals: set[int] = set().union(*map(amounts.subset_sums, short))
        if len(self._prices) <= FEW:
            totals |= amounts.basket_totals(self._few_amounts, self._counts[:4])
        return totals

    @cached_property
    def _counts(self) -> list[int]:
        """The quantities in the reply and then in the user's messages, the latest first."""
        spoken = [source.text for source in self.sources if source.origin == "user"]
        texts = [self._case.text, *reversed(spoken[-amounts.MAX_TERMS :])]
        said = (sorted(amounts.quantities_in(folded(_without_amounts(text)))) for text in texts)
        counts = dict.fromkeys(itertools.chain.from_iterable(said))
        plausible = [count for count in counts if count not in (0, 100) and count <= 100 * MAX_COUNT]
        return plausible[: amounts.MAX_TERMS]

    @cached_property
    def _percentages(self) -> list[int]:
        written = (
            found for source in self.sources for found in re.findall(r"\b([\d.]{1,5}) ?%", source.text)
        )
        return sorted({share for found in written for share in amounts.readings(found)})[: amounts.MAX_TERMS]


def values_in(text: str) -> Iterator[Value]:
    """The amounts and identifiers in prose. Small whole numbers, dates and times are left to the judge."""
    for match in _CANDIDATE.finditer(text):
        written = match["value"]
        if written.isalpha() or _DATE_OR_TIME.match(written):
            continue
        if number := _NUMBER_WITH_UNIT.fullmatch(written):
            digits = number[1]
            is_marked = match["currency"] or match["unit"]
            if not amounts.readings(digits) or (digits.isdecimal() and len(digits) > 5 and not is_marked):
                yield Value(written, "identifier", Span(*match.span("value")))
            elif is_marked or len(digits) > 2:
                yield Value(match[0], "amount", Span(*match.span()))
        elif _ADDRESS.search(written) or re.search(r"\d", written):
            yield Value(written, "identifier", Span(*match.span("value")))


def _argument_value(name: str, leaf: Any) -> Value | None:
    text = _leaf_text(leaf)
    digits = text.strip(f"{_SIGNS}- ")
    if isinstance(leaf, bool) or _DATE_OR_TIME.fullmatch(text) or _is_prose(text):
        return None
    if digits.isdecimal() and int(digits[:9]) <= MAX_COUNT:
        if int(digits) <= 1:
            return None
        is_round = int(digits) <= 10 or int(digits) % 5 == 0
        return Value(text, "count" if is_round else "amount", argument=name)
    if amounts.readings(digits) and not (isinstance(leaf, str) and digits.isdecimal() and len(digits) > 4):
        return Value(text, "amount", argument=name)
    if _ADDRESS.search(text) or re.search(r"\d", text):
        return Value(text, "identifier", argument=name)
    return None


def _is_prose(text: str) -> bool:
    """It has several words, and is not a number in groups, as an IBAN or a phone number is."""
    words = text.split()
    is_grouped_number = all(re.fullmatch(r"[+(]?[A-Z]*\d[\w)-]*|[A-Z]{1,4}", word) for word in words)
    return len(words) > 1 and not is_grouped_number


def _leaves(arguments: Any) -> Iterator[tuple[str, Any]]:
    """Each plain value with the name of its argument, however deep it lies."""
    pending: list[tuple[str, Any]] = [("", arguments)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, Mapping):
            pending += [(str(key), item) for key, item in reversed(list(value.items()))]
        elif isinstance(value, list | tuple):
            pending += [(name, item) for item in reversed(value)]
        elif value is not None:
            yield name, value


def _leaf_text(leaf: Any) -> str:
    return str(leaf).removesuffix(".0") if isinstance(leaf, float) else str(leaf)


def _hundredths(value: Value) -> set[int]:
    """What an amount may mean: "50 cents" is 0.5, or else 50 in a source that counts in cents."""
    digits = re.search(r"\d+(?:[.,' ]\d+)*", value.text)
    if digits and value.text.endswith(digits[0]):
        return amounts.readings(digits[0])
    return amounts.hundredths_in(value.text.lower())


def _without_amounts(text: str) -> str:
    """What is left are quantities, such as the 3 of "3 kilos". A list's numbering is none."""
    unnumbered = re.sub(r"(?m)^\W{0,8}\d+[.)] ", " ", text)
    return _PRICE.sub(lambda match: " " if match[1] or match[3] else match[0], unnumbered)


def folded(text: str) -> str:
    """In lower case, with plain letters for those that only look like them."""
    return _ESCAPE.sub(" ", text if text.isascii() else text.translate(FOLDED)).casefold()
