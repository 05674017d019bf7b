"""Keeping work on a large case off the event loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from remand.case import Case
from remand.runtime.loop import Wait, awaiting, in_thread

T = TypeVar("T")

LARGE_CASE = 20_000  # characters; past this, rules and masks would hold up an event loop


async def off_the_loop(case: Case, wait: Wait, work: Callable[..., T], *args: Any) -> T:
    """Do the work in a thread if the case is large, so that the loop's other verdicts go on."""
    if wait is awaiting and case.size > LARGE_CASE:
        return await in_thread(work, *args)
    return work(*args)
