"""What an enforced and a watched request share: reading the request, and the ways to send it."""

from __future__ import annotations

import contextvars
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Sequence
from typing import Any, ClassVar

from remand.apis.base import ApiFormat, Json
from remand.apis.errors import parsing
from remand.apis.json_tools import pick
from remand.case import Case
from remand.clients.request import Request
from remand.errors import CaseError
from remand.flow.base import BaseGuard
from remand.flow.flow import Flow
from remand.flow.replay import Journal
from remand.flow.run import Run
from remand.runtime import loop
from remand.tagging import current_tags, tags
from remand.verdict import Verdict

Send = Callable[[Json], Awaitable[Any]]  # takes a request, and gives a reply or a stream's events


class BaseExchange:
    """Use it once, by `reply` or `stream` or their sync forms.

    `context` is more evidence: a value, or a function of the request. Where `blocked` is given, the text
    that it makes of the verdict and the stop reason of a content filter take the place of `Rejected`.
    `metadata_tags` names the keys of the request's metadata that become tags.
    """

    enforces: ClassVar[bool]

    def __init__(
        self,
        guard: BaseGuard,
        api: ApiFormat,
        request: Json,
        *,
        context: Any = None,
        hold: bool = False,
        blocked: Callable[[Verdict], str] | None = None,
        metadata_tags: Sequence[str] = (),
        journal: Callable[[Case], Journal] | None = None,
    ) -> None:
        self.guard = guard
        self.api = api
        self.request = request
        self.hold = hold
        self.blocked = blocked
        self._make_journal = journal
        self._flows: list[Flow] = []  # one for each choice
        self._read_request(context, metadata_tags)

    def _read_request(self, context: Any, metadata_tags: Sequence[str]) -> None:
        with self.guard.recording_errors(), parsing("request", CaseError):
            from_metadata = pick(self.api.metadata(self.request), metadata_tags) if metadata_tags else {}
        # The caller's own tags win over the metadata.
        with tags(from_metadata | current_tags()), self.guard.recording_errors():
            documents = context(self.request) if callable(context) else context
            with parsing("request", CaseError):
                memory = self.guard.checker.memory
                self._outgoing = Request(self._reader(), self.request, documents, memory, current_tags())
            self._opened_in = contextvars.copy_context()  # a stream is read later, perhaps under other tags

    def _reader(self) -> ApiFormat:
        """The format to read the request in."""
        return self.api

    @property
    def runs(self) -> list[Run]:
        """One for each choice."""
        return [flow.result for flow in self._flows]

    @property
    def verdict(self) -> Verdict | None:
        """The last verdict on the choice that did worst."""
        verdicts = [run.verdict for run in self.runs if run.verdict is not None]
        return min(verdicts, key=lambda verdict: (bool(verdict), verdict.score or 0), default=None)

    def verdict_id(self) -> str | None:
        """The id of `verdict`, once the reply is settled."""
        verdict = self.verdict
        return verdict.id if verdict is not None and all(run.ending for run in self.runs) else None

    async def reply(self, send: Send, wait: loop.Wait = loop.awaiting) -> Json:
        raise NotImplementedError

    async def stream(self, send: Send) -> AsyncGenerator[Json, None]:
        """Send the request now, so that its errors are raised here, and give the events that may be shown."""
        raise NotImplementedError

    def reply_sync(self, send: Callable[[Json], Any]) -> Json:
        async def send_in_this_thread(request: Json) -> Any:
            return send(request)

        return loop.drive(self.reply(send_in_this_thread, loop.blocking))

    def stream_sync(self, send: Callable[[Json], Iterable[Json]]) -> Generator[Json, None, None]:
        raise NotImplementedError
