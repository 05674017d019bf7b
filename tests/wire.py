"""Synthetic model replies in each vendor's format, whole and streamed."""

import base64
import json
import struct
import zlib
from dataclasses import dataclass, field

from loopback import Raw, validate


@dataclass
class Reply:
    """What the model says. `pieces` is its text as a stream cuts it; `pause` runs before the last one."""

    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    reasoning: str | None = None  # "" is reasoning that only the vendor can read
    pieces: list | None = None
    pause: object = None

    def cut(self):
        pieces = self.pieces or halves(self.text)
        for index, piece in enumerate(pieces):
            if self.pause and index == len(pieces) - 1:
                self.pause()
            yield piece

    def __call__(self, request):
        path, body = request.path.partition("?")[0], request.body
        streamed = body.get("stream") or path.endswith("-stream")
        if "/invoke" in path:
            shape = messages if "anthropic_version" in body else converse if "schemaVersion" in body else chat
            return event_stream(map(invoke_chunk, STREAMS[shape](self))) if streamed else shape(self)
        if "/converse" in path:
            return event_stream(converse_events(self)) if streamed else converse(self)
        shape = {"completions": chat, "responses": responses, "messages": messages}[path.rpartition("/")[2]]
        return sse(STREAMS[shape](self)) if streamed else shape(self)


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def sse(events):
    def frame(event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()

    return Raw(map(frame, events), headers={"content-type": "text/event-stream"})


def event_stream(events):
    def frame(event):
        ((kind, payload),) = event.items()
        is_error = kind.endswith("Exception")
        named = {":message-type": "exception" if is_error else "event"}
        named[":exception-type" if is_error else ":event-type"] = kind
        headers = b"".join(
            bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for key, value in named.items()
        )
        body = json.dumps(payload).encode()
        prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
        message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
        return message + struct.pack(">I", zlib.crc32(message))

    return Raw(map(frame, events), headers={"content-type": "application/vnd.amazon.eventstream"})


def invoke_chunk(event):
    return {"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}}


CHAT_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "m"}
CHAT_USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


def chat(*replies):
    choices = []
    for index, reply in enumerate(replies):
        message = {"role": "assistant", "content": reply.text or None}
        if reply.reasoning:
            message["reasoning"] = reply.reasoning
        if reply.calls:
            message["tool_calls"] = [
                {
                    "id": f"call_{n}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(given)},
                }
                for n, (name, given) in enumerate(reply.calls)
            ]
        choices.append(
            {"index": index, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}
        )
    return {**CHAT_HEAD, "object": "chat.completion", "choices": choices, "usage": CHAT_USAGE}


def chat_events(*replies):
    head = {**CHAT_HEAD, "object": "chat.completion.chunk"}
    for reply, choice in zip(replies, chat(*replies)["choices"], strict=True):

        def chunk(finish=None, index=choice["index"], **delta):
            return {**head, "choices": [{"index": index, "delta": delta, "finish_reason": finish}]}

        yield chunk(role="assistant", content="")
        yield from (chunk(reasoning=piece) for piece in halves(reply.reasoning))
        yield from (chunk(content=piece) for piece in reply.cut())
        for n, call in enumerate(choice["message"].get("tool_calls", ())):
            yield chunk(tool_calls=[{**call, "index": n, "function": {**call["function"], "arguments": ""}}])
            for piece in halves(call["function"]["arguments"]):
                yield chunk(tool_calls=[{"index": n, "function": {"arguments": piece}}])
        yield chunk(choice["finish_reason"])
    yield {**head, "choices": [], "usage": CHAT_USAGE}


def responses(reply):
    output = []
    if reply.reasoning is not None:
        summary = [{"type": "summary_text", "text": reply.reasoning}] if reply.reasoning else []
        output.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sealed"})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        output.append(
            {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
        )
    for n, (name, given) in enumerate(reply.calls):
        call = {"type": "function_call", "arguments": json.dumps(given)}
        if isinstance(given, str):
            call = {"type": "custom_tool_call", "input": given}
        output.append({"id": f"fc_{n}", "call_id": f"call_{n}", "name": name, **call})
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "status": "completed"}
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    return {
        **head,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "output": output,
        "usage": usage,
    }


