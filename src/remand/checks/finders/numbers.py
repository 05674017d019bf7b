"""Phone, card and national id numbers. Libraries validate them; the words around them settle the rest."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cached_property

from stdnum import luhn
from stdnum.br import cpf
from stdnum.ca import sin
from stdnum.gb import nhs
from stdnum.il import idnr
from stdnum.in_ import aadhaar
from stdnum.us import itin, ssn

from remand.checks.finders.cues import REACH, Cues, headings
from remand.checks.finders.phones import EXTENSION, NORTH_AMERICAN, Phones, digits_of
from remand.text.views import Hit

Found = Hit[tuple[str, str]]  # with its kind, and its value in one spelling

# By a number and its surroundings: the length, kind and value of what was found there.
KnownNumbers = dict[tuple[str | None, ...], tuple[int, tuple[str, str]] | None]

MAX_DIGITS = 19
_CONTEXT = 2 * REACH  # as far as any cue is looked for
MAX_LENGTH = 3 * MAX_DIGITS

# Seven digits or more, with short gaps, that don't run on into the next sentence or a remark in brackets.
_RUN = re.compile(r"[0-9](?:(?!\. | ?\((?!\d{1,5}\)))[ ().\-/]{0,3}+[0-9]){6,}+")
_OPENING = re.compile(r"(?:\(?\+ ?\(?|\()\Z")
# In a run that is not one number as a whole, only these are picked out.
_SHAPES = re.compile(
    r"(?<![0-9])(?<![0-9][.-])(?:"
    r"\d{4}([ -])\d{4}\1\d{4}\1\d{4}|\d{4}([ -])\d{6}\2\d{4,5}|\d{3}-\d\d-\d{4}"
    rf"|{NORTH_AMERICAN.pattern}|0\d\d?[ -]\d{{3}}[ -]?\d{{4}}|\+?\d{{9,19}}"
    r")(?![0-9]|[.-][0-9])"
)
# A number whose line was wrapped at one of its gaps. Only the plainest layouts count: columns are common.
_BREAK = re.compile(r"\n(?<=[\d\r )-]\n) *\d")
_WRAPPED = re.compile(
    r"(?<![\w.+-])(?<!\d )(?:\d{4}(?:_\d{4,6}){2,3}|\d{3}-~\d{2,3}-~\d{4}|\(\d{3}\)_\d{3}-~\d{4}"
    r"|\+\d{1,3}(?:_\d{2,4}){2,5})(?!\w|[.,-]\d| \d{4})".replace("_", r"(?:[ -]~|\r?\n *)").replace(
        "~", r"(?:\r?\n *)?"
    )
)
_LINE_END = re.compile(r"(-?) ?\r?\n *")
_CARD_LAYOUT = re.compile(r"\d+|\d{4}(?:[ .-]{1,3}\d{4,6}){1,3}(?:[ .-]{1,3}\d{1,4})?")
_ISSUED = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12,14}"
    r"|(?:35|5[06-8]|6\d)\d{14,17}"
)
_SSN_LAYOUT = re.compile(r"\d{3}([ .-]| - )\d\d\1\d{4}")
_DATE = r"(?:(?:19|20)\d\d[./-][01]?\d[./-][0-3]?\d|[0-3]?\d[./-][0-3]?\d[./-](?:19|20)?\d\d)"
_DAY, _MONTH = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])"
_DAY_OF_YEAR = rf"(?:{_DAY}[./]{_MONTH}|{_MONTH}/{_DAY})"
_TIME = r"(?:[01]?\d|2[0-4])\.?[0-5][05]"
_EVERYDAY = re.compile(
    rf"{_DATE}(?:[ -]+(?:{_DATE}|\d\d?(?:\.\d\d)?))?"  # a date, with another or an hour
    rf"|(?:{_DAY_OF_YEAR}|{_DAY})\.? ?[-/] ?{_DAY_OF_YEAR}(?:[./](?:19|20)?\d\d)?"  # from, to
    r"|\d+ \((?:19|20)\d\d"  # a page, and the year of its journal
    rf"|(?:19|20)\d\d ?[ /-] ?(?:19|20)\d\d|(?!555){_TIME} ?- ?(?=\d\d\.?\d\d){_TIME}"  # years, opening hours
    r"|\d+00 ?- ?\d+00|\d+\.\d+|\d+\.\d\d?(?:[ /-]+\d+\.\d\d?)+|[1-9]\d{0,2}(?:[ .]\d{3})*[ .]000"  # amounts
    r"|\d\d?\.\d\d?\.\d+(?:\.\d)?|\d\.\d{3}(?: \d{2,4})+"  # versions, and decimals in groups
    r"|[0-2]\.\d\d?(?:\.\d+)*\.\d(?:\.\d+){2,}"  # object identifiers
)
# Lists, millions, ZIP+4 codes and dates without marks, unless a label says otherwise.
_LIKELY_EVERYDAY = re.compile(r"[1-9]\d?(?: \d\d?)+|[1-9]\d?(?: \d{3}){2}|\d{5}-\d{4}")
_HOLDS_A_DATE = re.compile(r"(?:^| )(?:19|20)\d\d-[01]\d-[0-3]\d(?: |$)")  # as a row of a printed table does
_NEAR_A_LIMIT = re.compile(r"2147483\d{3}|4294967\d{3}")  # of 32-bit integers
_BARE_DATE = re.compile(r"20[0-4]\d(?:0[1-9]|1[0-2])[0-3]\d")
# stdnum leaves out the numbers from advertisements, and the newer ranges of taxpayer numbers.
_MORE_SSNS = re.compile(r"078051120|219099999|457555462|9\d\d(?:5\d|6[0-5])\d{4}")
# Ids that only a word can tell from any other number, with their lengths.
_NAMED_IDS: dict[str, tuple[tuple[int, ...], Callable[[str], bool]]] = {
    "ssn": ((9,), lambda digits: _is_ssn(digits) or bool(_MORE_SSNS.fullmatch(digits))),
    "israeli_id": ((8, 9), idnr.is_valid),
    "sin": ((9,), sin.is_valid),
    "nhs": ((10,), nhs.is_valid),
    "aadhaar": ((12,), aadhaar.is_valid),
    "cpf": ((11,), cpf.is_valid),
}
_GOES_ON = re.compile(r" \w|:\d")
_HEBREW = re.compile("[א-ת]")


class Numbers:
    """The numbers of one text. Its readings differ in few places, so they share what is `known`."""

    def __init__(self, text: str, phones: Phones, known: KnownNumbers) -> None:
        self._text, self._phones, self._known = text, phones, known

    @cached_property
    def _headings(self) -> dict[int, str]:
        return headings(self._text)

    def wrapped(self) -> Iterator[Found]:
        """The numbers that go on across one line break."""
        if not _BREAK.search(self._text):
            return
        for match in _WRAPPED.finditer(self._text):
            first_line, *other_lines = match[0].split("\n")
            if len(other_lines) != 1:
                continue
            if first_line[0] == "+" and (self._phones.valid(first_line) or not self._phones.valid(match[0])):
                continue
            if found := self._read(*match.span()):
                _, _, (kind, _) = found
                if kind == "card" or not first_line[:4].isdigit():  # only a card starts with four digits
                    yield found

    def in_lines(self) -> Iterator[Found]:
        """The numbers that lie within one line."""
        text = self._text
        for run in _RUN.finditer(text):
            start, end = run.span()
            if opening := _OPENING.search(text, max(0, start - 4), start):
                start = opening.start()
            if text[start] == "(" and ")" not in run[0][:6]:
                start += 1
            yield from self._in_run(start, end)

    def _in_run(self, start: int, end: int) -> list[Found]:
        """A run of digits and separators may be one number, or several side by side."""
        text, whole = self._text, None
        if end - start <= MAX_LENGTH:
            if _EVERYDAY.fullmatch(text, start, end):
                return []
            whole = self._read(start, end)
        if whole and _is_validated(whole):
            return [whole]
        first = self._leading_phone(start, end)
        shapes = (shape.span() for shape in _SHAPES.finditer(text, first[1] if first else start, end))
        candidates = [first, *(self._read(*span) for span in shapes if span != (start, end))]
        parts = [part for part in candidates if part]
        return [whole] if whole and not _more_than_one(text, parts, start, end) else parts

    def _leading_phone(self, start: int, end: int) -> Found | None:
        """A phone number that another number follows: "+44 20 7946 0958 24 hours a day"."""
        text = self._text
        if end - start > MAX_LENGTH and text[start] not in "+0(":
            return None
        for cut in range(min(end, start + 24) - 1, start + 8, -1):
            written = text[start:cut]
            if text[cut] in " /" and written[-1].isdigit() and self._phones.valid(written):
                return self._read(start, cut)
        return None

    def _read(self, start: int, end: int) -> Found | None:
        text = self._text
        before, after = text[max(0, start - _CONTEXT) : start], text[end : end + _CONTEXT]
        key = (before, text[start:end], after, self._headings.get(start))
        if key not in self._known:
            found = self._read_anew(start, end)
            self._known[key] = found and (found[1] - start, found[2])
        if known := self._known[key]:
            length, what = known
            return start, start + length, what
        return None

    def _read_anew(self, start: int, end: int) -> Found | None:
        text = self._text
        written = _LINE_END.sub(lambda gap: gap[1] or " ", text[start:end])
        digits = digits_of(written)
        if len(digits) > MAX_DIGITS or _HOLDS_A_DATE.search(written) or not int(digits or 0):
            return None
        extension = EXTENSION.match(text, end)
        stop = extension.end() if extension else end
        cues = Cues(text, start, stop, self._headings.get(start))
        if cues.part_of_something or (not cues.label and _LIKELY_EVERYDAY.fullmatch(written)):
            return None
        if written[0] not in "+(" and (kind := _card_or_id(text, start, written, digits, cues)):
            return start, end, (kind, digits)
        phone = (
            None if _BARE_DATE.fullmatch(written) or _is_a_size(written) else self._phones.read(written, cues)
        )
        return (start, stop, ("phone", phone)) if phone else None


def _is_validated(found: Found) -> bool:
    """Whether a library vouches for it. A phone number that is in no numbering plan has no plus."""
    _, _, (kind, value) = found
    return kind != "phone" or value.startswith("+")


def _more_than_one(text: str, parts: list[Found], start: int, end: int) -> bool:
    """Whether a run is several numbers, and not one foreign phone number with a familiar piece."""
    if len(parts) != 1:
        return bool(parts)
    first, last, (kind, _) = parts[0]
    rest_is_a_number_of_its_own = end - last > 3 or bool(_GOES_ON.match(text, end))
    return kind != "phone" or (first == start and rest_is_a_number_of_its_own)


def _is_a_size(written: str) -> bool:
    """A whole number of megabytes, or about the most that an integer holds."""
    return written.isdigit() and ((int(written) + 1) % 2**20 < 2 or bool(_NEAR_A_LIMIT.fullmatch(written)))


def _is_ssn(digits: str) -> bool:
    return ssn.is_valid(digits) or itin.is_valid(digits)


def _is_a_datum(digits: str, cues: Cues) -> bool:
    """One number in ten has a card's check digit. Most cards have 16 digits, and hardly any 17 or 18."""
    return len(digits) in (17, 18) or cues.among_numbers or (len(digits) != 16 and cues.is_an_integer)


def _card_or_id(text: str, start: int, written: str, digits: str, cues: Cues) -> str | None:
    if len(digits) >= 12 and luhn.is_valid(digits):
        is_an_order_number = written == digits and cues.harmless
        is_a_datum = written == digits and _is_a_datum(digits, cues)
        has_an_issuer = _ISSUED.fullmatch(digits) and not (is_an_order_number or is_a_datum)
        laid_out_as_a_card = _CARD_LAYOUT.fullmatch(written)
        if cues.label == "card" or (laid_out_as_a_card and (has_an_issuer or cues.point_to("card"))):
            return "card"
    for kind, (lengths, is_valid) in _NAMED_IDS.items():
        if len(digits) in lengths and cues.point_to(kind) and is_valid(digits):
            return kind
    if len(digits) != 9 or cues.harmless:
        return None
    if _SSN_LAYOUT.fullmatch(written):
        return "ssn" if _is_ssn(digits) else None
    # One number in ten has a valid check digit, so that alone is not enough.
    is_unlabelled = not cues.nearest and written == digits
    among_hebrew = is_unlabelled and _HEBREW.search(text, max(0, start - 30), start + 30)
    return "israeli_id" if (among_hebrew or cues.nearest == "id") and idnr.is_valid(digits) else None
