"""What the word beside a number means. Babel knows scales and currencies, and Pint physical units.

Both are slow to load, so they are imported by `warm`, or else when a word is first looked up.
"""

from __future__ import annotations

import functools
import unicodedata
from typing import Any, NamedTuple

from remand.runtime.process import once

# English comes last and so wins, since a "Billion" is a thousand times more in German.
LOCALES = ("de", "fr", "es", "it", "pt", "nl", "sv", "pl", "ru", "ja", "zh", "en")
CURRENCIES = (
    "USD",
    "EUR",
    "GBP",
    "JPY",
    "CNY",
    "INR",
    "CHF",
    "CAD",
    "AUD",
    "SEK",
    "NOK",
    "DKK",
    "PLN",
    "ILS",
)
PERCENT = "%"

# What CLDR lacks: the usage of finance and of India.
_OTHER_SCALES = {"k": 1e3, "mn": 1e6, "bn": 1e9, "tn": 1e12, "lakh": 1e5, "crore": 1e7, "dozen": 12.0}
LETTER_SCALES = {"m": 1e6, "mm": 1e6, "b": 1e9, "t": 1e12}  # these are units too, unless money is meant
PERCENT_WORDS = {"%": 1.0, "percent": 1.0, "per cent": 1.0, "pct": 1.0, "bps": 0.01, "basis points": 0.01}
CENT_WORDS = ("¢", "cent", "cents", "pence")
_NOT_UNITS = ("a", "am", "are", "as", "at", "in", "pm", "us")  # Pint reads "as" as attoseconds


class Measure(NamedTuple):
    """A physical unit, as a line from its numbers to those of its dimension's base unit."""

    dimension: str
    factor: float
    offset: float  # of a scale of temperature

    def in_base(self, number: float) -> float:
        return number * self.factor + self.offset


def warm() -> None:
    _scales()
    _currencies()
    _registry()


def scale(word: str) -> float | None:
    """A thousand for "thousand", a million for "Mio", and so on."""
    return _scales().get(word.lower()) or _scales().get(word.lower().removesuffix("s"))


def currency(word: str) -> str | None:
    """One sign for a currency's sign, code and name. All dollars are one, as "$" is."""
    if len(word) == 1 and unicodedata.category(word) == "Sc":
        return word
    return _currencies().get(word.lower())


def is_currency(unit: str) -> bool:
    return bool(unit) and currency(unit) == unit


@functools.lru_cache(maxsize=4096)
def measure(word: str) -> Measure | None:
    """The physical unit that a word names, if it names one."""
    if not word or word == PERCENT or word.lower() in _NOT_UNITS or is_currency(word):
        return None
    registry = _registry()
    for spelling in (word, word.lower()):
        try:
            zero, one = (registry.Quantity(number, spelling).to_base_units() for number in (0.0, 1.0))
        except Exception:
            continue
        return Measure(str(one.units), one.magnitude - zero.magnitude, zero.magnitude)
    return None


@once
def _scales() -> dict[str, float]:
    from babel import Locale

    found = {}
    for name in LOCALES:
        for by_plural in Locale(name).compact_decimal_formats.values():
            for patterns in by_plural.values():
                for size, written in patterns.items():
                    word = written.pattern.strip("0'. \xa0").lower()
                    is_clear = len(word) > 2 or not word.isascii()
                    if word.isalpha() and is_clear and "0" in written.pattern:
                        found[word] = int(size) / 10 ** (written.pattern.count("0") - 1)
    found.pop("mil", None)  # a thousand in Spanish, and a million in English slang
    return found | _OTHER_SCALES


@once
def _currencies() -> dict[str, str]:
    from babel.numbers import get_currency_name, get_currency_symbol

    found: dict[str, str] = {}
    for code in CURRENCIES:
        last = get_currency_symbol(code, "en")[-1]
        sign = code if last.isalpha() else last
        names = (get_currency_name(code, count, "en").split()[-1].lower() for count in (1, 2))
        found = dict.fromkeys([code.lower(), *names], sign) | found
    return found


@once
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
