"""Guarding boto3's clients for Bedrock."""

from __future__ import annotations

import contextlib
import inspect
import io
import json
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

from botocore import xform_name
from botocore.eventstream import EventStream
from botocore.response import StreamingBody

from remand.apis.base import ApiFormat, Json
from remand.apis.bedrock_agents import AGENT, KNOWLEDGE_BASE
from remand.apis.bedrock_converse import CONVERSE
from remand.apis.bedrock_invoke import format_of_body, holds_new_text, may_ask_for_vectors
from remand.apis.errors import parsing
from remand.apis.framing import as_chunk
from remand.apis.json_tools import pick
from remand.clients.exchange import BaseExchange
from remand.clients.sdk_internals import boto_client_with_sender, boto_sender
from remand.clients.settings import Settings
from remand.clients.unanswered import masked_request
from remand.clients.verdict_ids import with_verdict_id
from remand.errors import ConfigError

# The operations whose replies hold nothing that a model wrote.
_UNGUARDED_OPERATIONS = {
    "bedrock-runtime": {
        *("ApplyGuardrail", "InvokeGuardrailChecks", "CountTokens", "GetAsyncInvoke", "ListAsyncInvokes"),
    },
    "bedrock-agent-runtime": {
        *("Retrieve", "Rerank", "GetDocumentContent", "CheckIngestedDocumentAcl", "GetIngestedDocumentAcl"),
        *("CreateSession", "GetSession", "UpdateSession", "EndSession", "DeleteSession", "ListSessions"),
        *("CreateInvocation", "ListInvocations", "PutInvocationStep", "ListInvocationSteps"),
        *("DeleteAgentMemory", "TagResource", "UntagResource", "ListTagsForResource"),
    },
}
_TOKEN_HEADERS = ("x-amzn-bedrock-input-token-count", "x-amzn-bedrock-output-token-count")
_UNKNOWN_BODY = "a body that is not in the messages-v1, Anthropic or OpenAI chat format"


def wrap_boto(client: Any, settings: Settings) -> Any:
    service = client.meta.service_model.service_name
    if service not in _UNGUARDED_OPERATIONS:
        services = " or ".join(_UNGUARDED_OPERATIONS)
        raise ConfigError(f"guard.wrap takes a {services} client, not one for {service}")
    if inspect.iscoroutinefunction(boto_sender(client)):
        raise ConfigError(
            "guard.wrap takes boto3's own clients, not async ones; wrap one of those and call it with "
            "asyncio.to_thread, or wrap anthropic.AsyncAnthropicBedrock"
        )

    def send_guarded(operation: str, params: Json) -> Any:
        if operation == "CountTokens":
            params = masked_request(settings.guard, params)
        if operation in _UNGUARDED_OPERATIONS[service]:
            return boto_sender(client)(operation, params)
        return _BotoOperation(boto_sender(client), operation, params, settings).run()

    return boto_client_with_sender(client, send_guarded)


