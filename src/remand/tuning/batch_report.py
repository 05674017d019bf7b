"""The report of `remand batch`, which needs no labels."""

from __future__ import annotations

import os
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from remand.batch import Data, JudgedRow, Row, Source, read_judged, read_rows
from remand.batch.logged import counted_findings
from remand.case import Case
from remand.datasets.columns import Columns
from remand.datasets.rows import read_records
from remand.errors import ConfigError
from remand.tuning.causes import Block, Cause, faulty_text, group_by_cause
from remand.tuning.charts import histogram
from remand.tuning.metrics import Interval
from remand.tuning.pages import check_report_path, write_page
from remand.tuning.quotes import Quote, Quoter
from remand.tuning.undecided import Unanswered
from remand.tuning.wording import (
    Cell,
    Table,
    counted,
    listed,
    percent,
    read_nothing,
    share_cell,
    share_in_words,
)
from remand.verdict import Finding, Outcome, Verdict

if TYPE_CHECKING:
    from remand.guard import Guard

__all__ = ["check_report_path", "write_batch_report"]

EXAMPLES_PER_CAUSE = 5
GROUPED_BLOCKS = 5_000  # a random sample of this many shows the causes of any number


@dataclass
class _Results:
    """The results of the policy or of one check, row by row."""

    outcomes: list[Outcome] = field(default_factory=list)
    scores: list[int | None] = field(default_factory=list)
    groups: list[str | None] = field(default_factory=list)

    def add(self, result: Finding | JudgedRow, group: str | None) -> None:
        self.outcomes.append(result.outcome or "undecided")
        self.scores.append(result.score)
        self.groups.append(group)

    def share(self, outcome: Outcome) -> tuple[float, Interval]:
        import numpy as np

        from remand.tuning.statistics import Sample, codes

        estimate = Sample(codes(self.groups)).share(np.array([found == outcome for found in self.outcomes]))
        return estimate.value, estimate.interval


class _Place(NamedTuple):
    """Where a failure is: the row's place in the file, from 0, and the message if it is a conversation."""

    row: int
    turn: int | None
    finding: Finding


class _Tally:
    """What the report needs of a judged file, which is read as a stream."""

    def __init__(self, quoter: Quoter) -> None:
        self.whole = _Results()
        self.checks: dict[str, _Results] = defaultdict(_Results)
        self.unanswered: dict[str, Unanswered] = {}
        self.failures: Counter[str] = Counter()
        self.sampled: list[_Place] = []
        self._quoter, self._chance = quoter, random.Random(0)

    def add(self, row: JudgedRow, number: int) -> None:
        place = len(self.whole.outcomes)
        self.whole.add(row, row.group)
        for finding in counted_findings(row):
            self.checks[finding.check].add(finding, row.group)
            if finding.outcome == "fail":
                self._sample(_Place(place, row.turn_of.get(finding.check, row.turn), finding))
        for cause, finding in {finding.cause: finding for finding in row.findings if finding.cause}.items():
            if cause not in self.unanswered:
                self.unanswered[cause] = Unanswered(cause, [], self._quoter.message(finding.justification))
            self.unanswered[cause].rows.append(number)

    def _sample(self, failure: _Place) -> None:
        """Reservoir sampling, so that the causes are typical of the whole file and not of its start."""
        self.failures[failure.finding.check] += 1
        if len(self.sampled) < GROUPED_BLOCKS:
            self.sampled.append(failure)
        elif (place := self._chance.randrange(self.failures.total())) < GROUPED_BLOCKS:
            self.sampled[place] = failure


def write_batch_report(
    guard: Guard,
    judged: Data,
    path: str | os.PathLike[str],
    *,
    title: str = "",
    policy: str = "",
    given: Data | None = None,
) -> None:
    """The page for a file that this guard has judged. `policy` is the name to give the policy.

    With `given`, the file that was judged, rows are numbered as they are there.
    """
    source, quoter = Source.of(judged), Quoter(guard.checker.sensitive)
    tally = _Tally(quoter)
    with quoter.masked_errors():
        numbers = _row_numbers(Source.of(given) if given and Source.of(given).path else source)
        for row, number in zip(read_judged(source), numbers, strict=True):
            tally.add(row, number)
    if not tally.whole.outcomes:
        raise ConfigError(f"{source.name} has no rows")

    thresholds = {check.name: check.threshold or 0 for check in guard.checks if check.name in tally.checks}
    shares: dict[str, Outcome] = {"pass rate": "pass", "failed": "fail", "undecided": "undecided"}
    unread = [read_nothing(check.name) for check in guard.checks if check.name not in tally.checks]
    causes = group_by_cause(_blocks(tally.sampled, source, quoter))
    write_page(
        "batch.html",
        path,
        title=quoter.text(title),
        policy=quoter.text(policy or guard.name or ""),
        version=guard.version,
        judge=guard.judge.name if guard.judge else "rules",
        summary=_summary(tally),
        warnings=[*map(str, tally.unanswered.values()), *unread],
        demands=quoter.demands(guard.checks),
        thresholds=thresholds,
        cards=[(name, share_cell(*tally.whole.share(outcome))) for name, outcome in shares.items()],
        tables=[_check_table(tally), *_cause_tables(causes, tally)],
        histograms=[
            histogram(name, zip(tally.checks[name].outcomes, tally.checks[name].scores, strict=True), limit)
            for name, limit in thresholds.items()
        ],
        examples=_examples(causes, source, numbers, quoter),
    )


