"""The judge's reasons, for code that runs inside a step or a node."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Feedback:
    """What one call of a step is told. A step that asks for it is one that a model writes."""

    reasons: str | None
    was_read: bool = False


_current: ContextVar[Feedback | None] = ContextVar("remand_feedback", default=None)


def feedback() -> str | None:
    """Inside a step or a node: the judge's reasons on a retry or a rewind, and otherwise None."""
    given = _current.get()
    if given is None:
        return None
    given.was_read = True
    return given.reasons


@contextlib.contextmanager
def giving_feedback(reasons: str | None) -> Iterator[Feedback]:
    """Within this block, `feedback()` gives these reasons."""
    given = Feedback(reasons)
    token = _current.set(given)
    try:
        yield given
    finally:
        _current.reset(token)
