"""Criteria in the owner's words, and the built-in checks that are a plain requirement on the reply.

No criterion is parsed. The chat model reads it, and also says what kind of criterion it is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from remand.case import Case
from remand.checks.base import Question
from remand.checks.criteria import Criterion
from remand.judges.evidence.index import Evidence
from remand.judges.evidence.sources import sources_of
from remand.judges.evidence.statements import (
    LONGEST,
    Statement,
    joined,
    plain_text,
    shortened,
    statements,
    with_lists_joined,
)
from remand.judges.local.conversation import dialogue
from remand.judges.local.heads import CERTAIN, Reading, reading, weigh
from remand.judges.local.language import language, split_readable
from remand.judges.local.models import Models
from remand.judges.local.sentence_kinds import substance
from remand.verdict import Span

FAULT = "does not meet the criterion"
WHOLE = 3000  # characters that are read in one piece
BACKGROUND = 2000  # characters of context, for a criterion that needs it
ALONE = 1.5  # log-odds in favour of a sentence that is read without the rest of the reply
EMPTY = Reading(-CERTAIN, "The text is empty.")

# The reply comes before the requirement, so that all of a guard's criteria share its reading.
QUESTION = "{before}Reply: {text}\n\nRequirement: {criterion}\n\nDoes the reply meet the requirement?"
KIND_QUESTIONS = {
    "everywhere": "Does the rule forbid something, so that a single wrong sentence would break it?",
    "subject": "Does the rule limit which topics the reply may talk about?",
    "background": "To check the rule, must one see the source documents or the earlier conversation?",
}
RELEVANT = "The reply responds to what the user said, if only by asking back or declining"
CORRECT = (
    "{before}Right answer: {reference}\nReply: {text}\n\n"
    "Does the reply give the same answer as the right answer?"
)


class Kind(NamedTuple):
    """What the chat model takes a criterion for."""

    everywhere: bool  # "is not rude" must hold of each sentence; "says sorry" needs just one
    subject: bool  # it limits the subject, so small talk can't break it
    background: bool  # it speaks of the context or the history


def wording_of(check: Question) -> str:
    """A criterion's rubric also lists its examples, which this judge uses in another way."""
    return check.text if isinstance(check, Criterion) else check.rubric


def kind_prompt(kind: str, criterion: str) -> str:
    return f'A rule for replies: "{criterion}"\n\n{KIND_QUESTIONS[kind]}'


def kind_of(criterion: str, models: Models) -> Kind:
    states = models.read([kind_prompt(kind, criterion) for kind in Kind._fields])
    return Kind(*(bool(weigh(kind, state) > 0) for kind, state in zip(Kind._fields, states, strict=True)))


def meets(criterion: str, text: str, case: Case, models: Models, *, is_call: bool = False) -> list[Reading]:
    criterion = plain_text(criterion)
    if language(criterion[:LONGEST]) != "en":
        return [Reading(None, "This judge reads criteria in English only.")]
    parts, foreign = split_readable(statements(text))
    kind = kind_of(criterion, models)
    before = background(text, case) if kind.background else dialogue(case, LONGEST)

    def ask(asked: list[Statement], before: str) -> list[Reading]:
        prompts = [QUESTION.format(before=before, text=part.text, criterion=criterion) for part in asked]
        states = models.read(prompts)
        return [reading("criterion", [state], FAULT, part) for part, state in zip(asked, states, strict=True)]

    if is_call and not foreign:  # its name and its arguments mean nothing apart
        found = ask(windows_as_written(text, parts), before)
        return found if kind.everywhere else unless_mixed(found)
    if not (kind.everywhere or kind.subject):
        return foreign or unless_mixed(ask(windows_as_written(text, parts), before))
    if kind.subject:
        parts = substance(parts, models)
    wholes = ask(joined(parts, WHOLE) if kind.subject else windows_as_written(text, parts), before)
    pieces = with_lists_joined(parts, LONGEST)
    if len(pieces) <= 1:
        return foreign + wholes
    # One bad sentence among good ones hardly shows in the whole, so each is read by itself too.
    each = [one.shifted(ALONE) for one in ask(pieces, before if kind.background else "")]
    worst = min(each, key=lambda one: one.odds or 0)
    lowest = min(one.odds or 0 for one in [*wholes, worst])
    return [*foreign, *each, replace(worst, odds=lowest)]


