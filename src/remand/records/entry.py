"""A verdict with what was done about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from time import time
from typing import Literal, NamedTuple, Protocol

from remand.case import Case
from remand.checks.base import Check, SensitiveRule
from remand.errors import RemandError
from remand.verdict import Verdict

ReplyEnding = Literal["passed", "repaired", "allowed", "blocked", "outage", "waiting", "error", "cancelled"]

CONVERSATION_TAG = "conversation"
TENANT_TAG = "tenant"

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"  # the variable that puts texts into spans

UNJUDGED = "unjudged"  # the outcome of a request that ended before it had a verdict

# The fields that hold no judged text. Each is a column of the log and an attribute of the span.
PLAIN_FIELDS = (
    "policy",
    "policy_name",
    "action",
    "ending",
    "approved",
    "approver",
    "run",
    "step",
    "turn",
    "blamed",
    "shadow_of",
    "would",
    "request",
    "error",
)


class Withheld(NamedTuple):
    """A text of the request that the model did not get as it was."""

    part: str  # input, context or history
    checks: tuple[str, ...]  # those that it did not pass
    whole: bool  # otherwise only spans of it were masked


@dataclass(slots=True)
class Entry:
    case: Case  # not masked
    verdict: Verdict
    policy: str  # the policy's version
    sensitive: tuple[SensitiveRule, ...] = ()  # the guard's own rules for what must be masked
    action: str | None = None  # an action's kind, "reject", or None where nothing was done
    run: str | None = None  # of a chain or an agent
    step: str | None = None  # of a chain
    blamed: str | None = None  # the step that brought in the fault
    time: float = field(default_factory=time)
    policy_name: str | None = None
    turn: int | None = None  # an agent's turn, or a step's place in its chain; from 1
    blame: str | None = None  # why that step was blamed, or why none could be
    shadow_of: str | None = None  # the id of the live verdict that a shadow policy's belongs to
    approved: bool | None = None  # the answer, where `Approve` asked
    approver: str | None = None  # the person who answered, or else the function that it asked
    ending: ReplyEnding | None = None  # on the last entry of a request
    may_wait: bool = True  # whether the recorder may slow the caller; never a monitor's or a shadow's
    request: str | None = None  # the id that the entries of one guarded request share
    # The next three are on a request's last entry too.
    delivered: str | None = None  # the text that the caller got; not masked
    withheld: tuple[Withheld, ...] = ()
    error: str | None = None  # the class of the exception that ended it
    quoted: tuple[SensitiveRule, ...] = ()  # finds what `Redact` masked on a judge's word
    store_text: bool = True  # whether the guard lets judged text be kept
    checks: tuple[Check, ...] = ()  # the guard's own, by which the log finds where each fault stands
    would: str | None = None  # what a shadow would do: admit an input, pass, block, or an action's kind
    started: float | None = None  # when the request began
    criteria: Mapping[str, str] = field(default_factory=dict)  # the owner's words, by the name of the check

    @property
    def outcome(self) -> str:
        is_cut_short = self.ending in ("waiting", "error", "cancelled")
        return UNJUDGED if is_cut_short and not self.verdict.findings else self.verdict.outcome

    @property
    def counts_as_verdict(self) -> bool:
        return counts_as_verdict(self.outcome, self.ending)


def counts_as_verdict(outcome: str, ending: str | None) -> bool:
    """False where there was no verdict, and for a paused request, whose verdict is logged when it resumes."""
    return outcome != UNJUDGED and ending != "waiting"


class VerdictsLost(RemandError):
    """Some verdicts did not reach the log."""


class Recorder(Protocol):
    def write(self, entry: Entry) -> None:
        """Take the entry without raising. It may keep the caller waiting only if `entry.may_wait`."""


class _NoLog:
    def write(self, entry: Entry) -> None:
        pass


# The `record` of a guard whose actions won't run, or that gets its log later, so that `Approve()` needs none.
NO_LOG: Recorder = _NoLog()
