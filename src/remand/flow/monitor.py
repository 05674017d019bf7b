"""Judging in the background: for a guard that only watches, and for a shadow policy."""

from __future__ import annotations

import contextlib
import logging
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from remand.case import EVIDENCE, Case
from remand.checks.base import Check
from remand.errors import ConfigError
from remand.flow.actions import Action, Allow, Fallback, Redact, Retry
from remand.flow.check_list import narrowed
from remand.flow.checker import Checker
from remand.flow.flow import Flow, Produce
from remand.flow.masking import Masking
from remand.flow.memory import turn_of
from remand.flow.run import Run
from remand.records.entry import Entry, Recorder
from remand.records.reporting import report, wait_for_room
from remand.runtime.queue import BackgroundQueue
from remand.runtime.recent import Recent
from remand.tagging import current_tags
from remand.tagging import tags as tagged
from remand.verdict import Verdict

WORKERS = 32
DEFAULT_QUEUE = 1000

logger = logging.getLogger("remand")


@dataclass
class _Observation:
    case: Case
    checks: Sequence[Check] | None
    tags: Mapping[str, str]
    masking: Masking
    details: Mapping[str, Any]  # fields of its entry
    recorder: Recorder | None = None
    is_input: bool = False
    taken: tuple[str, ...] | None = None  # the live policy's actions so far; None where it runs none


class Watcher:
    """A bounded queue of cases. `dropped` counts those that it had no room for, or could not read."""

    role = "monitor"

    def __init__(self, checker: Checker, sample: float = 1.0, queue: int = DEFAULT_QUEUE) -> None:
        if isinstance(sample, bool) or not isinstance(sample, int | float) or not 0 <= sample <= 1:
            raise ConfigError(f"sample must be a share from 0 to 1, not {sample!r}")
        if type(queue) is not int or queue < 1:
            raise ConfigError(f"queue must be a whole number above 0, not {queue!r}")
        self.checker = checker
        self.dropped = 0
        self._sample = sample
        self._queue = BackgroundQueue(self._judge, limit=queue, workers=WORKERS)

    @property
    def version(self) -> str:
        return self.checker.version_with("watch")

    def observe(
        self, case: Case, checks: Sequence[Check] | None = None, masking: Masking | None = None
    ) -> None:
        tags = current_tags()
        conversation = self.checker.memory.of(case, tags)
        details: dict[str, Any] = {"delivered": case.text}
        if run := conversation.run_of(case):
            conversation.note_run(case)
            details |= {"run": run, "turn": turn_of(case)}
        # The guarded call goes on finding values while this waits in the queue.
        case, rules = (
            (masking.with_known_values(case), masking.rules) if masking else (case, self.checker.sensitive)
        )
        # The system's generator leaves the program's seeded one alone.
        if self._sample == 1 or random.SystemRandom().random() < self._sample:
            self._put(_Observation(case, checks, tags, Masking(rules), details))

    @contextlib.contextmanager
    def never_raising(self) -> Iterator[None]:
        """A case that can't be built or judged is counted, and is no reason to stop a reply."""
        try:
            yield
        except Exception as error:
            self._drop(type(error).__name__)

    def flush(self, timeout: float | None = None) -> bool:
        return self._queue.flush(timeout)

    def _put(self, observation: _Observation) -> None:
        if not self._queue.put(observation):
            self._drop("its queue is full")

    def _drop(self, why: str) -> None:
        self.dropped += 1
        if self.dropped.bit_count() == 1:  # at 1, 2, 4, 8...
            logger.warning("the %s has left %d cases unjudged: %s", self.role, self.dropped, why)

    async def _judge(self, observation: _Observation) -> None:
        with self.never_raising(), tagged(observation.tags):
            await wait_for_room(observation.recorder or self.checker.recorder)
            case = observation.case
            verdict = await self.checker.verdict(
                case,
                observation.checks,
                exhaustive=True,
                masking=observation.masking,
                screened=self.checker.memory.of(case, observation.tags).screened_for(case),
            )
            self._report(observation, replace(verdict, tags=observation.tags))

    def _report(self, observation: _Observation, verdict: Verdict) -> None:
        action = None if verdict else "watch"
        self.checker.report(
            observation.case,
            verdict,
            masking=observation.masking,
            policy=self.version,
            action=action,
            may_wait=False,
            **observation.details,
        )


class Shadow(Watcher):
    """Judges each verdict's case of a live policy again, under its masks too, and records to its log."""

    role = "shadow policy"

    def __init__(self, checker: Checker, actions: Sequence[Action]) -> None:
        super().__init__(checker)
        self._actions = actions
        self._taken: Recent[tuple[str, ...]] = Recent(DEFAULT_QUEUE)  # by the live policy, in each request

    def __call__(self, live: Entry, recorder: Recorder | None, is_input: bool) -> None:
        masking = Masking(live.sensitive).for_inner_call(self.checker.sensitive)
        details = {"shadow_of": live.verdict.id, "quoted": live.quoted, "store_text": live.store_text}
        checks = narrowed(self.checker.checks, EVIDENCE) if is_input else None
        observation = _Observation(live.case, checks, live.verdict.tags, masking, details, recorder, is_input)
        if live.request:  # a bare check runs no actions
            observation.taken = self._taken.get(live.request) or ()
            if live.action and not (live.ending or is_input):
                self._taken.put(live.request, value=(*observation.taken, live.action))
        with self.never_raising():
            self._put(observation)

    def _would(self, observation: _Observation, verdict: Verdict) -> str:
        """What this policy would do about its verdict, after the repairs that the live one has made."""
        kind = "pass" if verdict else self._first_action(observation, verdict)
        return "admit" if observation.is_input and kind in ("pass", Allow.kind) else kind

    def _first_action(self, observation: _Observation, verdict: Verdict) -> str:
        if observation.taken is None:
            return "block"
        failed = [finding for finding in verdict.findings if finding.outcome == "fail"]
        on_reply = {check.name for check in narrowed(self.checker.checks, ["output", "tools"])}
        in_reply = [] if observation.is_input else [each for each in failed if each.check in on_reply]
        for action in self._actions:
            taken = observation.taken.count(action.kind)
            match action:
                case Retry():
                    can_help = taken < action.n and in_reply == failed
                case Redact():
                    can_help = not taken and bool(failed) and all(finding.spans for finding in in_reply)
                case _:
                    can_help = not taken
            if can_help and action.fits(verdict):
                return "block" if isinstance(action, Fallback) else action.kind
        return "block"

    def _report(self, observation: _Observation, verdict: Verdict) -> None:
        entry = Entry(
            observation.case,
            verdict,
            self.checker.version,
            observation.masking.rules,
            policy_name=self.checker.policy_name,
            criteria=self.checker.criteria,
            checks=self.checker.checks,
            would=self._would(observation, verdict),
            action=None if verdict else "watch",
            may_wait=False,
            **observation.details,
        )
        report(entry, observation.recorder or self.checker.recorder)


class WatchFlow(Flow):
    """The flow of a guard that only watches: everything goes on at once, and is judged later."""

    def __init__(self, watcher: Watcher, evidence: Case, **options: Any) -> None:
        super().__init__(watcher.checker, (), evidence, **options)
        self._watcher = watcher

    async def screen(self, meanwhile: Callable[[], None] | None = None) -> bool:
        return True

    async def settle(self, case: Case, again: Produce | None = None, judged: Verdict | None = None) -> Run:
        self._watcher.observe(case, self.checks, self.masking)
        self.result.ending, self.result.output, self.result.tool_calls = "watch", case.output, case.tool_calls
        return self.result
