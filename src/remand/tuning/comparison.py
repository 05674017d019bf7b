"""Two judged files, row by row: is the second better or worse?"""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal

from remand.batch import Data, JudgedRow, Source, read_judged
from remand.batch.logged import counted_findings
from remand.case import Case
from remand.checks.masking import Mask
from remand.errors import ConfigError, require
from remand.records.masked import always_masked
from remand.tuning.metrics import Direction, Interval
from remand.tuning.quotes import QUOTED_CHARACTERS, shortened
from remand.tuning.wording import counted, listed, percent, signed_points

if TYPE_CHECKING:
    from remand.tuning.statistics import Estimate

Pair = tuple[JudgedRow, JudgedRow]
MatchedBy = Literal["id", "input"]

# With fewer matches than this share of the smaller file, the matched rows would not speak for the files.
LEAST_MATCHED = 0.5
# A sign-flip test on fewer independent units than this can never reach p = 0.05.
FEWEST_GROUPS = 6


@dataclass(frozen=True)
class Side:
    """One file's figures, on the rows that were compared."""

    name: str
    rows: int
    pass_rate: float
    interval: Interval
    undecided: int
    unmatched: int  # further rows, which the other file lacks
    unmatched_passes: int
    checks: dict[str, float]  # the pass rate of each


@dataclass(frozen=True)
class Comparison:
    verdict: Direction  # said of B
    a: Side
    b: Side
    difference: float  # B's pass rate minus A's
    interval: Interval
    matched_by: MatchedBy | None  # None where the files were compared as two separate samples
    judged_differently: list[str]  # the checks whose wording, threshold, judge or use differs
    is_significant: bool  # whether the pass rates differ by more than chance, for whatever reason
    notes: list[str]
    changed: list[Pair] = field(repr=False)  # those that stopped passing come first

    @property
    def stopped_passing(self) -> int:
        return sum(before.outcome == "pass" for before, _ in self.changed)

    @property
    def started_passing(self) -> int:
        return sum(after.outcome == "pass" for _, after in self.changed)

    @property
    def summary(self) -> str:
        a, b = self.a, self.b
        finding = f"{b.name} is {self.verdict} than {a.name}"
        if self.verdict == "unclear":
            finding = f"It is unclear whether {b.name} differs from {a.name}"
        if self.judged_differently:
            finding = (
                f"{b.name} and {a.name} were not judged alike, so they can't be compared (the wording, "
                f"threshold, judge or use of {listed(self.judged_differently)} differs)"
            )
        low, high = map(signed_points, self.interval)
        change = f"{signed_points(self.difference)} points ({low} to {high})"
        rows = "matched rows" if a.unmatched or b.unmatched else "rows"
        rates = f"{percent(b.pass_rate)} of its {rows} pass, against {percent(a.pass_rate)}"
        others = [
            f" {side.name} has {counted(side.unmatched, 'more row')}; {side.unmatched_passes:,} of them pass."
            for side in (b, a)
            if side.unmatched
        ]
        return f"{finding}: {rates}, a change of {change}." + "".join(others)

    def quoted_changes(self, limit: int) -> list[dict[str, Any]]:
        """No policy is at hand, so personal data and secrets are masked as they are in the verdict log."""
        return [_quoted_change(pair) for pair in self.changed[:limit]]

    def to_dict(self, quoted: int = 10) -> dict[str, Any]:
        """Every changed row is listed, and the first `quoted` have their texts."""
        others = self.changed[quoted:]
        mask = Mask(always_masked(), Case())
        # One search of all the ids is far quicker than one of each, and they seldom hold anything to mask.
        if not mask.matches(",\n".join(after.id or "" for _, after in others)):
            mask = Mask((), Case())
        changed = [*self.quoted_changes(quoted), *(_change(pair, mask) for pair in others)]
        return {
            "verdict": self.verdict,
            "a": asdict(self.a),
            "b": asdict(self.b),
            "difference": self.difference,
            "interval": self.interval,
            "matched_by": self.matched_by,
            "judged_differently": self.judged_differently,
            "stopped_passing": self.stopped_passing,
            "started_passing": self.started_passing,
            "notes": self.notes,
            "changed": changed,
        }


def _change(pair: Pair, mask: Mask) -> dict[str, Any]:
    a, b = ({"row": row.number, "outcome": row.outcome, "score": row.score} for row in pair)
    return {"id": pair[1].id and mask.text(pair[1].id), "a": a, "b": b}


def _quoted_change(pair: Pair) -> dict[str, Any]:
    texts = [text for row in pair for text in (row.input, row.output)]
    mask = Mask(always_masked(), Case(context=texts))
    entry = _change(pair, mask)
    entry["input"] = shortened(mask.text(pair[1].input), QUOTED_CHARACTERS)
    for side, row in zip("ab", pair, strict=True):
        entry[side]["output"] = shortened(mask.text(row.output), QUOTED_CHARACTERS)
        entry[side]["justification"] = mask.text(row.justification)
    return entry


