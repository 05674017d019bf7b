"""The time that one verdict may take, and what it has spent."""

from __future__ import annotations

import time

from remand.verdict import Usage


class Budget:
    """Shared by every judge, service and retry that works on one verdict.

    `request` is the same object for all the verdicts of one request, which a circuit breaker counts once.
    """

    __slots__ = ("_parent", "deadline", "request", "throttled", "usage")

    def __init__(self, seconds: float, parent: Budget | None = None, *, request: object = None) -> None:
        self.deadline = time.monotonic() + seconds
        self.request: object = parent.request if parent else request or object()
        self.usage = Usage()
        self.throttled = False
        self._parent = parent

    @property
    def remaining(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def share(self, fraction: float) -> Budget:
        """A part of the time that is left. What it spends counts here too."""
        return Budget(self.remaining * fraction, self)

    def spend(self, usage: Usage) -> None:
        self.usage += usage
        if self._parent:
            self._parent.spend(usage)

    def note_throttling(self) -> None:
        self.throttled = True
        if self._parent:
            self._parent.note_throttling()
