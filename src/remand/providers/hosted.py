"""What hosted models share: choosing the settings that a model takes, and reading its replies."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

from remand.apis.base import Json
from remand.apis.errors import UnreadableReply
from remand.apis.http import Operation
from remand.budget import Budget
from remand.errors import JudgeError
from remand.providers.api import Api
from remand.providers.base import CantSee, Completion, Prompt, TooLong
from remand.providers.faults import MODEL_ERROR, CallFailed
from remand.providers.prices import Pricing, TokenCounts
from remand.providers.reasoning import Effort, valid_effort
from remand.providers.token_cap import ROOM_TO_REASON, TokenCap
from remand.verdict import Usage

SMALL_MAX_TOKENS = 1024

Setting = Literal[
    "plain model",  # all that is sent only to a model that doesn't reason
    "cache points",
    "logprobs",
    "temperature",
    "least effort",
    "effort",
    "max_tokens name",
    "max_tokens size",
    "schema",
    "tool",
    "system",
]
Refused = frozenset[Setting]

_STRUCTURED_OUTPUT = r"schema|response_format|output_?config|structured.output|json.mode"
# How an error names each setting that a model may refuse. The request is sent again without that one.
_REFUSALS: dict[Setting, str] = {
    "cache points": r"cache_?(point|control)|prompt.cach(e|ing)",
    "logprobs": r"log_?probs|log.probabilit",
    "temperature": r"temperature|\btop_?p\b",
    "least effort": r"reasoning[._ ]effort|thinking(\.type|:|.{0,40}disabled)|disabl.{0,30}thinking",
    "effort": r"effort\b|thinking(\.type|:)",
    "max_tokens name": r"max_completion_tokens|(unsupported|unrecognized).*max_tokens",
    "max_tokens size": r"max_?(completion_)?tokens|maximum tokens|in the completion",
    "schema": rf"{_STRUCTURED_OUTPUT}|\btool(s|\b|_)|grammar",
    "tool": rf"{_STRUCTURED_OUTPUT}|\btool(s|\b|_|use|config|choice|spec)",
    "system": (
        r"(system|developer)[ _-]?(prompt|message|role|instruction|turn|content|field|block|param)"
        r"""|['"`\[/]system\b|\brole\W+system\b|(^|: )system[.:]"""
    ),
}
_NO_IMAGES = re.compile(r"image|\bvision|modal", re.IGNORECASE)


