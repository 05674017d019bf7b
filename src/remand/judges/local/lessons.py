"""Correcting the embedded judge's readings by a lesson. The chat model does not run again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from remand.judges.evidence.statements import shortened
from remand.judges.lessons import Correction
from remand.judges.local.heads import CERTAIN, Reading
from remand.judges.local.models import Array, Models

EMBEDDED = 400  # characters of a part; the embedder takes that many in any script


def bounded(odds: float) -> float:
    """The judge's own log-odds as a correction takes them, so that no sure reading is out of its reach."""
    return max(-CERTAIN, min(CERTAIN, odds))


def embeddings(readings: Sequence[Reading], models: Models) -> Array:
    """Of each reading's part. Its signals tell how it bears on the check, but little of its subject."""
    parts = (one.part.text if one.part and one.signals is not None else "" for one in readings)
    return models.embed([shortened(text, EMBEDDED) for text in parts])


def corrected(readings: Sequence[Reading], embedded: Array, correction: Correction) -> list[Reading]:
    """A reading stays as it is if no model gave it, or if the labels held none of its head."""
    by_head = {head: np.array(weights) for head, weights in correction.weights.items()}
    found = []
    for reading, embedding in zip(readings, embedded, strict=True):
        weights = by_head.get(reading.head, np.empty(0))
        signals = np.empty(0) if reading.signals is None else np.hstack([reading.signals, embedding, 1])
        if reading.odds is None or not len(signals) or len(weights) != len(signals):
            found.append(reading)
            continue
        odds = correction.bias + correction.slope * bounded(reading.odds) + float(signals @ weights)
        found.append(replace(reading, odds=odds))
    return found
