"""Amazon Bedrock's Converse API."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from botocore import exceptions

from remand.apis.base import Json
from remand.apis.framing import encode_json
from remand.apis.http import APPLY_GUARDRAIL_PATH, BEDROCK_CONVERSE, ApiError, fill_path
from remand.budget import Budget
from remand.errors import ConfigError, JudgeError
from remand.image import Image
from remand.providers.api import Api, in_daemon_thread
from remand.providers.aws import AwsSigner
from remand.providers.base import Completion, Prompt, Stop
from remand.providers.faults import CallFailed
from remand.providers.hosted import HostedModel, Refused, with_cached_input
from remand.providers.prompt_cache import caches_system, pieces
from remand.providers.reasoning import CLAUDE, Effort, claude_fields, least_effort

_BOTO3_METHODS = {BEDROCK_CONVERSE.path: "converse", APPLY_GUARDRAIL_PATH: "apply_guardrail"}

# Bedrock has no call that says what a model takes. These are first guesses, which a refusal corrects.
_TAKES_A_SCHEMA = re.compile(
    r"claude-(haiku|sonnet|opus)-(4-[5-9]|[5-9])\b|qwen3|mistral-large-3|gemma-3-(12|27)b|glm|kimi"
)
_TAKES_CACHE_POINTS = re.compile(r"anthropic\.claude|amazon\.nova|application-inference-profile/")
_MAY_BE_CLAUDE = re.compile(r"anthropic\.claude|application-inference-profile/")

_CACHE_POINT = {"cachePoint": {"type": "default"}}
_PROFILE_PREFIXES = {"us-gov-": "us-gov", "us-": "us", "eu-": "eu", "ap-": "apac", "ca-": "ca"}
_STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "tool_use": "end",
    "stop_sequence": "end",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "refusal",
    "content_filtered": "refusal",
}


class BedrockApi(Api):
    """Its settings are `region` and `profile`. A call's parameters are those of boto3's method."""

    who = "Bedrock"

    def __init__(self, client: Any, settings: Mapping[str, str | None]) -> None:
        if client is not None and not hasattr(client, "converse"):
            raise ConfigError(f"client must be a boto3 bedrock-runtime client, not a {type(client).__name__}")
        super().__init__(client, settings)

    @classmethod
    def for_resource(cls, resource: str, client: Any, region: str | None, profile: str | None) -> BedrockApi:
        """A model or guardrail that is named by its ARN exists only in the region that the ARN names."""
        arn = re.match(r"arn:[\w-]+:\w+:([\w-]+):", resource)
        return cls.shared(client, region=region or (arn[1] if arn else None), profile=profile)

    @property
    def region(self) -> str:
        return self.client.meta.region_name if self.client else self._signer.region

    def _connect(self) -> None:
        self._signer = AwsSigner(self.settings["region"], self.settings["profile"])
        self.endpoint = self._signer.endpoint

    def _client_url(self) -> str:
        return getattr(getattr(self.client, "meta", None), "endpoint_url", "")

    async def _post(self, path: str, parameters: Json, budget: Budget) -> Json:
        signer = self._signer
        path, fields = fill_path(path, parameters)
        body = encode_json(fields)
        headers = await signer.sign(path, body)
        try:
            return await signer.endpoint.post(path, body, headers, signer.secrets)
        except CallFailed as error:
            if error.fault == "bad_credentials":
                await signer.reload_credentials()
                error.retryable = error.error.type.startswith("ExpiredToken")
            raise

    async def _through_client(self, path: str, parameters: Json, budget: Budget) -> Json:
        method = getattr(self.client, _BOTO3_METHODS[path])
        try:
            reply: Json = await in_daemon_thread(partial(method, **parameters))
            return reply
        except exceptions.ClientError as error:
            said, metadata = error.response["Error"], error.response["ResponseMetadata"]
            described = ApiError(said.get("Message", ""), said.get("Code", ""))
            failed = CallFailed(self.who, metadata["HTTPStatusCode"], described, metadata.get("HTTPHeaders"))
            # The client makes its own retries, unless its owner has switched them off.
            failed.retryable &= failed.fault == "throttled" and not metadata.get("RetryAttempts")
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            failed = CallFailed(self.who, 0, ApiError(str(error)))
            failed.retryable = False
        except exceptions.BotoCoreError as error:
            raise JudgeError("config", f"The boto3 client could not send the request: {error}") from None
        raise failed


class BedrockModel(HostedModel):
    """It asks for JSON by a schema where the model takes one, else by a forced tool, else in words alone."""

    operation = BEDROCK_CONVERSE
    _api: BedrockApi

    def __init__(
        self,
        model_id: str,
        *,
        client: Any = None,
        region: str | None = None,
        profile: str | None = None,
        price: Sequence[float] | None = None,
        reasoning_effort: Effort | None = None,
    ) -> None:
        if reasoning_effort not in (None, "default") and not _MAY_BE_CLAUDE.search(model_id):
            raise ConfigError(f"on Bedrock, reasoning_effort is for Claude only, and not for {model_id}")
        api, least = (
            BedrockApi.for_resource(model_id, client, region, profile),
            least_effort(model_id, CLAUDE),
        )
        super().__init__(model_id, api, "aws", price, chosen_effort=reasoning_effort, least_effort=least)
        if not _TAKES_A_SCHEMA.search(model_id):
            self._refused |= {"schema"}
        if not _TAKES_CACHE_POINTS.search(model_id):
            self._refused |= {"cache points"}

    @property
    def inference_profile(self) -> str | None:
        """This model's cross-region id in the region's own geography, where that has a prefix."""
        for start, prefix in _PROFILE_PREFIXES.items():
            if self._api.region.startswith(start):
                return f"{prefix}.{self.model_id.rpartition('/')[2]}"
        return None

    def _request(self, prompt: Prompt, refused: Refused) -> Json:
        cache = "cache points" not in refused
        content: list[Json] = []
        for piece in pieces(prompt, cache=cache):
            if isinstance(image := piece.content, Image):
                content.append({"image": {"format": image.format, "source": {"bytes": image.data}}})
            else:
                content.append({"text": piece.content})
            if piece.cached:
                content.append(_CACHE_POINT)
        request: Json = {
            "modelId": self.model_id,
            "messages": [{"role": "user", "content": content}],
            "inferenceConfig": {"maxTokens": prompt.max_tokens},
        }
        if prompt.system:
            request["system"] = [{"text": prompt.system}]
            if cache and caches_system(prompt):
                request["system"].append(_CACHE_POINT)
        if thinking := claude_fields(self.model_id, self._effort(refused)):
            request["additionalModelRequestFields"] = thinking
        # Claude takes no temperature while it thinks, and none at all from version 5 on.
        if prompt.temperature is not None and not (self._least_effort or self._reasons(refused)):
            request["inferenceConfig"]["temperature"] = prompt.temperature
        if prompt.schema and "schema" not in refused:
            structure = {"jsonSchema": {"name": "verdict", "schema": json.dumps(prompt.schema)}}
            request["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
        elif prompt.schema and "tool" not in refused:
            schema = _tool_schema(prompt.schema)
            tool = {"name": "verdict", "description": "Give the scores.", "inputSchema": {"json": schema}}
            request["toolConfig"] = {
                "tools": [{"toolSpec": tool}],
                "toolChoice": {"tool": {"name": "verdict"}},
            }
        return request

    def _token_counts(self, usage: Json) -> tuple[Any, ...]:
        keys = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
        return with_cached_input(*map(usage.get, keys))

    def _completion(self, prompt: Prompt, reply: Json) -> Completion:
        has_message = "message" in reply.get("output", {})  # a reply that was stopped may have none
        return Completion(self._text(reply) if has_message else "", _STOPS.get(reply["stopReason"], "broken"))


def _tool_schema(schema: Json) -> Json:
    """An object with only the keywords that Nova takes."""
    if "properties" not in schema:
        return schema
    properties = {name: _tool_schema(shape) for name, shape in schema["properties"].items()}
    return {"type": "object", "properties": properties, "required": schema.get("required", [])}
