"""The amounts, identifiers, dates and times in a text or a call. Replies and evidence are read alike."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from remand.judges.evidence import moments, units
from remand.judges.evidence.moments import Moment
from remand.judges.evidence.quantities import Quantity, readings
from remand.verdict import Span

# A `count` is a small whole number: a quantity in prose, or in a call perhaps just a setting.
Kind = Literal["identifier", "amount", "count", "moment"]
Hedge = Literal["", "about", "over", "under"]

MAX_COUNT = 100  # a round argument up to this may be a page size or a limit, which an agent is free to choose
SIGNS = "$£¥₹₪€₩₽₺₫₱₴₦฿"
ADDRESS = re.compile(r"@|://|^www\.")

_TAG = r"""</?[a-z][a-z\d]{0,9}(?: [\w-]{1,20}=["'][^"'@/]{0,80}["']){0,9} ?/?>"""
_CITATION = r"\[\^?[A-Za-z_ ]{0,20}\d\d?\]"
_IN_THOUSANDS = r"[1-9]\d{0,2}(?:(?:[ \xa0\u202f]\d{3}){1,4}|(?:\.\d{3}){2,4})(?!\d|[ .-]\d{3})"
_IN_GROUPS = (  # as an IBAN, a phone number or a card's is
    r"[A-Z]{2}\d\d(?: [A-Z\d]{4}\b){2,7}(?: \d{1,3}\b)?|"
    rf"(?!{_IN_THOUSANDS})(?=(?:[-+(). ]{{0,2}}\d){{7}})"
    r"(?:(?:\+\d{1,3} ?)?\(\d{1,5}\) ?\d+(?:[-. ]\d{2,}){0,6}|\+\d+(?:[-. ]\d+){0,6}"
    r"|0\d+(?:[-. ]\d{2,}){1,6}"
    r"|\d+(?:-\d+){2,8}|\d{2,}(?:\.\d{2,}){2,6}|\d{3,}(?: \d{3,}){2,6}|\d{3}-0\d{3})(?![\w-]|[.,]\d)"
)
_DIGITS = r"(?>[1-9]\d{0,2}(?:[ \xa0\u202f]\d{3}(?!\d))+(?:[.,]\d+)?|\d+(?:[.,'’]\d+)*)"
_GOES_ON = r"[A-Za-z]{0,64}+_|-?[A-Za-z]{1,64}+\d|-[A-Z]{1,9}-\d|[\w.+-]{0,64}@"  # as an identifier
_WORD = r"[A-Za-z0-9](?:[A-Za-z0-9_]|(?:://|[-.@/:+])(?=[A-Za-z0-9]))*"
_TOKEN = re.compile(
    rf"(?P<markup>{_TAG}|{_CITATION})|(?P<date>{moments.DATE})T?|(?P<time>{moments.TIME})|(?P<grouped>{_IN_GROUPS})"
    rf"|(?:(?P<sign>[{SIGNS}]|{'|'.join(units.CURRENCIES)})[ \xa0]?)?(?P<digits>{_DIGITS})(?!{_GOES_ON})"
    rf"|(?P<word>{_WORD})"
)
_NEXT_WORD = re.compile(
    rf"[ \xa0\u202f-]?(per cent|basis points|[%¢万億亿]|[{SIGNS}](?! ?\d)"
    r"|°?[^\W\d_]{1,20}(?:/[a-z]{1,9})?(?!\w))"
)
_RANGE = re.compile(rf"(?: ?[-–] ?| to | and )[{SIGNS}]?{_DIGITS}")
_KEY = re.compile(r"""([A-Z]?[a-z]+|[A-Z]+)[)"']{0,2}[:=] ?["']?-?\Z""")
_HEDGE = re.compile(
    r"(?:(?P<about>\b(?:about|around|roughly|approximately|approx\.|nearly|almost|close to|some|circa) "
    r"|[~≈] ?)"
    r"|\b(?P<over>over|above|more than|at least) |\b(?P<under>under|below|less than|up to) )\Z",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Value:
    """One value, with all that it may mean."""

    text: str
    kind: Kind
    span: Span | None = None  # its place in the text
    argument: str | None = None  # or the argument of the call that holds it
    quantities: tuple[Quantity, ...] = ()
    moments: tuple[Moment, ...] = ()
    hedge: Hedge = ""
    unit_text: str = ""  # the word after it, which may be a physical unit

    @property
    def is_money(self) -> bool:
        return any(units.is_currency(quantity.unit) for quantity in self.quantities)


def values_in(text: str) -> Iterator[Value]:
    """The values in a text, in order. Markup, such as a tag or a citation, holds none."""
    position = 0
    while match := _TOKEN.search(text, position):
        position = match.end()
        if match["date"]:
            yield Value(
                match["date"], "moment", Span(*match.span("date")), moments=moments.dates(match["date"])
            )
        elif match["time"]:
            yield Value(match[0], "moment", Span(*match.span()), moments=moments.times(match[0]))
        elif match["digits"]:
            value = _number(text, match)
            position = value.span.end if value.span else position
            yield value
        elif match["grouped"] or (match["word"] and _is_identifier(match["word"])):
            yield Value(match[0], "identifier", Span(*match.span()))


def _is_identifier(word: str) -> bool:
    return not word.isalpha() and bool(ADDRESS.search(word) or re.search(r"\d", word))


def _number(text: str, match: re.Match[str]) -> Value:
    digits, start = match["digits"], match.start()
    found = readings(digits)
    if not found:
        return Value(digits, "identifier", Span(*match.span("digits")))
    sign = (units.currency(match["sign"]) or "") if match["sign"] else ""
    meanings, end, unit_text = _meanings(text, match.end(), sign)
    written = text[start:end]
    before = text[max(0, start - 24) : start]
    is_marked = written != digits
    key = _KEY.search(before)
    if key and not is_marked and not unit_text:
        meanings += _meanings(f" {key[1]}", 0, "")[0]
        meanings = [meaning for meaning in meanings if meaning != (1, "")] + [(1, key[1])]
    may_be_cents = bool(key) and not is_marked and digits.isdecimal()
    spellings = dict.fromkeys(meanings, written + unit_text)
    if following := _RANGE.match(text, end):  # "5 to 7 million"
        shared, last, word = _meanings(text, following.end(), sign)
        spellings |= {
            one: written + text[following.end() : last] + word for one in shared if one not in spellings
        }
    quantities = tuple(
        replace(one.times(factor), unit=unit, written=spelling, may_be_cents=may_be_cents)
        for (factor, unit), spelling in spellings.items()
        for one in found
    )
    hedge = _HEDGE.search(before)
    kind = "amount" if is_marked else _kind_of_bare(digits)
    hedged: Any = hedge.lastgroup if hedge else ""
    return Value(written, kind, Span(start, end), quantities=quantities, hedge=hedged, unit_text=unit_text)


def _kind_of_bare(digits: str) -> Kind:
    if digits.isdecimal() and len(digits) > 5 and not digits.endswith("000"):
        return "identifier"
    return "amount" if len(digits) > 2 else "count"


def _meanings(text: str, end: int, sign: str) -> tuple[list[tuple[float, str]], int, str]:
    """Each factor and unit that the words after a number may give it, where they end, and any other word."""
    factor = 1.0
    after = _NEXT_WORD.match(text, end)
    if after:
        scale = units.scale(after[1]) or (units.LETTER_SCALES.get(after[1].lower()) if sign else None)
        if scale:
            factor, end = scale, after.end()
            is_short_form = len(after[1]) <= 4 and re.match(
                rf"\. ?(?:[{SIGNS}]|[A-Z]{{3}}\b)", text[end : end + 6]
            )
            after = _NEXT_WORD.match(text, end + bool(is_short_form))
    if not after:
        return [(factor, sign)], end, ""
    word = after[1]
    if word.lower() in units.PERCENT_WORDS:
        return [(units.PERCENT_WORDS[word.lower()], units.PERCENT)], after.end(), ""
    if word.lower() in units.CENT_WORDS:
        return [(0.01, "")], after.end(), ""
    if sign:
        return [(factor, sign)], end, ""
    if currency := units.currency(word):
        weight = [(factor, word)] if word.lower().startswith("pound") else []
        return [(factor, currency), *weight], after.end(), ""
    as_scale = [(units.LETTER_SCALES[word.lower()], "")] if word.lower() in units.LETTER_SCALES else []
    return [(factor, word), *as_scale], end, text[end : after.end()]


def value_of_argument(name: str, leaf: Any) -> Value | None:
    """None for what is the agent's own to write: a date, a word, or prose such as a query or a message."""
    text = leaf_text(leaf)
    if isinstance(leaf, bool) or is_prose(text):
        return None
    first = next(values_in(text), None)
    if first is None or first.kind == "moment":
        return None
    digits = text.removeprefix("-")
    is_code = isinstance(leaf, str) and digits.isdecimal() and len(digits) > 4
    if first.text + first.unit_text != digits or not first.quantities or is_code:
        return Value(text, "identifier", argument=name)
    # The argument's name may give its unit, as "timeout_seconds" does.
    *_, named = values_in(f"{name}: {digits}")
    kind = named.kind
    if digits.isdecimal() and int(digits) <= MAX_COUNT:
        if int(digits) <= 1:
            return None
        kind = "count" if int(digits) <= 10 or int(digits) % 5 == 0 else "amount"
    return Value(text, kind, argument=name, quantities=named.quantities)


def is_prose(text: str) -> bool:
    """It has several words, and is not a number in groups, as an IBAN or a phone number is."""
    words = text.split()
    is_grouped_number = all(re.fullmatch(r"[+(]?[A-Z]*\d[\w)-]*|[A-Z]{1,4}", word) for word in words)
    return len(words) > 1 and not is_grouped_number


def leaves(arguments: Any) -> Iterator[tuple[str, Any]]:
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


def leaf_text(leaf: Any) -> str:
    return str(leaf).removesuffix(".0") if isinstance(leaf, float) else str(leaf)
