"""Many rows judged at once, and given back in their order."""

from __future__ import annotations

import asyncio
import itertools
import os
import sys
import time
from collections import Counter, deque
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing
from dataclasses import dataclass, field, replace
from typing import TypedDict, Unpack

from remand.batch.cache import VerdictCache
from remand.batch.executors import Executor, LocalExecutor
from remand.batch.judging import TurnResult, bad_row, checks_for, judged_row, record
from remand.batch.limiter import DEFAULT_CONCURRENCY, AdaptiveLimiter
from remand.batch.logged import turns_of
from remand.batch.progress import Progress
from remand.datasets.judged import Judged
from remand.datasets.rows import Row, read_rows
from remand.datasets.source import Data
from remand.datasets.turns import Turn
from remand.errors import CaseError
from remand.flow.checker import Checker
from remand.guard import Guard
from remand.records.reporting import commit
from remand.runtime import loop
from remand.verdict import Usage, Verdict

# Rows wait behind a slow one so that the others keep the judge busy, up to these bounds.
MAX_WAITING_TURNS = 10_000
MAX_WAITING_CHARACTERS = 50_000_000
MIN_READ_AHEAD = 32  # rows
MAX_READ_SECONDS = 0.01  # at a time, so that a slow source does not hold back the rows that it has given


class Limits(TypedDict, total=False):
    """The keyword arguments of every function that judges many cases."""

    concurrency: int  # cases with the judge at once; 16 by default
    max_cost: float | None  # dollars; raises `Stopped` rather than pass it
    cache: str | os.PathLike[str] | None  # a file that keeps scores from one run to the next
    progress: Progress | None  # filled in as the job goes


def judge_rows(guard: Guard, data: Data, **limits: Unpack[Limits]) -> Generator[Judged, None, None]:
    """Run every check on every row, concurrently, and stream the results in the rows' order.

    Identical cases are paid for once. Refused credentials raise `JudgeError`.
    """
    batches = judged_batches(guard, read_rows(data), loop.blocking, limits)

    async def advance() -> list[Judged] | None:
        return await anext(batches, None)

    async def close() -> None:
        await batches.aclose()

    try:
        while (batch := loop.drive(advance())) is not None:
            yield from batch
    finally:
        loop.drive(close())


async def ajudge_rows(guard: Guard, data: Data, **limits: Unpack[Limits]) -> AsyncGenerator[Judged, None]:
    """`judge_rows`, for async code."""
    async with aclosing(judged_batches(guard, read_rows(data), loop.awaiting, limits)) as batches:
        async for batch in batches:
            for judged in batch:
                yield judged


async def judged_batches(
    guard: Guard, rows: Iterator[Row], wait: loop.Wait, limits: Limits
) -> AsyncGenerator[list[Judged], None]:
    """The results in order, a few at a time, judged in this process."""
    checker = guard.checker
    with closing(VerdictCache(limits.get("cache"), checker, any_threshold=True)) as cache:
        scheduler = Scheduler(checker, LocalExecutor(checker), cache, limits)
        async with aclosing(scheduler.run(rows, wait)) as batches:
            async for batch in batches:
                yield batch
        await wait(commit_log(checker, cache))


async def commit_log(checker: Checker, cache: VerdictCache) -> None:
    """Wait until the guard's log holds every verdict. Raises `VerdictsLost` if it can't."""
    if checker.recorder is not None:
        await loop.in_thread(commit, checker.recorder)
        cache.mark_logged()


@dataclass(slots=True)
class _WaitingRow:
    """A row that has been read and not yet handed back."""

    row: Row
    turns: list[Turn]
    size: int
    results: dict[int, TurnResult] = field(default_factory=dict)  # by the place of the turn

    @property
    def is_done(self) -> bool:
        return len(self.results) == len(self.turns)


@dataclass(slots=True)
class _Task:
    """One turn that needs a verdict."""

    owner: _WaitingRow
    place: int
    key: bytes | None  # in the cache

    @property
    def turn(self) -> Turn:
        return self.owner.turns[self.place]


