"""The judge's reasons, for code that runs inside a step or a node."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_reasons: ContextVar[str | None] = ContextVar("remand_feedback", default=None)


def feedback() -> str | None:
    """Inside a step or a node: the judge's reasons on a retry or a rewind, and otherwise None."""
    return _reasons.get()


@contextlib.contextmanager
def giving_feedback(reasons: str | None) -> Iterator[None]:
    """Within this block, `feedback()` gives these reasons."""
    token = _reasons.set(reasons)
    try:
        yield
    finally:
        _reasons.reset(token)
