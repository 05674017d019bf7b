"""One model call or agent's run, from the attributes and events of its span.

OpenTelemetry's GenAI conventions have three generations in use: whole lists of messages
(`gen_ai.output.messages`), an event for each message (`gen_ai.choice`), and numbered attributes
(`gen_ai.completion.0.content`). OpenInference numbers its own (`llm.output_messages.0.message.content`).
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from remand.apis.conversation import read_messages, system_message
from remand.apis.errors import parsing
from remand.apis.json_tools import Json, omit
from remand.case import Case
from remand.datasets.cells import parse_literal
from remand.datasets.message_cells import with_input_read, with_output_read, with_reply
from remand.datasets.traces import messages
from remand.datasets.traces.answers import with_answers_as_output
from remand.errors import CaseError
from remand.messages import SYSTEM_ROLES
from remand.values import items

NO_CONTENT = (
    "the trace holds no message text; switch content capture on, for instance with "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, and export log records along with the spans"
)
ADK_SCOPE = "gcp.vertex.agent"
_ADK = "Google ADK's own spans are not supported; trace it with OpenInference's instrumentation for ADK"
_HIDDEN = "the trace holds no message text; switch content capture on, by unsetting OPENINFERENCE_HIDE_*"

_OPERATION, _OPENINFERENCE_KIND = "gen_ai.operation.name", "openinference.span.kind"
_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "LLM")
_AGENT_OPERATIONS = ("invoke_agent", "AGENT")
# Their events hold a tool's result, or a copy of a message, where a model's hold its reply.
_NO_REPLY_OPERATIONS = ("execute_tool", "execute_event_loop_cycle", "embeddings", "retrieval")
_INPUT, _OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
_SYSTEM, _TOOLS = "gen_ai.system_instructions", "gen_ai.tool.definitions"
_DETAILS = "gen_ai.client.inference.operation.details"
_CHOICE = "gen_ai.choice"
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_REDACTED = ("[REDACTED]", "__REDACTED__")  # what Strands and OpenInference write in place of a text


def is_genai_event(name: Any) -> bool:
    return name in _MESSAGE_EVENTS or name in (_DETAILS, _CHOICE)


@dataclass
class ModelCall:
    span_id: str
    trace_id: str | None
    parent_id: str | None = None
    time: str | None = None
    failed: bool = False
    attributes: Json = field(default_factory=dict)
    scope: str | None = None  # the library that wrote the span
    _sent: list[Json] = field(default_factory=list)  # from the events
    _choices: list[Json] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.attributes = _with_structures(self.attributes)

    @property
    def model(self) -> Any:
        return self.attributes.get("gen_ai.request.model") or self.attributes.get("llm.model_name")

    @property
    def kind(self) -> Literal["model", "agent"] | None:
        """An agent's span may repeat a reply of its model's. So may a span of a kind that we don't know."""
        operation = self.attributes.get(_OPERATION) or self.attributes.get(_OPENINFERENCE_KIND)
        if operation in _MODEL_OPERATIONS:
            return "model"
        if operation is None:
            is_embedding = "embed" in str(self.attributes.get("llm.request.type"))
            return "model" if self._has_messages or (self.model and not is_embedding) else None
        is_unknown = operation not in _NO_REPLY_OPERATIONS and self._has_messages
        return "agent" if operation in _AGENT_OPERATIONS or is_unknown else None

    @property
    def has_reply(self) -> bool:
        return self._has_messages or (self.kind == "model" and "output.value" in self.attributes)

    def is_ended_by(self, event: str) -> bool:
        """Whether this log record begins another call under the same span."""
        return event != _CHOICE and bool(self._choices or _OUTPUT in self.attributes)

    def add_event(self, name: str, attributes: Json, body: Any = None) -> None:
        """A log record has its message in the body, and a span's event in the attributes."""
        if name == _DETAILS:
            self.attributes |= _with_structures(attributes)
            return
        payload = _decoded(body) if body is not None else _decoded_blocks(attributes)
        if not isinstance(payload, Mapping):
            payload = {"content": payload}
        if name == _CHOICE:
            self._choices.append(messages.from_event("assistant", _message_of_choice(payload)))
        else:
            self._sent.append(messages.from_event(_MESSAGE_EVENTS[name], payload))

    def cases(self) -> list[Case]:
        """One for each choice of a model's reply, or for each of an agent's turns."""
        if self._unreadable:
            raise CaseError(
                f"its {self._unreadable} is not whole JSON; the SDK may limit an attribute's length"
            )
        if self._has_messages:
            return [with_answers_as_output(case, self._answer_tools) for case in self._cases_of_messages()]
        if "output.value" not in self.attributes:
            raise CaseError(self._why_no_reply)
        return [with_output_read(self._before(self._inputs).replace(output=self.attributes["output.value"]))]

    def _cases_of_messages(self) -> Iterator[Case]:
        sent = self._inputs
        for reply in self._replies:
            if self.kind == "agent" and reply[0].get("role") != "assistant":
                sent = [*sent, *reply]
            elif self.kind == "agent":
                yield with_reply(self._before(sent), reply)
                sent = [*sent, *reply]
            else:
                yield with_reply(self._before(sent), [each | {"role": "assistant"} for each in reply])

    def _before(self, sent: list[Json]) -> Case:
        """What the model was given."""
        if not sent and (request := self.attributes.get("input.value")) is not None:
            return with_input_read(Case(), request, ()) or Case(input=request)
        system = [system_message([messages.from_part(part) for part in items(self.attributes.get(_SYSTEM))])]
        also_listed = read_messages(each for each in sent if each.get("role") in SYSTEM_ROLES)
        if [each.text for each in read_messages(system)] == [each.text for each in also_listed]:
            system = []
        case = Case.before_reply([*system, *sent], self._tools)
        return case.with_asides([*case.asides, *case.earlier_messages()])

    @property
    def _why_no_reply(self) -> str:
        if self.failed:
            return "the call failed, so it has no reply"
        if _OPENINFERENCE_KIND in self.attributes:
            return _HIDDEN
        is_adk = self.scope == ADK_SCOPE or any(key.startswith(ADK_SCOPE) for key in self.attributes)
        return _ADK if is_adk else NO_CONTENT

    @property
    def _has_messages(self) -> bool:
        try:
            with parsing("span", CaseError):
                replies = (message for reply in self._replies for message in reply)
                return self._unreadable is not None or any(map(messages.has_content, replies))
        except CaseError:
            return True  # `cases` meets the same fault, and makes a bad row of this call alone

    @property
    def _inputs(self) -> list[Json]:
        prompts = messages.numbered(self.attributes, "llm.prompts")
        return (
            self._listed(_INPUT)
            or self._sent
            or self._numbered("gen_ai.prompt", "user")
            or self._openinference("llm.input_messages")
            or [{"role": "user", "content": each["prompt"]["text"]} for each in prompts]
        )

    @property
    def _replies(self) -> list[list[Json]]:
        """The messages of each reply. OpenInference lists the items of one reply as several."""
        listed = self._listed(_OUTPUT) or self._choices or self._numbered("gen_ai.completion", "assistant")
        if listed:
            return [[message] for message in listed]
        if whole := self._openinference("llm.output_messages"):
            return [whole]
        completions = messages.numbered(self.attributes, "llm.choices")
        return [[{"role": "assistant", "content": each["completion"]["text"]}] for each in completions]

    @property
    def _tools(self) -> Any:
        listed = [
            _decoded(each["tool"]["json_schema"]) for each in messages.numbered(self.attributes, "llm.tools")
        ]
        tools = self.attributes.get(_TOOLS, listed)
        return [tool for tool in items(tools) if not isinstance(tool, str)]  # a text is JSON that was cut

    @property
    def _answer_tools(self) -> list[str]:
        """Pydantic AI records which tools take the structured answer."""
        parameters = _decoded(self.attributes.get("model_request_parameters"))
        tools = parameters.get("output_tools") if isinstance(parameters, dict) else None
        return [tool["name"] for tool in items(tools)]

    @property
    def _unreadable(self) -> str | None:
        """The attribute whose messages were cut short, if there is one."""
        return next((name for name in (_INPUT, _OUTPUT) if isinstance(self.attributes.get(name), str)), None)

    def _listed(self, name: str) -> list[Json]:
        listed = self.attributes.get(name)
        return [] if isinstance(listed, str) else [messages.from_parts(message) for message in items(listed)]

    def _numbered(self, prefix: str, usual_role: str) -> list[Json]:
        found = messages.numbered(self.attributes, prefix)
        return [messages.from_event(message.get("role", usual_role), message) for message in found]

    def _openinference(self, prefix: str) -> list[Json]:
        return [messages.from_openinference(entry) for entry in messages.numbered(self.attributes, prefix)]


