"""Finding the lessons that help: each is tried on rows that it has not seen, against a threshold alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from remand.batch import Limits, Progress, Row
from remand.checks.base import Question
from remand.guard import Guard
from remand.judges.base import Judge
from remand.judges.lessons import Lesson, judge_key
from remand.judges.llm import LLMJudge
from remand.tuning.calibration.examples import ExampleTeacher
from remand.tuning.calibration.scores import gather_scores, scoring_judges
from remand.tuning.calibration.targets import MIN_FOR_LESSONS, Labels, Targets
from remand.tuning.statistics import Array

LEAST_GAIN = 0.02  # in balanced accuracy; less is mostly chance


class Teacher(Protocol):
    def lesson(self, labels: Labels) -> Lesson | None:
        """The lesson from these labels. None if they hold nothing to learn."""

    def scores(self, lesson: Lesson, rows: Array) -> Array:
        """The scores that some of the rows get with a lesson."""


@dataclass(frozen=True)
class Trial:
    """A lesson for one check and judge, with the cross-validated balanced accuracy without it and with it."""

    check: str
    judge: str
    without: float
    with_lesson: float
    kept: bool


def can_be_taught(judge: Judge | None, max_miss: float | None) -> bool:
    """From few labels. Only the embedded judge's scores are smooth enough to work out a miss rate."""
    if judge is None or judge.name == "local":
        return judge is not None
    judges = scoring_judges(judge)
    return not max_miss and any(isinstance(each, LLMJudge) or each.name == "local" for each in judges)


@dataclass
class Teaching:
    """`scores` go by judge, check and row. Where a lesson is kept, they become those of unseen rows."""

    guard: Guard
    targets: Targets
    scores: Array
    folds: Sequence[Array]
    limits: Limits
    progress: Progress

    def __post_init__(self) -> None:
        self._untaught = self.scores

    def run(self, accuracy_of: Callable[[Array], float]) -> tuple[list[Lesson], list[Trial]]:
        """`accuracy_of` measures some scores at the thresholds that calibration would give them."""
        lessons, trials = [], []
        best = accuracy_of(self.scores)
        for position, judge in enumerate(scoring_judges(self.guard.judge) if self.guard.judge else ()):
            for index, place in enumerate(self.targets.checks):
                check, labels = self.guard.checks[place], self._labels_for(index)
                teacher = self._teacher(judge, check, self.scores[position, index]) if best < 1 else None
                if teacher is None or (lesson := teacher.lesson(labels)) is None:
                    continue
                taught = self.scores.copy()
                for held_out in self.folds:
                    if partial_lesson := teacher.lesson(labels.within(~held_out)):
                        taught[position, index, held_out] = teacher.scores(partial_lesson, held_out)
                accuracy = accuracy_of(taught)
                is_kept = accuracy >= min(best + LEAST_GAIN, 1)
                trials.append(Trial(check.name, judge.name, best, accuracy, is_kept))
                if is_kept:
                    lessons.append(lesson)
                    self.scores, best = taught, accuracy
        return lessons, trials

    def thresholds_within(self, max_miss: float, scores: Array) -> tuple[float, ...]:
        """For each taught check, the threshold that a new bad row reaches with this probability.

        A few bad rows can't show a rare miss, so this is a normal prediction bound on their log-odds.
        """
        from scipy import special, stats

        thresholds = []
        for index, place in enumerate(self.targets.checks):
            check, own = self.guard.checks[place], scores[-1, index]
            odds = special.logit((own[(self._labels_for(index).bad > 0) & np.isfinite(own)] + 0.5) / 101)
            is_taught = not np.array_equal(own, self._untaught[-1, index], equal_nan=True)
            if not is_taught or len(odds) < MIN_FOR_LESSONS:
                thresholds.append(check.threshold or 0)
                continue
            margin = stats.t.isf(max_miss, len(odds) - 1) * odds.std(ddof=1) * math.sqrt(1 + 1 / len(odds))
            thresholds.append(min(100, math.ceil(101 * special.expit(odds.mean() + margin))))
        return tuple(thresholds)

    def _labels_for(self, index: int) -> Labels:
        """A good row is good for every check. A bad one counts for this check unless another explains it."""
        if index in self.targets.own:
            return self.targets.own[index]
        checks = [self.guard.checks[place] for place in self.targets.checks]
        thresholds = np.array([[check.threshold or 0] for check in checks])
        fails = self.scores[-1] < thresholds
        named = np.array(
            [[row.label_for(check.name) == "fail" for row in self.targets.rows] for check in checks]
        )
        suspects = np.where(named.any(axis=0), named, fails)
        is_only_criterion = sum(isinstance(check, Question) for check in checks) == 1
        is_its_fault = suspects[index] | (is_only_criterion & ~suspects.any(axis=0))
        return Labels(self.targets.whole.good, self.targets.whole.bad * is_its_fault)

    def _teacher(self, judge: Judge, check: object, scores: Array) -> Teacher | None:
        if not isinstance(check, Question):
            return None
        given = (judge_key(judge), check, self.targets.rows, scores, self.guard.checker.sensitive)
        if isinstance(judge, LLMJudge):
            return ExampleTeacher(*given, partial(self._rescore, judge))
        if judge.name == "local":
            from remand.tuning.calibration.corrections import CorrectionTeacher

            return CorrectionTeacher(*given)
        return None

    def _rescore(self, judge: Judge, taught: Question, rows: Sequence[Row]) -> Array:
        """A row that the judge gives no answer counts against the lesson, as undecided."""
        checker = self.guard.checker
        guard = Guard([taught, *checker.sensitive], judge, timeout=checker.timeout)
        return np.asarray(gather_scores(guard, rows, self.limits, self.progress)[0][0, 0])
