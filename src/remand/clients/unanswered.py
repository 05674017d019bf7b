"""Masking a request that no model answers in words: embeddings and token counts.

There is no reply to judge, but its text still goes to the vendor.
"""

from __future__ import annotations

from collections.abc import Callable

from remand.apis.conversation import asides_in
from remand.apis.errors import parsing
from remand.apis.fields import REQUEST_LABELS
from remand.apis.files import decode_file, rewrite_file
from remand.apis.json_tools import Json, omit
from remand.apis.rewriting import rewrite_content
from remand.case import Case
from remand.checks.text_rule import TextRule
from remand.clients.side_text import SideTextRules
from remand.errors import CaseError
from remand.flow.base import BaseGuard
from remand.values import items, unread_in

_PARTS = ("input", "context")


def masks_requests(guard: BaseGuard) -> bool:
    return not guard.watcher and bool(_rules(guard))


def masked_request(guard: BaseGuard, body: Json) -> Json:
    """The body with whatever the guard's rules on the input and the context find masked."""
    if not masks_requests(guard):
        return body
    texts: list[str] = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    with parsing("request", CaseError):
        _refuse_unreadable(guard, body)
        _rewritten(body, collect)
        rules = SideTextRules(guard.flow(Case(), checks=_rules(guard)), _PARTS)
        masked = rules.mask(list(dict.fromkeys(texts)))
        return _rewritten(body, lambda text: masked.get(text, text)) if masked else body


def _rules(guard: BaseGuard) -> list[TextRule]:
    rules = (check for check in guard.checker.checks if isinstance(check, TextRule))
    return [rule for rule in rules if set(rule.parts) & set(_PARTS)]


def _refuse_unreadable(guard: BaseGuard, body: Json) -> None:
    given = items(body.get("input"))
    if any(isinstance(token, int) for item in given for token in items(item)):
        raise CaseError(
            "the input is given as tokens, which can't be masked; send text "
            "(in LangChain, set check_embedding_ctx_length=False)"
        )
    if any("context" in rule.parts for rule in _rules(guard)):
        for aside in asides_in(body, _PARTS, are_settings=False):
            if what := unread_in(aside.text):
                raise CaseError(f"the request holds {what}, which can't be masked")


def _rewritten(body: Json, change: Callable[[str], str]) -> Json:
    given = body.get("input")
    if (
        isinstance(given, dict) and "invokeModel" in given
    ):  # Bedrock counts a model's own body, sent as a file
        inner = given["invokeModel"]["body"]
        inner = change(inner) if decode_file(inner) is None else rewrite_file(inner, change)
        return body | {"input": {"invokeModel": {"body": inner}}}
    content = rewrite_content(omit(body, *REQUEST_LABELS), change, lambda text: {"text": text})
    return body | dict(content)