def _decoded(value: Any) -> Any:
    """A span's attribute can't hold a structure, so it holds its JSON."""
    return parse_literal(value) if isinstance(value, str) and value.startswith(("[", "{")) else value


def _with_structures(attributes: Json) -> Json:
    recorded = {name: value for name, value in attributes.items() if value not in _REDACTED}
    structured = recorded.keys() & {_INPUT, _OUTPUT, _SYSTEM, _TOOLS}
    return recorded | {name: _decoded(recorded[name]) for name in structured}


def _decoded_blocks(attributes: Json) -> Json:
    """Strands writes a message's content blocks as JSON."""
    payload = omit(attributes, "gen_ai.system", "gen_ai.provider.name")
    for key in ("content", "message"):
        blocks = _decoded(payload.get(key))
        is_message = key == "message" and isinstance(blocks, dict) and "role" in blocks
        if is_message or (isinstance(blocks, list) and all(isinstance(block, dict) for block in blocks)):
            payload[key] = blocks
        elif blocks in _REDACTED:
            payload[key] = None
    return payload | {"tool_calls": _decoded(payload.get("tool_calls"))}


def _message_of_choice(choice: Mapping[str, Any]) -> Json:
    """A choice may have its calls beside its message, or inside it."""
    message = choice.get("message")
    inner = dict(message) if isinstance(message, Mapping) else {} if message is None else {"content": message}
    calls = list(items(inner.get("tool_calls")))
    calls += [call for call in items(choice.get("tool_calls")) if call not in calls]
    beside = omit(choice, "message", "tool_calls")
    if beside.keys() & inner.keys():
        beside = {"choice": beside}
    return beside | inner | {"tool_calls": calls}
