"""How a policy's checks are laid over those of the policy that it extends."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from remand.checks.base import DEFAULT_THRESHOLD, Check
from remand.checks.criteria import Criterion
from remand.flow.check_list import named_checks
from remand.policy.entries import Entry


@dataclass(frozen=True)
class WrittenCheck:
    """A check, and where and how a file says it."""

    check: Check
    entry: Entry
    path: Path
    index: int


def final_names(checks: Sequence[Check]) -> list[str]:
    return [check.name for check in named_checks(checks, DEFAULT_THRESHOLD)]


def merged_checks(inherited: Sequence[WrittenCheck], own: Sequence[WrittenCheck]) -> list[WrittenCheck]:
    """Checks are added, so that no inherited one is lost by accident. One replaces another by name."""
    base = [written.check for written in inherited]
    place_by_name = {name.casefold(): place for place, name in enumerate(final_names(base))}
    merged = list(inherited)
    for written in own:
        check = written.check
        if check.name:
            place = place_by_name.get(check.name.casefold())
        else:
            place = next((place for place, each in enumerate(base) if _restates(check, each)), None)
        if place is None or merged[place] is not inherited[place]:
            merged.append(written)
        else:
            merged[place] = replace(written, check=check.but(name=check.name or base[place].name))
    return merged


def _restates(check: Check, inherited: Check) -> bool:
    """Whether it is the same check again. A criterion is known by its words, so its threshold may differ."""
    threshold = check.threshold if isinstance(check, Criterion) else inherited.threshold
    return check == inherited.but(name="", threshold=threshold)
