"""What remand needs of a chat model, as a judge or as the model that `ask` asks."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any, Literal, NamedTuple, Protocol

from remand.budget import Budget
from remand.errors import ConfigError, JudgeError, require, unknown
from remand.image import Image

Stop = Literal["end", "length", "refusal", "broken"]

# Each vendor's model class, in the module of its name, and the packages that its extra brings.
_HTTP = ("aiohttp", "genai_prices")
VENDORS = {
    "bedrock": ("BedrockModel", ("botocore", *_HTTP)),
    "openai": ("OpenAIModel", ("openai", *_HTTP)),
    "anthropic": ("AnthropicModel", ("anthropic", *_HTTP)),
    "local": ("LocalModel", ("transformers", "torch")),
}


class TooLong(JudgeError):
    """The prompt does not fit the model's window."""


class CantSee(JudgeError):
    """The model does not take the prompt's images."""


@dataclass(slots=True)
class Prompt:
    """One system text and one user turn. With a `schema`, the reply should be JSON of that shape.

    `cache_points` are offsets into `text` at which a prefix ends that later calls are likely to repeat.
    The system text is always such a prefix. `top_logprobs` asks for that many alternatives to each token.
    `is_conversation` says that a later call may repeat the text up to any of those points.
    With `max_tokens=None`, the cap fits the schema, and leaves room to a model that reasons.
    """

    system: str
    text: str
    images: tuple[Image, ...] = ()
    schema: dict[str, Any] | None = None
    max_tokens: int | None = 1024
    temperature: float | None = None
    cache_points: tuple[int, ...] = ()
    top_logprobs: int = 0
    is_conversation: bool = False


def object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    """A schema for an object with exactly these keys, which is the form that strict JSON output needs."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


class Token(NamedTuple):
    """A token that the model wrote, and the likeliest tokens at that place with their log-probabilities."""

    text: str
    alternatives: dict[str, float]


@dataclass(slots=True)
class Completion:
    """The model's text without its reasoning; a forced tool's input arrives as JSON text.

    `tokens` is empty where the server gives no probabilities. Otherwise their texts join to make `text`.
    """

    text: str
    stop: Stop = "end"
    tokens: tuple[Token, ...] = ()


class Model(Protocol):
    name: str

    def warm(self) -> None:
        """Load what the first call would otherwise wait for. May block."""

    async def complete(self, prompt: Prompt, budget: Budget) -> Completion:
        """Answer within the budget, spend the usage on it, and raise `JudgeError` on any fault."""


def vendor_module(vendor: str) -> ModuleType:
    """Import a vendor's file, or name the extra that it needs."""
    if vendor not in VENDORS:
        raise unknown("vendor", vendor, VENDORS)
    require(vendor, *VENDORS[vendor][1])
    return import_module(f"remand.providers.{vendor}")


def model_named(name: str, **settings: Any) -> Model:
    """The model for `vendor:ID`, or for `local`."""
    vendor, _, model_id = name.partition(":")
    build = getattr(vendor_module(vendor), VENDORS[vendor][0])
    if not model_id.strip() and vendor != "local":
        raise ConfigError(f"{name!r} names no model; write {vendor}:MODEL_ID")
    known = list(inspect.signature(build).parameters)[1:]
    for setting in settings:
        if setting not in known:
            raise unknown(f"{vendor} setting", setting, known)
    model: Model = build(model_id.strip() or None, **settings)
    return model
