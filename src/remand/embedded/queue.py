"""The one thread that runs every embedded model, in batches drawn from all callers."""

from __future__ import annotations

import atexit
import heapq
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, NamedTuple, TypeVar

from remand.errors import JudgeError
from remand.runtime import loop
from remand.runtime.process import PerProcess

T = TypeVar("T")
Pass = Callable[[list[Any]], Iterable[Any]]  # a batch of items in, a result for each out

BATCH = 3000  # characters in a batch, padding included
PACE = 0.0005  # seconds that a character puts off its caller's later items, so long texts let short ones by


class _Job(NamedTuple):
    due: float
    number: int
    run: Pass
    item: Any
    size: int
    is_padded: bool
    result: Future[Any]
    caller: Caller


class Caller:
    """One verdict's or answer's use of the models. Once it has `left`, its work is dropped."""

    def __init__(self) -> None:
        self.left = False
        self._due = time.monotonic()

    async def wait(self, work: Callable[[], T]) -> T:
        """Do blocking work off the event loop, and leave when it ends, times out or is cancelled."""
        worker = _worker.value
        worker.arrive(self)
        try:
            return await loop.in_thread(work)
        finally:
            self.left = True
            worker.depart(self)

    def map(
        self, run: Pass, items: Sequence[Any], sizes: Iterable[int], *, is_padded: bool = True
    ) -> list[Any]:
        """A result for each item. `is_padded` says that `run` pads a batch to its longest item."""
        jobs = []
        for item, size in zip(items, sizes, strict=True):
            self._due += size * PACE
            jobs.append(_Job(self._due, next(_numbers), run, item, size, is_padded, Future(), self))
        _worker.value.add(jobs)
        return [job.result.result() for job in jobs]


def is_idle() -> bool:
    return _worker.value.is_idle


def run_while_idle(run: Pass, items: Sequence[Any]) -> None:
    """Run each item by itself, without waiting for it. What is left when a caller comes is dropped."""
    caller = Caller()
    jobs = [_Job(math.inf, next(_numbers), run, item, BATCH, False, Future(), caller) for item in items]
    _worker.value.add_if_idle(jobs, caller)


class _Worker:
    def __init__(self) -> None:
        self.thread: threading.Thread | None = None
        self._jobs: list[_Job] = []
        self._changed = threading.Condition()
        self._closed = False
        self._waiting: set[Caller] = set()
        self._idle_caller = Caller()  # owns the work that is done while idle, which is dropped when it leaves

    @property
    def is_idle(self) -> bool:
        return not self._waiting and not self._jobs

    def arrive(self, caller: Caller) -> None:
        with self._changed:
            self._waiting.add(caller)
            self._idle_caller.left = True

    def depart(self, caller: Caller) -> None:
        self._waiting.discard(caller)

    def add_if_idle(self, jobs: list[_Job], caller: Caller) -> None:
        with self._changed:
            if self.is_idle:
                self._idle_caller = caller
                self.add(jobs)

    def add(self, jobs: list[_Job]) -> None:
        with self._changed:
            if self._closed:
                raise JudgeError("outage", "The process is exiting.")
            if self.thread is None:
                self.thread = threading.Thread(target=self._serve, name="remand-models", daemon=True)
                self.thread.start()
                atexit.register(self._close, self.thread)
            for job in jobs:
                heapq.heappush(self._jobs, job)
            self._changed.notify()

    def _close(self, thread: threading.Thread) -> None:
        """Python aborts if it exits while a thread is inside torch."""
        if self is _worker.value:
            with self._changed:
                self._closed = True
                self._changed.notify()
            thread.join()

    def _serve(self) -> None:
        while batch := self._next_batch():
            try:
                results = list(batch[0].run([job.item for job in batch]))
            except Exception as error:
                for job in batch:
                    job.result.set_exception(error)
            else:
                for job, result in zip(batch, results, strict=True):
                    job.result.set_result(result)

    def _next_batch(self) -> list[_Job]:
        """The job that is due first, and others that wait for the same model."""
        with self._changed:
            waiting: list[_Job] = []
            while not waiting:
                self._changed.wait_for(lambda: self._jobs or self._closed)
                if self._closed and not self._jobs:
                    return []
                while self._jobs and len(waiting) < 256:
                    job = heapq.heappop(self._jobs)
                    if job.caller.left or self._closed:
                        job.result.set_exception(CancelledError())
                    else:
                        waiting.append(job)
            alike = [job for job in waiting if job.run == waiting[0].run]
            batch = _of_like_size(alike) if alike[0].is_padded else _first_that_fit(alike)
            taken = {job.number for job in batch}
            for job in waiting:
                if job.number not in taken:
                    heapq.heappush(self._jobs, job)
            return batch


def _of_like_size(jobs: list[_Job]) -> list[_Job]:
    first, *others = jobs
    batch = [first]
    for job in sorted(others, key=lambda job: abs(job.size - first.size)):
        is_alike = abs(job.size - first.size) <= 16 + first.size // 6
        if is_alike and (len(batch) + 1) * max(job.size, 32) <= BATCH:
            batch.append(job)
    return batch


def _first_that_fit(jobs: list[_Job]) -> list[_Job]:
    """In their order, since a job's size leaves out the prefix that it shares with the one before."""
    totals = itertools.accumulate(max(job.size, 32) for job in jobs)
    return [job for job, total in zip(jobs, totals, strict=True) if total <= BATCH] or jobs[:1]


_numbers = itertools.count()
_worker = PerProcess(_Worker)