def responses_events(reply):
    whole = responses(reply)
    yield {
        "type": "response.created",
        "response": {**whole, "status": "in_progress", "output": [], "usage": None},
    }
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"message": {"content": []}, "reasoning": {"summary": []}, "function_call": {"arguments": ""}}
        yield {
            "type": "response.output_item.added",
            "output_index": index,
            "item": item | empty.get(item["type"], {"input": ""}),
        }
        if item["type"] == "message":
            at["content_index"], part = 0, item["content"][0]
            yield {"type": "response.content_part.added", **at, "part": part | {"text": ""}}
            yield from ({"type": "response.output_text.delta", **at, "delta": piece} for piece in reply.cut())
            yield {"type": "response.output_text.done", **at, "text": reply.text}
            yield {"type": "response.content_part.done", **at, "part": part}
        elif item["type"] == "function_call":
            yield {"type": "response.function_call_arguments.delta", **at, "delta": item["arguments"]}
        elif item["type"] == "reasoning" and reply.reasoning:
            yield {"type": "response.reasoning_summary_text.delta", **at, "delta": reply.reasoning}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": whole}


def messages(reply):
    content = (
        []
        if reply.reasoning is None
        else [{"type": "thinking", "thinking": reply.reasoning, "signature": "s"}]
    )
    content += [{"type": "text", "text": reply.text}] if reply.text else []
    content += [
        {"type": "tool_use", "id": f"call_{n}", "name": name, "input": given}
        for n, (name, given) in enumerate(reply.calls)
    ]
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "stop_sequence": None}
    stop = "tool_use" if reply.calls else "end_turn"
    return {
        **head,
        "content": content,
        "stop_reason": stop,
        "usage": {"input_tokens": 10, "output_tokens": 5},
    }


def messages_events(reply):
    whole = messages(reply)
    begun = {**whole, "content": [], "stop_reason": None, "usage": {"input_tokens": 10, "output_tokens": 1}}
    yield {"type": "message_start", "message": begun}
    yield {"type": "ping"}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, ({"type": "text_delta", "text": piece} for piece in reply.cut())
        elif block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(reply.reasoning)]
            deltas.append({"type": "signature_delta", "signature": "s"})
        else:
            empty = {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": p} for p in halves(json.dumps(block["input"]))
            ]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 5}}
    yield {"type": "message_stop"}


def converse(reply):
    reasoning = {"reasoningContent": {"reasoningText": {"text": reply.reasoning, "signature": "s"}}}
    content = [] if reply.reasoning is None else [reasoning]
    content += [{"text": reply.text}] if reply.text else []
    content += [
        {"toolUse": {"toolUseId": f"call_{n}", "name": name, "input": given}}
        for n, (name, given) in enumerate(reply.calls)
    ]
    body = {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "tool_use" if reply.calls else "end_turn",
        "usage": {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15},
        "metrics": {"latencyMs": 1},
    }
    validate("Converse", "output", body)
    return body


def converse_events(reply):
    whole = converse(reply)
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(whole["output"]["message"]["content"]):
        at = {"contentBlockIndex": index}
        if call := block.get("toolUse"):
            yield {
                "contentBlockStart": {**at, "start": {"toolUse": {k: call[k] for k in ("toolUseId", "name")}}}
            }
            deltas = [{"toolUse": {"input": piece}} for piece in halves(json.dumps(call["input"]))]
        elif "text" in block:
            deltas = ({"text": piece} for piece in reply.cut())
        else:
            deltas = [{"reasoningContent": {"text": piece}} for piece in halves(reply.reasoning)]
            deltas.append({"reasoningContent": {"signature": "s"}})
        yield from ({"contentBlockDelta": {**at, "delta": delta}} for delta in deltas)
        yield {"contentBlockStop": at}
    yield {"messageStop": {"stopReason": whole["stopReason"]}}
    yield {"metadata": {"usage": whole["usage"], "metrics": whole["metrics"]}}


STREAMS = {
    chat: chat_events,
    responses: responses_events,
    messages: messages_events,
    converse: converse_events,
}
