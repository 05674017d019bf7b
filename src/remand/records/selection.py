"""Which verdicts of the log a command reads."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A verdict must meet all that is given. A time without a zone is local."""

    since: datetime | None = None
    until: datetime | None = None
    tags: tuple[str, ...] = ()  # each as "key:value"
    outcomes: tuple[str, ...] = ()  # any of these
    policy: str | None = None  # its name; "" for the guards that have none

    def __bool__(self) -> bool:
        return self != Selection()

    def __str__(self) -> str:
        """What follows "the verdicts" in a sentence."""
        parts = []
        if self.policy is not None:
            parts.append(f"of the policy {self.policy}" if self.policy else "of guards with no name")
        if self.tags:
            parts.append(f"tagged {' and '.join(self.tags)}")
        if self.outcomes:
            parts.append(f"with the outcome {' or '.join(self.outcomes)}")
        for word, moment in (("since", self.since), ("before", self.until)):
            if moment:
                parts.append(f"{word} {moment.astimezone():%Y-%m-%d %H:%M %Z}")
        return ", ".join(parts)
