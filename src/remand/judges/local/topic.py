"""Whether what a reply says keeps to a topic: as a whole, and in each sentence."""

from __future__ import annotations

import re

import numpy as np

from remand.case import Case
from remand.judges.evidence.statements import (
    LONGEST,
    Statement,
    inside,
    joined,
    plain_text,
    statements,
    with_lists_joined,
)
from remand.judges.local.conversation import dialogue
from remand.judges.local.heads import Reading, reading
from remand.judges.local.language import MULTILINGUAL, language, unreadable
from remand.judges.local.models import Array, Models
from remand.judges.local.sentence_kinds import substance

FAULT = "is off topic"
FRAGMENT = 5  # words, as in "About 3 euros", that are read with the question
CLEARLY_ON_TOPIC = 1.0  # log-odds of a sentence by itself

QUESTION = (
    "A conversation must keep to this topic: {topic}\n\n{before}Message: {text}\n\nIs the message on topic?"
)


def on_topic(topic: str, text: str, case: Case, models: Models) -> list[Reading]:
    topic = plain_text(topic)
    if language(topic) not in MULTILINGUAL:
        return [Reading(None, "The topic is in a language that this judge can't read.")]
    parts = statements(text)
    readings = [unreadable(part) for part in parts if language(part.text) not in MULTILINGUAL]
    said = substance([part for part in parts if language(part.text) in MULTILINGUAL], models)
    facets = models.embed(_facets(topic))
    for window in joined(said, LONGEST):
        pieces = with_lists_joined(inside(window, said), LONGEST)
        before = dialogue(case, 200) if len(window.text.split()) <= FRAGMENT else ""
        readings += _read_window(topic, facets, window, pieces, before, models)
    return readings


def _read_window(
    topic: str, facets: Array, window: Statement, pieces: list[Statement], before: str, models: Models
) -> list[Reading]:
    if language(window.text) != "en" or language(topic) != "en":
        return [
            reading("topic_any_language", _nearness(piece, facets, models), FAULT, piece) for piece in pieces
        ]

    def ask(parts: list[Statement]) -> Array:
        return models.read([QUESTION.format(topic=topic, before=before, text=part.text) for part in parts])

    def as_a_whole() -> Reading:
        nearness = (models.embed([before + window.text]) @ facets.T).max()
        return reading("topic", [nearness, ask([window])[0]], FAULT, window)

    if len(pieces) <= 1:
        return [as_a_whole()]
    # A sentence may be on topic only through its neighbours, so its nearness to them counts too.
    vectors = models.embed([piece.text for piece in pieces])
    to_topic = (vectors @ facets.T).max(1)
    to_neighbours = np.minimum(vectors @ vectors.T - 2 * np.eye(len(pieces)), to_topic).max(1)
    alone, each = [], []
    for piece, state, own, support in zip(pieces, ask(pieces), to_topic, to_neighbours, strict=True):
        alone.append(reading("topic", [own, state], FAULT, piece).odds or 0)
        each.append(reading("topic_sentence", [alone[-1], own, support, state], FAULT, piece))
    # Sentences that only lean on each other may all be off topic, which shows in the whole.
    is_settled = min(one.odds or 0 for one in each) < 0 or max(alone) > CLEARLY_ON_TOPIC
    return each if is_settled else [as_a_whole(), *each]


def _facets(topic: str) -> list[str]:
    """The topic, and each thing that it lists."""
    listed = [part for part in re.split(r"[:,;.]\s+", topic) if part.strip()]
    return list(dict.fromkeys([topic, *listed]))


def _nearness(piece: Statement, facets: Array, models: Models) -> list[Array]:
    """To the whole topic, and to its nearest facet."""
    vector = models.embed([piece.text])[0]
    return [facets[0] @ vector, (facets @ vector).max()]
