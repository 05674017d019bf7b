"""One node of a graph at work: calling it, and having its update judged."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, NoReturn, cast

from langchain_core.messages import HumanMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.pregel import Pregel
from langgraph.runtime import get_runtime
from langgraph.types import Send

from remand.case import Case
from remand.chain.blame import Search
from remand.chain.feedback import giving_feedback
from remand.chain.going_back import GuardedStep
from remand.chain.sources import Work, kind_of
from remand.chain.steps import StepRun
from remand.errors import CaseError
from remand.flow.draft import Draft
from remand.flow.flow import Flow
from remand.flow.functions import case_of
from remand.flow.redaction import Redactions
from remand.flow.repair import revision_request
from remand.image import Image
from remand.integrations.graphs import updates
from remand.integrations.graphs.run import Abandoned, GraphRun, Visit, digest
from remand.integrations.graphs.updates import MESSAGES, Reading, documents, fields_of, readable
from remand.integrations.langchain_streams import hidden_from_streams
from remand.runtime.loop import Wait, blocking
from remand.values import items
from remand.verdict import Rejected

NOTE_ID = "remand-feedback"  # the same after a pause, so that the note can be taken out again


class Answer(NamedTuple):
    """What one call of a node gave."""

    update: Any
    context: Sequence[Any] | None  # of the `Case` that it returned
    read_feedback: bool


async def run_node(
    name: str, node: Runnable[Any, Any], run: GraphRun, state: Any, config: RunnableConfig, wait: Wait
) -> Any:
    """The update that the graph gets from this node."""
    info = get_runtime().execution_info
    assert info
    was_sent = any(isinstance(part, int) for part in config["metadata"]["langgraph_path"])
    try:
        sent = digest(readable(fields_of(state))) if was_sent else ""
        visit = run.visit(name, info.task_id, info.checkpoint_id, sent)
        if not visit.is_done:
            await NodeAttempt(node, run, visit, state, wait).finish()
        return updates.copied(visit.update)
    except Abandoned:
        pass
    # A pause lets the nodes beside this one finish, and no retry policy or error handler takes it up.
    raise GraphInterrupt(())


class NodeAttempt(GuardedStep):
    """The caller of a node's flow, and the graph's part in that flow."""

    def __init__(self, node: Runnable[Any, Any], run: GraphRun, visit: Visit, state: Any, wait: Wait) -> None:
        super().__init__(visit, run.shape.settings[visit.step], run.record, StepRun())
        self.graph_run, self.visit = run, visit
        # Counts last across rewinds, but each round of a loop and each `Send` has its own retries.
        self.taken = Counter(run.taken.get(visit.step, {}))
        self._node = node
        self._wait = wait
        self._state = self._given_state = state
        self._input = run.input
        self._replayed = [Answer(*draft) for draft in visit.drafts]
        self._answers: list[Answer] = []
        self._returned: Any = None
        self._reading = Reading()

    async def finish(self) -> None:
        """Run the node and act on its verdicts, until the visit has its update."""
        try:
            await self._run_flow()
        except Rejected as error:
            if error.run is not self.run:
                raise
            error.run = self.record
            self.graph_run.error = self.graph_run.error or error
            raise Abandoned from None
        except GraphInterrupt:
            # If `Approve` paused, the person's answer is about this very update.
            self.visit.drafts = [] if self.visit.is_cut_short else [list(each) for each in self._answers]
            raise
        finally:
            self._add_to_record()
        if self.visit.is_discarded:
            raise Abandoned
        self.graph_run.finish(self.visit)

    async def _run_flow(self) -> None:
        checker, visit = self.settings.checker, self.visit
        has_a_reader = bool(checker.checks) or checker.recorder is not None
        self.flow = flow = Flow(
            checker,
            self.settings.actions,
            self._evidence() if has_a_reader else Case(),
            self._wait,
            caller=self,
            masking=self.graph_run.masking,
            step=self,
        )
        if not flow.checks:
            with flow:
                await flow.call(self._call, None)
                flow.pass_unchecked(visit.said, (has_a_reader and self._case_of(visit)) or flow.evidence)
            return
        await flow.run(self._produce)
        if self.run.ending == "fallback":
            keys = self.graph_run.shape.keys
            self._take(
                Answer(updates.fallback_update(self.run.output, visit.update, visit.said, keys), None, True)
            )
        self.note_ending()

    def _add_to_record(self) -> None:
        with self.graph_run.lock:
            whole = self.record.steps[self.visit.step]
            whole.attempts += self.run.attempts
            whole.calls += self.run.calls
            whole.seconds += self.run.seconds
            whole.output, whole.ending = self.run.output, self.run.ending

    def _state_documents(self) -> list[Any]:
        hidden = self.graph_run.shape.unsaved_keys
        return documents(readable({k: v for k, v in fields_of(self._state).items() if k not in hidden}))

    def _evidence(self) -> Case:
        """The run's input, and as context all else that the node can read."""
        asked = documents(self._input) if isinstance(self._input, dict) else [self._input]
        known = set(map(digest, [None, *asked]))
        context = [each for each in self._state_documents() if digest(each) not in known]
        return Case(input=self._input, context=context or None)

    async def _produce(self, reasons: str | None) -> Case:
        await self._call(reasons)
        own = self._returned if isinstance(self._returned, Case) else Case()
        own = own.replace(
            output=_output(self.visit.said),
            context=list(self.visit.context) or own.context,
            tool_calls=[*own.own_calls, *self._reading.calls],
        )
        return self.with_sources(case_of(own, self.flow.evidence))

    def given_sources(self) -> list[Any]:
        return self.graph_run.sources_in(self._state_documents())

    async def _call(self, reasons: str | None) -> None:
        if self._replayed:
            answer = self._replayed.pop(0)
            self._take(answer)
        else:
            with (
                self._at_work(),
                giving_feedback(reasons or self.graph_run.feedback_for(self.visit)) as given,
            ):
                self._returned = returned = await self._invoke(given.reasons)
                is_case = isinstance(returned, Case)
                context = list(items(returned.context)) if is_case and returned.context is not None else None
                answer = Answer(returned.output if is_case else returned, context, given.was_read)
                self._take(answer)
        self._answers.append(answer)
        if self._reading.results and not self.settings.pure:
            self.flow.scope.note_effects()  # a retry would run its tools again
        if self.flow.masking.rules and (case := self._case_of(self.visit)):
            await self.flow.masking.learn(case, self._wait)

    @contextlib.contextmanager
    def _at_work(self) -> Iterator[None]:
        """While its own code runs, nobody knows what a node reads or does, so a rewind waits for it."""
        run, visit, started = self.graph_run, self.visit, time.perf_counter()
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        with run.lock:
            if visit.is_discarded or (run.is_stopping and not self._answers):
                raise Abandoned
            run.busy.add(done)
        self.run.calls += 1
        visit.is_cut_short = True
        try:
            yield
            visit.is_cut_short = False
        finally:
            self.run.seconds += time.perf_counter() - started
            with run.lock:
                visit.is_repeatable &= not self.flow.scope.had_effects
                run.busy.remove(done)
            done.set_result(None)

    async def _invoke(self, reasons: str | None) -> Any:
        state, note = self._watched_state(), None
        if reasons and _is_agent(self._node):  # it has no code of the user's to call `feedback()` from
            note = HumanMessage(revision_request(reasons), id=NOTE_ID)
            state = fields_of(state) | {MESSAGES: [*fields_of(state).get(MESSAGES, ()), note]}
        with hidden_from_streams() if self.settings.checker.checks else contextlib.nullcontext():
            config = ensure_config()
            try:
                if self._wait is blocking:
                    returned = self._node.invoke(state, config)
                else:
                    returned = await self._node.ainvoke(state, config)
            except ParentCommand as handoff:  # a subgraph's way to return a `Command` to this graph
                (command,) = handoff.args
                if command.graph not in (config["configurable"]["checkpoint_ns"], self.visit.step):
                    raise
                return dataclasses.replace(command, graph=None)
        if note:
            return returned | {MESSAGES: [each for each in returned[MESSAGES] if each.id != note.id]}
        return dict(returned) if isinstance(returned, updates.WatchedState) else returned

    def _watched_state(self) -> Any:
        """The state for the node. Where that can't be watched, the node counts as reading all of it."""
        state = updates.copied(self._state)  # or a rejected change to it would stay
        if self.visit.sent:
            self.visit.read |= self.graph_run.shape.keys
        elif isinstance(self._node, Pregel):
            self.visit.read |= set(self._node.channels)
        elif type(state) is dict:
            return updates.WatchedState(state, self.visit.read)
        else:
            self.visit.read |= set(fields_of(state))
        return state

    def _take(self, answer: Answer) -> None:
        """Make this answer the visit's."""
        run, visit, shape = self.graph_run, self.visit, self.graph_run.shape
        self._reading = reading = updates.read_update(
            answer.update,
            self._state,
            shape.keys - shape.unsaved_keys,
            is_whole_state=isinstance(self._node, Pregel),
        )
        targets = updates.targets_of(answer.update)
        with run.lock:
            visit.update, visit.said, visit.wrote = answer.update, reading.said, reading.wrote
            visit.following |= {each.node if isinstance(each, Send) else each for each in targets}
            visit.needs = run.needs_of(visit)
        visit.parts = [] if reading.only_results else documents(reading.said)
        visit.context = [*items(answer.context), *reading.results]
        takes_outputs = not run.knows_its_start or _follows_an_output(visit)
        visit.kind = kind_of(
            self.settings.source,
            has_context=answer.context is not None,
            is_models=answer.read_feedback or reading.is_models,
            takes_outputs=takes_outputs and not reading.only_results,
        )

    def _case_of(self, work: Work) -> Case | None:
        """A visit's output, with its own context and the outputs that it took. None if it can't be read."""
        taken = [each for needed in work.needs for each in needed.parts or needed.context]
        with contextlib.suppress(CaseError):
            output = _output(cast(Visit, work).said)
            return Case(output, input=self._input, context=[*work.context, *taken] or None)
        return None

    # As the flow's `Caller`

    async def mask_request(self, redactions: Redactions) -> Case:
        self._state = updates.masked_state(self._given_state, redactions)
        self._input = redactions.apply_within(self.graph_run.input)
        return self._evidence()

    def mask_reply(self, redacted: Case) -> Case | None:
        answer = self._answers[-1]._replace(update=self.visit.update)
        self._take(answer._replace(update=updates.with_said(answer.update, self.visit.said, redacted.output)))
        if self.visit.said == redacted.output:
            return redacted
        self._take(answer)  # the mask lies where it can't be put back, as in the argument of a `Send`
        return None

    # As the flow's `ChainStep`

    def input_has_passed(self) -> bool:
        return True  # a node starts only once those before it have been judged

    def is_on_record(self) -> bool:
        has_a_reader = bool(self.settings.checker.checks) or self.settings.checker.recorder is not None
        has_begun = bool(self.run.calls or self.run.attempts) or not self.graph_run.is_stopping
        return has_a_reader and has_begun and not self.visit.is_discarded

    async def before_acting(self, draft: Draft) -> None:
        if self.visit.is_discarded:
            raise Abandoned
        self.note_verdict(draft.verdict)

    def go_back(self) -> NoReturn:
        run = self.graph_run
        with run.lock:
            run.taken[self.visit.step] = self.taken | run.taken.get(self.visit.step, Counter())
        raise Abandoned

    # As a `GuardedStep`

    def search(self) -> Search:
        def case_of_claim(work: Work) -> Case | None:
            return self._case_of(work) if cast(Visit, work).said else None

        return Search(self.settings.checker, self.graph_run.masking, case_of_claim, self.given_sources())

    def every_step(self) -> Sequence[Work]:
        return list(self.graph_run.visits)

    def unrepeatable(self, steps: Sequence[Work]) -> list[str]:
        return self.graph_run.unrepeatable(cast(Sequence[Visit], steps))

    async def prepare_to_redo(self, steps: Sequence[Work], reasons: str) -> list[str]:
        run = self.graph_run
        while True:
            with run.lock:
                if not (busy := list(run.busy)):
                    return run.discard(cast(Sequence[Visit], steps), reasons)
            await self._wait(_all_done(busy))


async def _all_done(futures: Sequence[Future[None]]) -> None:
    await asyncio.wait([asyncio.wrap_future(future) for future in futures])


def _follows_an_output(work: Work) -> bool:
    """A node that only routes has no output for the next one to take."""
    if any(each.parts or each.context for each in work.needs):
        return True
    return any(each.parts or each.context for each in work.upstream())


def _output(said: dict[str, Any]) -> Any:
    """A case's output is a picture or a structure, so an update that holds only a picture stands for it."""
    values = list(said.values())
    return values[0] if len(values) == 1 and isinstance(values[0], Image) else said


def _is_agent(node: Runnable[Any, Any]) -> bool:
    config = node.config if isinstance(node, Pregel) else None
    return (config or {}).get("metadata", {}).get("ls_integration") == "langchain_create_agent"
