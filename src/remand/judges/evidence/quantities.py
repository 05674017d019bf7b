"""A number with its scale, its unit and the precision that it was written to, and finding its equal."""

from __future__ import annotations

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from remand.judges.evidence import units

MAX_DIGITS = 15  # a float holds no more, and a longer number is an identifier
ROUNDING = 0.05  # the share by which a rounded figure may be off: "$2" is no way to write $2.45
ESTIMATE = (0.02, 0.1)  # the least and the most by which it may be off after "about"
MAX_CANDIDATES = 50  # of the numbers within a figure's precision

_GROUPS = r"[1-9]\d{{0,2}}(?:(?:{0}\d\d)*{0}\d{{3}})+|\d+"  # India groups in twos before the last three
_NOTATIONS = [
    re.compile(rf"({_GROUPS.format(grouping)})(?:{point}(\d+))?")
    for grouping, point in ((r"[,'’\s]", r"\."), (r"[.'’\s]", ","))
]


@dataclass(frozen=True, slots=True)
class Quantity:
    """One reading of a figure. "$1.2 million" has the size 1,200,000 and the precision 100,000."""

    size: float
    precision: float
    unit: str = ""  # "%", a currency's sign, or whichever word stands beside it
    written: str = ""
    is_plain: bool = True  # written as a program would, apart from commas between the thousands
    may_be_cents: bool = False

    def times(self, factor: float) -> Quantity:
        if factor == 1:
            return self
        return replace(self, size=self.size * factor, precision=self.precision * factor, is_plain=False)

    def leeway(self, *, is_estimate: bool = False) -> float:
        """How far the true number may be from it."""
        if not is_estimate:
            return min(self.precision / 2, ROUNDING * self.size)
        digits = str(round(self.size / self.precision))
        step: float = self.precision * 10 ** (len(digits) - len(digits.rstrip("0")))
        least, most = (share * self.size for share in ESTIMATE)
        return min(max(step / 2, least), most)


def readings(digits: str) -> list[Quantity]:
    """What the digits may mean. "1,250" has two readings, since countries differ on the decimal mark."""
    found: dict[float, Quantity] = {}
    if sum(map(str.isdigit, digits[: 2 * MAX_DIGITS])) <= MAX_DIGITS and len(digits) < 2 * MAX_DIGITS:
        for notation in _NOTATIONS:
            if match := notation.fullmatch(digits):
                whole, fraction = re.sub(r"\D", "", match[1]), match[2] or ""
                size = float(f"{whole}.{fraction}")
                if found and fraction.endswith("0"):
                    continue  # nobody writes one as "1,000"
                is_plain = notation is _NOTATIONS[0] and not re.search(r"['’\s]", digits)
                found.setdefault(size, Quantity(size, 10 ** -len(fraction), "", digits, is_plain))
    return list(found.values())


def _clash(said: Quantity, held: Quantity) -> bool:
    """Whether the same number means two things: 5% and $5, or 5 g and 5 kg."""
    if said.unit == held.unit or not said.unit or not held.unit:
        return False
    if all(one.unit == units.PERCENT or units.is_currency(one.unit) for one in (said, held)):
        return True
    first, second = units.measure(said.unit), units.measure(held.unit)
    return bool(first and second and first.dimension == second.dimension and first != second)


class _Sorted:
    """Quantities in the order of some number."""

    def __init__(self, keyed: Iterable[tuple[float, Quantity]]) -> None:
        self._pairs = sorted(keyed, key=lambda pair: pair[0])
        self._keys = [key for key, _ in self._pairs]

    def around(self, number: float, leeway: float) -> Iterator[Quantity]:
        """The closest first."""
        middle = bisect.bisect(self._keys, number)
        near = self._pairs[max(0, middle - MAX_CANDIDATES) : middle + MAX_CANDIDATES]
        leeway += abs(number) * 1e-14  # for the error of floats
        within = [pair for pair in near if abs(pair[0] - number) <= leeway]
        return (held for _, held in sorted(within, key=lambda pair: abs(pair[0] - number)))


class Quantities:
    """The quantities of the evidence."""

    def __init__(self, held: Iterable[Quantity]) -> None:
        self._held = list(dict.fromkeys(held))
        self._by_size = _Sorted((one.size, one) for one in self._held)

    def equal(self, said: Quantity, leeway: float) -> Quantity | None:
        """One that says the same, in the same unit or with none."""
        found = self._by_size.around(said.size, leeway)
        return next((held for held in found if not _clash(said, held)), None)

    def is_mislabelled(self, said: Quantity) -> bool:
        """Whether the very number is there in another currency or unit. No sum makes that right."""
        same = self._by_size.around(said.size, 0)
        return any(_clash(said, held) and units.PERCENT not in (said.unit, held.unit) for held in same)

    def as_share_or_cents(self, said: Quantity, leeway: float) -> Quantity | None:
        """One that differs by a factor of 100, as 0.175 does from 17.5%, and 1999 cents from $19.99."""
        smaller = self._by_size.around(said.size / 100, leeway / 100)
        larger = self._by_size.around(said.size * 100, leeway * 100)
        if said.unit == units.PERCENT:
            found = (held for held in smaller if held.precision < 1 and not _is_marked(held))
        elif units.is_currency(said.unit):
            found = (held for held in larger if held.may_be_cents)
        elif said.may_be_cents:
            found = (held for held in smaller if units.is_currency(held.unit) or held.precision < 1)
        else:
            found = (held for held in larger if held.unit == units.PERCENT and said.precision < 1)
        return next(found, None)

    def converted(self, said: Quantity, leeway: float) -> Quantity | None:
        """One that says the same in another physical unit."""
        measure = units.measure(said.unit)
        if measure is None or measure.dimension not in self._by_dimension:
            return None
        found = self._by_dimension[measure.dimension]
        return next(found.around(measure.in_base(said.size), leeway * measure.factor), None)

    def nearest(self, said: Quantity, count: int) -> list[str]:
        """Those that it may have been meant for, as they are written: the same digits, or a close size."""
        same_digits = (
            held for power in (3, -3, 6, -6) for held in self._by_size.around(said.size * 10.0**power, 0)
        )
        close = self._by_size.around(said.size, said.size / 2)
        written = (held.written for held in itertools.chain(same_digits, close))
        return list(dict.fromkeys(written))[:count]

    @cached_property
    def _by_dimension(self) -> dict[str, _Sorted]:
        keyed = defaultdict(list)
        for held in self._held:
            if measure := units.measure(held.unit):
                keyed[measure.dimension].append((measure.in_base(held.size), held))
        return {dimension: _Sorted(own) for dimension, own in keyed.items()}


def _is_marked(quantity: Quantity) -> bool:
    return quantity.unit == units.PERCENT or units.is_currency(quantity.unit)
