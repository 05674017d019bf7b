"""Teaching the embedded judge: a ridge regression on its signals, and on an embedding of each part."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from remand.batch import Row
from remand.checks.base import Question, SensitiveRule
from remand.checks.fingerprints import fingerprint
from remand.checks.masking import Mask
from remand.embedded.queue import Caller
from remand.judges.lessons import Correction, Lesson
from remand.judges.local import heads, scoring
from remand.judges.local.heads import CERTAIN, Reading
from remand.judges.local.lessons import bounded, corrected, embeddings
from remand.judges.local.models import Models
from remand.tuning.calibration.targets import Labels
from remand.tuning.statistics import Array

PENALTY = 1.0
ROUNDS = 3
PARTS = 8  # of one row that are fitted to, so that long rows cost no more
TRUST = 0.5  # the weight of the judge's own log-odds before any label is seen
DIGITS = 5


class _Point(NamedTuple):
    """A reading to fit to."""

    reading: Reading
    embedding: Array
    target: float  # 1 in a good row, and -1 in a bad one
    weight: float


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
        models, pairs = Models(Caller()), zip(rows, scores, strict=True)
        self._readings = [
            _readings(check, row, sensitive, models) if np.isfinite(score) else [] for row, score in pairs
        ]
        self._embeddings = [embeddings(readings, models) for readings in self._readings]

    def lesson(self, labels: Labels) -> Lesson | None:
        """Fit a lesson. Every part of a good row is good, but no label says which part of a bad row is bad.

        So the first round lays it on all of them, and each later one on the part that came out worst.
        """
        weights = _balanced(labels)
        places = [place for place in np.flatnonzero(weights).tolist() if self._worst_first(place, None)]
        if len({labels.good[place] > 0 for place in places}) < 2:
            return None
        correction = None
        for _ in range(ROUNDS):
            points = []
            for place in places:
                points += self._points(place, labels.good[place] > 0, weights[place], correction)
            correction = _fit(points)
        assert correction
        at_threshold = correction.bias + _odds_of(self._check.threshold or 0)
        correction = correction.model_copy(update={"bias": at_threshold})
        return Lesson(
            check=self._check.name, wording=fingerprint(self._check), judge=self._judge, correction=correction
        )

    def scores(self, lesson: Lesson, rows: Array) -> Array:
        """The scores that these rows get with a lesson."""
        assert lesson.correction
        found = self._scores[rows]
        for index, place in enumerate(np.flatnonzero(rows).tolist()):
            odds = [reading.odds for reading in self._corrected(place, lesson.correction)]
            if odds and None not in odds:
                found[index] = heads.score(min(each or 0 for each in odds))
        return found

    def _corrected(self, place: int, correction: Correction | None) -> list[Reading]:
        readings = self._readings[place]
        return corrected(readings, self._embeddings[place], correction) if correction else readings

    def _worst_first(self, place: int, correction: Correction | None) -> list[int]:
        """The places of a row's readings that have signals."""
        readings = self._corrected(place, correction)
        with_signals = [index for index, reading in enumerate(readings) if reading.signals is not None]
        return sorted(with_signals, key=lambda index: readings[index].odds or 0)

    def _points(self, place: int, is_good: bool, weight: float, so_far: Correction | None) -> list[_Point]:
        chosen = self._worst_first(place, so_far)[: PARTS if is_good or so_far is None else 1]
        readings, embedded = self._readings[place], self._embeddings[place]
        target = 1.0 if is_good else -1.0
        return [_Point(readings[index], embedded[index], target, weight / len(chosen)) for index in chosen]


def _readings(check: Question, row: Row, sensitive: Sequence[SensitiveRule], models: Models) -> list[Reading]:
    """What the judge reads in each turn of a row. Its models still recall most of what they just scored."""
    cases = (Mask(sensitive, turn.case).case for turn in row.turns())
    answerable = (case for case in cases if check.applies(case) and not check.unanswerable(case))
    return [one.reading for case in answerable for one in scoring.located_readings(None, check, case, models)]


def _odds_of(threshold: float) -> float:
    """The log-odds that a threshold stands for, which is where the labels' boundary is laid."""
    odds = np.linspace(-CERTAIN, CERTAIN, 801)
    return float(odds[np.argmin([abs(heads.score(each) - threshold) for each in odds])])


def _balanced(labels: Labels) -> Array:
    """Each row's weight, such that the two labels weigh the same and a row weighs 1 on average."""
    shares = labels.good / (labels.good.sum() or 1) + labels.bad / (labels.bad.sum() or 1)
    return np.asarray(shares * np.count_nonzero(shares) / 2)


def _fit(points: Sequence[_Point]) -> Correction:
    """Regress what the judge's own odds leave unexplained, in units in which a label is 1 or -1."""
    from sklearn.linear_model import Ridge

    own = np.array([bounded(point.reading.odds or 0) / CERTAIN for point in points])
    targets = np.array([point.target for point in points])
    names = dict.fromkeys(point.reading.head for point in points)
    scalers = {head: _Scaler([point for point in points if point.reading.head == head]) for head in names}
    blocks = [scaler.columns(points) for scaler in scalers.values()]
    weights = [point.weight for point in points]
    ridge = Ridge(PENALTY).fit(np.column_stack([own, *blocks]), targets - TRUST * own, weights)
    ends = np.cumsum([1, *(block.shape[1] for block in blocks)])
    by_head = {
        head: scaler.on_raw_signals(CERTAIN * ridge.coef_[start:end])
        for (head, scaler), start, end in zip(scalers.items(), ends, ends[1:], strict=False)
    }
    # A slope below 0 would turn the judge's surest failures into passes.
    slope = max(0.0, TRUST + float(ridge.coef_[0]))
    return Correction(bias=CERTAIN * float(ridge.intercept_), slope=slope, weights=by_head)


class _Scaler:
    """Centres one head's signals and embeddings, and scales each of the two to about unit length."""

    def __init__(self, points: Sequence[_Point]) -> None:
        self._head = points[0].reading.head
        signals = np.array([point.reading.signals for point in points], dtype=float)
        embedded = np.array([point.embedding for point in points], dtype=float)
        self._mean = np.hstack([signals.mean(axis=0), embedded.mean(axis=0)])
        self._scale = np.hstack([_scale_of(signals), _scale_of(embedded)])

    def columns(self, points: Sequence[_Point]) -> Array:
        """A line for each point. Those of other heads have zeros."""
        lines = np.zeros((len(points), len(self._mean)))
        for line, (reading, embedding, *_) in zip(lines, points, strict=True):
            if reading.head == self._head and reading.signals is not None:
                line[:] = (np.hstack([reading.signals, embedding]) - self._mean) / self._scale
        return lines

    def on_raw_signals(self, weights: Array) -> list[float]:
        raw = weights / self._scale
        return [float(f"{weight:.{DIGITS}g}") for weight in (*raw, -raw @ self._mean)]


def _scale_of(columns: Array) -> Array:
    # A signal that hardly varies in a few rows may vary much in new ones, so its spread has a floor.
    spread = columns.std(axis=0)
    return np.asarray((spread + np.median(spread) + 1e-3) * np.sqrt(len(spread)) / 2)
