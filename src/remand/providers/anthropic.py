"""Anthropic's Messages API."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from remand.apis.base import Json
from remand.apis.http import ANTHROPIC, CREATE_MESSAGE
from remand.errors import JudgeError
from remand.image import Image
from remand.providers.api import KeyedApi
from remand.providers.base import Completion, Prompt, Stop
from remand.providers.hosted import HostedModel, Refused, condensed, with_cached_input
from remand.providers.prompt_cache import Piece, caches_system, pieces
from remand.providers.reasoning import CLAUDE, Effort, claude_fields, least_effort

_STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "end",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}


class AnthropicApi(KeyedApi):
    who = "Anthropic"
    vendor = ANTHROPIC
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")

    def _sdk_client(self, key: str | None, base_url: str | None) -> Any:
        if key and "ANTHROPIC_CUSTOM_HEADERS" not in os.environ:
            return None
        import anthropic

        try:
            client = anthropic.Anthropic(api_key=key, base_url=base_url)
        except anthropic.AnthropicError as error:
            raise JudgeError("config", f"Anthropic is not set up: {error}", "no_credentials") from None
        if not (key or client.credentials):  # the SDK also reads profiles and workload identities
            reason = "No Anthropic credentials were found; set ANTHROPIC_API_KEY."
            raise JudgeError("config", reason, "no_credentials")
        return client


class AnthropicModel(HostedModel):
    operation = CREATE_MESSAGE

    def __init__(
        self,
        model_id: str,
        *,
        client: Any = None,
        base_url: str | None = None,
        api_key: str | None = None,
        price: Sequence[float] | None = None,
        reasoning_effort: Effort | None = None,
    ) -> None:
        api = AnthropicApi.shared(client, base_url=base_url, api_key=api_key)
        least = least_effort(model_id, CLAUDE)
        super().__init__(
            model_id, api, "anthropic", price, chosen_effort=reasoning_effort, least_effort=least
        )

    def _request(self, prompt: Prompt, refused: Refused) -> Json:
        """This version of the API takes no temperature."""
        cache = "cache points" not in refused
        content = [_block(piece) for piece in pieces(prompt, cache=cache)]
        request: Json = {
            "model": self.model_id,
            "max_tokens": prompt.max_tokens,
            "messages": [{"role": "user", "content": content}],
            **claude_fields(self.model_id, self._effort(refused)),
        }
        if cache and caches_system(prompt):
            request["system"] = [_block(Piece(prompt.system, cached=True))]
        elif prompt.system:
            request["system"] = prompt.system
        if prompt.schema and "schema" not in refused:
            shape = {"type": "json_schema", "schema": condensed(prompt.schema)}
            request.setdefault("output_config", {})["format"] = shape
        return request

    def _token_counts(self, usage: Json) -> tuple[Any, ...]:
        keys = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        return with_cached_input(*map(usage.get, keys))

    def _completion(self, prompt: Prompt, reply: Json) -> Completion:
        return Completion(self._text(reply), _STOPS.get(reply["stop_reason"], "broken"))


def _block(piece: Piece) -> Json:
    if isinstance(image := piece.content, Image):
        source = {"type": "base64", "media_type": f"image/{image.format}", "data": image.base64}
        return {"type": "image", "source": source}
    block: Json = {"type": "text", "text": piece.content}
    if piece.cached:
        block["cache_control"] = {"type": "ephemeral"}
    return block
