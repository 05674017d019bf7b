"""The verdict log: written in the background, and read back as data."""

from __future__ import annotations

import asyncio
import logging
import multiprocessing
import os
import threading
import time
import weakref
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from remand.case import PARTS
from remand.records import totals
from remand.records.approvals import Approvals
from remand.records.database import Database, LogLocked, LogUnavailable, parse_url
from remand.records.entry import Entry, VerdictsLost
from remand.records.examples import read_log
from remand.records.rows import Row, row_for
from remand.records.tables import verdicts
from remand.runtime.process import PerProcess
from remand.runtime.queue import BatchQueue

__all__ = ["VerdictLog", "read_log"]

MAX_WAITING = 50_000
MAX_WAITING_SIZE = 200_000_000  # characters, and bytes of pictures
# Callers wait once the queue is this full, which leaves the rest for monitors and for outages.
SLOW_DOWN_AT = 0.1
BATCH = 200
LINGER = 0.1  # seconds for a batch to fill

logger = logging.getLogger("remand")

_FIRST_PID = os.getpid()


class VerdictLog:
    """Keeps verdicts in SQLite or PostgreSQL. In one process, all logs of one URL share a writer.

    `written`, `waiting` and `dropped` count that writer's verdicts, and `failures` its attempts that found
    the database down. `outage` says what is wrong with the database now, if anything.
    """

    def __init__(self, url: str, store_text: bool = True, *, create: bool = True) -> None:
        self.store_text = store_text
        self._writer = _writer_for(url, create)
        self.database = self._writer.database

    def __reduce__(self) -> tuple[Any, ...]:
        return VerdictLog, (self.database.engine.url.render_as_string(hide_password=False), self.store_text)

    def write(self, entry: Entry) -> None:
        """Queue an entry. If it `may_wait`, the caller is slowed down rather than have it lost."""
        queue = self._writer.queue
        if entry.may_wait:
            queue.throttle(SLOW_DOWN_AT)
        self._writer.put(_Waiting(entry, self.store_text))
        if entry.may_wait and not queue.stalled and _may_end_without_notice():
            queue.drain()

    def submit(self, entry: Entry) -> Future[bool]:
        """`write`, without waiting. The result is True on the commit, or False if there can be none now."""
        receipt: Future[bool] = Future()
        receipt.set_running_or_notify_cancel()
        self._writer.put(_Waiting(entry, self.store_text, receipt))
        self._writer.queue.hurry()
        return receipt

    def flush(self, timeout: float | None = None) -> bool:
        """Wait for the verdicts so far. False if the time ran out, or the database is down."""
        return self._writer.queue.flush(timeout)

    def commit(self) -> None:
        """Wait for the verdicts so far. Raises `VerdictsLost` unless all since the last call are stored."""
        stored = self._writer.queue.drain()
        status = self._status
        missing = status.dropped - status.dropped_at_commit + (0 if stored else self.waiting)
        status.dropped_at_commit = status.dropped
        if missing:
            why = status.why_dropped if stored else status.outage or "the database does not answer"
            raise VerdictsLost(f"the verdict log is missing {missing:,} of the verdicts: {why}")

    @property
    def is_behind(self) -> bool:
        """Whether a caller that may wait would be slowed down now."""
        return self._writer.queue.is_fuller_than(SLOW_DOWN_AT)

    @property
    def waiting(self) -> int:
        return len(self._writer.queue)

    @property
    def written(self) -> int:
        return self._status.written

    @property
    def dropped(self) -> int:
        return self._status.dropped

    @property
    def failures(self) -> int:
        return self._status.failures

    @property
    def outage(self) -> str | None:
        return self._status.outage

    @property
    def _status(self) -> _Status:
        return self._writer.status.value


def _may_end_without_notice() -> bool:
    """Whether this process could be gone before a queued verdict is written.

    A pool terminates its workers, which are daemons, and a forked child often skips Python's exit hooks.
    Other children that run an event loop are a server's workers, which end in an orderly way.
    """
    if multiprocessing.current_process().daemon:
        return True
    is_child = os.getpid() != _FIRST_PID or multiprocessing.parent_process() is not None
    return is_child and asyncio._get_running_loop() is None


@dataclass(slots=True)
class _Waiting:
    entry: Entry
    store_text: bool
    receipt: Future[bool] | None = None
    row: Row | None = None  # kept, so that an outage doesn't have it masked again and again
    finished: bool = False

    def answer(self, saved: bool) -> None:
        if self.receipt and not self.receipt.done():
            self.receipt.set_result(saved)


class _Status:
    def __init__(self) -> None:
        self.written = self.failures = self.dropped = self.dropped_at_commit = 0
        self.outage: str | None = None
        self.why_dropped = ""
        self.tidied = 0.0
        self.dropping = threading.Lock()
        self.writing = threading.Lock()


