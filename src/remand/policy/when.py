"""An action's condition, in the form that a file can hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

from remand.checks.base import valid_threshold
from remand.errors import Cause, ConfigError, unknown
from remand.values import items
from remand.verdict import Verdict

NotPassed = Literal["fail", "undecided"]
Unapproved = Literal["pending", "declined"]


@dataclass(frozen=True)
class When:
    """Every condition that is given must hold. An undecided verdict has no score, so it meets no bound."""

    cause: Cause | list[Cause] | None = None
    outcome: NotPassed | list[NotPassed] | None = None
    approval: Unapproved | list[Unapproved] | None = None
    min_score: float | None = None
    max_score: float | None = None

    def __post_init__(self) -> None:
        for name, choices in (("cause", Cause), ("outcome", NotPassed), ("approval", Unapproved)):
            for value in items(getattr(self, name)):
                if value not in get_args(choices):
                    raise unknown(name, value, get_args(choices))
        bounds = [valid_threshold(score) for score in (self.min_score, self.max_score) if score is not None]
        if not (self.cause or self.outcome or self.approval or bounds):
            raise ConfigError("`when` names no condition")

    def __call__(self, verdict: Verdict) -> bool:
        score = verdict.score
        return (
            (self.cause is None or verdict.cause in items(self.cause))
            and (self.outcome is None or verdict.outcome in items(self.outcome))
            and (self.approval is None or verdict.approval in items(self.approval))
            and (self.min_score is None or (score is not None and score >= self.min_score))
            and (self.max_score is None or (score is not None and score <= self.max_score))
        )
