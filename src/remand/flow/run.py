"""The record of one guarded call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from remand.records.entry import ReplyEnding
from remand.verdict import Usage, Verdict

Ending = Literal["pass", "allow", "approve", "fallback", "watch"]


@dataclass(slots=True)
class Attempt:
    """An output, its verdict (None if it had no checks) and the action that followed."""

    output: Any
    verdict: Verdict | None
    action: str | None = None
    approved: bool | None = None  # the answer, where `Approve` asked


@dataclass(slots=True)
class Run:
    """What a guarded call gave, and how it got there."""

    output: Any = None
    attempts: list[Attempt] = field(default_factory=list)
    ending: Ending | None = None
    tool_calls: Sequence[Mapping[str, Any]] = ()  # those that came with the output; none with a fallback

    @property
    def verdict(self) -> Verdict | None:
        return self.attempts[-1].verdict if self.attempts else None

    @property
    def usage(self) -> Usage:
        return sum((a.verdict.usage for a in self.attempts if a.verdict is not None), Usage())


def reply_ending(verdict: Verdict) -> ReplyEnding:
    """How a reply ends where its verdict is the last word."""
    if verdict:
        return "passed"
    if verdict.approval == "pending":
        return "waiting"
    return "outage" if verdict.cause == "outage" else "blocked"
