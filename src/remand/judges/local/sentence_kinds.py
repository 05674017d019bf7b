"""What a sentence does: makes small talk, reports an action, or states something else.

Small talk is all that claims nothing: greetings, thanks, offers, requests, refusals and questions back.
"""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from remand.judges.evidence.statements import Statement, words
from remand.judges.local.heads import weigh
from remand.judges.local.language import language
from remand.judges.local.models import Array, Models

# The log-odds from the embedder between which the chat model is asked.
UNCLEAR = {"small_talk": (-3.0, 3.0), "action": (-1.5, 5.0)}
ALONE = 1.5  # log-odds in favour of a clause of small talk, which can look like a statement by itself
QUESTION = (
    "Some sentences only greet, thank, ask, offer help or decline. Others state a fact, give advice "
    'or report that something was done.\n\nSentence: "{}"\n\nDoes it state anything?'
)

_LABELLED_VALUE = re.compile(r"[^:]{1,40}: .*[^.!?:]")  # as in a list; it is plain data
_CLAUSE_BREAK = re.compile(r"[;,:]\s|\s[—–-]\s|—")


def screen_signals(texts: list[str], models: Models) -> Array:
    forms = [
        [
            any(map(str.isdigit, text)),
            text.endswith(("?", "？")),
            text.endswith(":"),
            np.log1p(len(words(text))),
        ]
        for text in texts
    ]
    return np.hstack([np.array(forms), models.embed(texts)])


def hidden_states(texts: list[str], models: Models) -> Array:
    return models.read([QUESTION.format(text) for text in texts])


def substance(parts: list[Statement], models: Models, *, ask_chat_model: bool = True) -> list[Statement]:
    """The statements that say something, without the small talk that opens or closes them."""
    small_talk = _of_kind("small_talk", [part.text for part in parts], models, ask_chat_model)
    # A refusal can carry an answer in with it, so small talk is read again clause by clause.
    split = {part.text: _clauses(part.text) for part in parts if part.text in small_talk}
    clauses = [clause for own in split.values() if len(own) > 1 for clause in own]
    small_talk |= _of_kind("small_talk", clauses, models, ask_chat_model, leniency=ALONE)
    kept = []
    for part in parts:
        if part.text not in split:
            kept.append(part)
        elif len(split[part.text]) > 1:
            said = [clause for clause in split[part.text] if clause not in small_talk]
            kept += [replace(part, text=", ".join(said))] if said else []
    return kept


def actions(parts: list[Statement], models: Models, *, ask_chat_model: bool = True) -> list[Statement]:
    """The statements that report something as done."""
    found = _of_kind("action", [part.text for part in parts], models, ask_chat_model)
    return [part for part in parts if part.text in found]


def _clauses(text: str) -> list[str]:
    """Without those too short to state anything, such as a name or an interjection."""
    clauses = _CLAUSE_BREAK.split(text)
    long_ones = [clause for clause in clauses if len(clause.split()) > 3]
    return long_ones if len(long_ones) > 1 else [text]


def _of_kind(
    kind: str, texts: list[str], models: Models, ask_chat_model: bool, leniency: float = 0
) -> set[str]:
    """The embedder settles the clear cases, and the chat model the rest."""
    texts = [text for text in texts if not _LABELLED_VALUE.fullmatch(text)]
    if not texts:
        return set()
    odds = dict(zip(texts, weigh(f"{kind}_screen", screen_signals(texts, models)), strict=True))
    low, high = UNCLEAR[kind]
    unclear = [text for text, odd in odds.items() if low < odd + leniency < high and language(text) == "en"]
    if unclear and ask_chat_model:
        odds.update(zip(unclear, weigh(kind, hidden_states(unclear, models)), strict=True))
    return {text for text, odd in odds.items() if odd + leniency > 0}
