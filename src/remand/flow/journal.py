"""Choosing the journal for a guarded call. Only a call that can pause needs one that remembers."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from remand.case import Case
from remand.flow.actions import Action, Approve
from remand.flow.replay import Journal
from remand.runtime.loop import Wait


def may_pause(actions: Sequence[Action]) -> bool:
    """Whether one of these actions asks a function, which may raise a framework's interrupt."""
    return any(isinstance(action, Approve) and action.fn is not None for action in actions)


def journal_for(actions: Sequence[Action], evidence: Case, wait: Wait) -> Journal:
    """The journal for a call that starts now."""
    if may_pause(actions) and "langgraph.types" in sys.modules:
        from remand.flow.langgraph import journal_of_running_node

        return journal_of_running_node(evidence, wait) or Journal()
    return Journal()


def is_pause(error: BaseException) -> bool:
    """Whether a framework raised this to pause its run, as it does while a person is asked."""
    for module, name in (("langgraph.errors", "GraphInterrupt"), ("strands.interrupt", "InterruptException")):
        if module in sys.modules and isinstance(error, getattr(sys.modules[module], name)):
            return True
    return False
