"""What functions, streams and wrapped clients need of a guard."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from remand.case import Case
from remand.flow.actions import Action, OnFail, actions_from, check_names, require_log
from remand.flow.checker import Checker
from remand.flow.flow import Flow
from remand.flow.monitor import Watcher
from remand.runtime.loop import Wait, awaiting


class BaseGuard:
    checker: Checker
    on_fail: tuple[Action, ...]
    watcher: Watcher | None = None  # set in the watch-only form

    def flow(
        self, evidence: Case, wait: Wait = awaiting, on_fail: Sequence[Action] | None = None, **options: Any
    ) -> Flow:
        """The judge-and-act loop for one call. `options` are those of `Flow`."""
        return Flow(self.checker, self.on_fail if on_fail is None else on_fail, evidence, wait, **options)

    def _own_actions(self, on_fail: OnFail) -> tuple[Action, ...] | None:
        """The actions that one function or stream has in place of the guard's."""
        if on_fail is None:
            return None
        actions = actions_from(on_fail)
        self._validate(actions, needs_log=not self.watcher)
        return actions

    def _validate(self, actions: Sequence[Action], *, needs_log: bool) -> None:
        check_names(actions, self.checker.checks)
        if needs_log:
            require_log(actions, self.checker.recorder)

    @contextlib.contextmanager
    def recording_errors(self, case: Case | None = None) -> Iterator[None]:
        """Put a request on record that fails or is cancelled here, outside any flow."""
        try:
            yield
        except BaseException as error:
            if not self.watcher:
                self.flow(case or Case()).close(error)
            raise