class HostedModel:
    """A vendor's subclass writes the request, and reads the usage and the stop reason."""

    operation: ClassVar[Operation]

    def __init__(
        self,
        model_id: str,
        api: Api,
        provider_id: str,
        price: Sequence[float] | None,
        *,
        chosen_effort: Effort | None,
        least_effort: Effort | None,
    ) -> None:
        self.model_id = model_id
        self.name = f"{self.operation.vendor.name}:{model_id}"
        self._api = api
        self._pricing = Pricing(provider_id, model_id, price)
        self._refused: Refused = frozenset()
        self._chosen_effort = valid_effort(chosen_effort, model_id)
        self._least_effort = least_effort  # None where the model is not known to reason
        self._cap = TokenCap()
        effort = chosen_effort or least_effort
        self._effort_note = f" effort={effort}" if effort else ""

    def _request(self, prompt: Prompt, refused: Refused) -> Json:
        raise NotImplementedError

    def _token_counts(self, usage: Json) -> tuple[Any, ...]:
        """The fields of `TokenCounts`, each None where the vendor left it out."""
        raise NotImplementedError

    def _completion(self, prompt: Prompt, reply: Json) -> Completion:
        raise NotImplementedError

    @property
    def address(self) -> str:
        return self._api.address

    @property
    def identity(self) -> str:
        """What sets this model's answers apart from those of another with its name."""
        return self.address + self._effort_note

    def warm(self) -> None:
        self._pricing.cost(TokenCounts(1, 1))

    async def complete(self, prompt: Prompt, budget: Budget) -> Completion:
        reply = await self._send(prompt, budget)
        try:
            usage = self._usage(reply)
            budget.spend(usage)
            completion = self._completion(prompt, reply)
        except (LookupError, TypeError, AttributeError, ValueError, UnreadableReply):
            raise JudgeError("unreadable", f"{self.name} sent a reply with no answer in it.") from None
        self._cap.note_reply(prompt.schema, usage.output_tokens, was_cut=completion.stop == "length")
        return completion

    async def _send(self, prompt: Prompt, budget: Budget) -> Json:
        """Send the request, and again without each setting that the model refuses."""
        refused = self._refused
        just_this_once: set[Setting] = {"max_tokens size"}  # what fits depends on the prompt
        size = len(prompt.system) + len(prompt.text)
        while True:
            request = self._build(prompt, refused)
            try:
                reply = await self._api.call(
                    self.operation.path, request, budget, target=self.name, size=size
                )
            except CallFailed as error:
                setting = self._setting_to_drop(error, prompt, refused)
                refused |= {setting}
                if error.status == MODEL_ERROR:  # also how a tool call ends that was cut off at the cap
                    just_this_once.add(setting)
                    prompt = replace(prompt, max_tokens=prompt.max_tokens or ROOM_TO_REASON)
            else:
                self._refused |= refused - just_this_once
                return reply

    def _build(self, prompt: Prompt, refused: Refused) -> Json:
        cap = prompt.max_tokens or (
            ROOM_TO_REASON if self._reasons(refused) else self._cap.for_reply(prompt.schema)
        )
        if "max_tokens size" in refused:
            cap = min(cap, SMALL_MAX_TOKENS)
        return self._request(_without(replace(prompt, max_tokens=cap), refused), refused)

    def _effort(self, refused: Refused) -> Effort | None:
        """The owner's choice, which is never changed, or else the least that the model has not refused."""
        if self._chosen_effort:
            return self._chosen_effort
        if self._least_effort in (None, "default"):
            return self._least_effort
        if "effort" in refused:
            return "default"
        return "low" if "least effort" in refused else self._least_effort

    def _reasons(self, refused: Refused) -> bool:
        effort = self._effort(refused)
        if effort in (None, "default"):
            return self._least_effort is not None or "plain model" in refused
        return effort != "none"

    def _shows_reasoning(self, error: CallFailed, suspects: Sequence[Setting]) -> bool:
        """Whether only a model that reasons refuses in this way."""
        return False

    def _setting_to_drop(self, error: CallFailed, prompt: Prompt, refused: Refused) -> Setting:
        """The setting that caused the error. Raises where no setting did."""
        said = f"{error.error.param} {error.error.code}: {error.error.message}"
        suspects = [setting for setting, words in _REFUSALS.items() if re.search(words, said, re.IGNORECASE)]
        if error.status == MODEL_ERROR:  # Nova sometimes writes a tool call that Bedrock can't parse
            suspects = ["tool"]
        elif error.fault == "no_access":  # how Bedrock may refuse cache points, and OpenAI logprobs
            suspects = [setting for setting in suspects if setting in ("cache points", "logprobs")]
        elif error.fault not in ("bad_request", "too_long"):
            raise error
        elif prompt.images and _NO_IMAGES.search(said):
            raise CantSee("unsupported", f"{self.name} can't read this image: {error.detail}")
        elif "content_filter" in (error.error.code, error.error.type):
            raise JudgeError("unreadable", f"{self.name} refused: the vendor's filter stopped the request.")
        elif error.fault == "too_long":  # a window or a quota may count the cap too
            suspects = ["max_tokens size"]
        if self._shows_reasoning(error, suspects):
            suspects = ["plain model", *suspects]
        sent = self._build(prompt, refused)
        for setting in suspects:
            if self._build(prompt, refused | {setting}) != sent:
                return setting
        raise self._too_long() if error.fault == "too_long" else error

    def _too_long(self) -> TooLong:
        return TooLong("unsupported", f"The case is too long for {self.name} to read whole.", "too_long")

    def _usage(self, reply: Json) -> Usage:
        """The cost is unknown where the vendor left out the input or the output."""
        counts = self._token_counts(reply.get("usage") or {})
        tokens = TokenCounts(*(count if type(count) is int else 0 for count in counts))
        counted = all(type(count) is int for count in counts[:2])
        cost = self._pricing.cost(tokens) if counted else None
        return Usage(1, tokens.input, tokens.output, cost, cached_tokens=tokens.cache_read)

    def _text(self, reply: Json) -> str:
        """The arguments of the reply's tool calls or else its text, without any reasoning."""
        blocks = self.operation.api.blocks(reply)
        arguments = [block.call.arguments_text for block in blocks if block.call]
        if arguments:
            return "\n".join(arguments)
        return "".join(block.text or "" for block in blocks)


def with_cached_input(uncached: Any, output: Any, cache_read: Any, cache_write: Any) -> tuple[Any, ...]:
    """Token counts for Anthropic and Bedrock, whose count of the input leaves the cached tokens out."""
    total = None if uncached is None else uncached + (cache_read or 0) + (cache_write or 0)
    return total, output, cache_read, cache_write


def condensed(schema: Json) -> Json:
    """Where several properties have one shape, it is written once, to save prompt tokens."""
    shapes = list(schema.get("properties", {}).values())
    all_alike = len(shapes) > 1 and all(shape == shapes[0] for shape in shapes)
    if not all_alike or "properties" not in shapes[0]:  # a reference is longer than a plain type
        return schema
    properties = {name: {"$ref": "#/$defs/answer"} for name in schema["properties"]}
    return {**schema, "properties": properties, "$defs": {"answer": shapes[0]}}


def _without(prompt: Prompt, refused: Refused) -> Prompt:
    """Apply the refusals that mean the same for every vendor."""
    if "system" in refused and prompt.system:
        opening = f"{prompt.system}\n\n"
        points = tuple(len(opening) + point for point in (0, *prompt.cache_points))
        prompt = replace(prompt, system="", text=opening + prompt.text, cache_points=points)
    if "temperature" in refused:
        prompt = replace(prompt, temperature=None)
    return prompt