def _row_numbers(source: Source) -> list[int]:
    return [record.number for record, _ in read_records(source, Columns(source.columns))]


def _summary(tally: _Tally) -> list[str]:
    counts = Counter(tally.whole.outcomes)
    rate = share_in_words(*tally.whole.share("pass"))
    sentences = [f"{counts['pass']:,} of {counted(counts.total(), 'row')} passed: {rate}."]
    if tally.failures:
        most = max(tally.failures.values())
        checks = [check for check, failures in tally.failures.items() if failures == most]
        subject = (
            "check that failed most often is" if len(checks) == 1 else "checks that failed most often are"
        )
        each = "" if len(checks) == 1 else " each"
        sentences.append(f"The {subject} {listed(checks)}, in {counted(most, 'row')}{each}.")
    if undecided := counts["undecided"]:
        sentences.append(f"{counted(undecided, 'row')} could not be judged, which counts as not passing.")
    return sentences


def _check_table(tally: _Tally) -> Table:
    rows = []
    for name, results in sorted(tally.checks.items(), key=lambda entry: -tally.failures[entry[0]]):
        counts = (Cell(f"{results.outcomes.count(outcome):,}") for outcome in ("fail", "undecided"))
        rows.append([Cell(name), share_cell(*results.share("pass")), *counts])
    return Table("Checks, the commonest failures first", ["", "pass rate", "failed", "undecided"], rows)


def _cases(places: Iterable[_Place], source: Source) -> Iterator[tuple[_Place, Row, Case | None]]:
    """Each failure with its row, and the case of the turn that failed."""
    wanted: dict[int, list[_Place]] = defaultdict(list)
    for place in places:
        wanted[place.row].append(place)
    rows = islice(read_rows(source), max(wanted, default=-1) + 1)
    for index, row in enumerate(rows):
        if index in wanted:
            by_turn = {turn.index: turn.case for turn in row.turns()}
            for place in wanted[index]:
                yield place, row, by_turn.get(place.turn, row.case)


def _blocks(places: Sequence[_Place], source: Source, quoter: Quoter) -> Iterator[Block[_Place]]:
    for place, _, case in _cases(places, source):
        text = faulty_text(place.finding, case.text if case else "")
        yield Block(place, place.finding.check, quoter.message(text, case))


def _cause_tables(causes: Sequence[Cause[_Place]], tally: _Tally) -> list[Table]:
    rows = [
        [Cell(_title(cause)), Cell(cause.check), Cell(f"{len(cause.blocks):,}"), Cell(percent(cause.share))]
        for cause in causes
    ]
    note = "A row that fails several checks counts for each."
    if tally.failures.total() > GROUPED_BLOCKS:
        note += f" These are {GROUPED_BLOCKS:,} of the {tally.failures.total():,} failures, drawn at random."
    return [Table("Blocks by cause", ["like", "check", "rows", "share"], rows, note)] if rows else []


def _title(cause: Cause[_Place]) -> str:
    return cause.typical or "Others, each unlike the rest"


def _examples(
    causes: Sequence[Cause[_Place]], source: Source, numbers: Sequence[int], quoter: Quoter
) -> list[tuple[str, list[Quote]]]:
    shown = [[block.source for block in cause.blocks[:EXAMPLES_PER_CAUSE]] for cause in causes]
    quotes = {
        place: quoter.quote(numbers[place.row], case, Verdict((place.finding,)), turn=place.turn, id=row.id)
        for place, row, case in _cases(chain.from_iterable(shown), source)
    }
    return [
        (
            f"{cause.check}, {len(places)} of {len(cause.blocks):,}: {_title(cause)}",
            [quotes[place] for place in places],
        )
        for cause, places in zip(causes, shown, strict=True)
    ]