def compare(a: Data, b: Data) -> Comparison:
    """Compare the pass rates of two files that `batch` wrote. Rows are matched by `id`, or else by input."""
    require("data", "scipy")
    sources = Source.of(a), Source.of(b)
    files = [_read(source) for source in sources]
    matched_by, pairs = _match(*files)
    first, second = ([pair[side] for pair in pairs] for side in (0, 1)) if pairs else files

    is_paired = bool(pairs)
    notes = _matching_notes(files, pairs, matched_by)
    if is_paired and _is_worse_only_as_a_whole(files, first, second):
        (first, second), is_paired = files, False
        notes.append("The rows without a match make B worse, so the figures are those of the whole files.")
    estimate = _difference(first, second, is_paired=is_paired)
    verdict = _verdict(estimate)
    if any(row.outcome == "undecided" for row in (*first, *second)):
        verdict, note = _despite_undecided(verdict, first, second, is_paired=is_paired)
        notes.append(note)

    changed = [pair for pair in pairs if pair[0].outcome != pair[1].outcome]
    changed.sort(key=_regressions_first)
    if differing := judged_differently(*files):
        notes.append("To compare replies that were not judged alike, judge both files again with one policy.")
    return Comparison(
        verdict="unclear" if differing else verdict,
        a=_side(sources[0].name if sources[0].path else "A", first, files[0]),
        b=_side(sources[1].name if sources[1].path else "B", second, files[1]),
        difference=estimate.value,
        interval=estimate.interval,
        matched_by=matched_by,
        judged_differently=differing,
        is_significant=verdict != "unclear",
        notes=notes,
        changed=changed,
    )


def _regressions_first(pair: Pair) -> tuple[bool, int]:
    """And then the largest changes of score."""
    before, after = pair
    return before.outcome != "pass", -abs((after.score or 0) - (before.score or 0))


def _read(source: Source) -> list[JudgedRow]:
    try:
        rows = list(read_judged(source))
    except ConfigError as error:  # it may quote a first row that was taken for the header
        raise ConfigError(Mask(always_masked(), Case()).text(str(error))) from None
    if not rows:
        raise ConfigError(f"{source.name} has no rows")
    return rows


def _match(first: list[JudgedRow], second: list[JudgedRow]) -> tuple[MatchedBy | None, list[Pair]]:
    enough = LEAST_MATCHED * min(len(first), len(second))
    if any(row.id for row in first) and any(row.id for row in second):
        pairs = _pair_up(first, second, lambda row: row.id, _id_as_number, _input_without_id)
        if len(pairs) >= enough:
            return "id", pairs
    pairs = _pair_up(first, second, lambda row: row.input_key)
    return ("input", pairs) if len(pairs) >= enough else (None, [])


def _id_as_number(row: JudgedRow) -> Decimal | None:
    """A spreadsheet may save the id 007 as 7, and pandas as 7.0."""
    return Decimal(row.id) if row.id and re.fullmatch(r"[0-9]+(\.[0-9]+)?", row.id) else None


def _input_without_id(row: JudgedRow) -> str | None:
    return None if row.id else row.input_key


def _pair_up(
    first: Sequence[JudgedRow], second: Sequence[JudgedRow], *keys: Callable[[JudgedRow], Hashable]
) -> list[Pair]:
    """Each key is tried on the rows that are left. Rows that share a key are paired in their order."""
    pairs = []
    for key in keys:
        waiting: dict[Hashable, deque[JudgedRow]] = defaultdict(deque)
        for row in first:
            waiting[key(row)].append(row)
        unmatched = []
        for row in second:
            found = key(row)
            if found is not None and waiting.get(found):
                pairs.append((waiting[found].popleft(), row))
            else:
                unmatched.append(row)
        first, second = [row for rows in waiting.values() for row in rows], unmatched
    return pairs


def _passes(rows: Sequence[JudgedRow]) -> Any:
    import numpy as np

    return np.array([row.outcome == "pass" for row in rows])


def _pass_rate(rows: Sequence[JudgedRow]) -> Estimate:
    from remand.tuning.statistics import Sample, codes

    return Sample(codes([_group(row) for row in rows])).share(_passes(rows))


def _group(row: JudgedRow) -> str | None:
    """Repeats of one id are not independent either."""
    return row.group or row.id


def _difference(first: Sequence[JudgedRow], second: Sequence[JudgedRow], *, is_paired: bool) -> Estimate:
    from remand.tuning.statistics import codes, paired_difference, unpaired_difference

    if not is_paired:
        return unpaired_difference(_pass_rate(first), _pass_rate(second))
    groups = codes([a.group or _group(b) for a, b in zip(first, second, strict=True)])
    return paired_difference(_passes(second).astype(int) - _passes(first), groups)


