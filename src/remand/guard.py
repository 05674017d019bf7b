"""The public object."""

from __future__ import annotations

import contextvars
import copy
import os
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast, overload

from remand.case import Case
from remand.checks.base import DEFAULT_THRESHOLD, Check
from remand.errors import ConfigError
from remand.flow import late_reasons
from remand.flow.actions import Action, OnFail, Recheck, actions_from, enforcement
from remand.flow.base import BaseGuard
from remand.flow.caller import PlainCaller
from remand.flow.checker import Checker
from remand.flow.flow import Flow
from remand.flow.functions import Function, GuardedFunction, Protected, Tool, WatchedFunction, WatchedTool
from remand.flow.monitor import DEFAULT_QUEUE, Shadow, Watcher, WatchFlow
from remand.flow.run import reply_ending
from remand.flow.screening import filter_passages, screen_input
from remand.flow.stream import Chunks, awatched, guarded, watched
from remand.flow.transcript import Chunk
from remand.judges.base import Judge
from remand.records.entry import NO_LOG, Recorder
from remand.records.reporting import recorder_for
from remand.runtime import loop
from remand.tagging import tags as tagged
from remand.verdict import Verdict

if TYPE_CHECKING:
    from remand.judges.lessons import Lessons
    from remand.judges.names import JudgeLike

Client = TypeVar("Client")
Passage = TypeVar("Passage")
Tags = Mapping[str, Any]


