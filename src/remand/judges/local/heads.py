"""From the models' signals to the log-odds of a pass. benchmarks/fit_embedded.py fits the weights.

A head is a linear function of some signals: an embedding, the chat model's hidden state, a few counts.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from remand.errors import Cause
from remand.judges.evidence.statements import Statement
from remand.judges.local.models import Array

WEIGHTS = Path(__file__).with_name("weights.npz")
CERTAIN = 4.0  # the log-odds of what needs no model


@dataclass(frozen=True)
class Reading:
    """What one part of a text comes to. `odds` is None where it can't be judged.

    `fault` says what is wrong, should it fail. It continues a quotation of `part`, if there is one.
    """

    odds: float | None
    fault: str
    part: Statement | None = None
    cause: Cause = "unsupported"  # why there are no odds
    head: str = ""  # with `signals`, what fitting and lessons need
    signals: Array | None = field(default=None, repr=False, compare=False)

    def shifted(self, by: float) -> Reading:
        return self if self.odds is None else replace(self, odds=self.odds + by)


@functools.cache
def weights() -> dict[str, Array]:
    with np.load(WEIGHTS) as heads:
        return dict(heads)


def fitted_on(head: str) -> str:
    """The digest of the prompts that the head was fitted on."""
    return str(weights()[f"{head}.digest"])


def weigh(head: str, signals: Array) -> Any:
    """The log-odds for a row of signals, or for each of several rows."""
    return signals @ weights()[head][:-1] + weights()[head][-1]


def reading(head: str, signals: Any, fault: str, part: Statement | None = None) -> Reading:
    row = np.hstack(signals).astype(np.float32)
    return Reading(float(weigh(head, row)), fault, part, head=head, signals=row)


def score(odds: float) -> int:
    """Even odds give 70, the default threshold."""
    bounded = max(-20.0, min(20.0, odds))
    return int(100 / (1 + 30 / 70 * math.exp(-bounded)) + 1e-9)
