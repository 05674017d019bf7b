"""Letting a judge start on the evidence while the output is still being written."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from remand.case import Case
from remand.checks.base import SensitiveRule
from remand.checks.masking import Mask
from remand.runtime.loop import start_thread


@runtime_checkable
class ReadsAhead(Protocol):
    """A judge whose verdict on `Grounded` comes sooner if it has read the evidence before."""

    def would_read_ahead(self, case: Case) -> bool:
        """Whether it is worth masking this case for `read_ahead`. It must be quick."""

    def read_ahead(self, case: Case) -> None: ...


def start_reading(judge: ReadsAhead, case: Case, sensitive: Sequence[SensitiveRule]) -> None:
    """Nothing waits for it. If it raises, the verdict meets the same fault, and reports it."""
    if judge.would_read_ahead(case):
        start_thread(lambda: judge.read_ahead(Mask(sensitive, case).apply(case)))
