"""What every API format says about its requests and replies."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from remand.apis.conversation import REQUEST_PARTS, asides_in
from remand.apis.fields import REQUEST_LABELS
from remand.apis.json_tools import Json as Json
from remand.apis.json_tools import omit, pick, readable_texts
from remand.apis.rewriting import rewrite_content
from remand.apis.streaming import StreamAccumulator, StreamedText
from remand.apis.tools import forced_tool, has_vendor_tools
from remand.image import Image
from remand.messages import Aside, ToolCall

_TOOL_KEYS = ("tools", "functions", "toolConfig")
# The owner's settings. They count as context, as the instructions do, and are never taken for an attack.
_SETTING_KEYS = (
    *("response_format", "text", "output_config", "output_format", "outputConfig", "tool_choice"),
    *("function_call", "stop", "stop_sequences", "inferenceConfig", "context_management", "actionGroups"),
    *("retrieveAndGenerateConfiguration", "knowledgeBases", "promptOverrideConfiguration"),
    *("collaborators", "collaboratorConfigurations"),
)


@dataclass(frozen=True, slots=True)
class Block:
    """One block of a reply. A block with no text, call or evidence is reasoning."""

    raw: Any  # in the format's own shape, as it goes into a rebuilt reply
    text: str | None = None
    call: ToolCall | None = None
    evidence: Sequence[str | Image] | None = None  # cited passages, or a result of the vendor's own tool
    is_answer: bool = False  # the call's arguments are the structured answer
    has_side_effects: bool = False  # the vendor has run a tool that a retry must not run again
    is_signed: bool = False  # reasoning that the vendor accepts only after the turns that led to it

    @property
    def is_reasoning(self) -> bool:
        return self.text is None and self.call is None and self.evidence is None

    @property
    def is_readable(self) -> bool:
        """False for what only the vendor can read, such as encrypted reasoning."""
        return self.text is not None or self.call is not None or bool(readable_texts(self.raw))


class ApiFormat:
    """A format of requests and replies. Its methods change nothing that they are given."""

    conversation_keys: tuple[str, ...] = ("system", "messages")  # where a request holds its conversation
    usage_keys: tuple[str, ...] = ("usage",)  # what is summed over retries
    echoed_keys: tuple[str, ...] = ("stop_sequences",)  # the settings of a request that its reply repeats
    stream_id_keys: tuple[str, ...] = ()  # what every event of one stream must agree on
    sequence_key: str | None = None  # the key under which a stream numbers its events

    def for_client(self, user_agent: str) -> ApiFormat:
        """The format as this client of the gateway needs it."""
        return self

    # Requests

    def messages(self, request: Json) -> list[Any]:
        """The system prompt and the conversation. Raises `CaseError` for a request that can't be guarded."""
        raise NotImplementedError

    def asides(self, request: Json) -> list[Aside]:
        """Every text of the request that is in neither its conversation nor its tools."""
        others = self.other_fields(request)
        settings = asides_in(pick(others, _SETTING_KEYS), ("context",), are_settings=True)
        return [*settings, *asides_in(omit(others, *_SETTING_KEYS), REQUEST_PARTS, are_settings=False)]

    def other_fields(self, request: Json) -> Json:
        """What `messages` and `tools` leave unread."""
        return omit(request, *self.conversation_keys, *_TOOL_KEYS, *REQUEST_LABELS)

    def tools(self, request: Json) -> Any:
        """The definitions of the tools that the model may call."""
        return request.get("tools")

    def runs_tools(self, request: Json) -> bool:
        """Whether the vendor may run a tool itself, before we see the reply."""
        return has_vendor_tools(self.tools(request))

    def keeps_conversation(self, request: Json) -> bool:
        """Whether the vendor stores the history, so that the request has only the new turn."""
        return False

    def has_whole_history(self, request: Json) -> bool:
        """False where there are earlier turns that the request doesn't show."""
        return not self.keeps_conversation(request)

    def answer_tools(self, request: Json) -> Collection[str]:
        """The names of the tools whose call is the answer itself."""
        return forced_tool(request.get("tool_choice"), self.tools(request))

    def metadata(self, request: Json) -> Mapping[str, Any]:
        """The caller's own labels on the request."""
        return request.get("metadata") or {}

    def can_stream_early(self, request: Json) -> bool:
        """Whether a sentence can be judged before the reply is whole."""
        return True

    def prepare(self, request: Json) -> Json:
        """The request with any setting that judging its reply needs."""
        return request

    def rewrite(self, request: Json, change: Callable[[str], str]) -> Json:
        """The request with every text changed, apart from its tools and the caller's own labels."""
        content = omit(request, *_TOOL_KEYS, *REQUEST_LABELS)
        return request | dict(rewrite_content(content, change, self.input_text))

    def input_text(self, text: str) -> Json:
        """A block of text in a request."""
        return {"type": "text", "text": text}

    def text_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def retry_request(self, request: Json, rejected: str, objection: str) -> Json:
        """The request again, followed by the rejected answer and the objection to it."""
        messages = list(request.get("messages", ()))
        has_prefill = bool(messages) and messages[-1]["role"] == "assistant"
        prefill = [messages.pop()] if has_prefill else []
        added = [self.text_message("assistant", rejected), self.text_message("user", objection)]
        return request | {"messages": [*messages, *added, *prefill]}

    def with_reasoning(self, message: Any, reasoning: Sequence[Block]) -> Any:
        """An assistant's message in a request, with the reasoning that came with it put back."""
        return message | {"content": [*(block.raw for block in reasoning), *message["content"]]}

    # Replies

    def choices(self, reply: Json) -> list[Json]:
        """The reply as replies of one choice each."""
        return [reply]

    def join_choices(self, choices: list[Json]) -> Json:
        return choices[0]

    def blocks(self, reply: Json) -> list[Block]:
        """The blocks of a reply of one choice. Raises `UnreadableReply` for a kind that it doesn't know."""
        raise NotImplementedError

    def text_block(self, text: str, like: Block | None = None) -> Block:
        """A text block. With `like`, one that takes the place of that block."""
        raise NotImplementedError

    def with_arguments(self, block: Block, arguments: Any) -> Any:
        """The raw form of a tool call's block, with other arguments."""
        raise NotImplementedError

    def without_reasoning(self, reply: Json, reasoning: Sequence[Block]) -> Json:
        """The reply with all but these blocks of reasoning."""
        raise NotImplementedError

    def rebuild(self, reply: Json, blocks: Sequence[Block]) -> Json:
        """These blocks and the reply's known metadata, and nothing else of it."""
        raise NotImplementedError

    def mark_filtered(self, reply: Json, *, has_fallback: bool) -> Json:
        """A rebuilt reply, with the stop reason that the vendor's own content filter gives."""
        raise NotImplementedError

    def for_caller(self, reply: Json, request: Json) -> Json:
        """What the caller gets of a reply that passed."""
        return reply

    def empty_reply(self, request: Json) -> Json:
        """A reply with no content, for a request that is never sent."""
        raise NotImplementedError

    # Streams

    def accumulator(self) -> StreamAccumulator:
        raise NotImplementedError

    def events(self, reply: Json) -> Iterator[Json | StreamedText]:
        """The stream that adds up to this reply."""
        raise NotImplementedError
