"""What `on_fail` can hold. Actions are data; `Flow` carries them out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from remand.case import Case
from remand.checks.identity import described_setting
from remand.errors import ConfigError
from remand.flow.effects import note_exists
from remand.flow.redaction import DEFAULT_MASK
from remand.values import items
from remand.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class Action:
    kind: ClassVar[str]  # its key in a policy file, and its name in the verdict log

    when: Callable[[Verdict], Any] | None = None

    def __post_init__(self) -> None:
        if self.when is not None and not callable(self.when):
            raise ConfigError(f"`when` must be a function of the verdict, not {self.when!r}")

    def fits(self, verdict: Verdict) -> bool:
        answer = self.when is None or self.when(verdict)
        if inspect.iscoroutine(answer):  # always true, whatever it would say
            answer.close()
            raise ConfigError("`when` must be a plain function, not an async one")
        return bool(answer)

    def settings(self) -> Any:
        """What tells it from another action, in every process."""
        return self.kind, described_setting(self)


@dataclass(frozen=True)
class Counted(Action):
    """An action that is taken at most `n` times in one call or run."""

    n: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if type(self.n) is not int or self.n < 0:
            raise ConfigError(f"{self.kind} needs a whole number of times, not {self.n!r}")


class Retry(Counted):
    """Call the function again with the reasons as `feedback`; after `undecided`, ask the judge again."""

    kind = "retry"


class Rewind(Counted):
    """In a chain: redo the step that brought in the fault, and what depends on it."""

    kind = "rewind"


class Restart(Counted):
    """In a chain: redo every step."""

    kind = "restart"


@dataclass(frozen=True)
class Redact(Action):
    """Mask the failing spans of the output, the input or a tool's result, then judge the result again."""

    kind = "redact"

    mask: str = DEFAULT_MASK

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.mask, str):
            raise ConfigError(f"the mask must be text, not {self.mask!r}")


@dataclass(frozen=True)
class Recheck(Action):
    """Another guard's judge decides the criteria that did not pass; its own checks must pass too."""

    kind = "recheck"

    guard: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        if getattr(getattr(self.guard, "checker", None), "judge", None) is None:
            raise ConfigError("Recheck needs a Guard that has a judge")

    def settings(self) -> Any:
        return super().settings(), self.guard.checker.fingerprint


@dataclass(frozen=True)
class Fallback(Action):
    """Return this value instead, or what this function makes of the verdict."""

    kind = "fallback"

    value: Any


class Allow(Action):
    """Let the output through on purpose."""

    kind = "allow"


@dataclass(frozen=True)
class Approve(Action):
    """Ask `fn(case, verdict)` once. If it returns True, exactly that output or call goes on."""

    kind = "approve"

    fn: Callable[[Case, Verdict], Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.fn):
            raise ConfigError(f"Approve needs a function of the case and the verdict, not {self.fn!r}")

    @property
    def approver(self) -> str:
        """Who was asked, for the verdict log."""
        return str(getattr(self.fn, "__qualname__", type(self.fn).__qualname__))


OnFail = Action | Sequence[Action] | None


def actions_from(on_fail: OnFail, *, in_chain: bool = False) -> tuple[Action, ...]:
    for action in items(on_fail):
        if not isinstance(action, Action):
            raise ConfigError(f"{action!r} is not an action; write one such as Retry(2) or Fallback(text)")
        if isinstance(action, Rewind | Restart) and not in_chain:
            raise ConfigError(f"{action.kind} works only on the steps of a Chain")
        if isinstance(action, Counted):
            note_exists("repeater")
    return tuple(items(on_fail))


def enforcement(actions: Sequence[Action]) -> str:
    """The actions as a text that changes whenever they do. Empty for none."""
    return "".join(ascii(action.settings()) for action in actions)
