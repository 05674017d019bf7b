"""State that belongs to one process. A forked child can't use its parent's locks, threads or sockets."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_holders: weakref.WeakSet[PerProcess[Any]] = weakref.WeakSet()
# Finalising what a child inherited would close sockets that its parent still uses.
_inherited: list[Any] = []


class PerProcess(Generic[T]):
    """Holds the value that `create` returns. A forked child gets a new one, and so does a pickled copy."""

    def __init__(self, create: Callable[[], T]) -> None:
        self._create = create
        self.value = create()
        _holders.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, (self._create,)


def once(build: Callable[[], T]) -> Callable[[], T]:
    """Like `functools.cache`, but threads that come while the value is being built wait for it."""
    lock = PerProcess(threading.Lock)
    built: list[T] = []

    @functools.wraps(build)
    def value() -> T:
        if not built:
            with lock.value:
                if not built:
                    built.append(build())
        return built[0]

    return value


def _renew_after_fork() -> None:
    for holder in list(_holders):
        _inherited.append(holder.value)
        holder.value = holder._create()


def before_exit(finish: Callable[[], object]) -> None:
    """Like `atexit`, but while thread pools still take work. The last one registered runs first."""
    with contextlib.suppress(RuntimeError):  # the main thread has already ended
        threading._register_atexit(finish)  # type: ignore[attr-defined]  # as concurrent.futures does


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_after_fork)
