"""The numbers in a text, however they are written, and the arithmetic that leads from some to others."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Iterator

MAX_TERMS = 12  # in one sum; every subset of them is tried
MAX_OPERANDS = 2000  # that are tried in pairs
MAX_BASKET = 3  # different prices in a total that has quantities

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"""
_WORDS = dict(zip(_SMALL.split(), [*range(20), *range(20, 100, 10)], strict=True))
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000, "k": 1000, "million": 10**6, "billion": 10**9}
_WORD = "|".join([*_WORDS, *(scale for scale in _SCALES if scale != "k")])
_SPELLED = re.compile(rf"\b(?:{_WORD})\b(?:(?:[ -]| and )(?:{_WORD})\b)*")
_WRITTEN = re.compile(
    rf"(?P<digits>\d+(?:[.,']\d+| \d{{3}}\b)*)(?: ?(?P<scale>{'|'.join(_SCALES)}|cents?|pence|¢)(?!\w))?"
)
_SPOKEN_PRICE = re.compile(rf"\b({_WORD}) ((?:{_WORD})(?:-(?:{_WORD}))?)\b")  # "twelve fifty"
_QUANTITIES = {
    "pair": 2,
    "couple": 2,
    "both": 2,
    "twice": 2,
    "half": 2,
    "week": 7,
    "fortnight": 14,
    "month": 12,
    "year": 12,
}
_QUANTITY = re.compile(rf"\b({'|'.join(_QUANTITIES)})")
_MAX_DIGITS = 18  # a longer run of digits is an identifier


def hundredths_in(text: str) -> set[int]:
    """Every number that the lower-case text may mean, in hundredths, so that sums of money are exact."""
    found: set[int] = set()
    for digits, scale in set(_WRITTEN.findall(text)):
        values = readings(digits)
        found |= values
        if scale in _SCALES:
            found |= {value * _SCALES[scale] for value in values}
        elif scale:
            found |= {value // 100 for value in values}
        if not digits.isdigit():  # it may be a list, as in "[12.5,30]"
            found.update(value for item in re.split("[, ]", digits) for value in readings(item))
    for words in set(_SPELLED.findall(text)):
        found.add(100 * _spelled_value(words))
        if price := _SPOKEN_PRICE.fullmatch(words):
            found.add(100 * _spelled_value(price[1]) + _spelled_value(price[2]))
    return found


def spelled_in(text: str) -> Iterator[tuple[int, str, str]]:
    """Each number that the lower-case text spells out: its hundredths, its words, and the word after it."""
    for match in _SPELLED.finditer(text):
        if match[0] in _SCALES and re.search(r"\d ?\Z", text[max(0, match.start() - 2) : match.start()]):
            continue  # the scale of a number in digits
        after = re.match(r"[ -]\w+", text[match.end() : match.end() + 20])
        yield 100 * _spelled_value(match[0]), match[0], after[0] if after else ""
        if price := _SPOKEN_PRICE.fullmatch(match[0]):
            yield 100 * _spelled_value(price[1]) + _spelled_value(price[2]), match[0], ""


def quantities_in(text: str) -> set[int]:
    """The numbers of the lower-case text, and those that words such as "both" or "a week" stand for."""
    return hundredths_in(text) | {100 * _QUANTITIES[word] for word in _QUANTITY.findall(text)}


def readings(digits: str) -> set[int]:
    """In hundredths. "1,250" has two readings, since countries differ on which mark is the decimal one."""
    if len(digits) > _MAX_DIGITS:
        return set()
    if digits.isdecimal():
        return {100 * int(digits)}
    found = set()
    for point, grouping in ((".", ","), (",", ".")):
        ungrouped = re.sub(rf"[{grouping}' ](?=\d{{3}}\b|\d\d,\d{{3}}\b)", "", digits).replace(point, ".")
        if re.fullmatch(r"\d+(?:\.\d+)?", ungrouped):
            found.add(round(100 * float(ungrouped)))
    return found


def _spelled_value(words: str) -> int:
    total = group = 0
    for word in re.findall(r"\w+", words):
        if word not in _SCALES:
            group += _WORDS.get(word, 0)
        elif _SCALES[word] < 1000:
            group = (group or 1) * _SCALES[word]
        else:
            total, group = total + (group or 1) * _SCALES[word], 0
    return total + group


def subset_sums(terms: Iterable[int]) -> set[int]:
    """The totals of any selection from the first few terms."""
    sums = {0}
    for term in itertools.islice(terms, MAX_TERMS):
        sums |= {total + term for total in sums}
    return sums


def is_sum_or_difference(amount: int, operands: Collection[int]) -> bool:
    """Whether two different operands add up to the amount, or differ by it."""
    for operand in itertools.islice(operands, MAX_OPERANDS):
        if amount + operand in operands or (amount - operand in operands and amount != 2 * operand):
            return True
    return False


def basket_totals(prices: Collection[int], counts: Collection[int]) -> set[int]:
    """The totals of a few different prices, each taken once or one of these numbers of times."""
    totals_by_size: list[set[int]] = [{0}, *(set() for _ in range(MAX_BASKET))]
    for price in prices:
        lines = {price, *(round(price * count / 100) for count in counts)}
        for size in range(MAX_BASKET, 0, -1):
            totals_by_size[size] |= {total + line for total in totals_by_size[size - 1] for line in lines}
    return set().union(*totals_by_size[1:])


def multiples(amounts: Iterable[int], counts: Iterable[int], percentages: Iterable[int]) -> set[int]:
    """Each amount taken so many times or split so many ways, and with each percentage of it, on and off."""
    factors = [factor for count in counts if count for factor in (count / 100, 100 / count)]
    for percentage in percentages:
        share = percentage / 10_000
        factors += [share, 1 + share, 1 - share]
    return {round(amount * factor) for amount in amounts for factor in factors}
