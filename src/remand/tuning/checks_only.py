"""A policy's checks without its judge, which may be neither installed nor reachable."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from remand.budget import Budget
from remand.case import Case
from remand.checks.base import Question
from remand.errors import JudgeError
from remand.verdict import Finding


class _AbsentJudge:
    def __init__(self, name: str) -> None:
        self.name = name

    async def judge(self, case: Case, checks: Sequence[Question], budget: Budget) -> list[Finding]:
        raise JudgeError("config", "This guard was built without its judge.")


def checks_only(judge_name: str = "none") -> dict[str, Any]:
    """Overrides for a policy, so that nothing but its checks is built."""
    return {"judge": _AbsentJudge(judge_name), **dict.fromkeys(("on_fail", "record", "shadow", "lessons"))}
