"""A request on its way to the model: what the judge reads of it, and what is sent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from remand.apis.base import ApiFormat, Json
from remand.apis.errors import parsing
from remand.case import Case
from remand.clients.withheld_reasoning import WithheldReasoning
from remand.errors import CaseError
from remand.flow.actions import Action, restores
from remand.flow.memory import Memory
from remand.flow.redaction import Redactions


class Request:
    """`given` is the caller's own request, and `body` is what may be sent."""

    def __init__(
        self, api: ApiFormat, given: Json, documents: Any, memory: Memory, tags: Mapping[str, str]
    ) -> None:
        self.api = api
        self.given = given
        self._documents = documents
        self.answer_tools = api.answer_tools(given)
        self.evidence = self._read(given).with_context(documents)
        self.reasoning = WithheldReasoning(api, given, memory.reasoning, memory.of(self.evidence, tags).owner)
        self._complete = api.prepare(self.reasoning.restored(self.evidence.messages))
        self.body = self._complete
        self._redactions = Redactions()

    def _read(self, body: Json) -> Case:
        case = Case.before_reply(self.api.messages(body), self.api.tools(body))
        if not self.api.has_whole_history(body):
            case = case.replace(history_known=False)
        others = self.api.asides(body)
        return case.with_asides([*case.asides, *others]) if others else case

    def refuse_restoring(self, actions: Sequence[Action]) -> None:
        """The vendor's copy of the history holds placeholders whose values this request does not bring."""
        if any(map(restores, actions)) and self.api.keeps_conversation(self.given):
            raise CaseError(
                "masks can't be restored where the vendor stores the conversation; "
                "send the whole history with each request, or leave `restore` out"
            )

    def redact(self, redactions: Redactions) -> Case:
        """Mask the body, and give the evidence as it then is. Raises if anything would go out unmasked."""
        with parsing("request", CaseError):
            body = self.api.rewrite(self._complete, redactions.apply)
            sent = self._read(body)
        if redactions.are_missing_in(sent.replace(tool_specs=())):
            raise CaseError("the request holds text that must be masked, in a place where it can't be")
        redactions.sent = sent
        documents = Case(context=self._documents).map(redactions.apply).context
        self.body, self.evidence, self._redactions = body, sent.with_context(documents), redactions
        return self.evidence

    def for_retry(self, rejected: str, objection: str) -> Json:
        apply = self._redactions.apply
        return self.api.retry_request(self.body, apply(rejected), apply(objection))
