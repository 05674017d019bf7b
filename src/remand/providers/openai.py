"""OpenAI's chat completions, and every server that copies them."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, ClassVar

import genai_prices

from remand.apis.base import Json
from remand.apis.http import CHAT_COMPLETIONS, OPENAI
from remand.errors import JudgeError
from remand.image import Image
from remand.providers.api import KeyedApi
from remand.providers.base import Completion, Prompt, Stop, Token
from remand.providers.faults import CallFailed
from remand.providers.hosted import HostedModel, Refused, Setting, condensed
from remand.providers.prompt_cache import MAX_POINTS, Piece, caches_system, pieces
from remand.providers.reasoning import GPT, Effort, least_effort

MAX_BREAKPOINTS = 80  # that are searched for a cached prefix; only the last four are written
_TAKES_BREAKPOINTS = re.compile(r"\bgpt-(5\.[6-9]|[6-9])", re.IGNORECASE)

_STOPS: dict[str | None, Stop] = {
    "stop": "end",
    "eos": "end",
    "tool_calls": "end",
    "length": "length",
    "content_filter": "refusal",
}


class OpenAIApi(KeyedApi):
    who = "OpenAI"
    vendor = OPENAI
    key_variables = ("OPENAI_API_KEY",)
    header_variables: ClassVar = {
        "OpenAI-Organization": "OPENAI_ORG_ID",
        "OpenAI-Project": "OPENAI_PROJECT_ID",
    }

    def _sdk_client(self, key: str | None, base_url: str | None) -> Any:
        if not (key or base_url):
            reason = "Set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own."
            raise JudgeError("config", reason, "no_credentials")
        if "OPENAI_CUSTOM_HEADERS" not in os.environ:
            return None
        import httpx2
        import openai

        try:  # the SDK won't start without a key, though Ollama and its like need none
            return openai.OpenAI(api_key=key or "none", base_url=base_url)
        except (openai.OpenAIError, httpx2.InvalidURL) as error:
            raise JudgeError("config", f"OpenAI is not set up: {error}") from None


class OpenAIModel(HostedModel):
    operation = CHAT_COMPLETIONS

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
        api = OpenAIApi.shared(client, base_url=base_url, api_key=api_key)
        prices, least = _price_list_for(api.address), least_effort(model_id, GPT)
        super().__init__(model_id, api, prices, price, chosen_effort=reasoning_effort, least_effort=least)
        self._takes_breakpoints = bool(_TAKES_BREAKPOINTS.search(model_id))
        self._is_openai = api.address.startswith("https://api.openai.com/")

    def _request(self, prompt: Prompt, refused: Refused) -> Json:
        breakpoints = self._takes_breakpoints and "cache points" not in refused
        system, user = _with_breakpoints(prompt) if breakpoints else (prompt.system, _content(prompt))
        messages: list[Json] = [{"role": "user", "content": user}]
        if system:
            messages.insert(0, {"role": "system", "content": system})
        is_reasoning_gpt = self._least_effort is not None or "plain model" in refused
        # OpenAI wants the new name; Ollama and others know only the old one.
        names = ["max_completion_tokens", "max_tokens"]
        usual, other = names if self._is_openai or is_reasoning_gpt else reversed(names)
        limit = other if "max_tokens name" in refused else usual
        request: Json = {"model": self.model_id, "messages": messages, limit: prompt.max_tokens}
        if breakpoints:  # or else OpenAI marks the prompt's end too, and charges for writing it
            request["prompt_cache_options"] = {"mode": "explicit"}
        if (effort := self._effort(refused)) not in (None, "default"):
            request["reasoning_effort"] = effort
        takes_sampling = not (is_reasoning_gpt and self._reasons(refused))
        if prompt.temperature is not None and takes_sampling:
            request["temperature"] = prompt.temperature
        if prompt.top_logprobs and "logprobs" not in refused and takes_sampling:
            request.update(logprobs=True, top_logprobs=prompt.top_logprobs)
        if prompt.schema and "schema" not in refused:
            schema = {"name": "verdict", "schema": condensed(prompt.schema), "strict": True}
            request["response_format"] = {"type": "json_schema", "json_schema": schema}
        return request

    def _shows_reasoning(self, error: CallFailed, suspects: Sequence[Setting]) -> bool:
        """Many other servers refuse token probabilities too, but not with OpenAI's code or status."""
        in_openais_way = error.error.code == "unsupported_parameter" or error.fault == "no_access"
        wants_new_name = "max_tokens name" in suspects and not self._is_openai
        return wants_new_name or "temperature" in suspects or ("logprobs" in suspects and in_openais_way)

    def _learn_family(self, served: Any) -> None:
        """An Azure deployment or a proxy's alias can have any name, but the reply names the real model."""
        if self._least_effort is None and isinstance(served, str):
            self._least_effort = least_effort(served, GPT)
            self._takes_breakpoints = bool(_TAKES_BREAKPOINTS.search(served))

    def _token_counts(self, usage: Json) -> tuple[Any, ...]:
        read, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if read and written is not None:  # Gemini counts its thinking in the total alone
            written = max(written, (usage.get("total_tokens") or 0) - read)
        details = usage.get("prompt_tokens_details") or {}
        return read, written, details.get("cached_tokens"), details.get("cache_write_tokens")

    def _completion(self, prompt: Prompt, reply: Json) -> Completion:
        self._learn_family(reply.get("model"))
        tokens_read = (reply.get("usage") or {}).get("prompt_tokens") or 0
        if not self._is_openai and _was_cut(prompt, tokens_read):
            raise self._too_long()
        choice = reply["choices"][0]
        if (choice.get("message") or {}).get("refusal"):
            return Completion("", "refusal")
        text = self._text({"choices": [choice]})
        stop = _STOPS.get(choice.get("finish_reason"), "broken")
        return Completion(text, stop, _tokens(choice, text) if prompt.top_logprobs else ())


