"""The models whose shutdown their vendor's installed SDK announces."""

from __future__ import annotations

import re
from importlib.util import find_spec
from pathlib import Path

# OpenAI's SDK lists them only in prose, as: - "a", "b": Announced shutdown date: 2027-01-14.
_OPENAI_NOTICE = re.compile(r'((?:"[^"]+",?\s*)+):\s+Announced\s+shutdown\s+date:\s+([\d-]+)')


def shutdown_date(judge_name: str) -> str | None:
    """When the model of `openai:ID` or `anthropic:ID` stops being served, if that is announced."""
    vendor, _, model = judge_name.partition(":")
    if vendor == "openai":
        return _openai_dates().get(model)
    if vendor == "anthropic":
        from anthropic.resources import messages

        return dict(getattr(messages, "DEPRECATED_MODELS", {})).get(model)
    return None


def _openai_dates() -> dict[str, str]:
    package = find_spec("openai")
    listing = Path(str(package and package.origin)).parent / "types" / "shared" / "chat_model.py"
    notices = _OPENAI_NOTICE.findall(listing.read_text()) if listing.is_file() else []
    return {model: date for models, date in notices for model in re.findall(r'"([^"]+)"', models)}
