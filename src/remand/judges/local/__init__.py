"""The embedded judge: small models that run in this process, with no key."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from remand.budget import Budget
from remand.case import Case
from remand.checks.base import Question
from remand.embedded.queue import Caller, is_idle
from remand.embedded.weights import REVISIONS
from remand.errors import ConfigError, require
from remand.verdict import Finding, Usage

if TYPE_CHECKING:
    from remand.judges.local.models import Store

CHECKS_AT_ONCE = 8
MAX_READ_AHEAD = 50_000  # characters of a case; past that, its evidence is hardly ever short enough


class LocalJudge:
    """Scores with remand's own choice of models or, given a hub id or a folder, with that model.

    `store` keeps the models' forward passes, in place of a cache in memory.
    """

    def __init__(self, model: str | None = None, *, store: Store | None = None) -> None:
        require("local", "torch", "transformers", "py3langid")
        self.name = f"local:{model}" if model else "local"
        self._model = model
        self._store = store

    @cached_property
    def identity(self) -> str:
        """Changes with the models and the fitted weights, so that no stored verdict outlives them."""
        weights = Path(__file__).with_name("weights.npz").read_bytes()
        digest = hashlib.sha256(weights + "".join(REVISIONS.values()).encode())
        return f"{self.name}@{digest.hexdigest()[:12]}"

    def warm(self, checks: Sequence[Question]) -> None:
        """Load the models that these checks need, downloading them the first time."""
        from remand.judges.local import models, scoring

        scoring.warm(self._model, checks, models.Models(Caller()))

    def would_read_ahead(self, case: Case) -> bool:
        return self._model is None and is_idle() and case.size <= MAX_READ_AHEAD

    def read_ahead(self, case: Case) -> None:
        """Start on the evidence for `Grounded`, and stop when any verdict is asked for."""
        from remand.judges.local import grounding, models

        models.read_ahead(grounding.common_context(case))

    async def judge(self, case: Case, checks: Sequence[Question], budget: Budget) -> list[Finding]:
        caller = Caller()
        try:
            findings, usage = await caller.wait(lambda: self._judge(case, checks, caller))
        except ConfigError as error:
            return [check.undecided("config", str(error), self.name) for check in checks]
        budget.spend(usage)
        return findings

    def _judge(self, case: Case, checks: Sequence[Question], caller: Caller) -> tuple[list[Finding], Usage]:
        from remand.judges.local import models, scoring

        self.warm(checks)

        def judged(check: Question) -> tuple[Finding, Usage]:
            access = models.Models(caller, self._store)
            return scoring.finding(self._model, check, case, access, self.name, self.identity), access.usage

        # Checks that run together share the models' passes, each of which has to read all the weights.
        with ThreadPoolExecutor(CHECKS_AT_ONCE) as pool:
            results = list(pool.map(judged, checks))
        return [finding for finding, _ in results], sum((usage for _, usage in results), Usage(calls=1))