def _price_list_for(address: str) -> str:
    """A known host has its own prices; any other gets OpenAI's."""
    try:
        return genai_prices.data_snapshot.get_snapshot().find_provider(None, None, address).id
    except LookupError:
        return "openai"


def _with_breakpoints(prompt: Prompt) -> tuple[str | list[Json], str | list[Json]]:
    """The system and user turns. A prefix is read from the cache only where this request marks it again."""
    max_points = MAX_BREAKPOINTS if prompt.is_conversation else MAX_POINTS
    parts = pieces(prompt, cache=True, max_points=max_points)
    system = [_part(Piece(prompt.system, cached=True))] if caches_system(prompt) else prompt.system
    return system, prompt.text if parts == [Piece(prompt.text)] else [_part(piece) for piece in parts]


def _part(piece: Piece) -> Json:
    if isinstance(piece.content, Image):
        return {"type": "image_url", "image_url": {"url": piece.content.data_url}}
    part: Json = {"type": "text", "text": piece.content}
    if piece.cached:
        part["prompt_cache_breakpoint"] = {"mode": "explicit"}
    return part


def _content(prompt: Prompt) -> str | list[Json]:
    """These servers cache a prefix by themselves, so images go after the text that later calls repeat."""
    if not prompt.images:
        return prompt.text
    end = max(prompt.cache_points, default=0)
    contents: list[str | Image] = [prompt.text[:end], *prompt.images, prompt.text[end:]]
    return [_part(Piece(content)) for content in contents if content != ""]


def _tokens(choice: Json, text: str) -> tuple[Token, ...]:
    """The tokens of `text`. Some servers also list those of the model's reasoning, and its end token."""
    tokens = []
    try:
        for entry in choice["logprobs"]["content"]:
            alternatives: dict[str, float] = {}
            for other in [*(entry.get("top_logprobs") or ()), entry]:
                alternatives.setdefault(other["token"], float(other["logprob"]))
            tokens.append(Token(entry["token"], alternatives))
        start = "".join(token.text for token in tokens).rfind(text)
    except (LookupError, TypeError, AttributeError, ValueError):
        return ()
    offsets = list(accumulate((len(token.text) for token in tokens), initial=0))
    if start not in offsets or start + len(text) not in offsets:
        return ()
    return tuple(tokens[offsets.index(start) : offsets.index(start + len(text))])


def _was_cut(prompt: Prompt, tokens_read: int) -> bool:
    """Ollama drops what doesn't fit its window and answers 200; only the token count tells."""
    if tokens_read < 2000:  # below any window
        return False
    sent = prompt.system + prompt.text
    fewer_tokens_than_words = len(sent.split()) > tokens_read
    filled_a_window = any(abs(tokens_read - 2**power) <= 8 for power in range(11, 18))
    return fewer_tokens_than_words or (
        filled_a_window and len(sent.encode(errors="replace")) > 4 * tokens_read
    )
