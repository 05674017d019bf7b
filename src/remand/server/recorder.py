"""Recording one request's verdicts. No verdict leaves the gateway before it is in the log."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator
from concurrent.futures import Future

from remand.clients.verdict_ids import VERDICT_HEADER
from remand.records.entry import Entry
from remand.records.log import VerdictLog
from remand.server.metrics import Metrics
from remand.server.replies import RETRY_SOON, Refusal
from remand.verdict import Usage, Verdict

COMMIT_SECONDS = 30

_HEADERS = {
    "id": VERDICT_HEADER,
    "outcome": "x-remand-outcome",
    "score": "x-remand-score",
    "approval": "x-remand-approval",
}


def log_is_down() -> Refusal:
    return Refusal(503, "the verdict log is unavailable", RETRY_SOON)


class RequestRecorder:
    def __init__(self, log: VerdictLog, metrics: Metrics) -> None:
        if log.outage:  # the verdict would be paid for and then withheld
            raise log_is_down()
        self.database = log.database
        self.store_text = log.store_text
        self._log = log
        self._metrics = metrics
        self._receipts: list[Future[bool]] = []

    def write(self, entry: Entry) -> None:
        if entry.shadow_of:  # nobody waits for it, and it is not traffic
            self._log.write(entry)
            self._metrics.spent(entry.verdict.usage)
        else:
            self._receipts.append(self._log.submit(entry))
            self._metrics.judged(entry)

    def note_spending(self, usage: Usage) -> None:
        """Count a judge's reason that was asked for after the reply."""
        self._metrics.spent(usage)

    async def commit(self) -> None:
        """Wait until the verdicts so far are in the log."""
        while self._receipts:
            try:
                async with asyncio.timeout(COMMIT_SECONDS):
                    is_saved = await asyncio.wrap_future(self._receipts.pop())
            except TimeoutError:
                is_saved = False
            if not is_saved:
                raise log_is_down()

    @contextlib.asynccontextmanager
    async def committing_errors(self) -> AsyncIterator[None]:
        """Have a request that fails in the log before its client hears of the failure."""
        try:
            yield
        except Exception:
            with contextlib.suppress(Refusal):
                await self.commit()
            raise


def summary(verdict: Verdict | None) -> dict[str, str | int | None]:
    if verdict is None:
        return {}
    approval = {"approval": verdict.approval} if verdict.approval else {}
    return {"id": verdict.id, "outcome": verdict.outcome, "score": verdict.score, **approval}


def verdict_headers(verdict: Verdict | None) -> dict[str, str]:
    return {_HEADERS[key]: str(value) for key, value in summary(verdict).items() if value is not None}
