"""Knowing which guarded call a tool runs for, so that code with side effects is not repeated."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, Literal
from weakref import WeakKeyDictionary

from remand.case import Case
from remand.errors import RemandError
from remand.flow.masking import Masking
from remand.runtime.process import once

_current: ContextVar[tuple[Scope, ...]] = ContextVar("remand_scopes", default=())
_started_in: WeakKeyDictionary[threading.Thread, tuple[Scope, ...]] = WeakKeyDictionary()
_existing: set[str] = set()


class TooEarly(RemandError):
    """A step that began on unjudged input reached a side effect. The chain runs it again later."""


class Scope:
    """Entered around each call of a protected function or a step."""

    def __init__(self, evidence: Case, masking: Masking, cleared: Callable[[], bool]) -> None:
        self.evidence = evidence
        self.masking = masking
        self.cleared = cleared
        self.had_effects = False
        self.interrupted = False
        self.is_open = False

    def note_effects(self) -> None:
        """Note that the call has done something that must not be done twice."""
        self.had_effects = True

    def __enter__(self) -> None:
        self.is_open = True
        self._token = _current.set((*_current.get(), self))

    def __exit__(self, *error: object) -> None:
        self.is_open = False
        _current.reset(self._token)


def enclosing_scope() -> Scope | None:
    """The innermost guarded call that this code runs for."""
    scopes = _current.get()
    return scopes[-1] if scopes else None


def stop_if_too_early() -> None:
    for scope in _scopes_served():
        if not scope.cleared():
            scope.interrupted = True
            raise TooEarly("this step's input has not passed yet")


def note_side_effect() -> None:
    stop_if_too_early()
    for scope in _scopes_served():
        scope.note_effects()


def _scopes_served() -> tuple[Scope, ...]:
    """A thread may outlive the call that started it, and go on to serve others."""
    starters = _started_in.get(threading.current_thread(), ())
    return (*(scope for scope in starters if scope.is_open), *_current.get())


def note_exists(what: Literal["tool", "repeater"]) -> None:
    """Follow threads once there is both a guarded tool, and a guard or a chain that can repeat code."""
    _existing.add(what)
    if len(_existing) == 2:
        _follow_threads()


@once
def _follow_threads() -> None:
    """Make new threads and a pool's tasks carry the link to the guarded call that they work for.

    Python passes no context to either, and has no hook for it, so this wraps the two methods.
    """
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_linked(thread: threading.Thread) -> None:
        if scopes := _scopes_served():
            _started_in[thread] = scopes
        start(thread)

    @functools.wraps(submit)
    def submit_linked(pool: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        scopes = _scopes_served()
        if not scopes:
            return submit(pool, function, *args, **kwargs)
        # A worker that the pool starts now will serve other calls too, so it gets no link of its own.
        return _within((), submit, pool, _within, scopes, function, *args, **kwargs)

    threading.Thread.start = start_linked  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit_linked  # type: ignore[method-assign, assignment]


def _within(scopes: tuple[Scope, ...], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = _current.set(scopes)
    try:
        return function(*args, **kwargs)
    finally:
        _current.reset(token)