def _verdict(difference: Estimate) -> Direction:
    if difference.low > 0:
        return "better"
    return "worse" if difference.high < 0 else "unclear"


def _is_worse_only_as_a_whole(
    files: Sequence[list[JudgedRow]], first: Sequence[JudgedRow], second: Sequence[JudgedRow]
) -> bool:
    """Rows that only B has may be its failures."""
    if len(second) == len(files[1]) or _verdict(_difference(first, second, is_paired=True)) == "worse":
        return False
    return _verdict(_difference(*files, is_paired=False)) == "worse"


def _despite_undecided(
    verdict: Direction, first: Sequence[JudgedRow], second: Sequence[JudgedRow], *, is_paired: bool
) -> tuple[Direction, str]:
    """An outage while A was judged must neither flatter B nor hide that B is worse."""
    note = "Undecided rows count as not passing."
    if is_paired:
        pairs = [
            (a, b) for a, b in zip(first, second, strict=True) if "undecided" not in (a.outcome, b.outcome)
        ]
        decided = [[pair[side] for pair in pairs] for side in (0, 1)]
    else:
        decided = [[row for row in rows if row.outcome != "undecided"] for rows in (first, second)]
    without: Direction = _verdict(_difference(*decided, is_paired=is_paired)) if all(decided) else "unclear"
    if without == verdict:
        return verdict, note
    note += f" With them B is {verdict}, and without them {without}; the less favourable result is given."
    return "worse" if "worse" in (verdict, without) else "unclear", note


def _side(name: str, rows: Sequence[JudgedRow], in_file: Sequence[JudgedRow]) -> Side:
    rate = _pass_rate(rows)
    results = Counter((finding.check, finding.outcome) for row in rows for finding in counted_findings(row))
    totals: Counter[str] = Counter()
    for (check, _), count in results.items():
        totals[check] += count
    return Side(
        name=name,
        rows=len(rows),
        pass_rate=rate.value,
        interval=rate.interval,
        undecided=sum(row.outcome == "undecided" for row in rows),
        unmatched=len(in_file) - len(rows),
        unmatched_passes=int(_passes(in_file).sum() - _passes(rows).sum()),
        checks={check: results[check, "pass"] / total for check, total in totals.items()},
    )


def _matching_notes(files: Sequence[list[JudgedRow]], pairs: list[Pair], by: MatchedBy | None) -> list[str]:
    if by is None:
        return [
            "The rows could not be matched: fewer than half share an id or an input. So the files are "
            "compared as two separate samples, and no changed rows can be listed."
        ]
    notes = [f"{counted(len(pairs), 'row')} matched by {by}."]
    only_a, only_b = (len(rows) - len(pairs) for rows in files)
    if only_a or only_b:
        notes.append(f"Could not be matched: {only_a:,} of A's rows and {only_b:,} of B's.")
    if by == "id" and (other := sum(_inputs_differ(*pair) for pair in pairs)):
        notes.append(f"In {counted(other, 'row')}, the same id has another input.")
    groups = {a.group or b.group for a, b in pairs}
    if None not in groups and 1 < len(groups) < FEWEST_GROUPS:
        notes.append(
            f"The rows fall into {len(groups)} groups, too few to show any difference. If the rows of a "
            "group are independent, give --column group="
        )
    return notes


def _inputs_differ(a: JudgedRow, b: JudgedRow) -> bool:
    return a.input != b.input and None not in (a.input_key, b.input_key) and a.input_key != b.input_key


def judged_differently(first: Sequence[JudgedRow], second: Sequence[JudgedRow]) -> list[str]:
    """A stricter policy or judge looks just like worse replies."""
    a, b = _uses(first), _uses(second)
    if not (a and b):
        return []
    differing = []
    for check in sorted(a.keys() | b.keys()):
        if check in a and check in b:
            one, other = a[check], b[check]
            # A cascade's later judges need not be asked in both files.
            has_other_judge = one.judges and other.judges and one.judges.isdisjoint(other.judges)
            if has_other_judge or one.settings != other.settings:
                differing.append(check)
        elif (a.get(check) or b[check]).has_blocked:
            differing.append(check)
    return differing


@dataclass
class _Use:
    """How one check was used in a file."""

    settings: set[tuple[float, str | None]] = field(default_factory=set)  # threshold and wording
    judges: set[str] = field(default_factory=set)
    has_blocked: bool = False


def _uses(rows: Sequence[JudgedRow]) -> dict[str, _Use]:
    uses: dict[str, _Use] = defaultdict(_Use)
    for row in rows:
        for finding in row.findings:
            use = uses[finding.check]
            use.settings.add((finding.threshold, row.fingerprints.get(finding.check)))
            use.has_blocked |= finding.outcome == "fail"
            if finding.judge != "rule" and finding.score is not None:
                use.judges.add(finding.judge)
    return dict(uses)
