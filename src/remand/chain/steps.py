"""A chain's steps, and the record of a run."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from remand.errors import ConfigError
from remand.flow.actions import Action, Restart, Rewind, check_names
from remand.flow.checker import Checker
from remand.flow.functions import is_async
from remand.flow.masking import Masking
from remand.flow.run import Attempt, Run
from remand.runtime.loop import in_thread
from remand.verdict import Usage, format_cost


@dataclass(frozen=True)
class Settings:
    """How a step, or a graph's node, is guarded."""

    checker: Checker
    actions: tuple[Action, ...]
    pure: bool
    source: bool | None

    @property
    def goes_back(self) -> bool:
        """Whether a failure here may redo earlier steps."""
        return bool(self.checker.checks) and any(isinstance(each, Rewind | Restart) for each in self.actions)


def check_names_in_actions(steps: Collection[Settings]) -> None:
    """Steps may share their actions, so an action may name a check of any step."""
    check_names(
        [action for step in steps for action in step.actions],
        [check for step in steps for check in step.checker.checks],
    )


def shared_masking(steps: Iterable[Settings]) -> Masking:
    """The masking of one run. What any step masks is masked at every step."""
    return Masking(tuple(dict.fromkeys(rule for step in steps for rule in step.checker.sensitive)))


@dataclass
class Step:
    name: str
    function: Callable[..., Any]
    settings: Settings

    def __post_init__(self) -> None:
        self.parameters = inspect.signature(self.function).parameters
        for name, parameter in self.parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ConfigError(
                    f"step {self.name!r} is called with names, so it can't have {name!r} that way"
                )

    async def call(self, values: Mapping[str, Any], feedback: str | None) -> Any:
        arguments = {name: values[name] for name in self.parameters if name in values}
        parameter = self.parameters.get("feedback")
        if parameter and (feedback or parameter.default is parameter.empty):
            arguments["feedback"] = feedback
        if is_async(self.function):
            return await self.function(**arguments)
        return await in_thread(self.function, **arguments)


@dataclass(slots=True)
class StepRun(Run):
    """`calls` also counts those thrown away because their input failed; they are not attempts."""

    calls: int = 0
    seconds: float = 0.0
    thrown_away: Usage = field(default_factory=Usage)


@dataclass
class ChainRun:
    """What a chain did. `blamed` names the step that each rewind went back to.

    `notes` say why a rewind gave way, and which step may need `source=True`. They hold no judged text.
    """

    steps: dict[str, StepRun]
    output: Any = None
    blamed: list[str] = field(default_factory=list)
    seconds: float = 0.0
    id: str = field(default_factory=lambda: os.urandom(16).hex())
    notes: list[str] = field(default_factory=list)

    @property
    def usage(self) -> Usage:
        """What judging cost; the steps' own calls to models are not seen."""
        return sum((step.usage + step.thrown_away for step in self.steps.values()), Usage())

    def __str__(self) -> str:
        width = max(map(len, ["step", *self.steps]))
        lines = [f"{'step':<{width}}  calls  seconds  attempts"]
        for name, step in self.steps.items():
            attempts = map(_summary, step.attempts)
            mark = "  [blamed]" if name in self.blamed else ""
            lines.append(
                f"{name:<{width}}  {step.calls:>5}  {step.seconds:>7.2f}  {'; '.join(attempts) or '-'}{mark}"
            )
        usage = self.usage
        cost = format_cost(usage.cost_usd)
        return "\n".join([*lines, *self.notes, f"{self.seconds:.2f} s, {usage.calls} judge calls, {cost}"])


def _summary(attempt: Attempt) -> str:
    verdict = "unchecked" if attempt.verdict is None else str(attempt.verdict)
    return f"{verdict} -> {attempt.action}" if attempt.action else verdict
