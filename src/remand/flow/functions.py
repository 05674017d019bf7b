"""Guarding the user's own functions: what they return, or what they are called with."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, Protocol, TypeVar

from remand.case import EVIDENCE, Case
from remand.checks.base import Check
from remand.errors import ConfigError
from remand.flow.actions import Action, restores
from remand.flow.base import BaseGuard
from remand.flow.blocked_calls import settle_call
from remand.flow.caller import PlainCaller, ToolCaller
from remand.flow.effects import enclosing_scope, note_exists, note_side_effect, stop_if_too_early
from remand.flow.masking import Masking
from remand.flow.monitor import Watcher
from remand.flow.placeholders import Placeholders
from remand.flow.redaction import Redactions
from remand.flow.run import Run
from remand.flow.structures import changed_within
from remand.messages import ToolCall
from remand.runtime.loop import Wait, awaiting, blocking, drive

Function = TypeVar("Function", bound=Callable[..., Any])


class GuardedFunction(Protocol):
    """What `protect` gives. For an async function, both the call and `run` are awaited."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """The call's `Run`, with `.output` and `.attempts`."""


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def case_of(returned: Any, evidence: Case) -> Case:
    """A function's result with the evidence of its call. A returned `Case` brings its own first."""
    if not isinstance(returned, Case):
        return evidence.replace(output=returned)
    own = returned.replace(
        input=evidence.input if returned.input is None else returned.input,
        history=returned.messages or evidence.messages,
        instructions=returned.instructions or evidence.instructions,
        tool_specs=returned.tool_specs or evidence.tool_specs,
        reference=evidence.reference if returned.reference is None else returned.reference,
        history_known=returned.history_known and evidence.history_known,
    ).with_asides(dict.fromkeys([*returned.asides, *evidence.asides]))
    if returned.context is None:
        return own.replace(context=evidence.context)
    return own.with_context(evidence.context)


def _without_self(arguments: dict[str, Any]) -> dict[str, Any]:
    """Less a method's instance or class. Anywhere else, `cls` is an argument like any other."""
    first, value = next(iter(arguments.items()), ("", None))
    bound = first == "self" or (first == "cls" and isinstance(value, type))
    return dict(list(arguments.items())[1:]) if bound else arguments


