"""An output on its way through the actions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from remand.case import Case
from remand.checks.base import Check
from remand.verdict import Approval, Verdict


class Answer(NamedTuple):
    """What a person said of a draft."""

    approved: bool | None  # None while nobody has answered
    by: str | None
    standing: Approval | None = None  # in the queue, unless it was approved


@dataclass(slots=True)
class Draft:
    """An output with its latest verdict; or, before there is an output, the input and the context."""

    case: Case
    checks: Sequence[Check]
    verdict: Verdict
    is_input: bool = False
    is_about_history: bool = False  # the verdict is on the user's earlier messages
    is_preview: bool = False  # the case holds only the latest sentences of a stream
    tried: frozenset[int] = frozenset()  # the actions that an output gets only once, by index
    redacted: bool = False
    approved: bool | None = None
    approver: str | None = None

    def skipped(self) -> list[Check]:
        """The checks that were not asked, because a rule had failed."""
        answered = {finding.check for finding in self.verdict.findings}
        return [check for check in self.checks if check.name not in answered and check.applies(self.case)]