@dataclass
class _BotoOperation:
    sender: Callable[[str, Json], Json]
    operation: str
    params: Json
    settings: Settings
    responses: list[Json] = field(default_factory=list)  # one for each attempt

    def run(self) -> Any:
        match self.operation:
            case "Converse":
                return self._reply(CONVERSE)
            case "ConverseStream":
                return self._stream(CONVERSE, "stream")
            case "RetrieveAndGenerate":
                return self._reply(KNOWLEDGE_BASE)
            case "RetrieveAndGenerateStream":
                return self._stream(KNOWLEDGE_BASE, "stream")
            case "InvokeAgent" | "InvokeInlineAgent":
                return self._stream(AGENT, "completion")
            case "InvokeModel" | "InvokeModelWithResponseStream":
                return self._invoke()
        self.settings.refuse(xform_name(self.operation))
        return self._send(self.params)

    def _send(self, params: Json) -> Json:
        self.responses.append(self.sender(self.operation, params))
        return self.responses[-1]

    def _reply(self, api: ApiFormat) -> Any:
        exchange = self.settings.exchange(api, self.params)
        reply = exchange.reply_sync(self._send)
        return with_verdict_id(reply if self.responses else self._envelope() | reply, exchange.verdict_id())

    def _stream(self, api: ApiFormat, key: str) -> Any:
        exchange = self.settings.exchange(api, self.params)
        return self._streamed(exchange, exchange.stream_sync(lambda params: self._send(params)[key]), key)

    def _streamed(self, exchange: BaseExchange, events: Generator[Json, None, None], key: str) -> Any:
        stream = with_verdict_id(_GuardedEventStream(events, self.responses, key), exchange.verdict_id)
        return with_verdict_id(self._envelope() | {key: stream}, exchange.verdict_id)

    def _invoke(self) -> Any:
        given = self.params.get("body", b"")
        self.params = self.params | {"body": given.read() if hasattr(given, "read") else given}
        body = _json_or_none(self.params["body"])
        api = format_of_body(body, _json_or_none(self.params.get("requestMetadata")) or {})
        if api is None:
            return self._invoke_for_vectors(body)
        exchange = self.settings.exchange(api, body)

        def send(request: Json) -> Any:
            params = self.params if request is body else self.params | {"body": json.dumps(request)}
            return self._send(params)["body"]

        if self.operation != "InvokeModel":
            events = exchange.stream_sync(lambda request: _decode_chunks(send(request)))
            return self._streamed(exchange, _encode_chunks(events), "body")
        data = b""

        def send_and_decode(request: Json) -> Any:
            nonlocal data
            data = send(request).read()
            return _json_or_none(data)

        reply = exchange.reply_sync(send_and_decode)
        if reply != _json_or_none(data):
            data = json.dumps(reply).encode()
        return with_verdict_id(self._with_body(data), exchange.verdict_id())

    def _invoke_for_vectors(self, body: Any) -> Json:
        """Embeddings and rankings hold no text of the model's. Any other reply is withheld."""
        if self.operation != "InvokeModel" or not may_ask_for_vectors(body, str(self.params.get("modelId"))):
            self.settings.refuse(_UNKNOWN_BODY)
            return self._send(self.params)
        masked = masked_request(self.settings.guard, body)
        params = self.params if masked is body else self.params | {"body": json.dumps(masked)}
        data = self._send(params)["body"].read()
        reply = _json_or_none(data)
        if reply is None or holds_new_text(reply, masked):
            self.settings.refuse(_UNKNOWN_BODY)
        return self._with_body(data)

    def _with_body(self, data: bytes) -> Json:
        """InvokeModel's response with this body. Its headers count the tokens of every attempt."""
        all_headers = [response["ResponseMetadata"]["HTTPHeaders"] for response in self.responses]
        if all_headers:
            last = all_headers[-1]
            last["content-length"] = str(len(data))
            for name in pick(last, _TOKEN_HEADERS):
                last[name] = str(sum(int(headers.get(name, 0)) for headers in all_headers))
        return self._envelope() | {"body": StreamingBody(io.BytesIO(data), len(data))}

    def _envelope(self) -> Json:
        """What lies around the reply. It is that of the last response or, where nothing was sent, made up."""
        if self.responses:
            return self.responses[-1]
        envelope: Json = {"ResponseMetadata": {"HTTPStatusCode": 200, "HTTPHeaders": {}, "RetryAttempts": 0}}
        if self.operation.startswith("Invoke"):
            envelope["contentType"] = "application/json"
        return envelope | pick(self.params, ["sessionId"])


class _GuardedEventStream(EventStream):  # type: ignore[misc]
    def __init__(self, events: Generator[Json, None, None], responses: list[Json], key: str) -> None:
        self._events = events
        self._responses = responses
        self._key = key

    def __iter__(self) -> Iterator[Json]:
        return self._events

    def close(self) -> None:
        with contextlib.suppress(ValueError):  # another thread is reading, and hanging up ends that
            self._events.close()
        for response in self._responses:
            response[self._key].close()


def _json_or_none(data: Any) -> Any:
    try:
        return json.loads(data)
    except (ValueError, TypeError, RecursionError):
        return None


def _decode_chunks(stream: Any) -> Generator[Json, None, None]:
    with contextlib.closing(stream):
        for event in stream:
            with parsing("stream"):
                decoded = dict(json.loads(event["chunk"]["bytes"]))
            yield decoded


def _encode_chunks(events: Generator[Json, None, None]) -> Generator[Json, None, None]:
    with contextlib.closing(events):
        for event in events:
            yield as_chunk(event)