class Guard(BaseGuard):
    """Checks, a judge and what to do on failure. Safe to share between threads and tasks."""

    _function_class: ClassVar[type[Protected]] = Protected
    _tool_class: ClassVar[type[Tool]] = Tool

    def __init__(
        self,
        checks: str | Check | Iterable[str | Check] = (),
        judge: JudgeLike = "local",
        *,
        threshold: float = DEFAULT_THRESHOLD,
        timeout: float = 30,
        on_fail: OnFail = None,
        record: str | Recorder | None = None,
        store_text: bool = True,
        explain: bool = False,
        name: str | None = None,
        shadow: Guard | None = None,
        lessons: str | os.PathLike[str] | Lessons | None = None,
        parallel_screening: bool = False,
    ) -> None:
        if not isinstance(name, str | None):
            raise ConfigError(f"a guard's name must be text, not {name!r}")
        if not isinstance(shadow, Guard | None):
            raise ConfigError(f"shadow must be a Guard, not {shadow!r}")
        self.on_fail = actions_from(on_fail)
        self.shadow = shadow
        self._shadowing = Shadow(shadow.checker, shadow.on_fail) if shadow else None
        self.checker = Checker(
            checks,
            judge,
            threshold,
            timeout,
            recorder_for(record, store_text),
            explain=explain,
            store_text=store_text,
            policy_name=name,
            enforcement=enforcement(self.on_fail),
            shadow=self._shadowing,
            lessons=lessons,
            parallel_screening=parallel_screening,
        )
        if not self.checks:
            raise ConfigError("a guard needs at least one check")
        self._validate(self.on_fail, needs_log=record is not NO_LOG)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **overrides: Any) -> Self:
        """The guard of a YAML or JSON policy. Overrides are arguments of `Guard`, and win over the file."""
        from remand.policy.reader import read_policy

        return cls(**read_policy(path, cls, overrides))

    @property
    def checks(self) -> tuple[Check, ...]:
        """Each with its final name and threshold."""
        return self.checker.checks

    @property
    def judge(self) -> Judge | None:
        return self.checker.judge

    @property
    def name(self) -> str | None:
        """The policy's name in the verdict log."""
        return self.checker.policy_name

    @property
    def version(self) -> str:
        """Changes with the checks, the judge and the actions."""
        return self.checker.version

    def recording_to(self, recorder: Recorder | None) -> Self:
        """A cheap copy that sends its verdicts, and its shadow's, to another recorder."""
        _ = self.checker.fingerprint  # worked out once, and shared by the copies
        guard = copy.copy(self)
        guard.checker = copy.copy(self.checker)
        guard.checker.recorder = recorder
        return guard

    def warm(self) -> None:
        """Load models and rules now, and not in the first verdict."""
        self.checker.warm(self.checks)
        for action in self.on_fail:
            if isinstance(action, Recheck):
                action.guard.checker.warm([*action.guard.checker.checks, *self.checks])
        if self.shadow:
            self.shadow.warm()

    def check(
        self,
        output: Any = "",
        *,
        exhaustive: bool = False,
        explain: bool | None = None,
        tags: Tags | None = None,
        **fields: Any,
    ) -> Verdict:
        """Judge a `Case`, or an output with the other fields of one, such as `input` and `context`.

        It only reports. `exhaustive` asks the judge even when a rule has failed.
        """
        with tagged(tags):
            return loop.drive(self._check(_case(output, fields), exhaustive, explain, loop.blocking))

    async def acheck(
        self,
        output: Any = "",
        *,
        exhaustive: bool = False,
        explain: bool | None = None,
        tags: Tags | None = None,
        **fields: Any,
    ) -> Verdict:
        """`check`, for async code."""
        with tagged(tags):
            return await self._check(_case(output, fields), exhaustive, explain, loop.awaiting)

    async def _check(self, case: Case, exhaustive: bool, explain: bool | None, wait: loop.Wait) -> Verdict:
        with self.recording_errors(case):
            verdict = await self.checker.verdict(case, exhaustive=exhaustive, explain=explain, wait=wait)
        self.checker.report(case, verdict, ending=reply_ending(verdict))
        return verdict

    def screen(self, question: Any, *, tags: Tags | None = None, **fields: Any) -> Verdict:
        """The verdict of the checks that read the input, before any model is paid."""
        with tagged(tags):
            return loop.drive(screen_input(self.checker, Case(input=question, **fields), loop.blocking))

    async def ascreen(self, question: Any, *, tags: Tags | None = None, **fields: Any) -> Verdict:
        """`screen`, for async code."""
        with tagged(tags):
            return await screen_input(self.checker, Case(input=question, **fields), loop.awaiting)

    def filter(
        self, passages: Iterable[Passage], *, input: Any = None, tags: Tags | None = None
    ) -> list[Passage]:
        """The passages that pass the checks that read the context. An undecided one is left out."""
        with tagged(tags):
            return loop.drive(filter_passages(self.checker, passages, input, loop.blocking))

    async def afilter(
        self, passages: Iterable[Passage], *, input: Any = None, tags: Tags | None = None
    ) -> list[Passage]:
        """`filter`, for async code."""
        with tagged(tags):
            return await filter_passages(self.checker, passages, input, loop.awaiting)

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until background verdicts are made and all are in the log. False if that fell short."""
        waiting = (self.watcher, self._shadowing, late_reasons, self.checker.recorder)
        flushed = [each.flush(timeout) for each in waiting if each is not None and hasattr(each, "flush")]
        return all(flushed)

    @overload
    def protect(self, function: Callable[..., Any], /, **settings: Any) -> GuardedFunction: ...
    @overload
    def protect(self, /, **settings: Any) -> Callable[[Callable[..., Any]], GuardedFunction]: ...
    def protect(  # type: ignore[misc]
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        input: Any = None,
        context: Any = None,
        history: Any = None,
        instructions: Any = None,
        on_fail: OnFail = None,
    ) -> Any:
        """Decorate a function, so that its caller gets only what passed, or what an action chose.

        `input`, `context`, `history` and `instructions` are values, or functions of the call's arguments.
        """
        actions = self._own_actions(on_fail)

        def decorate(function: Callable[..., Any]) -> Any:
            return self._function_class(
                function,
                self,
                actions,
                input=input,
                context=context,
                history=history,
                instructions=instructions,
            ).decorated()

        return decorate if function is None else decorate(function)

    @overload
    def tool(self, function: Function, /, **settings: Any) -> Function: ...
    @overload
    def tool(self, /, **settings: Any) -> Callable[[Function], Function]: ...
    def tool(  # type: ignore[misc]
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        pure: bool = False,
        input: Any = None,
        context: Any = None,
        history: Any = None,
        instructions: Any = None,
        on_fail: OnFail = None,
    ) -> Any:
        """Decorate a tool, so that it runs only on arguments that passed.

        Its evidence is given as in `protect`; by default it is that of the guarded call that uses the tool.
        """
        actions = self._own_actions(on_fail)

        def decorate(function: Callable[..., Any]) -> Any:
            tool = self._tool_class(
                function,
                self,
                actions,
                input=input,
                context=context,
                history=history,
                instructions=instructions,
            )
            tool.pure = pure
            return tool.decorated()

        return decorate if function is None else decorate(function)

    def stream(
        self, chunks: Iterable[Chunk], *, hold: bool = False, on_fail: OnFail = None, **evidence: Any
    ) -> Generator[Any, None, None]:
        """Release text sentence by sentence once it has passed; with `hold`, only at the end."""
        return loop.iterate(self.astream(chunks, hold=hold, on_fail=on_fail, **evidence))

    def astream(
        self, chunks: Chunks, *, hold: bool = False, on_fail: OnFail = None, **evidence: Any
    ) -> AsyncGenerator[Any, None]:
        """`stream`, for async code."""
        actions = self._own_actions(on_fail)
        with tagged(evidence.pop("tags", None)):
            with self.recording_errors():
                case = Case(**evidence)
            caller = PlainCaller(case, can_mask_request=False)
            flow = self.flow(case, on_fail=actions, caller=caller, shows_reasons=False)
        return guarded(flow, chunks, hold)

    def wrap(
        self,
        client: Client,
        *,
        context: Any = None,
        hold: bool = False,
        metadata_tags: str | Iterable[str] = (),
    ) -> Client:
        """A boto3, OpenAI or Anthropic client whose replies and tool calls are guarded.

        `metadata_tags` names the keys of a request's own metadata that become tags.
        """
        from remand.clients import wrap

        return cast(Client, wrap(self, client, context=context, hold=hold, metadata_tags=metadata_tags))

    def monitor(self, sample: float = 1.0, *, queue: int = DEFAULT_QUEUE) -> Monitor:
        """This guard in watch-only form: it judges a share of the replies in the background."""
        return Monitor(self, Watcher(self.checker, sample, queue))


class Monitor(Guard):
    """A guard whose `protect`, `tool`, `stream` and `wrap` record verdicts, and never delay or block."""

    watcher: Watcher
    _function_class = WatchedFunction
    _tool_class = WatchedTool

    def __init__(self, guard: Guard, watcher: Watcher) -> None:
        self.checker, self.on_fail, self.watcher = guard.checker, (), watcher
        self.shadow, self._shadowing = guard.shadow, guard._shadowing

    @property
    def version(self) -> str:
        return self.watcher.version

    @property
    def dropped(self) -> int:
        """The sampled cases that were not judged."""
        return self.watcher.dropped

    def observe(self, output: Any = "", *, tags: Tags | None = None, **fields: Any) -> None:
        """`check`, without waiting for the verdict."""
        with self.watcher.never_raising(), tagged(tags):
            self.watcher.observe(_case(output, fields))

    def flow(
        self,
        evidence: Case,
        wait: loop.Wait = loop.awaiting,
        on_fail: Sequence[Action] | None = None,
        **options: Any,
    ) -> Flow:
        return WatchFlow(self.watcher, evidence, **options)

    def stream(
        self, chunks: Iterable[Chunk], *, hold: bool = False, on_fail: OnFail = None, **evidence: Any
    ) -> Generator[Any, None, None]:
        return watched(self._stream_observer(evidence), chunks)

    def astream(
        self, chunks: Chunks, *, hold: bool = False, on_fail: OnFail = None, **evidence: Any
    ) -> AsyncGenerator[Any, None]:
        return awatched(self._stream_observer(evidence), chunks)

    def _stream_observer(self, evidence: dict[str, Any]) -> Callable[[list[Any]], None]:
        opened_in = contextvars.copy_context()  # a stream may be read under other tags

        def observe(chunks: list[Any]) -> None:
            with self.watcher.never_raising():
                calls = [chunk for chunk in chunks if isinstance(chunk, Mapping)]
                text = "".join(chunk for chunk in chunks if chunk and not isinstance(chunk, Mapping))
                opened_in.run(self.observe, text, tool_calls=calls, **evidence)

        return observe

    async def _check(self, case: Case, exhaustive: bool, explain: bool | None, wait: loop.Wait) -> Verdict:
        verdict = await self.checker.verdict(case, exhaustive=True, explain=explain, wait=wait)
        self.checker.report(case, verdict, policy=self.version, may_wait=False)
        return verdict


def _case(output: Any, fields: dict[str, Any]) -> Case:
    if not isinstance(output, Case):
        return Case(output, **fields)
    return output.replace(**fields) if fields else output
