"""One run of a chain: starting steps as early as is safe, and going back when one fails."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from remand.case import Case
from remand.chain.blame import Blame, blame_from, judge_upstream_steps
from remand.chain.steps import ChainRun, Step, StepRun
from remand.errors import CaseError
from remand.flow.actions import Restart, Rewind
from remand.flow.draft import Draft
from remand.flow.flow import Flow
from remand.flow.functions import case_of
from remand.flow.masking import Masking
from remand.flow.redaction import Redactions
from remand.flow.repair import feedback
from remand.image import Image
from remand.messages import ToolCall
from remand.runtime.loop import awaiting
from remand.verdict import Rejected, Usage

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
        return self.attempt is None or (self.step.pure and not self.attempt.had_effects)


def reachable(start: Iterable[Node], direction: str) -> set[Node]:
    """These nodes and all that they lead to, along `needs` or `feeds`."""
    found, frontier = set(), list(start)
    while frontier:
        if (node := frontier.pop()) not in found:
            found.add(node)
            frontier += getattr(node, direction)
    return found


class Runner:
    def __init__(self, steps: list[Step], arguments: dict[str, Any], last: str) -> None:
        self.arguments = arguments
        self.nodes: dict[str, Node] = {}
        for place, step in enumerate(steps, 1):
            node = Node(step, place, [self.nodes[name] for name in step.parameters if name in self.nodes])
            self.nodes[step.name] = node
            for needed in node.needs:
                needed.feeds.append(node)
        self.record = ChainRun({name: node.record for name, node in self.nodes.items()})
        # What any step masks is masked at every step.
        rules = (rule for step in steps for rule in step.checker.sensitive)
        self.masking = Masking(tuple(dict.fromkeys(rules)))
        self.blame_searches = 0
        self._last = self.nodes[last]
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended = asyncio.Event()
        self._error: BaseException | None = None

    async def run(self) -> ChainRun:
        started = time.perf_counter()
        try:
            self.advance(self.nodes.values())
            await self._ended.wait()
        finally:
            self._ended.set()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self.record.seconds = time.perf_counter() - started
        if isinstance(self._error, Rejected) and isinstance(self._error.run, StepRun):
            self._error.run = self.record
        if self._error is not None:
            raise self._error
        self.record.output = self._last.output
        return self.record

    def advance(self, nodes: Iterable[Node]) -> None:
        """Start those that may start, and wake those that waited for their input to pass."""
        if not self.running:
            return
        for node in nodes:
            if node.attempt is None and self._may_start(node):
                node.attempt = StepAttempt(self, node)
                node.attempt.task = asyncio.create_task(self._work(node, node.attempt))
                self._tasks.add(node.attempt.task)
                node.attempt.task.add_done_callback(self._tasks.discard)
            if node.attempt and node.cleared:
                node.attempt.input_passed.set()

    def _may_start(self, node: Node) -> bool:
        if node.step.pure:
            return all(needed.output is not NOTHING for needed in node.needs)
        return node.cleared and not self.blame_searches  # a rewind under way may take its input back

    async def _work(self, node: Node, attempt: StepAttempt) -> None:
        try:
            output = await attempt.finish()
        except BaseException as error:
            if attempt.is_current:  # what a step that was thrown away does no longer matters
                self._error = error
                self._ended.set()
            node.record.thrown_away += attempt.unreported_usage
            return
        if attempt.is_current:
            self.publish(node, output)
            node.passed, node.feedback = True, None
            self.advance(node.feeds)
            if not node.feeds and all(other.passed for other in self.nodes.values()):
                self._ended.set()

    def publish(self, node: Node, output: Any) -> None:
        """Set the output that later steps start on, and throw away whatever began on the old output."""
        if output is not node.output:
            if node.output is not NOTHING:
                self.throw_away(reachable(node.feeds, "feeds"))
            node.output = output
            self.advance(node.feeds)

    def throw_away(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.attempt:
                node.attempt.task.cancel()
            node.attempt, node.output, node.passed = None, NOTHING, False

    @property
    def running(self) -> bool:
        return not self._ended.is_set()


class StepAttempt:
    """One step at work on one set of inputs: the caller of its flow, and the chain's part in that flow."""

    task: asyncio.Task[None]
    can_mask_request = True

    def __init__(self, runner: Runner, node: Node) -> None:
        self.runner, self.node = runner, node
        self.run, self.taken = node.record, node.taken
        self.place = {"run": runner.record.id, "step": node.step.name, "turn": node.place}
        self.input_passed = asyncio.Event()
        self._arguments = runner.arguments
        self._upstream = {needed.step.name: needed.output for needed in node.needs}
        self._returned: Any = None
        self._flow: Flow | None = None
        self._to_restart: dict[Node, str] = {}  # each with its feedback

    @property
    def flow(self) -> Flow:
        assert self._flow
        return self._flow

    @property
    def is_current(self) -> bool:
        return self.node.attempt is self and self.runner.running

    @property
    def had_effects(self) -> bool:
        return self._flow is not None and self._flow.scope.had_effects

    @property
    def unreported_usage(self) -> Usage:
        return self._flow.unreported_usage if self._flow else Usage()

    async def finish(self) -> Any:
        step = self.node.step
        self._flow = flow = Flow(
            step.checker, step.actions, self._evidence(), caller=self, masking=self.runner.masking, step=self
        )
        self.run.ending = None
        if flow.checks:
            return (await flow.run(self._produce)).output
        with flow:
            output = await flow.call(self._call_step, None)
            await self.input_passed.wait()
            is_logged = step.checker.recorder is not None
            flow.pass_unchecked(output, (is_logged and self.judged_case()) or flow.evidence)
        return output

    def judged_case(self) -> Case | None:
        """The step's output with its evidence. None for an output that can't be read."""
        with contextlib.suppress(CaseError):
            return case_of(self._returned, self.flow.evidence).replace(output=self.node.output)
        return None

    def _evidence(self) -> Case:
        pictures = [value for value in self._arguments.values() if isinstance(value, Image)]
        return Case(input=self._arguments or None, context=[*self._upstream.values(), *pictures] or None)

    async def _produce(self, reasons: str | None) -> Case:
        await self._call_step(reasons)
        try:
            return case_of(self._returned, self.flow.evidence)
        except CaseError:
            await self.input_passed.wait()
            raise

    async def _call_step(self, reasons: str | None) -> Any:
        node, scope, started = self.node, self.flow.scope, time.perf_counter()
        node.record.calls += 1
        try:
            self._returned = await node.step.call(self._arguments | self._upstream, reasons or node.feedback)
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
        output = self._returned.output if isinstance(self._returned, Case) else self._returned
        if self.runner.masking.rules:  # before a later step can be judged on a copy of a value in it
            with contextlib.suppress(CaseError):
                await self.runner.masking.learn(case_of(self._returned, Case()), awaiting)
        self.runner.publish(node, output)
        return output

    # As the flow's `Caller`

    async def mask_request(self, redactions: Redactions) -> Case:
        self._arguments = redactions.apply_within(self.runner.arguments)
        self._upstream = redactions.apply_within(
            {needed.step.name: needed.output for needed in self.node.needs}
        )
        return self._evidence()

    def mask_reply(self, redacted: Case) -> Case:
        return redacted

    def calls_that_run(self, case: Case) -> Sequence[ToolCall]:
        return case.own_calls

    # As the flow's `ChainStep`

    def input_has_passed(self) -> bool:
        return self.is_current and self.input_passed.is_set()

    def is_on_record(self) -> bool:
        has_a_reader = bool(self.node.step.checker.checks) or self.node.step.checker.recorder is not None
        return has_a_reader and self.node.attempt is self and self.input_passed.is_set()

    async def before_acting(self, draft: Draft) -> None:
        if draft.is_input and draft.verdict:
            return  # a pure step goes on, and may yet be thrown away
        if not draft.is_input and draft.verdict.outcome == "fail":
            self.runner.publish(self.node, NOTHING)
        try:
            await self.input_passed.wait()
        except asyncio.CancelledError:
            self.run.thrown_away += draft.verdict.usage
            raise

    async def plan_going_back(self, action: Rewind | Restart, draft: Draft) -> Mapping[str, Any] | None:
        # An undecided verdict shows no fault to go back to.
        if draft.verdict.outcome != "fail" or not self.node.repeatable:
            return None
        reasons = f"The step {self.node.step.name} was rejected.\n{feedback(draft.verdict)}"
        blame = Blame(None, None)
        if isinstance(action, Restart):
            restarted = [node for node in self.runner.nodes.values() if node.attempt]
        else:
            blame = await self._find_blame(draft)
            restarted = [self.runner.nodes[blame.step] if blame.step else self.node]
            if restarted != [self.node]:
                reasons += f"\nThe fault began in this step: {blame.reason}"
        if not all(node.repeatable for node in reachable(restarted, "feeds")):
            return None
        if blame.step:
            self.runner.record.blamed.append(blame.step)
        self._to_restart = dict.fromkeys(restarted, reasons)
        return {"blamed": blame.step, "blame": blame.reason}

    def go_back(self) -> NoReturn:
        for node, reasons in self._to_restart.items():
            node.feedback = reasons
        self.runner.throw_away(reachable(self._to_restart, "feeds"))
        self.runner.advance(self.runner.nodes.values())
        raise asyncio.CancelledError

    async def _find_blame(self, draft: Draft) -> Blame:
        runner, upstream = self.runner, reachable(self.node.needs, "needs")
        suspects = {}
        for name, node in runner.nodes.items():
            if node in upstream and node.attempt and (case := node.attempt.judged_case()):
                suspects[name] = case
        runner.blame_searches += 1
        try:
            verdicts = await judge_upstream_steps(
                self.node.step.checker, draft.verdict, suspects, runner.masking
            )
        finally:
            runner.blame_searches -= 1
            asyncio.get_running_loop().call_soon(runner.advance, runner.nodes.values())
        usage = sum((verdict.usage for verdict in verdicts.values()), draft.verdict.usage)
        draft.verdict = replace(draft.verdict, usage=usage)
        return blame_from(verdicts, self.node.step.name)
