"""One step of a chain at work: calling it, and having its output judged."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, Protocol

from remand.case import Case
from remand.chain.blame import Search
from remand.chain.feedback import giving_feedback
from remand.chain.going_back import GuardedStep
from remand.chain.sources import Work, is_model_message, kind_of
from remand.chain.steps import ChainRun, Step, StepRun
from remand.errors import CaseError
from remand.flow.actions import Restart, Rewind
from remand.flow.draft import Draft
from remand.flow.flow import Flow
from remand.flow.functions import case_of
from remand.flow.masking import Masking
from remand.flow.redaction import Redactions
from remand.image import Image
from remand.runtime.loop import awaiting
from remand.values import items
from remand.verdict import Usage

NOTHING: Any = object()


@dataclass(eq=False)
class Node:
    """A step's state in one run. A step has `passed` only while all that is upstream of it has."""

    step: Step
    place: int  # in the order of running, from 1
    needs: list[Node]
    feeds: list[Node] = field(default_factory=list)
    record: StepRun = field(default_factory=StepRun)
    taken: Counter[int] = field(default_factory=Counter)  # counts last for the whole run
    attempt: StepAttempt | None = None  # None until it starts, and again once it is thrown away
    output: Any = NOTHING  # pure steps may start on it before it has passed
    passed: bool = False
    feedback: str | None = None

    @property
    def cleared(self) -> bool:
        return all(node.passed for node in self.needs)

    @property
    def repeatable(self) -> bool:
        return self.attempt is None or (self.step.settings.pure and not self.attempt.had_effects)


def reachable(start: Iterable[Node], direction: str) -> set[Node]:
    """These nodes and all that they lead to, along `needs` or `feeds`."""
    found, frontier = set(), list(start)
    while frontier:
        if (node := frontier.pop()) not in found:
            found.add(node)
            frontier += getattr(node, direction)
    return found


class Scheduler(Protocol):
    """What an attempt needs from the run that started it. `Runner` describes each."""

    arguments: dict[str, Any]
    nodes: dict[str, Node]
    record: ChainRun
    masking: Masking
    blame_searches: int

    @property
    def running(self) -> bool: ...
    def advance(self, nodes: Iterable[Node]) -> None: ...
    def publish(self, node: Node, output: Any) -> None: ...
    def throw_away(self, nodes: Iterable[Node]) -> None: ...


