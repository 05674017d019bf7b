"""One run of a guarded graph: the nodes that have run, what each rests on, and what a rewind keeps."""

from __future__ import annotations

import hashlib
import itertools
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.types import Command

from remand.chain.sources import Work, passages
from remand.chain.steps import ChainRun, StepRun, shared_masking
from remand.image import Image
from remand.integrations.graphs.shape import Shape
from remand.integrations.graphs.updates import documents, fields_of, messages_in, words_of, writes_of

MAX_TRUSTED = 10_000  # sources that a thread remembers from its earlier runs


class Abandoned(Exception):
    """The run is going back or has been rejected, so this node's work is not wanted."""


@dataclass(eq=False, kw_only=True)
class Visit(Work):
    """One run of a node. Its `place` is its superstep, from 1."""

    number: int  # a replay keeps it
    task: str  # LangGraph's id
    checkpoint: str  # the one that it started from
    sent: str  # a digest of its argument, where a `Send` started it
    parents: list[int]  # the numbers of those whose edges led to it
    read: set[str] = field(default_factory=set)
    wrote: set[str] = field(default_factory=set)
    following: set[str] = field(default_factory=set)
    said: dict[str, Any] = field(default_factory=dict)
    update: Any = None
    drafts: list[Any] = field(default_factory=list)  # its answers, while a person is asked about the last
    is_done: bool = False
    is_cut_short: bool = False  # its own code raised, or paused
    is_repeatable: bool = True
    is_discarded: bool = False


