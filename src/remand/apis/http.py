"""Each vendor's API over HTTP: its paths, how a key is sent, and its error bodies."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from remand.apis.anthropic_messages import MESSAGES
from remand.apis.base import ApiFormat, Json
from remand.apis.bedrock_converse import CONVERSE
from remand.apis.bedrock_invoke import format_of_body
from remand.apis.fields import is_label
from remand.apis.framing import ANTHROPIC_EVENTS, AWS_CHUNKS, AWS_EVENTS, DATA_EVENTS, NAMED_EVENTS, Framing
from remand.apis.openai_chat import CHAT
from remand.apis.openai_compaction import Compaction
from remand.apis.openai_responses import RESPONSES
from remand.errors import CaseError

ANTHROPIC_VERSION = "2026-10-21"


@dataclass(frozen=True)
class ApiError:
    """What an error body says. A field that it lacks is empty."""

    message: str = ""
    type: str = ""  # such as `rate_limit_error`, or Bedrock's `ThrottlingException`
    code: str = ""  # such as `insufficient_quota`
    param: str = ""


def read_error(body: str | bytes | Json, headers: Mapping[str, str] | None = None) -> ApiError:
    """Read an error in any vendor's shape. A body of no known shape gives no message."""
    aws_type = (headers or {}).get("x-amzn-errortype", "").partition(":")[0]
    try:
        parsed = body if isinstance(body, dict) else json.loads(body)
    except (ValueError, RecursionError):
        parsed = None
    match parsed:
        case {"error": dict(error)} | [{"error": dict(error)}] | ({"message": str()} as error):
            fields: dict[str, Any] = dict(error or {})
            return ApiError(
                message=_message_of(fields),
                type=aws_type or _text(fields, "type"),
                code=_text(fields, "code") or _text(fields.get("details"), "error_code"),
                param=_text(fields, "param"),
            )
        case {"Message": str(message)} | {"error": str(message)} | {"detail": str(message)}:
            return ApiError(message, aws_type)
    return ApiError(type=aws_type)


def streamed_error(event: Json) -> ApiError:
    """An error that came with the status 200. Its type and code are kept if they are names, and not prose."""
    said = read_error(event)
    kind = "" if said.type == "error" else said.type  # that is the event's own type
    names = (name if is_label(name) and len(name) <= 64 else "" for name in (kind, said.code, said.param))
    return ApiError(said.message, *names)


def _message_of(error: Json) -> str:
    """OpenRouter's own message is generic; the reason is in what its provider said."""
    said = [_text(error, "message"), _text(error.get("metadata"), "raw")]
    return ": ".join(filter(None, said))


def _text(holder: Any, key: str) -> str:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, str) else ""


class Vendor:
    """The base is OpenAI's way, which most other servers copy."""

    name = "openai"
    title = "OpenAI"
    default_url = "https://api.openai.com/v1"
    # The client's headers that say how its body is to be read.
    client_headers: tuple[str, ...] = ("x-codex-beta-features", "x-openai-internal-codex-responses-lite")

    def key_headers(self, key: str | None) -> dict[str, str]:
        """The headers of a request that is sent with this key, or with none."""
        authorization = {"Authorization": f"Bearer {key}"} if key else {}
        return {"Content-Type": "application/json", **authorization}

    def error_body(self, status: int, error: ApiError) -> Json:
        kind = error.type or next((known.name.lower() for known in HTTPStatus if known == status), "error")
        fields = {"message": error.message, "type": kind, "param": error.param, "code": error.code}
        return {"error": {name: value or None for name, value in fields.items()}}

    def error_headers(self, status: int, error: ApiError) -> dict[str, str]:
        return {}

    def error_event(self, status: int, error: ApiError) -> Json:
        """An error in a stream. Chat completions read its `error`, and Responses its other fields."""
        body = self.error_body(status, error)
        return {**body["error"], "type": "error", **body}

    def status_of_event(self, event: Json) -> int | None:
        """For an event that is an error, the status that it would have had before the stream began."""
        if not event.get("error") and event.get("type") != "error":
            return None
        said = streamed_error(event)
        return _OPENAI_STATUSES.get(said.code) or _OPENAI_STATUSES.get(said.type, 500)


_OPENAI_STATUSES = {
    **dict.fromkeys(("context_length_exceeded", "invalid_prompt", "invalid_request_error"), 400),
    **dict.fromkeys(("insufficient_quota", "rate_limit_exceeded", "slow_down"), 429),
    "server_is_overloaded": 503,
}


class _Anthropic(Vendor):
    name = "anthropic"
    title = "Anthropic"
    default_url = "https://api.anthropic.com"
    client_headers = ("anthropic-version", "anthropic-beta")

    def key_headers(self, key: str | None) -> dict[str, str]:
        return super().key_headers(key) | {"anthropic-version": ANTHROPIC_VERSION}

    def error_body(self, status: int, error: ApiError) -> Json:
        usual = "invalid_request_error" if status < 500 else "api_error"
        kind = error.type or _ANTHROPIC_ERRORS.get(status, usual)
        return {"type": "error", "error": {"type": kind, "message": error.message}}

    def error_event(self, status: int, error: ApiError) -> Json:
        return self.error_body(status, error)

    def status_of_event(self, event: Json) -> int | None:
        if event.get("type") != "error":
            return None
        return _status_of(read_error(event).type, _ANTHROPIC_ERRORS)


_ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class _Bedrock(Vendor):
    """Its address depends on the region. `key_headers` sends an API key; AWS credentials sign instead."""

    name = "bedrock"
    title = "Bedrock"
    default_url = ""
    client_headers = tuple(  # InvokeModel's settings, which Converse has in its body
        f"x-amzn-bedrock-{name}"
        for name in (
            *("guardrailidentifier", "guardrailversion", "trace", "request-metadata"),
            *("performanceconfig-latency", "service-tier"),
        )
    )

    def error_body(self, status: int, error: ApiError) -> Json:
        return {"message": error.message}

    def error_headers(self, status: int, error: ApiError) -> dict[str, str]:
        usual = "ValidationException" if status < 500 else "InternalServerException"
        fits_a_header = error.type.isascii() and error.type.isidentifier()
        return {"x-amzn-errortype": error.type if fits_a_header else _BEDROCK_ERRORS.get(status, usual)}

    def error_event(self, status: int, error: ApiError) -> Json:
        return {_BEDROCK_STREAM_ERRORS.get(status, "internalServerException"): {"message": error.message}}

    def status_of_event(self, event: Json) -> int | None:
        kind = next(iter(event), "")
        return _status_of(kind, _BEDROCK_STREAM_ERRORS) if kind.endswith("Exception") else None


_BEDROCK_ERRORS = {
    401: "AccessDeniedException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}
_BEDROCK_STREAM_ERRORS = {
    400: "validationException",
    424: "modelStreamErrorException",
    429: "throttlingException",
    503: "serviceUnavailableException",
}


def _status_of(kind: str, kinds: Mapping[int, str]) -> int:
    return next((status for status, known in kinds.items() if known == kind), 500)


OPENAI = Vendor()
ANTHROPIC = _Anthropic()
BEDROCK = _Bedrock()


@dataclass(frozen=True)
class Operation:
    """A request that makes a model write. `path` follows the base URL that the vendor's SDK takes."""

    vendor: Vendor
    path: str
    api: ApiFormat
    framing: Framing  # of its reply, when that is streamed
    is_ending: Callable[[Json], bool]  # whether a streamed event says why the model stopped

    def error_events(self, status: int, error: ApiError) -> list[Json]:
        """How a stream ends in an error. On Responses the SDKs read the first event, and Codex the second."""
        event = self.vendor.error_event(status, error)
        if self.api is not RESPONSES:
            return [event]
        failed = {"object": "response", "status": "failed", "output": [], "error": event["error"]}
        return [event, {"type": "response.failed", "response": failed}]


def _has_finish_reason(event: Json) -> bool:
    return any(choice.get("finish_reason") for choice in event.get("choices") or ())


def _has_final_response(event: Json) -> bool:
    return event.get("type") in ("response.completed", "response.incomplete", "response.failed")


def _has_stop_reason(event: Json) -> bool:
    return event.get("type") == "message_delta" and bool(event["delta"].get("stop_reason"))


def _is_message_stop(event: Json) -> bool:
    return "messageStop" in event


def _ends_any_format(event: Json) -> bool:
    return _has_stop_reason(event) or _is_message_stop(event) or _has_finish_reason(event)


CHAT_COMPLETIONS = Operation(OPENAI, "/chat/completions", CHAT, DATA_EVENTS, _has_finish_reason)
CREATE_RESPONSE = Operation(OPENAI, "/responses", RESPONSES, NAMED_EVENTS, _has_final_response)
CREATE_MESSAGE = Operation(ANTHROPIC, "/v1/messages", MESSAGES, ANTHROPIC_EVENTS, _has_stop_reason)
BEDROCK_CONVERSE = Operation(BEDROCK, "/model/{modelId}/converse", CONVERSE, AWS_EVENTS, _is_message_stop)
BEDROCK_CONVERSE_STREAM = replace(BEDROCK_CONVERSE, path="/model/{modelId}/converse-stream")
COMPACT_RESPONSE = replace(CREATE_RESPONSE, path="/responses/compact")
BEDROCK_INVOKE = Operation(BEDROCK, "/model/{modelId}/invoke", ApiFormat(), AWS_CHUNKS, _ends_any_format)
BEDROCK_INVOKE_STREAM = replace(BEDROCK_INVOKE, path="/model/{modelId}/invoke-with-response-stream")


def keep_alive_for(operation: Operation, headers: Mapping[str, str]) -> bytes:
    """What fills a silence in one request's stream. Codex times the gaps between events, not bytes."""
    if operation is CREATE_RESPONSE and "x-codex-turn-metadata" in headers:
        return NAMED_EVENTS.encode({"type": "keepalive"})  # the SDKs' helpers refuse this as a first event
    return operation.framing.keep_alive


def format_for(operation: Operation, body: Json, headers: Mapping[str, str]) -> ApiFormat:
    """The format of one request. For InvokeModel, only its body tells."""
    api: ApiFormat | None = operation.api
    if operation is COMPACT_RESPONSE:
        api = Compaction(body)
    elif operation in (BEDROCK_INVOKE, BEDROCK_INVOKE_STREAM):
        api = format_of_body(body, dict(json.loads(headers.get("x-amzn-bedrock-request-metadata", "{}"))))
    if api is None:
        raise CaseError("only a body in the messages-v1, Anthropic or OpenAI chat format can be guarded")
    return api.for_client(headers.get("user-agent", ""))


APPLY_GUARDRAIL_PATH = "/guardrail/{guardrailIdentifier}/version/{guardrailVersion}/apply"


def fill_path(path: str, parameters: Mapping[str, Any]) -> tuple[str, Json]:
    """The path with its `{names}` filled in, and the parameters that are left for the body."""
    in_path = {name: quote(value, safe="") for name, value in parameters.items() if f"{{{name}}}" in path}
    body = {name: value for name, value in parameters.items() if name not in in_path}
    return path.format_map(in_path), body
