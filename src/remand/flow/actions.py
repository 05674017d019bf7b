"""What `on_fail` can hold. Actions are data; `Flow` carries them out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, TypeGuard

from remand.case import Case
from remand.checks.base import Check
from remand.checks.identity import described_setting
from remand.errors import ConfigError, unknown
from remand.flow.effects import note_exists
from remand.flow.masking import MASK_CHECK
from remand.flow.redaction import DEFAULT_MASK
from remand.records.entry import Recorder
from remand.records.reporting import has_log
from remand.values import items
from remand.verdict import Verdict

DAY = 86_400
MAX_SECONDS = 365 * DAY


@dataclass(frozen=True, kw_only=True)
class Action:
    kind: ClassVar[str]  # its key in a policy file, and its name in the verdict log

    when: Callable[[Verdict], Any] | None = None
    checks: str | Sequence[str] | None = None  # it applies only if no other check is at fault

    def __post_init__(self) -> None:
        if self.when is not None and not callable(self.when):
            raise ConfigError(f"`when` must be a function of the verdict, not {self.when!r}")
        if self.checks is not None:
            object.__setattr__(self, "checks", _names(self.checks, "`checks` must name one or more checks"))

    def is_for(self, check: str) -> bool:
        return self.checks is None or check in self.checks

    def is_for_all_faults(self, verdict: Verdict) -> bool:
        """Whether its `checks` include each one that did not pass."""
        return all(self.is_for(finding.check) for finding in verdict.findings if finding.outcome != "pass")

    def fits(self, verdict: Verdict) -> bool:
        if not self.is_for_all_faults(verdict):
            return False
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
    """Mask the failing spans of the output, the input or a tool's result, then judge the result again.

    With `restore`, personal data and secrets on their way in get numbered placeholders, and the personal
    data is put back into the reply. A list of tools lets secrets back into the calls of those tools too.
    """

    kind = "redact"

    mask: str = DEFAULT_MASK
    _: KW_ONLY
    restore: bool | str | Sequence[str] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.mask, str):
            raise ConfigError(f"the mask must be text, not {self.mask!r}")
        if not isinstance(self.restore, bool):
            tools = _names(self.restore, "`restore` must be true, false or the names of tools")
            object.__setattr__(self, "restore", tools)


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
    """Ask a person. On a yes, exactly that output or call goes on.

    It asks `fn(case, verdict)` or, without one, through the verdict log. There the caller waits up to `wait`
    seconds for the answer, and the question stays open for `expires` seconds.
    """

    kind = "approve"

    fn: Callable[[Case, Verdict], Any] | None = None
    _: KW_ONLY
    wait: float = 0
    expires: float = DAY

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fn is not None and not callable(self.fn):
            raise ConfigError(f"Approve takes a function of the case and the verdict, not {self.fn!r}")
        for name, seconds in (("wait", self.wait), ("expires", self.expires)):
            if type(seconds) not in (int, float) or not 0 <= seconds <= MAX_SECONDS:
                raise ConfigError(f"`{name}` must be a number of seconds, up to a year, not {seconds!r}")
        if not self.expires:
            raise ConfigError("`expires` is 0, so nobody could answer in time")
        if self.fn is not None and (self.wait, self.expires) != (0, DAY):
            raise ConfigError("`wait` and `expires` are for an Approve with no function")


OnFail = Action | Sequence[Action] | None


def actions_from(on_fail: OnFail, *, in_chain: bool = False) -> tuple[Action, ...]:
    for action in items(on_fail):
        if not isinstance(action, Action):
            raise ConfigError(f"{action!r} is not an action; write one such as Retry(2) or Fallback(text)")
        if isinstance(action, Rewind | Restart) and not in_chain:
            raise ConfigError(f"{action.kind} works only on the steps of a Chain")
        if in_chain and restores(action):
            raise ConfigError("`restore` works on a Guard, and not on the steps of a Chain")
        if isinstance(action, Counted):
            note_exists("repeater")
    return tuple(items(on_fail))


def check_names(actions: Sequence[Action], checks: Sequence[Check]) -> None:
    """Raise if an action names a check that there is not. It would silently never apply."""
    known = [*(check.name for check in checks), MASK_CHECK]
    for action in actions:
        if isinstance(action, Recheck):
            theirs = [check.name for check in action.guard.checker.checks]
            known += [*theirs, *(f"recheck_{name}" for name in theirs)]
    for action in actions:
        for name in items(action.checks):
            if name not in known:
                raise unknown(f"check in `checks` of {action.kind}", name, known)


def reads_reasons(actions: Sequence[Action], taken: Mapping[int, int]) -> bool:
    """False if a failure would go straight to a fixed fallback. `taken` counts each action, by its index."""
    for index, action in enumerate(actions):
        if not (isinstance(action, Counted) and taken.get(index, 0) >= action.n):
            is_unconditional = action.when is None and action.checks is None
            return not (isinstance(action, Fallback) and is_unconditional and not callable(action.value))
    return True  # `Rejected` has the verdict


def restores(action: Action) -> TypeGuard[Redact]:
    return isinstance(action, Redact) and bool(action.restore)


def asks_through_log(action: Action) -> bool:
    return isinstance(action, Approve) and action.fn is None


def require_log(actions: Sequence[Action], recorder: Recorder | None) -> None:
    if any(map(asks_through_log, actions)) and not has_log(recorder):
        raise ConfigError("approve asks through the verdict log; set `record`, such as sqlite:///verdicts.db")


def _names(given: Any, demand: str) -> tuple[str, ...]:
    names = tuple(sorted(given, key=repr) if isinstance(given, set | frozenset) else items(given))
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ConfigError(f"{demand}, not {given!r}")
    return names


def enforcement(actions: Sequence[Action]) -> str:
    """The actions as a text that changes whenever they do. Empty for none."""
    return "".join(ascii(action.settings()) for action in actions)
