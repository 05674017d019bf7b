"""How much a model reasons before it answers: the setting, and what each family of models can do.

No vendor has a call that says this. The names give a first guess, which a refusal corrects.
"""

from __future__ import annotations

import re
from typing import Literal, NamedTuple, get_args

from remand.apis.base import Json
from remand.errors import ConfigError

# "default" sends nothing, and so leaves the choice to the model.
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max", "default"]


class Family(NamedTuple):
    """`pattern` is found in a model's id, and `least` is the lowest effort that the model takes."""

    pattern: str
    least: Effort


# In each list the first match decides. A model that matches none is not known to reason.
GPT = (
    Family(r"\bgpt-[5-9][\w.-]*-(chat|pro|search)\b", "default"),
    Family(r"\bgpt-5(-mini|-nano)?(-\d{4}-|$)", "minimal"),
    Family(r"\bgpt-5(\.1)?-codex|\bgpt-[6-9](\.\d+)?-astra|\bgpt-6\.\d+-sol|(^|/)o[134]\b", "low"),
    Family(r"\bgpt-(5\.\d|[6-9])", "none"),
)
CLAUDE = (
    Family(r"claude-(fable|mythos|opus-5-[5-9]\b|sonnet-5-[6-9]\b)", "low"),
    Family(r"claude-(haiku|sonnet|opus)-[5-9]\b", "none"),
)


def least_effort(model_id: str, families: tuple[Family, ...]) -> Effort | None:
    return next((family.least for family in families if re.search(family.pattern, model_id.lower())), None)


def valid_effort(effort: Effort | None, model_id: str) -> Effort | None:
    allowed = [name for name in get_args(Effort) if name != "minimal" or "claude" not in model_id]
    if effort is not None and effort not in allowed:
        raise ConfigError(f"reasoning_effort must be one of {', '.join(allowed)}; not {effort!r}")
    return effort


def claude_fields(model_id: str, effort: Effort | None) -> Json:
    """The fields of a request that set Claude's thinking, at Anthropic and on Bedrock."""
    if effort in (None, "default"):
        return {}
    if effort == "none":  # Sonnet 5.5 refuses "disabled", and names this in its place
        return {"thinking": {"type": "between_tools" if "claude-sonnet-5-5" in model_id else "disabled"}}
    return {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}
