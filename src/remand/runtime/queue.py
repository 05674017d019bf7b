"""Work that goes on in the background, after the caller has its answer.

A queue is bounded, and what is left in it at exit is still handled. A forked child starts with an empty
queue, and leaves the waiting items to its parent.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import logging
import math
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, TypeVar

from remand.runtime import loop
from remand.runtime.process import PerProcess, before_exit, once

T = TypeVar("T")

EXIT_SECONDS = 10  # for a `BackgroundQueue` to finish
RETRY_SECONDS = 1  # before a batch that failed is tried again
IDLE_SECONDS = 10  # without work, after which a thread ends
STUCK_SECONDS = 35  # without progress, after which nobody waits for a `BatchQueue`

logger = logging.getLogger("remand")


@dataclass
class _State(Generic[T]):
    items: deque[tuple[T, int]] = field(default_factory=deque)  # each with its size
    size: int = 0
    added: int = 0
    handled: int = 0
    failures: int = 0
    workers: int = 0
    worker_thread: int | None = None
    stalled: bool = False  # the last batch failed, or is stuck
    hurried_until: int = 0  # somebody waits for this many items to be handled
    changed: threading.Condition = field(default_factory=threading.Condition)

    def remove_first(self) -> T:
        item, size = self.items.popleft()
        self.size -= size
        return item


class _BoundedQueue(Generic[T]):
    def __init__(self, limit: int, size_limit: float = math.inf) -> None:
        self._limit = limit
        self._size_limit = size_limit
        self._state: PerProcess[_State[T]] = PerProcess(_State)

    def put(self, item: T, size: int = 0) -> bool:
        """Add an item without waiting. False if the queue is full."""
        state = self._state.value
        with state.changed:
            too_large = bool(state.items) and state.size + size > self._size_limit
            if too_large or len(state.items) >= self._limit:
                return False
            self._wake_worker(state)  # first, since it may raise; the worker waits for this lock
            state.items.append((item, size))
            state.size += size
            state.added += 1
        return True

    def _wake_worker(self, state: _State[T]) -> None:
        raise NotImplementedError


class BackgroundQueue(_BoundedQueue[T]):
    """At most `limit` items wait, and `workers` calls of `handle` run at once, on the background loop."""

    def __init__(self, handle: Callable[[T], Awaitable[None]], *, limit: int, workers: int) -> None:
        super().__init__(limit)
        self._handle = handle
        self._max_workers = workers

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until every item has been handled. False if the time ran out first."""
        state = self._state.value
        with state.changed:
            return state.changed.wait_for(lambda: not state.workers, timeout)

    def _wake_worker(self, state: _State[T]) -> None:
        if state.workers < self._max_workers:
            loop.submit(self._work(state))
            state.workers += 1
            _queues_to_flush_at_exit().add(self)

    async def _work(self, state: _State[T]) -> None:
        while True:
            with state.changed:
                if not state.items:
                    state.workers -= 1
                    state.changed.notify_all()
                    return
                item = state.remove_first()
            try:
                await self._handle(item)
            except Exception as error:  # its message may quote text that was judged
                logger.error("background work failed with %s", type(error).__name__)
            with state.changed:
                state.handled += 1
            await asyncio.sleep(0)  # a handler may never wait, and verdicts share this loop

    def _close(self) -> None:
        if not self.flush(EXIT_SECONDS):
            state = self._state.value
            logger.error("%d cases in the background were left unjudged at exit", state.added - state.handled)


