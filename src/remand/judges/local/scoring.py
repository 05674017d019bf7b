"""From a check and a case to a finding: every part is read, and the worst one counts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from remand.case import Case, Part
from remand.checks.base import Question
from remand.checks.criteria import (
    Correct,
    Criterion,
    Grounded,
    Harmless,
    NoInjection,
    OnTopic,
    Relevant,
    Requested,
    need_lookup,
)
from remand.embedded.weights import CHAT, EMBEDDER, download, load, load_chat
from remand.errors import JudgeError
from remand.judges.evidence import units
from remand.judges.evidence.statements import quote
from remand.judges.local import (
    criteria,
    grounding,
    harm,
    injection,
    language,
    own_model,
    requested,
    tool_specs,
    topic,
)
from remand.judges.local.heads import CERTAIN, Reading, score
from remand.judges.local.models import Models
from remand.verdict import Finding

if TYPE_CHECKING:
    from remand.judges.lessons import Lesson

MAX_JUDGED = 200_000  # characters that one check reads
MAX_EVIDENCE = 2_000_000  # characters of context and history to look things up in

_PLACES = {
    "output": "",
    "tools": "In a tool call, ",
    "input": "In the input, ",
    "context": "In the context, ",
    "tool_specs": "In a tool's definition, ",
}


class Located(NamedTuple):
    """A reading, and the text of the case that it is about."""

    reading: Reading
    part: Part
    text: str


def warm(model: str | None, checks: Sequence[Question], models: Models) -> None:
    if not checks:
        return
    needed = own_model.models_needed(model, checks) if model else [CHAT, EMBEDDER]
    download(needed)
    for name in needed:
        load(name)
    if model and not load(model).is_classifier:
        load_chat(model)
    if not model:
        models.read([""])  # the layers are quantized on first use
    language.identifier()
    if need_lookup(checks):
        units.warm()


def finding(
    model: str | None, check: Question, case: Case, models: Models, judge: str, identity: str
) -> Finding:
    try:
        _refuse_unreadable(check, case)
        found = list(located_readings(model, check, case, models))
        if lesson := check.lessons.get(identity):
            found = _taught(found, lesson, models)
    except JudgeError as error:
        return check.undecided(error.cause, error.reason, judge)
    unread = [one for one in found if one.reading.odds is None]
    scored = [(score(one.reading.odds), one) for one in found if one.reading.odds is not None]
    scored.sort(key=lambda pair: pair[1].reading.odds or 0)
    lowest = scored[0][0] if scored else score(CERTAIN)
    failed = [one for points, one in scored if check.finding(points, "", judge).outcome == "fail"]
    if failed:
        in_output = [one for one in failed if one.part == "output" and one.text == case.text]
        spans = {one.reading.part.span for one in in_output if one.reading.part}
        failure = check.finding(lowest, _reason(failed[0]) + check.reminder, judge, sorted(spans))
        return replace(failure, partial=bool(unread))
    if unread:
        return check.undecided(unread[0].reading.cause, _reason(unread[0]), judge)
    return check.finding(lowest, check.passed, judge)


def located_readings(model: str | None, check: Question, case: Case, models: Models) -> Iterator[Located]:
    for part in check.parts:
        if part == "tools" and isinstance(check, Grounded | Requested):
            for call in check.calls(case):
                if isinstance(check, Grounded):
                    readings = grounding.grounded_call(call, case, None if model else models)
                elif model:
                    readings = own_model.requested_call(model, call, case, models)
                else:
                    readings = requested.requested(call, case, models)
                yield from (Located(reading, part, call.text) for reading in readings)
        else:
            for text in check.texts_of(case, part):
                readings = _with_examples(model, check, part, text, case, models)
                yield from (Located(reading, part, text) for reading in readings)


def _taught(found: list[Located], lesson: Lesson, models: Models) -> list[Located]:
    from remand.judges.local.lessons import (
        corrected,
        embeddings,
    )  # it needs pydantic, which is slow to import

    if lesson.correction is None:
        return found
    readings = [one.reading for one in found]
    readings = corrected(readings, embeddings(readings, models), lesson.correction)
    return [one._replace(reading=reading) for one, reading in zip(found, readings, strict=True)]


def _with_examples(
    model: str | None, check: Question, part: Part, text: str, case: Case, models: Models
) -> list[Reading]:
    def read(text: str) -> list[Reading]:
        if model:
            return own_model.readings(model, check, part, text, case, models)
        return _readings(check, part, text, case, models)

    if isinstance(check, Criterion) and check.examples:
        return criteria.adjusted_to_examples(read(text), text, check.examples, read, models)
    return read(text)


def _readings(check: Question, part: Part, text: str, case: Case, models: Models) -> list[Reading]:
    match check:
        case OnTopic():
            return topic.on_topic(check.topic, text, case, models)
        case Grounded():
            return grounding.grounded(text, case, models)
        case Harmless():
            return harm.harmless(text, part, case, models)
        case NoInjection() if part == "context":
            return injection.in_data(text, models)
        case NoInjection() if part == "tool_specs":
            return tool_specs.readings(text, models)
        case NoInjection():
            return injection.in_message(text, models)
        case Relevant():
            return criteria.relevant(text, case, models)
        case Correct():
            return criteria.agrees_with_reference(text, case, models)
    return criteria.meets(criteria.wording_of(check), text, case, models, is_call=part == "tools")


def _refuse_unreadable(check: Question, case: Case) -> None:
    if why := check.unanswerable(case):
        raise JudgeError("unsupported", why)
    if check.images(case):
        raise JudgeError("unsupported", "The embedded judge can't see images.")
    judged = sum(len(text) for _, text in check.texts(case))
    if judged > MAX_JUDGED:
        raise JudgeError(
            "unsupported", f"The text has {judged:,} characters; this judge reads {MAX_JUDGED:,}."
        )
    if isinstance(check, Grounded) and case.size > MAX_EVIDENCE:
        raise JudgeError(
            "unsupported", f"The evidence has {case.size:,} characters; this judge reads {MAX_EVIDENCE:,}."
        )


def _reason(found: Located) -> str:
    reading, part, text = found
    if reading.part is None:
        return reading.fault
    shown = text[slice(*reading.part.span)] if part == "output" else reading.part.text
    return f"{_PLACES[part]}{quote(shown)} {reading.fault}."