class GraphRun:
    """Nodes that run together share it, in threads or in tasks."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.record = ChainRun({name: StepRun() for name in shape.settings})
        self.masking = shared_masking(shape.settings.values())
        self.input: Any = None  # as checks read it
        self.given: list[Any] = []  # the other sources that came with the input
        self.trusted: list[str] = []  # digests of the sources that earlier runs left in the state
        self.knows_its_start = False
        self.has_checkpoints = False  # without them, a rewind replays the run from its start
        self.visits: list[Visit] = []
        self.spare: list[Visit] = []  # kept by a rewind, and not yet replayed
        self.feedback: dict[str, str] = {}  # by `_address`
        self.taken: dict[str, Counter[int]] = {}
        self.place = 0
        self.checkpoint = ""
        self.streamed_place = 0  # the caller has seen what the run did up to here
        self.numbers = itertools.count()
        self.error: Exception | None = None
        self.lock = threading.RLock()
        self.busy: set[Future[None]] = set()  # one for each node whose own code is running

    def start(self, given: Any) -> None:
        """Take the input. The user's last message is the question, and a model's messages are no sources."""
        fields = dict(writes_of(given)) if isinstance(given, Command) else fields_of(given)
        messages = {key: found for key, value in fields.items() if (found := messages_in(key, value))}
        plain = {
            key: value for key, value in fields.items() if key not in {*messages, *self.shape.unsaved_keys}
        }
        spoken = [each for found in messages.values() for each in found if not isinstance(each, AIMessage)]
        question = next((each for each in reversed(spoken) if isinstance(each, HumanMessage)), None)
        self.given = [words_of(each) for each in spoken if each is not question]
        self.given += [value for value in plain.values() if isinstance(value, Image)]
        if question:
            self.input = words_of(question)
            self.given += documents(plain)
        else:
            self.input = {key: value for key, value in plain.items() if not isinstance(value, Image)} or None
        self.knows_its_start = given is not None and not isinstance(given, Command)

    @property
    def is_stopping(self) -> bool:
        return self.error is not None or self.goes_back

    @property
    def goes_back(self) -> bool:
        return any(visit.is_discarded for visit in self.visits)

    # A node starts

    def visit(self, name: str, task: str, checkpoint: str, sent: str) -> Visit:
        """A new visit, or the kept one that it stands for. Raises `Abandoned` if the run is stopping."""
        with self.lock:
            if self.is_stopping:
                raise Abandoned
            if checkpoint != self.checkpoint:
                self.place, self.checkpoint = self.place + 1, checkpoint
            parents = [each.number for each in self.visits if self._leads_to(each, name)]
            visit = next((each for each in self.visits if each.task == task), None)  # resumed, or retried
            if visit is None:
                visit = self._kept(name, parents, sent) or Visit(
                    name, 0, number=next(self.numbers), task="", checkpoint="", sent=sent, parents=parents
                )
                self.visits.append(visit)
            visit.place, visit.task, visit.checkpoint = self.place, task, checkpoint
            visit.is_repeatable &= self.shape.settings[name].pure
            visit.following |= self.shape.following[name]
            visit.needs = self.needs_of(visit)
            return visit

    def _leads_to(self, earlier: Visit, name: str) -> bool:
        if earlier.place >= self.place:
            return False
        if earlier.place == self.place - 1 and earlier.is_cut_short:
            return True  # a handler of its error went on from it
        may_wait = name in self.shape.deferred or (earlier.step, name) in self.shape.joins
        return name in earlier.following and (may_wait or earlier.place == self.place - 1)

    def needs_of(self, visit: Visit) -> list[Visit]:
        """Those whose edges led to it, and those that wrote what it read."""
        needs, unexplained = [], set(visit.read)
        for earlier in reversed(self.visits):
            if earlier.place < self.place and (
                earlier.number in visit.parents or earlier.wrote & unexplained
            ):
                needs.append(earlier)
                unexplained -= earlier.wrote & self.shape.replaced_keys
        return needs[::-1]

    def _kept(self, name: str, parents: list[int], sent: str) -> Visit | None:
        """The kept visit that was made on the same grounds. One with side effects is never made again."""
        for kept in self.spare:
            if (kept.step, kept.sent) != (name, sent):
                continue
            is_current = set(kept.parents) == set(parents) and set(self.needs_of(kept)) == set(kept.needs)
            if is_current or (not kept.is_repeatable and set(kept.parents) <= set(parents)):
                self.spare.remove(kept)
                return kept
        return None

    def feedback_for(self, visit: Visit) -> str | None:
        return self.feedback.get(_address(visit))

    def sources_in(self, state: Sequence[Any]) -> list[Any]:
        """The sources that came with the input, and those of these documents that earlier runs left."""
        trusted = set(self.trusted)
        return [*self.given, *(each for each in state if trusted and digest(each) in trusted)]

    # Going back

    def unrepeatable(self, visits: Iterable[Visit]) -> list[str]:
        stuck = (each for each in visits if not each.is_repeatable or each.place <= self.streamed_place)
        return [visit.step for visit in stuck]

    def discard(self, at_fault: Sequence[Visit], reasons: str) -> list[str]:
        """Throw these away with all that rests on them, unless some can't be redone. Gives their names."""
        thrown = set(at_fault)
        for visit in self.visits:
            if not thrown.isdisjoint(visit.needs):
                thrown.add(visit)
        first = min(visit.place for visit in thrown) if self.has_checkpoints else 1
        # A node that was cut short has no update to replay, so it would run again too.
        redone = [
            each for each in self.visits if each in thrown or (each.is_cut_short and each.place >= first)
        ]
        if stuck := self.unrepeatable(redone):
            return stuck
        for visit in thrown:
            visit.is_discarded = True
        self.feedback |= {_address(visit): reasons for visit in at_fault}
        return []

    def go_back(self) -> Visit:
        """Forget what was discarded, and set aside what will be replayed. Gives the first discarded visit."""
        first = next(visit for visit in self.visits if visit.is_discarded)
        self.place, self.checkpoint = first.place - 1 if self.has_checkpoints else 0, ""
        later = [visit for visit in self.visits if visit.place > self.place]
        self.visits = [visit for visit in self.visits if visit.place <= self.place]
        self.spare += [each for each in later if not each.is_discarded and (each.is_done or each.drafts)]
        return first

    def finish(self, visit: Visit) -> None:
        with self.lock:
            visit.is_done, visit.drafts = True, []
            self.feedback.pop(_address(visit), None)

    def sources_left(self) -> list[str]:
        """The digests by which a later run on this thread knows the sources that are still in its state."""
        claims = {digest(part) for visit in self.visits if not visit.is_evidence for part in visit.parts}
        asked = documents(self.input) if isinstance(self.input, dict) else [self.input]
        sources = [digest(each) for each in (*asked, *self.given)]
        for visit in self.visits:
            sources += [found for found in map(digest, visit.context) if found not in claims]
            sources += map(digest, visit.parts) if visit.is_done and visit.is_evidence else ()
        return list(dict.fromkeys([*self.trusted, *sources]))[-MAX_TRUSTED:]


def digest(document: Any) -> str:
    found = passages([document])
    data = b"".join(each.data if isinstance(each, Image) else each.encode(errors="replace") for each in found)
    return hashlib.sha256(data).hexdigest()[:32]


def _address(visit: Visit) -> str:
    return f"{visit.step}:{visit.place}:{visit.sent}"
