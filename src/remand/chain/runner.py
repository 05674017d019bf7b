"""One run of a chain: starting steps as early as is safe, and going back when one fails."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable
from typing import Any

from remand.chain.attempt import NOTHING, Node, StepAttempt, reachable
from remand.chain.steps import ChainRun, Step, StepRun, shared_masking
from remand.verdict import Rejected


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
        self.masking = shared_masking(step.settings for step in steps)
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
        if node.step.settings.pure:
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