class _Writer:
    """Masks and stores one database's entries. They wait in its queue through an outage."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.status = PerProcess(_Status)
        self.queue = BatchQueue(
            self._write_batch,
            self._report_loss_at_exit,
            limit=MAX_WAITING,
            size_limit=MAX_WAITING_SIZE,
            batch=BATCH,
            linger=LINGER,
        )

    def put(self, item: _Waiting) -> None:
        case = item.entry.case
        size = case.size + sum(len(image.data) for part in PARTS for image in case.images(part))
        if not self.queue.put(item, size):
            self._drop(item, "its queue is full")

    def _write_batch(self, batch: list[_Waiting]) -> bool:
        """False if the database is down."""
        with self.status.value.writing:
            try:
                self._save([item for item in batch if not item.finished])
            except Exception as error:
                self._note_outage(str(error) if isinstance(error, LogUnavailable) else type(error).__name__)
                return False
            self._note_recovery()
            self._maintain_totals([item.row for item in batch if item.row])
        return True

    def _save(self, items: list[_Waiting]) -> None:
        try:
            self._insert(items)
        except LogLocked:
            raise
        except Exception:  # one bad row, or a connection that had gone stale
            for item in items:
                self._save_alone(item)

    def _save_alone(self, item: _Waiting) -> None:
        """The whole entry if it can be stored, or else its scores."""
        for _ in range(2):
            try:
                return self._insert([item])
            except LogUnavailable:
                raise
            except Exception as error:
                if self._is_stored(item):  # an earlier commit went through, though its answer was lost
                    return self._finish([item])
                why = type(error).__name__  # its message may quote the text
                logger.warning("the verdict log could not keep %s whole: %s", item.entry.verdict.id, why)
                item.row, item.store_text = None, False
        return self._drop(item, why)

    def _is_stored(self, item: _Waiting) -> bool:
        with self.database.transaction() as connection:
            return bool(connection.scalar(sa.select(1).where(verdicts.c.id == item.entry.verdict.id)))

    def _insert(self, items: list[_Waiting]) -> None:
        rows = []
        for item in items:
            item.row = item.row or row_for(item.entry, item.store_text)
            rows.append(item.row)
        if rows:
            with self.database.transaction() as connection:
                totals.insert_verdicts(connection, rows)
        self._finish(items)

    def _finish(self, items: list[_Waiting]) -> None:
        self.status.value.written += len(items)
        for item in items:
            item.finished = True
            item.answer(True)

    def _drop(self, item: _Waiting, why: str) -> None:
        status = self.status.value
        with status.dropping:
            status.dropped += 1
            status.why_dropped, dropped = why, status.dropped
        item.finished = True
        item.answer(False)
        if dropped.bit_count() == 1:  # at 1, 2, 4, 8 and so on
            logger.error("the verdict log has dropped %d verdicts: %s", dropped, why)

    def _maintain_totals(self, rows: list[Row]) -> None:
        """This only makes the charts quicker, so a failure here is no outage."""
        status = self.status.value
        try:
            if time.time() > status.tidied + totals.HOUR:
                status.tidied = time.time()
                totals.forget_minutes(self.database)
                Approvals(self.database).forget_expired()
            totals.sum_up_common_filters(self.database, rows)
        except Exception as error:
            logger.warning("the verdict log could not bring its totals up to date: %s", type(error).__name__)

    def _note_outage(self, why: str) -> None:
        status = self.status.value
        if not status.outage:
            logger.error("the verdict log is down, and verdicts wait in memory: %s", why)
        status.outage = why
        status.failures += 1
        for item in self.queue.items():
            item.answer(False)

    def _note_recovery(self) -> None:
        status = self.status.value
        if status.outage:
            logger.warning("the verdict log is back, with %d verdicts to catch up on", len(self.queue))
        status.outage = None

    def _report_loss_at_exit(self, count: int) -> None:
        why = self.status.value.outage or "the database does not answer"
        logger.error("the verdict log lost %d verdicts at exit: %s", count, why)


_writers: weakref.WeakValueDictionary[tuple[sa.URL, bool], _Writer] = weakref.WeakValueDictionary()
_writers_lock = PerProcess(threading.Lock)


def _writer_for(url: str, create: bool) -> _Writer:
    key = parse_url(url), create
    with _writers_lock.value:
        writer = _writers.get(key)
        if writer is None:
            writer = _writers[key] = _Writer(Database(url, create=create))
    return writer


_paused = threading.local()  # the locks that a forking thread holds


def _pause_for_fork() -> None:
    """A child must not inherit a write that is half done, or the locks that it holds."""
    _paused.locks = []
    for writer in list(_writers.values()):
        lock = writer.status.value.writing
        lock.acquire()
        _paused.locks.append(lock)


def _resume_after_fork() -> None:
    for lock in _paused.locks:
        lock.release()


if hasattr(os, "register_at_fork"):  # registered after the hook in database.py, so it runs before it
    os.register_at_fork(before=_pause_for_fork, after_in_parent=_resume_after_fork)