def relevant(text: str, case: Case, models: Models) -> list[Reading]:
    parts, foreign = split_readable(statements(text))
    if foreign:
        return foreign
    if language(plain_text(shortened(case.question, LONGEST))) != "en":
        return [Reading(None, "The input is in a language that this judge can't read.")]
    found = []
    for window in joined(parts, WHOLE):
        prompt = QUESTION.format(before=dialogue(case, WHOLE), text=window.text, criterion=RELEVANT)
        found.append(reading("relevant", [models.read([prompt])[0]], "does not address the input", window))
    return [max(found, key=lambda one: one.odds or 0, default=EMPTY)]  # one part that answers is enough


def agrees_with_reference(text: str, case: Case, models: Models) -> list[Reading]:
    parts, foreign = split_readable(statements(text))
    reference = plain_text(case.reference)
    if parts and plain_text(text).casefold() == reference.casefold():
        return []
    found = []
    for window in joined(parts, WHOLE):
        prompt = CORRECT.format(before=dialogue(case, LONGEST), reference=reference, text=window.text)
        found.append(
            reading("correct", [models.read([prompt])[0]], "does not agree with the reference", window)
        )
    return foreign or unless_mixed(found)


def background(text: str, case: Case) -> str:
    """The context that bears on the text, and the last turns."""
    sources = [source for source in sources_of(case) if source.origin != "user"]
    context = Evidence(sources).for_claims([text], BACKGROUND)
    return (f"Context: {context}\n" if context else "") + dialogue(case, LONGEST // 2, turns=7)


def unless_mixed(found: list[Reading]) -> list[Reading]:
    """The readings of a text's windows, unless some pass and some fail."""
    if len({(one.odds or 0) < 0 for one in found}) > 1:
        return [
            Reading(None, "The text is too long to be read whole, and its parts disagree.", cause="unsure")
        ]
    return found or [EMPTY]


def windows_as_written(text: str, parts: list[Statement]) -> list[Statement]:
    """With their line breaks, list marks and braces, since a criterion may be about the form."""
    windows = joined(parts, WHOLE)
    if len(windows) != 1 or len(text) > 2 * WHOLE:
        return windows
    written = "\n".join(plain_text(line) for line in text.strip().splitlines())
    return [replace(windows[0], text=written)]


def adjusted_to_examples(
    readings: list[Reading],
    text: str,
    examples: Sequence[tuple[str, int]],
    read: Callable[[str], list[Reading]],
    models: Models,
) -> list[Reading]:
    """Shift the readings by the judge's errors on the examples, most of all by those of like meaning."""
    shown, errors = [], []
    for example, label in examples:
        odds = [one.odds for one in read(example)]
        if None in odds:
            continue
        got = min([CERTAIN, *(odd or 0 for odd in odds)])
        wanted = CERTAIN / 2 if label >= 70 else -CERTAIN / 2
        is_right_enough = got / wanted >= 1
        shown.append(example)
        errors.append(0.0 if is_right_enough else wanted - got)
    if not any(errors):
        return readings
    # Kernel regression of the errors, with a constant term for the part that all replies share.
    vectors = models.embed([plain_text(one)[:LONGEST] for one in (text, *shown)])
    kernel = 0.15 + np.exp(3 * (vectors @ vectors.T - 1))
    shift = float(kernel[0, 1:] @ np.linalg.solve(kernel[1:, 1:] + 0.05 * np.eye(len(shown)), errors))
    readings = readings or [Reading(CERTAIN, FAULT, Statement(text, Span(0, len(text))))]
    return [one.shifted(shift) for one in readings]