class StepAttempt(GuardedStep):
    """One step at work on one set of inputs: the caller of its flow, and the chain's part in that flow."""

    task: asyncio.Task[None]

    def __init__(self, runner: Scheduler, node: Node) -> None:
        needs = [needed.attempt.work for needed in node.needs if needed.attempt]
        work = Work(node.step.name, node.place, needs)
        super().__init__(work, node.step.settings, runner.record, node.record)
        self.runner, self.node = runner, node
        self.taken = node.taken
        self.input_passed = asyncio.Event()
        self._arguments = runner.arguments
        self._upstream = {needed.step.name: needed.output for needed in node.needs}
        self._returned: Any = None
        self._has_flow = False
        self._to_restart: dict[Node, str] = {}  # each with its feedback

    @property
    def is_current(self) -> bool:
        return self.node.attempt is self and self.runner.running

    @property
    def had_effects(self) -> bool:
        return self._has_flow and self.flow.scope.had_effects

    @property
    def unreported_usage(self) -> Usage:
        return self.flow.unreported_usage if self._has_flow else Usage()

    async def finish(self) -> Any:
        checker, actions = self.settings.checker, self.settings.actions
        self.flow = flow = Flow(
            checker, actions, self._evidence(), caller=self, masking=self.runner.masking, step=self
        )
        self._has_flow = True
        self.run.ending = None
        if flow.checks:
            self.work.parts = [(await flow.run(self._produce)).output]
            self.note_ending()
            return self.work.parts[0]
        with flow:
            output = await flow.call(self._call_step, None)
            await self.input_passed.wait()
            is_logged = checker.recorder is not None
            flow.pass_unchecked(output, (is_logged and self.judged_case()) or flow.evidence)
        return output

    def judged_case(self) -> Case | None:
        """The step's output with its evidence. None for an output that can't be read."""
        with contextlib.suppress(CaseError):
            return case_of(self._returned, self.flow.evidence).replace(output=self.node.output)
        return None

    def given_sources(self) -> list[Image]:
        return [value for value in self._arguments.values() if isinstance(value, Image)]

    def _evidence(self) -> Case:
        return Case(
            input=self._arguments or None, context=[*self._upstream.values(), *self.given_sources()] or None
        )

    async def _produce(self, reasons: str | None) -> Case:
        await self._call_step(reasons)
        try:
            return self.with_sources(case_of(self._returned, self.flow.evidence))
        except CaseError:
            await self.input_passed.wait()
            raise

    async def _call_step(self, reasons: str | None) -> Any:
        node, scope, started = self.node, self.flow.scope, time.perf_counter()
        node.record.calls += 1
        try:
            with giving_feedback(reasons or node.feedback) as feedback:
                self._returned = await node.step.call(self._arguments | self._upstream, feedback.reasons)
        except Exception:
            await self.input_passed.wait()  # input that is about to fail may be what broke it
            if not scope.interrupted:
                raise
        finally:
            node.record.seconds += time.perf_counter() - started
        if not self.is_current:  # the step swallowed its cancellation
            raise asyncio.CancelledError
        if scope.interrupted:
            scope.interrupted = False
            await self.input_passed.wait()
            return await self._call_step(reasons)
        output = self._note_output(takes_feedback=feedback.was_read or "feedback" in node.step.parameters)
        if self.runner.masking.rules:  # before a later step can be judged on a copy of a value in it
            with contextlib.suppress(CaseError):
                await self.runner.masking.learn(case_of(self._returned, Case()), awaiting)
        self.runner.publish(node, output)
        return output

    def _note_output(self, *, takes_feedback: bool) -> Any:
        returned, work = self._returned, self.work
        output, context = (
            (returned.output, returned.context) if isinstance(returned, Case) else (returned, None)
        )
        work.parts, work.context = [output], items(context)
        work.kind = kind_of(
            self.settings.source,
            has_context=context is not None,
            is_models=takes_feedback or is_model_message(output),
            takes_outputs=bool(work.needs),
        )
        # Later steps may start on it now. They are thrown away if it does not pass.
        work.is_grounded = self.is_held_to_sources
        return output

    # As the flow's `Caller`

    async def mask_request(self, redactions: Redactions) -> Case:
        self._arguments = redactions.apply_within(self.runner.arguments)
        self._upstream = redactions.apply_within(
            {needed.step.name: needed.output for needed in self.node.needs}
        )
        return self._evidence()

    # As the flow's `ChainStep`

    def input_has_passed(self) -> bool:
        return self.is_current and self.input_passed.is_set()

    def is_on_record(self) -> bool:
        has_a_reader = bool(self.settings.checker.checks) or self.settings.checker.recorder is not None
        return has_a_reader and self.node.attempt is self and self.input_passed.is_set()

    async def before_acting(self, draft: Draft) -> None:
        if draft.is_input and draft.verdict:
            return  # a pure step goes on, and may yet be thrown away
        was_taken_for_evidence = not draft.verdict and self.is_held_to_sources
        if not draft.is_input and (draft.verdict.outcome == "fail" or was_taken_for_evidence):
            self.runner.publish(self.node, NOTHING)
        try:
            await self.input_passed.wait()
        except asyncio.CancelledError:
            self.run.thrown_away += draft.verdict.usage
            raise
        self.note_verdict(draft.verdict)

    async def plan_going_back(self, action: Rewind | Restart, draft: Draft) -> Mapping[str, Any] | None:
        runner = self.runner
        runner.blame_searches += 1
        try:
            return await super().plan_going_back(action, draft)
        finally:
            runner.blame_searches -= 1
            asyncio.get_running_loop().call_soon(runner.advance, runner.nodes.values())

    def go_back(self) -> NoReturn:
        for node, reasons in self._to_restart.items():
            node.feedback = reasons
        self.runner.throw_away(reachable(self._to_restart, "feeds"))
        self.runner.advance(self.runner.nodes.values())
        raise asyncio.CancelledError

    # As a `GuardedStep`

    def search(self) -> Search:
        def judged_case(work: Work) -> Case | None:
            attempt = self.runner.nodes[work.step].attempt
            return attempt.judged_case() if attempt else None

        return Search(self.settings.checker, self.runner.masking, judged_case, self.given_sources())

    def every_step(self) -> Sequence[Work]:
        return [node.attempt.work for node in self.runner.nodes.values() if node.attempt]

    def unrepeatable(self, steps: Sequence[Work]) -> list[str]:
        return [work.step for work in steps if not self.runner.nodes[work.step].repeatable]

    async def prepare_to_redo(self, steps: Sequence[Work], reasons: str) -> list[str]:
        self._to_restart = {self.runner.nodes[work.step]: reasons for work in steps}
        redone = reachable(self._to_restart, "feeds")
        return self.unrepeatable(
            [work for work in self.every_step() if self.runner.nodes[work.step] in redone]
        )
