"""Teaching the embedded judge: a ridge regression on the signals that it computes anyway."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from remand.batch import Row
from remand.checks.base import Question, SensitiveRule
from remand.checks.fingerprints import fingerprint
from remand.checks.masking import Mask
from remand.embedded.queue import Caller
from remand.judges.lessons import Correction, Lesson
from remand.judges.local import heads, scoring
from remand.judges.local.heads import CERTAIN, Reading
from remand.judges.local.lessons import bounded, corrected
from remand.judges.local.models import Models
from remand.tuning.calibration.targets import Labels
from remand.tuning.statistics import Array

PENALTIES = np.logspace(-1, 1.5, 6)  # leave-one-out picks among them
TRUST = 0.5  # the weight of the judge's own log-odds before any label is seen
DIGITS = 5


class CorrectionTeacher:
    """Lessons for one check of the embedded judge. Each row is read once, and every fit reuses that."""

    def __init__(
        self,
        judge: str,
        check: Question,
        rows: Sequence[Row],
        scores: Array,
        sensitive: Sequence[SensitiveRule],
    ) -> None:
        self._judge, self._check, self._scores = judge, check, scores
        pairs = zip(rows, scores, strict=True)
        self._readings = [
            _readings(check, row, sensitive) if np.isfinite(score) else [] for row, score in pairs
        ]

    def lesson(self, labels: Labels) -> Lesson | None:
        """Fit a lesson, with each row's label laid on its worst reading.

        Every reading of a good row must pass, so a second round adds those that the first made the worst.
        """
        weights = _balanced(labels)
        chosen = {
            place: [_worst(self._readings[place])]
            for place in np.flatnonzero(weights).tolist()
            if self._can_learn(place)
        }
        if len({labels.good[place] > 0 for place in chosen}) < 2:
            return None
        first = _fit(chosen, labels, weights)
        for place, readings in chosen.items():
            worst = _worst(self._readings[place], first)
            if labels.good[place] and worst is not readings[0]:
                readings.append(worst)
        correction = _fit(chosen, labels, weights)
        at_threshold = correction.bias + _odds_of(self._check.threshold or 0)
        correction = correction.model_copy(update={"bias": at_threshold})
        return Lesson(
            check=self._check.name, wording=fingerprint(self._check), judge=self._judge, correction=correction
        )

    def scores(self, lesson: Lesson, rows: Array) -> Array:
        """The scores that these rows get with a lesson."""
        assert lesson.correction
        found = self._scores[rows]
        for index, place in enumerate(np.flatnonzero(rows)):
            odds = [corrected(reading, lesson.correction).odds for reading in self._readings[place]]
            if odds and None not in odds:
                found[index] = heads.score(min(each or 0 for each in odds))
        return found

    def _can_learn(self, place: int) -> bool:
        return any(reading.signals is not None for reading in self._readings[place])


def _readings(check: Question, row: Row, sensitive: Sequence[SensitiveRule]) -> list[Reading]:
    """What the judge reads in each turn of a row. Its models still recall most of what they just scored."""
    cases = (Mask(sensitive, turn.case).case for turn in row.turns())
    answerable = (case for case in cases if check.applies(case) and not check.unanswerable(case))
    models = Models(Caller())
    return [one.reading for case in answerable for one in scoring.located_readings(None, check, case, models)]


def _odds_of(threshold: float) -> float:
    """The log-odds that a threshold stands for, which is where the labels' boundary is laid."""
    odds = np.linspace(-CERTAIN, CERTAIN, 801)
    return float(odds[np.argmin([abs(heads.score(each) - threshold) for each in odds])])


def _worst(readings: Sequence[Reading], correction: Correction | None = None) -> Reading:
    """The lowest of the readings that have signals."""

    def odds(reading: Reading) -> float:
        return (corrected(reading, correction) if correction else reading).odds or 0

    return min((reading for reading in readings if reading.signals is not None), key=odds)


def _balanced(labels: Labels) -> Array:
    """Each row's weight, such that the two labels weigh the same and a row weighs 1 on average."""
    shares = labels.good / (labels.good.sum() or 1) + labels.bad / (labels.bad.sum() or 1)
    return np.asarray(shares * np.count_nonzero(shares) / 2)


def _fit(chosen: dict[int, list[Reading]], labels: Labels, weights: Array) -> Correction:
    """Regress what the judge's own odds leave unexplained, in units in which a label is 1 or -1."""
    from sklearn.linear_model import RidgeCV

    points = [(place, reading) for place, readings in chosen.items() for reading in readings]
    own = np.array([bounded(reading.odds or 0) / CERTAIN for _, reading in points])
    targets = np.array([1.0 if labels.good[place] else -1.0 for place, _ in points])
    names = dict.fromkeys(reading.head for _, reading in points)
    scalers = {head: _Scaler([one for _, one in points if one.head == head]) for head in names}
    blocks = [scaler.columns([reading for _, reading in points]) for scaler in scalers.values()]
    point_weights = [weights[place] / len(chosen[place]) for place, _ in points]
    ridge = RidgeCV(PENALTIES).fit(np.column_stack([own, *blocks]), targets - TRUST * own, point_weights)
    ends = np.cumsum([1, *(block.shape[1] for block in blocks)])
    by_head = {
        head: scaler.on_raw_signals(CERTAIN * ridge.coef_[start:end])
        for (head, scaler), start, end in zip(scalers.items(), ends, ends[1:], strict=False)
    }
    # A slope below 0 would turn the judge's surest failures into passes.
    slope = max(0.0, TRUST + float(ridge.coef_[0]))
    return Correction(bias=CERTAIN * float(ridge.intercept_), slope=slope, weights=by_head)


class _Scaler:
    """Centres one head's signals, and scales them so that a reading has about unit length."""

    def __init__(self, readings: Sequence[Reading]) -> None:
        signals = np.array([reading.signals for reading in readings], dtype=float)
        self._head = readings[0].head
        self._mean = signals.mean(axis=0)
        # A signal that hardly varies in a few rows may vary much in new ones, so its spread has a floor.
        spread = signals.std(axis=0)
        self._scale = (spread + np.median(spread) + 1e-3) * np.sqrt(len(self._mean)) / 2

    def columns(self, readings: Sequence[Reading]) -> Array:
        """A line for each reading. Those of other heads have zeros."""
        own = (each.signals if each.head == self._head else self._mean for each in readings)
        return np.asarray((np.array(list(own)) - self._mean) / self._scale)

    def on_raw_signals(self, weights: Array) -> list[float]:
        raw = weights / self._scale
        return [float(f"{weight:.{DIGITS}g}") for weight in (*raw, -raw @ self._mean)]
