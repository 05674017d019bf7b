"""Teaching an LLM judge: the labelled cases that it got wrong go into its prompt as examples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest

import numpy as np

from remand.batch import Row
from remand.checks.base import Question, SensitiveRule
from remand.checks.fingerprints import fingerprint
from remand.checks.masking import Mask
from remand.datasets.columns import column_key
from remand.judges.lessons import MAX_EXAMPLES, MAX_TEXT, Example, Lesson
from remand.records.masked import always_masked
from remand.tuning.calibration.targets import Labels
from remand.tuning.statistics import Array

FEWEST_MISTAKES = 2  # with fewer, a second pass over the rows is not worth its price


class ExampleTeacher:
    """Lessons for one check of an LLM judge. `rescore` has that judge score some rows by a check."""

    def __init__(
        self,
        judge: str,
        check: Question,
        rows: Sequence[Row],
        scores: Array,
        sensitive: Sequence[SensitiveRule],
        rescore: Callable[[Question, Sequence[Row]], Array],
    ) -> None:
        self._judge, self._check, self._rows, self._scores = judge, check, rows, scores
        self._rules = [*always_masked(), *sensitive]
        self._rescore = rescore

    def lesson(self, labels: Labels) -> Lesson | None:
        """False blocks and misses by turns, so that the examples don't just push every score one way."""
        passes = self._scores >= (self._check.threshold or 0)
        is_scored = np.isfinite(self._scores)
        false_blocks = self._examples(is_scored & ~passes & (labels.good > 0), is_good=True)
        misses = self._examples(is_scored & passes & (labels.bad > 0), is_good=False)
        if len(false_blocks) + len(misses) < FEWEST_MISTAKES:
            return None
        # Where it errs in one way only, cases that it got right show it where the line is.
        false_blocks = false_blocks or self._examples(is_scored & (labels.good > 0), is_good=True)[:2]
        misses = misses or self._examples(is_scored & (labels.bad > 0), is_good=False)[:2]
        half = MAX_EXAMPLES // 2
        examples = [each for pair in zip_longest(false_blocks[:half], misses[:half]) for each in pair if each]
        wording = fingerprint(self._check)
        return Lesson(check=self._check.name, wording=wording, judge=self._judge, examples=tuple(examples))

    def scores(self, lesson: Lesson, rows: Array) -> Array:
        """The scores that these rows get with a lesson."""
        taught = self._check.but(lessons={self._judge: lesson})
        return self._rescore(taught, [self._rows[place] for place in np.flatnonzero(rows).tolist()])

    def _examples(self, among: Array, *, is_good: bool) -> list[Example]:
        """Those with a note come first. A long one is left out, since a cut could lose its fault."""
        rows = [self._rows[place] for place in np.flatnonzero(among).tolist()]
        rows.sort(key=lambda row: not note_of(row))
        examples = (self._example(row, is_good) for row in rows[: 4 * MAX_EXAMPLES])
        return [example for example in examples if example]

    def _example(self, row: Row, is_good: bool) -> Example | None:
        if row.case is None or len(row.cases) > 1:  # nothing says which turn the label is about
            return None
        mask = Mask(self._rules, row.case)
        judged = "\n".join(text for _, text in self._check.texts(mask.case))
        if len(judged) > MAX_TEXT:
            return None
        return Example(
            input=mask.case.question[-MAX_TEXT:],
            judged=judged,
            label="pass" if is_good else "fail",
            note=mask.text(note_of(row))[:MAX_TEXT],
        )


def note_of(row: Row) -> str:
    """What the person who labelled a row says of why."""
    notes = (value for name, value in row.fields.items() if column_key(name) in ("note", "notes"))
    return next((value.strip() for value in notes if isinstance(value, str)), "")
