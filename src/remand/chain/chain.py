"""A chain of steps, each judged before its output is built upon."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, overload

from remand.chain.blame import Blame, DidNotCauseTheFault, blame_steps
from remand.chain.runner import Runner
from remand.chain.steps import ChainRun, Settings, Step, check_names_in_actions, shared_masking
from remand.checks.base import DEFAULT_THRESHOLD, Check, valid_threshold
from remand.checks.criteria import Grounded
from remand.errors import ConfigError, unknown
from remand.flow.actions import OnFail, Rewind, actions_from, enforcement
from remand.flow.checker import Checker, valid_timeout
from remand.flow.effects import note_exists
from remand.flow.functions import Function
from remand.judges.cascade import as_judge
from remand.judges.names import JudgeLike
from remand.records.entry import Recorder
from remand.records.reporting import recorder_for
from remand.runtime import loop

MAX_STEPS = 2000


class Chain:
    """Steps that name each other in their parameters. `on_fail` is for checked steps that give none."""

    def __init__(
        self,
        judge: JudgeLike = "local",
        *,
        threshold: float = DEFAULT_THRESHOLD,
        timeout: float = 30,
        on_fail: OnFail = None,
        record: str | Recorder | None = None,
        store_text: bool = True,
        explain: bool = False,
        name: str | None = None,
    ) -> None:
        self._judge = judge if judge == "local" else as_judge(judge)  # rules alone don't need `local`
        self._threshold = valid_threshold(threshold)
        self._timeout = valid_timeout(timeout)
        self._on_fail = actions_from(on_fail, in_chain=True)
        self._recorder = recorder_for(record, store_text)
        self._store_text = store_text
        self._explain = explain
        self._name = name
        self._steps: dict[str, Step] = {}

    @overload
    def step(self, function: Function, /, **settings: Any) -> Function: ...
    @overload
    def step(self, /, **settings: Any) -> Callable[[Function], Function]: ...
    def step(  # type: ignore[misc]
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        checks: str | Check | Iterable[str | Check] = (),
        on_fail: OnFail = None,
        pure: bool = False,
        source: bool | None = None,
        name: str | None = None,
    ) -> Any:
        """Add a sync or async function as a step.

        `pure` says that it has no side effects. `source` says whether it fetches facts or makes claims.
        """
        settings = self.step_settings(checks=checks, on_fail=on_fail, pure=pure, source=source)

        def add(function: Callable[..., Any]) -> Callable[..., Any]:
            step = Step(name or function.__name__, function, settings)
            if step.name in self._steps or step.name == "feedback":
                raise ConfigError(f"the step name {step.name!r} is taken; give another with name=")
            if len(self._steps) == MAX_STEPS:
                raise ConfigError(f"a chain may have {MAX_STEPS} steps")
            self._steps[step.name] = step
            return function

        return add if function is None else add(function)

    def step_settings(
        self,
        *,
        checks: str | Check | Iterable[str | Check] = (),
        on_fail: OnFail = None,
        pure: bool = False,
        source: bool | None = None,
    ) -> Settings:
        """The settings of one step, with this chain's judge and log."""
        if not isinstance(source, bool | None):
            raise ConfigError(f"source must be True or False, not {source!r}")
        actions = self._on_fail if on_fail is None else actions_from(on_fail, in_chain=True)
        checker = Checker(
            checks,
            self._judge,
            self._threshold,
            self._timeout,
            self._recorder,
            explain=self._explain,
            store_text=self._store_text,
            policy_name=self._name,
            enforcement=enforcement(actions),
        )
        if pure:  # it may start early, and then run again
            note_exists("repeater")
        if checker.checks and not checker.judge and any(isinstance(action, Rewind) for action in actions):
            checker.judge = as_judge(self._judge)
        return Settings(checker, actions, pure, source)

    def blame(self, steps: Iterable[tuple[str, Any]]) -> Blame:
        """Find the earliest of these `(name, output)` pairs whose claim its sources don't support.

        The first is a source, and so is `Case(text, context=text)`.
        Raises `JudgeError` if a step can't be judged.
        """
        return loop.run(self.ablame(steps))

    async def ablame(self, steps: Iterable[tuple[str, Any]]) -> Blame:
        """`blame`, for async code."""
        masking = shared_masking(step.settings for step in self._steps.values())
        return await blame_steps(self._grounding, masking, steps)

    @cached_property
    def _grounding(self) -> Checker:
        return self.step_settings(checks=Grounded(), on_fail=[]).checker

    def warm(self) -> None:
        """Load models and rules now, and not in the first run."""
        for step in self._steps.values():
            checker = step.settings.checker
            rewinds = any(isinstance(action, Rewind) for action in step.settings.actions)
            checker.warm([*checker.checks, *([DidNotCauseTheFault()] if rewinds else [])])

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until every verdict is in the log. False if that fell short."""
        flush = getattr(self._recorder, "flush", None)
        return flush is None or bool(flush(timeout))

    def run(self, /, **arguments: Any) -> ChainRun:
        """Run every step. Raises `Rejected`, with `.run`, if one fails and no action is left."""
        return loop.run(self.arun(**arguments))

    async def arun(self, /, **arguments: Any) -> ChainRun:
        """`run`, for async code."""
        return await Runner(self._in_order(arguments), arguments, last=next(reversed(self._steps))).run()

    def _in_order(self, arguments: dict[str, Any]) -> list[Step]:
        """The steps, each after those that it needs. Every mistake in the wiring is found here."""
        if not self._steps:
            raise ConfigError("the chain has no steps")
        if reserved := arguments.keys() & {"feedback", *self._steps}:
            raise ConfigError(
                f"{min(reserved)!r} can't be an argument of run: it is reserved, or names a step"
            )
        check_names_in_actions([step.settings for step in self._steps.values()])
        known = {**self._steps, **arguments}
        for step in self._steps.values():
            _check_parameters(step, known)
        needs = {name: [p for p in step.parameters if p in self._steps] for name, step in self._steps.items()}
        try:
            return [self._steps[name] for name in TopologicalSorter(needs).static_order()]
        except CycleError as error:
            raise ConfigError(f"the steps form a cycle: {' -> '.join(error.args[1])}") from None


def _check_parameters(step: Step, known: Collection[str]) -> None:
    for name, parameter in step.parameters.items():
        is_required = name != "feedback" and parameter.default is inspect.Parameter.empty
        if is_required and name not in known:
            others = [other for other in known if other != step.name]
            nearest = unknown("parameter", name, others or [name])
            raise ConfigError(f"step {step.name!r} needs a step or an argument of run: {nearest}")
