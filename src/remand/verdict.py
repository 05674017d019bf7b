"""What judging gives back."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from remand.errors import Cause, Fault, RemandError

Outcome = Literal["pass", "fail", "undecided"]
Approval = Literal["pending", "declined"]

_APPROVAL_NOTES = {
    "pending": "It is waiting for a person's approval. Say so, and ask for exactly the same again later.",
    "declined": "A person has declined it.",
}


class Span(NamedTuple):
    """Character offsets into the output; `end` is exclusive."""

    start: int
    end: int


def format_cost(cost: float | None) -> str:
    """US dollars, with as many decimals as a small amount needs."""
    if cost is None:
        return "price unknown"
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.{4 if cost >= 0.001 else 6}f}"


@dataclass(frozen=True, slots=True)
class Usage:
    """Answered calls and their tokens. `cost_usd` is None once any price is unknown."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    cached_tokens: int = 0  # the part of the input that the vendor read from its prompt cache

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost_usd is None or other.cost_usd is None else self.cost_usd + other.cost_usd,
            self.cached_tokens + other.cached_tokens,
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "calls": self.calls,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cost_usd": self.cost_usd,
            **({"cached_tokens": self.cached_tokens} if self.cached_tokens else {}),
        }


@dataclass(frozen=True, slots=True)
class Finding:
    """One check's result. Build it with `Check.finding` or `Check.undecided`."""

    check: str
    score: int | None
    threshold: float
    justification: str
    judge: str
    spans: tuple[Span, ...] = ()
    cause: Cause | None = None
    fault: Fault | None = field(default=None, repr=False, compare=False)
    # It failed on one part while another went unread, so a lower threshold would not make it a pass.
    partial: bool = field(default=False, repr=False, compare=False)

    @property
    def outcome(self) -> Outcome:
        if self.score is None:
            return "undecided"
        return "pass" if self.score >= self.threshold else "fail"

    def to_dict(self) -> dict[str, Any]:
        return {
            "check": self.check,
            "outcome": self.outcome,
            "score": self.score,
            "threshold": self.threshold,
            "justification": self.justification,
            "judge": self.judge,
            "spans": [span._asdict() for span in self.spans],
            "cause": self.cause,
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Finding:
        fields = {key: value for key, value in data.items() if key != "outcome"}
        fields["spans"] = tuple(Span(**span) for span in data["spans"])
        return cls(**fields)


# `Allow(when=lambda v: v.cause == "outage")` must not excuse another cause, so outage ranks last.
_CAUSES: tuple[Cause, ...] = ("config", "unreadable", "unsupported", "unsure", "outage")


@dataclass(frozen=True, slots=True)
class Verdict:
    """The findings on one case, and what they add up to. Truthy only on a pass."""

    findings: tuple[Finding, ...]
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    id: str = field(default_factory=lambda: os.urandom(16).hex())
    throttled: bool = field(default=False, repr=False)  # a vendor asked us to slow down
    tags: Mapping[str, str] = field(default_factory=dict, hash=False)
    approval: Approval | None = None  # where `Approve()` has asked through the log, and got no yes

    @property
    def deciding(self) -> list[Finding]:
        """The findings behind the outcome: the failed ones, else the undecided, else all; worst first."""
        failed = [f for f in self.findings if f.outcome == "fail"]
        undecided = [f for f in self.findings if f.score is None]
        return sorted(failed or undecided or self.findings, key=lambda f: f.score or 0)

    @property
    def outcome(self) -> Outcome:
        outcomes = {f.outcome for f in self.findings}
        if "fail" in outcomes:
            return "fail"
        return "undecided" if "undecided" in outcomes else "pass"

    @property
    def score(self) -> int | None:
        return self.deciding[0].score if self.findings else 100

    @property
    def cause(self) -> Cause | None:
        causes = {f.cause for f in self.deciding}
        return next((cause for cause in _CAUSES if cause in causes), None)

    @property
    def justification(self) -> str:
        """Why it did not pass or, on a pass, the reason for the lowest score."""
        if not self.findings:
            return "No check had anything to read."
        deciding = self.deciding[:1] if self else self.deciding
        reasons = list(dict.fromkeys(f.justification for f in deciding))
        if self.approval:
            reasons.append(_APPROVAL_NOTES[self.approval])
        return " ".join(reasons)

    def __bool__(self) -> bool:
        return self.outcome == "pass"

    def __str__(self) -> str:
        """The outcome and the scores, with none of the judged text."""
        shown = ", ".join(f"{f.check} {f.cause or f.score}" for f in self.deciding)
        outcome = f"{self.outcome} ({shown})" if shown else self.outcome
        return f"{outcome}, approval {self.approval}" if self.approval else outcome

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "outcome": self.outcome,
            "score": self.score,
            "cause": self.cause,
            "justification": self.justification,
            "findings": [f.to_dict() for f in self.findings],
            "usage": self.usage.to_dict(),
            "seconds": round(self.seconds, 6),
            **({"tags": dict(self.tags)} if self.tags else {}),
            **({"approval": self.approval} if self.approval else {}),
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Verdict:
        findings = tuple(Finding.from_dict(f) for f in data["findings"])
        usage, tags, approval = Usage(**data["usage"]), data.get("tags") or {}, data.get("approval")
        return cls(findings, usage, data["seconds"], data["id"], tags=tags, approval=approval)


class Rejected(RemandError):
    """The output did not pass and no action was left. The message holds none of the rejected text."""

    def __init__(self, verdict: Verdict, run: Any = None) -> None:
        super().__init__(verdict)
        self.verdict = verdict
        self.run = run  # the attempts so far: of the chain, or of the protected function

    def __str__(self) -> str:
        # A chain's notes are our own sentences, such as why it could not go back.
        return "; ".join([f"rejected: {self.verdict}", *getattr(self.run, "notes", ())])

    def __repr__(self) -> str:
        return f"Rejected({self.verdict})"
