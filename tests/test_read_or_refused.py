"""A marked value in any text field of the vendors' own types is found, masked or refused."""

import base64
import contextlib
import json
import random

import anthropic
import openai
import pytest
import wire
from anthropic.types import beta, message_create_params
from anthropic.types.beta import message_create_params as beta_params
from loopback import Raw
from openai.types import chat, responses
from routes import aws
from sdk_types import of_operation, of_type, plantings

from remand import Case, CaseError, Guard, NoPII, Redact, Rejected

ADDRESS = "pat.lee@orchard-mail.com"
MARKS = [ADDRESS, f"Write to {ADDRESS} today."]

# As one word, these are an id, a kind, a model's name or something sealed. As prose they are read.
NO_CONTENT = {
    *("id", "call_id", "tool_call_id", "tool_use_id", "toolUseId", "file_id", "previous_response_id"),
    *("conversation", "model", "modelId", "system_fingerprint", "type", "status", "format", "media_type"),
    *("signature", "encrypted_content", "encrypted_index", "encrypted_stdout", "fingerprint"),
    *("redactedContent", "authorization_token", "stop_reason"),
}
# The caller's labels for the vendor's own records, which no model is shown.
LABELS = {"metadata", "requestMetadata", "user", "safety_identifier", "prompt_cache_key"}
TOOLS = {"tools", "functions", "toolConfig"}

REQUESTS = {
    "chat": lambda: of_type(chat.completion_create_params.CompletionCreateParamsNonStreaming),
    "responses": lambda: of_type(responses.response_create_params.ResponseCreateParamsNonStreaming),
    "messages": lambda: of_type(message_create_params.MessageCreateParamsNonStreaming),
    "beta": lambda: of_type(beta_params.MessageCreateParamsNonStreaming),
    "converse": lambda: of_operation("Converse", "input"),
}
REPLIES = {
    "chat": lambda: of_type(chat.ChatCompletion),
    "responses": lambda: of_type(responses.Response),
    "messages": lambda: of_type(anthropic.types.Message),
    "beta": lambda: of_type(beta.BetaMessage),
    "converse": lambda: of_operation("Converse", "output"),
}


def sender(api, guard, server):
    """Sends a body through a wrapped client, and gives all that comes back."""
    if api == "converse":
        client = guard.wrap(aws(server))
        return lambda body: client.converse(**{"modelId": "m"} | body)
    if api in ("chat", "responses"):
        client, path = openai.OpenAI(max_retries=0), "/chat/completions" if api == "chat" else "/responses"
    else:
        client, path = anthropic.Anthropic(max_retries=0), "/v1/messages"
    client = guard.wrap(client)
    return lambda body: client.post(path, body=body, cast_to=object)


def asked(api, body, text):
    """The request, ending in a message of the user's."""
    key = "input" if api == "responses" else "messages"
    earlier = body.get(key, [])
    if isinstance(earlier, str):
        return body
    return body | {
        key: [*earlier, {"role": "user", "content": [{"text": text}] if api == "converse" else text}]
    }


def as_json(value):
    return json.dumps(value, default=lambda data: base64.b64encode(data).decode())


def holds_mark(value):
    text = value if isinstance(value, str) else as_json(value)
    return ADDRESS in text or any(base64.b64encode(mark.encode()).decode() in text for mark in MARKS)


def is_exempt(path, mark):
    return path[-1] in NO_CONTENT and (mark == ADDRESS or path[-1] == "redactedContent")


def is_the_assistants(body):
    """Whether the mark stands in what the assistant wrote earlier, which informs and is not judged."""
    (message, *_) = body.get("messages") or body.get("input") or [{}]
    if not isinstance(message, dict) or not holds_mark(message):
        return False
    blocks = message.get("content") if isinstance(message.get("content"), list) else [message]
    if any(
        str(block.get("type")).endswith(("_result", "_output")) or "toolResult" in block for block in blocks
    ):
        return False
    return message.get("role", "assistant") == "assistant"


@pytest.mark.parametrize("api", REQUESTS)
def test_no_text_of_a_request_reaches_the_model_unread(server, api):
    server.answer = wire.Reply("Done.")
    on_the_way_in = sender(api, Guard(NoPII(on=["input", "context"]), on_fail=Redact()), server)
    leaks, tried = [], 0
    for seed, mark in enumerate(MARKS):
        for path, body in plantings(REQUESTS[api](), mark, random.Random(seed)):
            if path[0] in LABELS | TOOLS or is_exempt(path, mark):
                continue
            # The assistant's earlier words are masked once the value is known from the input.
            question = f"I am {ADDRESS}" if is_the_assistants(body) else "Go on."
            server.requests.clear()
            with contextlib.suppress(Rejected, CaseError):
                on_the_way_in(asked(api, body, question))
            tried += 1
            leaks += [(path, mark, body) for request in server.requests if holds_mark(request.raw.decode())]
    assert tried > 50
    assert not leaks, "\n".join(f"{'.'.join(path)}: {as_json(body)[:400]}" for path, _, body in leaks[:40])


@pytest.mark.parametrize("api", REQUESTS)
def test_no_text_of_a_tools_definition_is_unread(server, api):
    send = sender(api, Guard(NoPII(on="tool_specs")), server)
    planted = plantings(REQUESTS[api](), ADDRESS, random.Random(0))
    found = [body for path, body in planted if path[0] in TOOLS and "toolChoice" not in path]
    for body in found:
        with pytest.raises((Rejected, CaseError)):
            send(asked(api, body, "Go on."))
    assert found and not server.requests


@pytest.mark.parametrize("api", REPLIES)
def test_no_text_of_a_reply_reaches_the_caller_unread(server, api):
    send = sender(api, Guard(NoPII(on=["output", "tools"])), server)
    leaks, tried = [], 0
    for seed, mark in enumerate(MARKS):
        for path, reply in plantings(REPLIES[api](), mark, random.Random(seed)):
            if is_exempt(path, mark):
                continue
            server.answer = Raw(as_json(reply))
            tried += 1
            with contextlib.suppress(Rejected, CaseError):
                if holds_mark(got := send(asked(api, {"model": "m"} if api != "converse" else {}, "Go on."))):
                    leaks.append((path, got))
    assert tried > 30
    assert not leaks, "\n".join(f"{'.'.join(path)}: {as_json(got)[:400]}" for path, got in leaks[:40])


@pytest.mark.parametrize("api", REPLIES)
def test_no_text_of_a_conversations_last_turn_is_unread(api):
    guard, missed, tried = Guard(NoPII(on=["output", "tools", "context"])), [], 0
    for seed, mark in enumerate(MARKS):
        for path, reply in plantings(REPLIES[api](), mark, random.Random(seed)):
            if api == "chat":
                turn = [choice["message"] for choice in reply["choices"]]
            elif api == "converse":
                turn = [reply["output"]["message"] | {"role": "assistant"}]
            else:
                turn = reply["output"] if api == "responses" else [reply]
            if is_exempt(path, mark) or not holds_mark(turn):
                continue
            tried += 1
            with contextlib.suppress(CaseError):
                if guard.check(Case.from_messages([{"role": "user", "content": "Go on."}, *turn])):
                    missed.append((path, turn))
    assert tried > 10
    assert not missed, "\n".join(f"{'.'.join(path)}: {as_json(turn)[:400]}" for path, turn in missed[:40])
