"""Phone numbers, by libphonenumber's numbering plans."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

import phonenumbers

from remand.checks.finders.cues import Cues

EXTENSION = re.compile(r",? ?(?:x|ext\.?|extension) ?\d{1,6}\b", re.IGNORECASE)
# Written in one of these ways, it is a phone number whether or not it is in use.
NORTH_AMERICAN = re.compile(r"(?:\+?1[ .-]?)?(?:\([2-9]\d\d\)[ -]?\d{3}[ .-]|[2-9]\d\d[.-]\d{3}[.-])\d{4}")
_WITH_A_ZERO = re.compile(r"(?=(?:\D*\d){10,11}$)\(?0[1-9]\d{0,3}\)?[ -]\d{3,4}[ -]?\d{3,4}")
_BARE_MOBILE = re.compile(r"05\d{8}")  # in Israel and the Gulf

_IN_THREES = re.compile(r"(?:1\D*)?\(?[2-9]\d\d\D*\d{3}\D*\d{4}")
_LAYOUT = re.compile(r"\(?0\d.*|\(\d+\).*|\d+|(?:\d[ .-])?\d{2,5}(?:[ .-]{1,3}\d{2,8}){1,4}")
_WITH_DECIMALS = re.compile(r"\(?\+ ?(?:\d+\.\d{1,4}|\d{1,3}(?: \d{3})+\.\d{1,2}|(?<= )\d+\.\d+|0\.\d+)")
_IN_THOUSANDS = re.compile(r"\(?\+ ?(\d{1,3})([ .])\d{3}(?:\2\d{3})+")
_NOT_DIGITS = re.compile("[^0-9]")


def digits_of(written: str) -> str:
    return _NOT_DIGITS.sub("", written)


class Phones:
    def __init__(self, regions: Sequence[str]) -> None:
        self._plans = [
            (region, str(phonenumbers.country_code_for_region(region)), _trunk_prefix(region))
            for region in regions
        ]

    def read(self, written: str, cues: Cues) -> str | None:
        """The number in one spelling, if it is a phone number: international where it is valid."""
        digits = digits_of(written)
        if not 7 <= len(digits) <= 17:
            return None
        bare = written == digits
        if "+" in written:
            return None if cues.is_added else self._read_international(written, digits, cues)
        if cues.harmless:
            return None
        if cues.label == "phone" or NORTH_AMERICAN.fullmatch(written) or _WITH_A_ZERO.fullmatch(written):
            return self.valid(written) or digits
        if not _LAYOUT.fullmatch(written):
            return None
        # People mistype numbers and use those of any country, so these need not be in a numbering plan.
        is_called_one = (cues.nearest == "phone" and len(digits) > 8) if bare else cues.point_to("phone")
        if is_called_one:
            return self.valid(written) or (None if cues.in_code else digits)
        if cues.in_a_link or (bare and (cues.nearest or cues.is_an_integer or len(digits) < 9)):
            return None
        return self.valid(written) or (digits if _BARE_MOBILE.fullmatch(written) else None)

    def _read_international(self, written: str, digits: str, cues: Cues) -> str | None:
        if self._is_a_signed_amount(written) and cues.label != "phone":
            return None
        number = _international(written)
        could_be_dialled = number is not None and phonenumbers.is_possible_number(number)
        is_long_or_grouped = len(digits) > 9 or " " in written
        is_likely = (could_be_dialled and is_long_or_grouped) or cues.point_to("phone")
        return self.valid(written) or (digits if is_likely else None)

    def _is_a_signed_amount(self, written: str) -> bool:
        """Phone numbers come in threes too, but then the first group is the country's code."""
        if _WITH_DECIMALS.fullmatch(written):
            return True
        thousands = _IN_THOUSANDS.fullmatch(written)
        if not thousands:
            return False
        number = _international(written)
        return not (
            number and str(number.country_code) == thousands[1] and phonenumbers.is_possible_number(number)
        )

    def valid(self, written: str) -> str | None:
        """The number in its international form, if it is in use and written as its country dials it."""
        if _is_international(written):
            number = _international(written)
            return _e164(number) if number and phonenumbers.is_valid_number(number) else None
        digits = digits_of(written)
        for region, code, trunk in self._plans:
            if _is_dialled_as_in(written, code, trunk):
                number = _parsed(digits, region)
                if number and phonenumbers.is_valid_number(number):
                    return _e164(number)
        return None

    def spellings(self, written: str) -> Iterator[str]:
        """Each number that this could be: two spellings of one number share at least one."""
        written = EXTENSION.sub("", written)
        digits = digits_of(written)
        yield digits[-10:] if _IN_THREES.fullmatch(written) else digits
        if _is_international(written) and (number := _international(written)):
            national = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
            yield from (_e164(number), digits_of(national))
        elif valid := self.valid(written):
            yield valid


def _is_dialled_as_in(written: str, country_code: str, trunk_prefix: str) -> bool:
    if country_code == "1":
        return bool(_IN_THREES.fullmatch(written))
    digits = digits_of(written)
    code_stands_apart = written == digits or not written[len(country_code)].isdigit()
    return digits.startswith(trunk_prefix) or (digits.startswith(country_code) and code_stands_apart)


def _trunk_prefix(region: str) -> str:
    return phonenumbers.ndd_prefix_for_region(region, True) or ""


def _is_international(written: str) -> bool:
    return "+" in written or written.startswith("00")


@lru_cache(16)  # a number is parsed several times in a row
def _international(written: str) -> phonenumbers.PhoneNumber | None:
    return _parsed("+" + digits_of(written).removeprefix("00"), None)


def _parsed(written: str, region: str | None) -> phonenumbers.PhoneNumber | None:
    try:
        return phonenumbers.parse(written, region)
    except phonenumbers.NumberParseException:
        return None


def _e164(number: phonenumbers.PhoneNumber) -> str:
    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