class Guarded:
    """A function under a guard. `given` holds fields of its case, such as the input: values or functions."""

    def __init__(
        self, function: Callable[..., Any], guard: BaseGuard, on_fail: Sequence[Action] | None, **given: Any
    ) -> None:
        if not callable(function):
            raise ConfigError(f"a guard decorates a function, not {function!r}; give settings by name")
        self.function = function
        self.is_async = is_async(function)
        self.guard = guard
        self.on_fail = on_fail
        self.given = {field: value for field, value in given.items() if value is not None}
        self.signature = self.visible = inspect.signature(function)

    async def run(
        self, wait: Wait, args: tuple[Any, ...], kwargs: dict[str, Any], *, shows_reasons: bool = True
    ) -> Run:
        raise NotImplementedError

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = self.visible.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    async def evidence(self, base: Case, wait: Wait, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Case:
        fields = {}
        for field, given in self.given.items():
            value = given(*args, **kwargs) if callable(given) else given
            fields[field] = await wait(value) if inspect.iscoroutine(value) else value
        return base.replace(**fields) if fields else base

    def decorated(self) -> Any:
        """A real function, sync or async as the original, so that frameworks can inspect it."""

        def run_sync(*args: Any, **kwargs: Any) -> Run:
            return drive(self.run(blocking, args, kwargs))

        async def run_async(*args: Any, **kwargs: Any) -> Run:
            return await self.run(awaiting, args, kwargs)

        def call_sync(*args: Any, **kwargs: Any) -> Any:
            return drive(self.run(blocking, args, kwargs, shows_reasons=False)).output

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return (await self.run(awaiting, args, kwargs, shows_reasons=False)).output

        call: Any = functools.update_wrapper(call_async if self.is_async else call_sync, self.function)
        call.run = run_async if self.is_async else run_sync
        call.__signature__ = self.visible
        hidden = self.signature.parameters.keys() - self.visible.parameters.keys()
        call.__annotations__ = {
            key: value for key, value in call.__annotations__.items() if key not in hidden
        }
        return _Method(call) if next(iter(self.visible.parameters), None) == "self" else call


class _Method:
    """Stands in for a function, and binds `.run` to the instance too, as a function's attribute is not."""

    def __init__(self, call: Any) -> None:
        functools.update_wrapper(self, call)
        self._call = call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self._call
        own: Any = _Method(self._call)
        own.run = MethodType(self._call.run, instance)
        return MethodType(own, instance)


class Protected(Guarded):
    """Its result is judged, and the actions decide what the caller gets."""

    def __init__(
        self, function: Callable[..., Any], guard: BaseGuard, on_fail: Sequence[Action] | None, **given: Any
    ) -> None:
        super().__init__(function, guard, on_fail, **given)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"{function.__name__} is a generator; pass what it yields to guard.stream")
        parameters = self.signature.parameters
        self.visible = self.signature.replace(
            parameters=[p for p in parameters.values() if p.name != "feedback"]
        )

    async def run(
        self, wait: Wait, args: tuple[Any, ...], kwargs: dict[str, Any], *, shows_reasons: bool = True
    ) -> Run:
        self.arguments(args, kwargs)  # a wrong call is the caller's error, whatever the guard does
        with self.guard.recording_errors():
            call = _Invocation(await self.evidence_of_call(wait, args, kwargs), self, wait, args, kwargs)
        masking = _enclosing_masking()
        if masking and any(map(restores, self.guard.on_fail if self.on_fail is None else self.on_fail)):
            # It puts back only its own values, since its caller may be one that must not have the others.
            masking = dataclasses.replace(masking, placeholders=Placeholders())
        flow = self.guard.flow(
            call.evidence, wait, self.on_fail, caller=call, masking=masking, shows_reasons=shows_reasons
        )

        async def produce(reasons: str | None) -> Case:
            return case_of(await self._call(self.arguments(*call.masked), reasons), flow.evidence)

        return await flow.run(produce)

    async def evidence_of_call(self, wait: Wait, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Case:
        """The input is the first argument, unless it is given."""
        values = [] if "input" in self.given else _without_self(self.arguments(args, kwargs)).values()
        return await self.evidence(Case(input=next(iter(values), None)), wait, args, kwargs)

    async def _call(self, arguments: dict[str, Any], reasons: str | None) -> Any:
        if feedback := self.signature.parameters.get("feedback"):
            unset = None if feedback.default is feedback.empty else feedback.default
            arguments = arguments | {"feedback": reasons or unset}
        bound = inspect.BoundArguments(self.signature, arguments)
        result = self.function(*bound.args, **bound.kwargs)
        return await result if self.is_async else result


class _Invocation(PlainCaller):
    """One call of a protected function. `masked` holds the arguments that the function gets."""

    def __init__(
        self, evidence: Case, function: Protected, wait: Wait, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        super().__init__(evidence)
        self.masked = self._given = (args, kwargs)
        self._function = function
        self._wait = wait

    async def mask_request(self, redactions: Redactions) -> Case:
        """Only the arguments can be changed, so what the function gets from elsewhere still fails."""
        self.masked = redactions.apply_within(self._given)
        return await self._function.evidence_of_call(self._wait, *self.masked)


class Tool(Guarded):
    """Its arguments are judged before it runs."""

    pure = False

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def decorated(self) -> Any:
        note_exists("tool")
        return super().decorated()

    async def run(
        self, wait: Wait, args: tuple[Any, ...], kwargs: dict[str, Any], *, shows_reasons: bool = True
    ) -> Run:
        self.arguments(args, kwargs)  # a wrong call is the caller's error, whatever the guard does
        if not self.pure:
            stop_if_too_early()  # or an approval would be used up on a call that does not run
        result = await self._settle(wait, args, kwargs, shows_reasons)
        if result.ending != "fallback":
            if not self.pure:
                note_side_effect()
            args, kwargs = self._restored(args, kwargs)
            returned = self.function(*args, **kwargs)
            result.output = await returned if self.is_async else returned
        return result

    def _restored(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with the values that the enclosing call has hidden from the model put back."""
        masking = _enclosing_masking()
        if not (masking and masking.placeholders):
            return args, kwargs
        bound = self.visible.bind(*args, **kwargs)
        restore = functools.partial(masking.placeholders.restored, tool=self.name)
        bound.arguments.update(changed_within(_without_self(bound.arguments), restore, in_objects=True))
        return bound.args, bound.kwargs

    async def _settle(
        self, wait: Wait, args: tuple[Any, ...], kwargs: dict[str, Any], shows_reasons: bool
    ) -> Run:
        """Judge the call, with every check reading its arguments."""
        scope = enclosing_scope()
        with self.guard.recording_errors():
            evidence = await self.evidence(scope.evidence if scope else Case(), wait, args, kwargs)
            call = ToolCall(self.name, _without_self(self.arguments(args, kwargs)))
            # The call is the output too, for a `Rule` that reads only that.
            # Only its own `history=` is current: that of an enclosing call stops before the agent's loop.
            case = evidence.replace(
                output=call.text, tool_calls=[call], history_known="history" in self.given
            )
        flow = self.guard.flow(
            evidence,
            wait,
            self.on_fail,
            caller=ToolCaller(evidence),
            checks=[_reading_the_call(check) for check in self.guard.checker.checks],
            masking=_enclosing_masking(),
            recalls_evidence=scope is not None,
            shows_reasons=shows_reasons,
        )
        return await settle_call(flow.settle, case, self.guard.checker.memory)


class WatchedFunction(Protected):
    """Under a monitor: the function runs first, and nothing that the monitor does can raise."""

    async def run(
        self, wait: Wait, args: tuple[Any, ...], kwargs: dict[str, Any], *, shows_reasons: bool = True
    ) -> Run:
        result = await self._call(self.arguments(args, kwargs), None)
        with _watcher_of(self.guard).never_raising():
            evidence = await self.evidence_of_call(wait, args, kwargs)
            await self.guard.flow(evidence).settle(case_of(result, evidence))
        return Run(result.output if isinstance(result, Case) else result, ending="watch")


class WatchedTool(Tool):
    async def _settle(
        self, wait: Wait, args: tuple[Any, ...], kwargs: dict[str, Any], shows_reasons: bool
    ) -> Run:
        with _watcher_of(self.guard).never_raising():
            return await super()._settle(wait, args, kwargs, shows_reasons)
        return Run(ending="watch")


def _watcher_of(guard: BaseGuard) -> Watcher:
    assert guard.watcher is not None
    return guard.watcher


def _reading_the_call(check: Check) -> Check:
    return check.but(on=("tools", *(part for part in check.parts if part in EVIDENCE)))


def _enclosing_masking() -> Masking | None:
    scope = enclosing_scope()
    return scope.masking if scope else None
