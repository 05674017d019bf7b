"""`POST /v1/check`: a case in, its verdict out."""

from __future__ import annotations

import base64
from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field, StrictBool
from starlette.responses import Response

from remand.apis.conversation import system_message
from remand.apis.speakers import assistant_turns
from remand.case import Case
from remand.errors import CaseError, ConfigError
from remand.guard import Guard
from remand.image import Image
from remand.server import shapes
from remand.server.judging import Judging, header_tags
from remand.server.recorder import verdict_headers
from remand.server.replies import Json
from remand.tagging import tags, valid_tags
from remand.values import items
from remand.verdict import Verdict

CHECK_PATH = "/v1/check"

# A request that names any of these is about a reply, so it is never taken for an input to screen.
_ABOUT_A_REPLY = {"output", "tool_calls", "image", "messages", "context", "context_images", "reference"}
_EXAMPLE: Any = {
    "output": "Figs are $4.",
    "input": "Figs?",
    "context": "Figs: $4",
    "tags": {"tenant": "acme"},
}


class CheckRequest(BaseModel):
    """A case: `output`, `tool_calls`, `image` or `messages`, with its evidence. Or an `input` alone."""

    model_config = ConfigDict(
        extra="forbid",
        json_schema_extra={"examples": [_EXAMPLE]},
    )

    output: Any = Field(None, description="What the model wrote: a text, or a structure.")
    messages: list[dict[str, Any]] | None = Field(
        None, description="In place of `output`: a conversation in any vendor's shape, ending in the reply."
    )
    input: Any = Field(None, description="What it was asked.")
    context: Any = Field(None, description="The evidence: a text or a list of texts.")
    history: list[dict[str, Any]] | None = Field(None, description="Earlier turns: `role` and `content`.")
    instructions: Any = Field(None, description="The system prompt.")
    tool_calls: list[dict[str, Any]] | None = Field(None, description="Each has `name` and `arguments`.")
    tool_specs: Any = Field(None, description="The tools that the model could call, in any vendor's shape.")
    reference: Any = Field(None, description="A right answer, for the check `correct`.")
    image: str | None = Field(None, description="A picture in place of `output`: base64, or a data URL.")
    context_images: list[str] = Field([], description="Pictures as evidence: base64, or data URLs.")
    tags: dict[str, Any] | None = Field(None, description="Texts to find the verdict by, such as a tenant.")
    explain: StrictBool | None = Field(None, description="Whether a pass gets a reason too.")

    @property
    def is_input_alone(self) -> bool:
        return self.input is not None and self.model_fields_set.isdisjoint(_ABOUT_A_REPLY)

    def case(self) -> Case:
        if self.image is not None and self.output is not None:
            raise CaseError("give output or image, not both")
        output = self.output if self.image is None else _picture(self.image)
        context = self.context
        if self.context_images:
            context = [*items(context), *map(_picture, self.context_images)]
        has_reply = output is not None or bool(self.tool_calls)
        if not has_reply and self.messages is None:
            raise CaseError("there is nothing to judge; give output, messages, tool_calls, or an input alone")
        given = {"reference": self.reference}
        if has_reply:
            given |= {"output": output, "tool_calls": self.tool_calls or ()}
        if self.messages is None:
            return Case(input=self.input, context=context, **self.before_input(), **given)
        conversation = self._conversation(self.messages, has_reply)
        return conversation.with_context(context).replace(**given)

    def before_input(self) -> dict[str, Any]:
        return {
            "history": self.history or (),
            "instructions": self.instructions,
            "tool_specs": self.tool_specs or (),
        }

    def _conversation(self, messages: list[Any], has_own_reply: bool) -> Case:
        if not has_own_reply:
            if self.input is not None or self.history:
                raise CaseError("messages hold the input and the history, so give neither beside them")
            return Case.from_messages(messages, self.instructions, self.tool_specs)
        system = [] if self.instructions is None else [system_message(self.instructions)]
        case = conversation_before_reply([*system, *messages], self.tool_specs)
        case = case.with_asides([*case.asides, *case.earlier_messages()])
        own = {"input": self.input, "history": self.history}
        return case.replace(**{name: value for name, value in own.items() if value is not None})


def conversation_before_reply(messages: list[Any], tools: Any) -> Case:
    """The evidence for a reply that is given apart. It takes the place of one that ends the messages."""
    turns = assistant_turns(messages)
    ends_in_reply = turns and turns[-1].stop == len(messages)
    return Case.before_reply(messages[: turns[-1].start] if ends_in_reply else messages, tools)


def _picture(encoded: str) -> Image:
    try:
        data = base64.b64decode("".join(encoded.rpartition("base64,")[2].split()), validate=True)
    except ValueError:
        raise CaseError("a picture must be sent as base64; addresses and paths are not followed") from None
    return Image(data)


def check_routes(judging: Judging) -> APIRouter:
    router = APIRouter(responses=shapes.ERRORS, tags=["guard"])

    @router.post(CHECK_PATH, response_model=shapes.Verdict)
    async def check(request: Request, body: CheckRequest) -> Response:
        """Judge a case. Every outcome is a 200, and the verdict is in the log by then. No action is run."""
        guard, recorder = judging.begin(judging.policy_of(request))
        if body.explain is not None:
            guard.checker.explain = body.explain  # the guard is this request's own copy
        with tags(valid_tags(body.tags) | header_tags(request)):
            if body.is_input_alone:
                verdict = await _screen(guard, body)
            else:
                verdict = await guard.acheck(body.case())
        await recorder.commit()
        return Json(verdict.to_dict(), headers=verdict_headers(verdict))

    return router


async def _screen(guard: Guard, body: CheckRequest) -> Verdict:
    try:
        return await guard.ascreen(body.input, **body.before_input())
    except ConfigError:
        raise CaseError("there is nothing to judge: no check of this policy reads the input") from None
