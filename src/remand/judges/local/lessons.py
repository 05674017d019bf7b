"""Correcting the embedded judge's readings by a lesson. It reuses their signals, so no model runs again."""

from __future__ import annotations

from dataclasses import replace

from remand.judges.lessons import Correction
from remand.judges.local.heads import CERTAIN, Reading


def bounded(odds: float) -> float:
    """The judge's own log-odds as a correction takes them, so that no sure reading is out of its reach."""
    return max(-CERTAIN, min(CERTAIN, odds))


def corrected(reading: Reading, correction: Correction) -> Reading:
    """A reading that no model gave, such as the lookup's, stays as it is."""
    if reading.odds is None or reading.signals is None:
        return reading
    odds = correction.bias + correction.slope * bounded(reading.odds)
    weights = correction.weights.get(reading.head)
    if weights is None or len(weights) != len(reading.signals) + 1:
        return reading  # the labels held no such reading
    return replace(reading, odds=odds + float(reading.signals @ weights[:-1]) + weights[-1])
