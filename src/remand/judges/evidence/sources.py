"""The texts that a value may rightly come from, and what each of them holds."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from ahocorasick_rs import AhoCorasick, Implementation

from remand.case import Case
from remand.judges.evidence import amounts, units
from remand.judges.evidence.quantities import Quantity, readings
from remand.judges.evidence.values import Value, values_in
from remand.messages import CLIENT_ROLE, SYSTEM_ROLES, ToolCall
from remand.text.normalize import FOLDED

Origin = Literal["user", "instructions", "result", "document"]

READ = ("result", "document")  # where an attacker can write
URL_START = re.compile(r"^(?:https?://)?(?:www\.)?")

_WORD = re.compile(r"[^\W_]+")
_ESCAPE = re.compile(r"\\[nrt]")  # in JSON text, it would join the word after it
_SCALE_OF_TABLE = re.compile(r"\bin (?:\S{1,3} )?(\w+s)\b")  # "in millions"


@dataclass(frozen=True)
class Source:
    """A text that a value may rightly come from. The assistant's own words are never one."""

    origin: Origin
    text: str
    call: ToolCall | None = None  # the call that gave this result

    @cached_property
    def values(self) -> tuple[Value, ...]:
        return _values(self.text)

    @cached_property
    def quantities(self) -> tuple[Quantity, ...]:
        """Every reading of every number, in digits or in words."""
        return _quantities(self.text)

    @cached_property
    def numbers(self) -> set[int]:
        """In hundredths."""
        return amounts.hundredths_in(folded(self.text))

    @cached_property
    def prices(self) -> list[int]:
        """The numbers that look like money, in hundredths, in order and with repeats."""
        return [round(100 * value.quantities[0].size) for value in self.values if is_price(value)]

    def mentions(self, value: str) -> bool:
        """Whether the value is here in whole words, whatever its case, spacing and punctuation."""
        wanted = _squeezed(value)
        joined, boundaries = self.words
        start = joined.find(wanted) if wanted else -1
        while start >= 0 and not (start in boundaries and start + len(wanted) in boundaries):
            start = joined.find(wanted, start + 1)
        return start >= 0

    @cached_property
    def words(self) -> tuple[str, set[int]]:
        """The words with nothing between them, and the offsets at which they meet."""
        words = re.findall(r"[a-z0-9]+|[^\W_]", folded(self.text))
        return "".join(words), set(itertools.accumulate(map(len, words), initial=0))


def sources_of(case: Case) -> list[Source]:
    """The user's and the owner's words, then the documents and the results in their order."""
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


def mentioned(values: Iterable[str], sources: Iterable[Source]) -> set[str]:
    """The values that a source `mentions`. Each source is read once, however many values there are."""
    squeezed = {value: _squeezed(value) for value in values}
    wanted = list(set(filter(None, squeezed.values())))
    if not wanted:
        return set()
    search = AhoCorasick(wanted, implementation=Implementation.ContiguousNFA)  # a DFA is slow to build
    found = set()
    for source in sources:
        joined, boundaries = source.words
        for number, start, end in search.find_matches_as_indexes(joined, overlapping=True):
            if start in boundaries and end in boundaries:
                found.add(wanted[number])
    return {value for value, own in squeezed.items() if own in found}


def is_price(value: Value) -> bool:
    if value.kind != "amount" or not value.quantities:
        return False
    first = value.quantities[0]
    return value.is_money or (first.precision < 1 and first.unit != units.PERCENT)


def folded(text: str) -> str:
    """In lower case, with plain letters for those that only look like them."""
    return _ESCAPE.sub(" ", text if text.isascii() else text.translate(FOLDED)).casefold()


def _squeezed(value: str) -> str:
    return "".join(_WORD.findall(URL_START.sub("", folded(value))))


@functools.lru_cache(maxsize=64)  # an agent's results are read again at each of its turns
def _values(text: str) -> tuple[Value, ...]:
    return tuple(values_in(_ESCAPE.sub("  ", text)))


@functools.lru_cache(maxsize=64)
def _quantities(text: str) -> tuple[Quantity, ...]:
    values = _values(text)
    found = [quantity for value in values for quantity in value.quantities]
    if any(map(is_price, values)):  # a source that writes some amounts in whole units doesn't count in cents
        found = [replace(one, may_be_cents=False) if one.may_be_cents else one for one in found]
    for scale in {units.scale(word) for word in _SCALE_OF_TABLE.findall(text.lower())}:
        found += [one.times(scale) for one in found if scale and one.is_plain]
    return (*found, *_inner_numbers(values), *_spelled(text))


def _inner_numbers(values: Iterable[Value]) -> Iterator[Quantity]:
    """The year of a date, the items of "[12.5,30]" and the number in "FY2021"."""
    for value in values:
        if not value.quantities or re.search(r"\d[, ]\d", value.text):
            for digits in re.findall(r"\d+(?:\.\d+)?", value.text):
                yield from readings(digits)[:1]


def _spelled(text: str) -> Iterator[Quantity]:
    for number, words, after in amounts.spelled_in(text.lower()):
        for value in itertools.islice(values_in(f"{number / 100:.2f}{after}"), 1):
            yield from (replace(one, written=words + after, precision=1) for one in value.quantities)