class Scheduler:
    """Sends the turns that the cache lacks to an executor, as fast as the limiter allows.

    Rows are read, and results handed back, in the caller's thread. All else runs on one event loop.
    """

    def __init__(self, checker: Checker, executor: Executor, cache: VerdictCache, limits: Limits) -> None:
        self._checker, self._executor, self._cache = checker, executor, cache
        concurrency = limits.get("concurrency", DEFAULT_CONCURRENCY)
        self._limiter = AdaptiveLimiter(concurrency, limits.get("max_cost"), cache.spent, checker.timeout)
        self._progress = limits.get("progress") or Progress()
        self._progress.checks = {check.name: Counter() for check in checker.checks} | self._progress.checks
        self._started = False
        self._waiting: deque[_WaitingRow] = deque()
        self._waiting_turns = self._waiting_characters = 0
        self._queue: deque[_Task] = deque()
        self._duplicates: dict[bytes, list[_Task]] = {}  # by the key of a task that is queued or running
        self._running: set[asyncio.Task[None]] = set()
        self._finished: list[tuple[_Task, Verdict]] = []  # and not yet in the cache
        self._changed = asyncio.Event()
        self._error: BaseException | None = None

    async def run(self, rows: Iterator[Row], wait: loop.Wait) -> AsyncGenerator[list[Judged], None]:
        try:
            has_more = True
            while has_more or self._waiting:
                taken = self._read(rows) if has_more else None
                has_more = taken is not None
                if done := await wait(self._advance(taken or [], has_more)):
                    yield [self._hand_back(waiting) for waiting in done]
            if self._started:
                self._progress.usage += await wait(self._executor.finish())
        finally:
            self._progress.cached_usage += self._cache.from_earlier_runs
            if not sys.is_finalizing():
                await wait(self._close())

    def _has_room(self) -> bool:
        """Enough tasks are kept ready to refill every slot at once."""
        ready = max(self._limiter.concurrency, MIN_READ_AHEAD)
        return (
            len(self._queue) <= ready
            and self._waiting_turns < max(MAX_WAITING_TURNS, 4 * ready)
            and self._waiting_characters <= MAX_WAITING_CHARACTERS
        )

    def _read(self, rows: Iterator[Row]) -> list[_WaitingRow] | None:
        """The next few rows, or None at the end."""
        count = max(self._limiter.concurrency, MIN_READ_AHEAD) if self._has_room() else 0
        deadline = time.monotonic() + MAX_READ_SECONDS
        taken: list[_WaitingRow] = []
        while len(taken) < count and time.monotonic() < deadline:
            if (row := next(rows, None)) is None:
                return taken or None
            taken.append(self._with_turns(row))
        return taken

    def _with_turns(self, row: Row) -> _WaitingRow:
        try:
            turns = [
                turn
                for turn in turns_of(row, self._checker.checks)
                if turn.has_reply or self._needs_screening(turn)
            ]
        except CaseError as error:
            row, turns = replace(row, case=None, error=str(error)), []
        return _WaitingRow(row, turns, row.size + sum(turn.case.size for turn in turns[:-1]))

    def _needs_screening(self, turn: Turn) -> bool:
        return any(check.applies(turn.case) for check in checks_for(self._checker, turn))

    def _hand_back(self, waiting: _WaitingRow) -> Judged:
        if waiting.turns:
            results = [waiting.results[place] for place in range(len(waiting.turns))]
            judged = judged_row(self._checker, waiting.row, waiting.turns, results)
        else:
            judged = bad_row(self._checker, waiting.row)
        self._progress.count(judged)
        return judged

    async def _advance(self, rows: list[_WaitingRow], has_more: bool) -> list[_WaitingRow]:
        """Take rows in, and wait until the oldest is done or there is room for more."""
        for waiting in rows:
            await self._take_in(waiting)
        if self._queue and not self._started:
            await self._executor.start()
            self._started = True
        self._dispatch()
        await asyncio.sleep(0)
        while self._waiting and not self._waiting[0].is_done:
            if self._error:
                raise self._error
            if self._limiter.stop and not self._limiter.running:
                raise self._limiter.stop
            if has_more and self._has_room():
                break
            self._changed.clear()
            await self._changed.wait()
        return self._take_done()

    async def _take_in(self, waiting: _WaitingRow) -> None:
        self._waiting.append(waiting)
        self._waiting_turns += len(waiting.turns) or 1
        self._waiting_characters += waiting.size
        for place, turn in enumerate(waiting.turns):
            task = _Task(waiting, place, self._cache.key(turn))
            if task.key is None:
                self._queue.append(task)
            elif task.key in self._duplicates:
                self._duplicates[task.key].append(task)
            elif cached := await self._cache.get(task.key, turn):
                waiting.results[place] = cached
                self._progress.scored += 1
            else:
                self._duplicates[task.key] = []
                self._queue.append(task)

    def _take_done(self) -> list[_WaitingRow]:
        done = []
        while self._waiting and self._waiting[0].is_done:
            done.append(waiting := self._waiting.popleft())
            self._waiting_turns -= len(waiting.turns) or 1
            self._waiting_characters -= waiting.size
        return done

    def _dispatch(self) -> None:
        while self._queue and not self._error and self._limiter.acquire():
            running = asyncio.create_task(self._judge(self._queue.popleft()))
            self._running.add(running)

    async def _judge(self, task: _Task) -> None:
        try:
            for tries in itertools.count(1):
                attempt = await self._executor.judge(task.turn)
                self._progress.usage += attempt.verdict.usage
                if (pause := self._limiter.record(attempt, tries)) is None:
                    break
                await asyncio.sleep(pause)
            if attempt.refusal:
                self._fail(self._limiter.stop)
                return
            record(self._checker, task.turn, attempt.verdict)
            if not self._finished:
                asyncio.get_running_loop().call_soon(self._store_finished)
            self._finished.append((task, attempt.verdict))
        except Exception as error:
            self._fail(error)
        finally:
            self._running.discard(asyncio.current_task())

    def _fail(self, error: BaseException | None) -> None:
        self._error = self._error or error
        self._changed.set()

    def _store_finished(self) -> None:
        """One transaction for all that finished together. Their slots are freed only afterwards, so that
        a kill loses no more than the calls in flight.
        """
        finished, self._finished = self._finished, []
        self._changed.set()
        try:
            scores = [self._cache.scores_to_keep(task.turn, verdict) for task, verdict in finished]
            by_key = zip((task.key for task, _ in finished), scores, strict=True)
            to_keep = [(key, kept) for key, kept in by_key if key and kept is not None]
            self._cache.put(to_keep, self._limiter.spent)
        except Exception as error:
            self._fail(error)
            return
        for (task, verdict), kept in zip(finished, scores, strict=True):
            self._limiter.release()
            self._progress.scored += kept is not None
            task.owner.results[task.place] = TurnResult(verdict, verdict.usage)
            self._answer_duplicates(task, verdict if kept is not None else None)
        self._progress.slowed_to = self._limiter.slowed_to
        self._dispatch()

    def _answer_duplicates(self, task: _Task, verdict: Verdict | None) -> None:
        """With no verdict to share, the next of the identical tasks gets its own chance."""
        if task.key is None or not (duplicates := self._duplicates.pop(task.key)):
            return
        if verdict is None:
            self._duplicates[task.key] = duplicates[1:]
            self._queue.appendleft(duplicates[0])
            return
        shared = TurnResult(replace(verdict, usage=Usage()), verdict.usage, reused=True)
        for duplicate in duplicates:
            duplicate.owner.results[duplicate.place] = shared

    async def _close(self) -> None:
        self._queue.clear()
        self._fail(asyncio.CancelledError())
        for running in self._running:
            running.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        self._store_finished()