class BatchQueue(_BoundedQueue[T]):
    """Gives items to `handle` in order, `batch` at a time. A batch stays until `handle` returns True.

    It works on a thread of its own and needs no event loop, so any thread may wait for it. While nobody
    waits, a batch has `linger` seconds to fill. `abandon` is told how many items were left at exit.
    """

    def __init__(
        self,
        handle: Callable[[list[T]], bool],
        abandon: Callable[[int], None],
        *,
        limit: int,
        size_limit: int,
        batch: int,
        linger: float,
    ) -> None:
        super().__init__(limit, size_limit)
        self._handle = handle
        self._abandon = abandon
        self._batch = batch
        self._linger = linger

    def __len__(self) -> int:
        return len(self._state.value.items)

    def items(self) -> list[T]:
        state = self._state.value
        with state.changed:
            return [item for item, _ in state.items]

    def hurry(self) -> None:
        """Handle what is in the queue without lingering."""
        state = self._state.value
        with state.changed:
            state.hurried_until = state.added
            state.changed.notify_all()

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for the items that are in the queue now. False if the time ran out, or a batch failed."""
        state = self._state.value
        return self._wait_until_handled(state, state.added, timeout)

    def drain(self) -> bool:
        """`flush`, for as long as that makes progress."""
        state = self._state.value
        return self._wait_while_progressing(state, state.added)

    def throttle(self, share: float) -> None:
        """Wait until the queue is at most this full."""
        state = self._state.value
        while self.is_fuller_than(share) and self._wait_while_progressing(state, state.handled + 1):
            pass

    def is_fuller_than(self, share: float) -> bool:
        """False while the queue is stalled, since waiting would then be of no use."""
        state = self._state.value
        fullness = max(len(state.items) / self._limit, state.size / self._size_limit)
        return fullness > share and not state.stalled

    @property
    def stalled(self) -> bool:
        return self._state.value.stalled

    def _wait_while_progressing(self, state: _State[T], target: int) -> bool:
        while True:
            handled, failures = state.handled, state.failures
            if self._wait_until_handled(state, target, STUCK_SECONDS):
                return True
            if state.handled == handled or state.failures > failures:
                state.stalled = True
                return False

    def _wait_until_handled(self, state: _State[T], target: int, timeout: float | None) -> bool:
        with state.changed:
            target = min(target, state.added)
            if state.handled >= target or state.worker_thread == threading.get_ident():
                return state.handled >= target
            self.hurry()
            self._wake_worker(state)
            if state.workers:
                failures = state.failures
                state.changed.wait_for(lambda: state.handled >= target or state.failures > failures, timeout)
                return state.handled >= target
            while state.handled < target and self._handle_batch(state):  # there is no thread to do it
                pass
            return state.handled >= target

    def _wake_worker(self, state: _State[T]) -> None:
        _batch_queues.add(self)
        if not state.workers:
            with contextlib.suppress(RuntimeError):  # Python 3.12 starts no thread once it is shutting down
                threading.Thread(target=self._work, args=[state], name="remand-batches", daemon=True).start()
                state.workers = 1
        elif len(state.items) in (0, self._batch - 1):  # the worker waits for a first item, then for a batch
            state.changed.notify_all()

    def _work(self, state: _State[T]) -> None:
        def is_due() -> bool:
            is_full = len(state.items) >= self._batch and not state.stalled
            return is_full or state.hurried_until > state.handled

        state.worker_thread = threading.get_ident()
        while True:
            with state.changed:
                if not state.changed.wait_for(lambda: state.items, IDLE_SECONDS):
                    state.workers, state.worker_thread = 0, None
                    return
                state.changed.wait_for(is_due, RETRY_SECONDS if state.stalled else self._linger)
            self._handle_batch(state)

    def _handle_batch(self, state: _State[T]) -> bool:
        with state.changed:
            batch = [item for item, _ in islice(state.items, self._batch)]
        succeeded = self._handle(batch)
        with state.changed:
            state.stalled = not succeeded
            if succeeded:
                for _ in batch:
                    state.remove_first()
                state.handled += len(batch)
            else:
                state.failures += 1
                state.hurried_until = 0
            state.changed.notify_all()
        return succeeded

    def _close(self) -> None:
        if not self.drain():
            _batch_queues.discard(self)
            self._abandon(len(self))


@once
def _queues_to_flush_at_exit() -> weakref.WeakSet[BackgroundQueue[Any]]:
    queues: weakref.WeakSet[BackgroundQueue[Any]] = weakref.WeakSet()

    def flush_all() -> None:
        for queue in list(queues):
            queue._close()
        _drain_all()  # that work may have added to the batches

    before_exit(flush_all)
    return queues


_batch_queues: weakref.WeakSet[BatchQueue[Any]] = weakref.WeakSet()


def _drain_all() -> None:
    for queue in list(_batch_queues):
        queue._close()


before_exit(_drain_all)  # a child of multiprocessing runs only this hook
atexit.register(_drain_all)  # and only this one comes after the program's own threads have ended
