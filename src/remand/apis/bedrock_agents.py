"""Bedrock's agents and knowledge bases. Their passages come with the answer, so it is judged whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from remand.apis.base import ApiFormat, Block
from remand.apis.bedrock_converse import without_masked_text
from remand.apis.conversation import system_message
from remand.apis.errors import unjudgeable
from remand.apis.json_tools import Json, find_nested, omit, omit_nested, pick, readable_texts
from remand.apis.streaming import StreamAccumulator, StreamedText, TextDelta, append_text, snapshot
from remand.messages import ToolCall
from remand.values import as_text

_RESULT_KEYS = ("actionGroupInvocationOutput", "codeInterpreterInvocationOutput")


class _Managed(ApiFormat):
    """The service keeps the session and may have run actions, so nothing is asked for twice."""

    usage_keys = ()

    def runs_tools(self, request: Json) -> bool:
        return True

    def keeps_conversation(self, request: Json) -> bool:
        return True

    def can_stream_early(self, request: Json) -> bool:
        return False

    def metadata(self, request: Json) -> Mapping[str, Any]:
        return {**pick(request, ["sessionId"]), **_session_state(request).get("sessionAttributes", {})}

    def input_text(self, text: str) -> Json:
        return {"text": text}

    def text_block(self, text: str, like: Block | None = None) -> Block:
        return Block(None, text)


class Agent(_Managed):
    """InvokeAgent only streams. Its whole reply is `text`, `citations`, `traces` and `controls`."""

    conversation_keys = ("instruction", "inputText", "sessionState", "inlineSessionState")

    def messages(self, request: Json) -> list[Any]:
        state = _session_state(request)
        earlier = state.get("conversationHistory", {}).get("messages", ())
        attached = [as_text(value) for value in pick(state, ["promptSessionAttributes"]).values()]
        attached += readable_texts(list(find_nested(state.get("returnControlInvocationResults"), "body")))
        asked = {"role": "user", "content": request.get("inputText"), "attachments": attached}
        return [system_message(request.get("instruction")), *earlier, asked]

    def other_fields(self, request: Json) -> Json:
        state = omit(_session_state(request), "conversationHistory", "sessionAttributes")
        return super().other_fields(request) | {"sessionState": state}

    def prepare(self, request: Json) -> Json:
        """Only the trace shows what the agent's actions returned."""
        return request | {"enableTrace": True}

    def blocks(self, reply: Json) -> list[Block]:
        evidence = _retrieved_passages([reply["traces"], reply["citations"]])
        for key in _RESULT_KEYS:
            evidence += readable_texts(omit_nested(list(find_nested(reply["traces"], key)), "metadata"))
        blocks = [Block(None, reply["text"], evidence=evidence, has_side_effects=True)]
        for control in reply["controls"]:
            for invocation in control["invocationInputs"]:
                (call,) = invocation.values()
                blocks.append(Block(control, call=ToolCall(call.get("function") or call["apiPath"], call)))
        return blocks

    def rebuild(self, reply: Json, blocks: Sequence[Block]) -> Json:
        controls = {id(block.raw): block.raw for block in blocks if block.call}  # one may hold several calls
        text = "".join(block.text or "" for block in blocks)
        return {"text": text, "citations": [], "traces": [], "controls": list(controls.values())}

    def mark_filtered(self, reply: Json, *, has_fallback: bool) -> Json:
        return reply  # an agent has no stop reason

    def for_caller(self, reply: Json, request: Json) -> Json:
        return reply | without_masked_text({"traces": reply["traces"] if request.get("enableTrace") else []})

    def empty_reply(self, request: Json) -> Json:
        return self.rebuild({}, [])

    def accumulator(self) -> StreamAccumulator:
        return _AgentAccumulator()

    def events(self, reply: Json) -> Iterator[Json | StreamedText]:
        for trace in reply["traces"]:
            yield {"trace": trace}
        if reply["text"]:
            attribution = {"attribution": {"citations": reply["citations"]}} if reply["citations"] else {}
            yield {"chunk": {"bytes": reply["text"].encode(), **attribution}}
        for control in reply["controls"]:
            yield {"returnControl": control}


class _AgentAccumulator(StreamAccumulator):
    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.whole: Json = {"citations": [], "traces": [], "controls": []}

    def add(self, event: Json) -> TextDelta | None:
        ((kind, value),) = event.items()
        if kind == "chunk":
            self.chunks.append(value.get("bytes", b""))
            self.whole["citations"] += value.get("attribution", {}).get("citations", ())
        elif kind == "trace":
            self.whole["traces"].append(value)
        elif kind == "returnControl":
            self.whole["controls"].append(value)
        elif kind != "files" or value.get("files"):
            raise unjudgeable(kind)
        return None

    def reply(self) -> Json:
        return self.whole | {"text": b"".join(self.chunks).decode()}


class KnowledgeBase(_Managed):
    conversation_keys = ("input",)

    def messages(self, request: Json) -> list[Any]:
        # The empty attachment makes a context, so that an answer with no passages is not grounded.
        return [{"role": "user", "content": request["input"]["text"], "attachments": [""]}]

    def other_fields(self, request: Json) -> Json:
        return super().other_fields(request) | omit(request["input"], "text")

    def blocks(self, reply: Json) -> list[Block]:
        evidence = _retrieved_passages(reply.get("citations"))
        return [Block(None, reply["output"]["text"], evidence=evidence, has_side_effects=True)]

    def rebuild(self, reply: Json, blocks: Sequence[Block]) -> Json:
        output = {"text": "".join(block.text or "" for block in blocks)}
        kept = pick(reply, ("ResponseMetadata", "sessionId", "guardrailAction"))
        return kept | {"output": output, "citations": []}

    def mark_filtered(self, reply: Json, *, has_fallback: bool) -> Json:
        return reply | {"guardrailAction": "INTERVENED"}

    def empty_reply(self, request: Json) -> Json:
        return {"sessionId": request.get("sessionId", ""), "output": {"text": ""}}

    def accumulator(self) -> StreamAccumulator:
        return _KnowledgeBaseAccumulator()

    def events(self, reply: Json) -> Iterator[Json | StreamedText]:
        yield {"output": reply["output"]}
        for citation in reply["citations"]:
            yield {"citation": citation}
        if "guardrailAction" in reply:
            yield {"guardrail": {"action": reply["guardrailAction"]}}


class _KnowledgeBaseAccumulator(StreamAccumulator):
    def __init__(self) -> None:
        self.whole: Json = {"output": {"text": ""}, "citations": []}

    def add(self, event: Json) -> TextDelta | None:
        ((kind, value),) = event.items()
        if kind == "output":
            append_text(self.whole["output"], "text", value["text"])
        elif kind == "citation":
            self.whole["citations"].append(value)
        elif kind == "guardrail":
            self.whole["guardrailAction"] = value.get("action")
        else:
            raise unjudgeable(kind)
        return None

    def reply(self) -> Json:
        return dict(snapshot(self.whole))


def _session_state(request: Json) -> Json:
    return request.get("sessionState") or request.get("inlineSessionState") or {}


def _retrieved_passages(value: Any) -> list[str]:
    """The text of each retrieved reference, once."""
    references = [reference for found in find_nested(value, "retrievedReferences") for reference in found]
    contents = [omit(reference.get("content", {}), "byteContent") for reference in references]
    return list(dict.fromkeys(" ".join(readable_texts(content)) for content in contents))


AGENT = Agent()
KNOWLEDGE_BASE = KnowledgeBase()
