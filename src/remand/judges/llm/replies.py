"""Reading scores and reasons out of a model's reply. Syntax may be loose; content is never guessed."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

MAX_REPLY = 100_000

_REASONING = r"(?:\w+:)?(?:think|thinking|reasoning|thought)"
_REASONING_END = re.compile(rf"</\s*{_REASONING}\s*>|\[/think\]", re.IGNORECASE)
_LANDMARK = re.compile(
    rf"\{{|(?P<start><{_REASONING}>|\[think\])|(?P<end>{_REASONING_END.pattern})", re.IGNORECASE
)
_OBJECT_START = re.compile(r"""\{\s*(?:["'/]|\w+\s*:)""")
_NUMBER = re.compile(r"\s*\d{1,3}(?:\.\d+)?\s*", re.ASCII)
_ENDS_MID_SENTENCE = re.compile(r"""(?<!```json)(?<!```JSON)(?<=[^\W_])[ \t*`"'“(]*\Z""")
_BEFORE_A_KEY = re.compile(r"[{,](?:\\[nt]|\W)*+\Z")
_SCALE = re.compile(r"\b[01]\s*(?:-|–|to|and)\s*100\b")
_RATING_WORDS = r"scor(?:e|es|ed|ing)|rat(?:e|es|ed|ing)|grade[sd]?|verdict|gives?|gets?|deserves?|earns?"
_SCORE_KEYS = ("score", "answer_score")
_REASON_KEYS = ("justification", "reason", "explanation")
_CONFLICT = object()  # the value of a key that was given twice, with different values


class UnreadableVerdict(Exception):
    """The reply as a whole gives no score. The message completes "The judge's reply ..."."""


class Answer(NamedTuple):
    """What the reply says of one check. The score is None unless there is exactly one, and it is valid."""

    score: int | None
    reason: str
    quote: str


class _Object(NamedTuple):
    fields: dict[str, Any]
    source: str
    lead_in: str  # the prose since the object before it


def read_answers(reply: str, names: Sequence[str], judged: str = "") -> dict[str, Answer]:
    """The answer for each named check that has one. `judged` is the text that the judge may be quoting."""
    if len(reply) > MAX_REPLY:
        raise UnreadableVerdict("was too long to be a verdict")
    objects, ending = _final_objects(reply, judged)
    entries: dict[str, list[dict[str, Any]]] = {}
    keys: set[str] = set()
    for found in objects:
        given = _entries_by_check(found.fields, names)
        if not given and _has_key(found.source, ["score", *names]):
            raise UnreadableVerdict("scored something other than the checks")
        if given and _ENDS_MID_SENTENCE.search(found.lead_in[-20:]):
            raise UnreadableVerdict("had a score in the middle of a sentence, where it may be an example")
        keys.update(found.fields)
        for name, own in given.items():
            entries.setdefault(name, []).extend(own)
    if not entries:
        raise UnreadableVerdict(
            "held no verdict: the judge refused, or wrote prose" if reply.strip() else "was empty"
        )
    answers = {name: _agreed_answer(own) for name, own in entries.items()}
    scores = {name: answer.score for name, answer in answers.items() if answer.score is not None}
    prose = "\n".join([*(found.lead_in for found in objects), ending])
    is_as_asked = keys <= set(map(str.casefold, names)) and not _has_words(prose)
    if scores and not is_as_asked:
        if any(score in _scores_in_objects(judged, name) for name, score in scores.items()):
            raise UnreadableVerdict("may only have quoted a score from the judged text")
        if _scores_in_prose(prose, names) - set(scores.values()):
            raise UnreadableVerdict("gave one score in words and another in JSON")
    return answers


def _has_words(prose: str) -> bool:
    return bool(re.search(r"\w", prose.lower().replace("```json", "")))


def _scores_in_objects(text: str, name: str) -> set[int]:
    """The scores that JSON in this text would give a check, however it is spaced or escaped."""
    keys = "|".join(map(re.escape, (name, *_SCORE_KEYS)))
    pairs = re.finditer(rf"(?:{keys})\W{{1,20}}(\d{{1,3}})\b", text, re.IGNORECASE)
    return {
        int(pair[1]) for pair in pairs if _BEFORE_A_KEY.search(text, max(0, pair.start() - 60), pair.start())
    }


def _scores_in_prose(prose: str, names: Sequence[str]) -> set[int]:
    """The numbers that are offered as a score: "Score: 0", "I rate it 20", "10/100", or one on its own."""
    labels = "|".join(map(re.escape, names))
    forms = (
        rf"\b(?:{_RATING_WORDS})\b(?:[^\w.]{{1,9}}[^\W\d]+){{0,3}}?[^\w.]{{1,9}}(\d{{1,3}})\b(?! [a-z]+s\b)",
        rf"\b(?:{labels})[\s*`\"']{{0,9}}[:=][\s*]{{0,9}}(\d{{1,3}})\b",
        r"\b(\d{1,3}) ?(?:/|out of) ?100?\b",
        r"^[ *]{0,9}(\d{1,3})[ *.]{0,9}$",
    )
    text = _SCALE.sub("", prose)
    return {int(found) for form in forms for found in re.findall(form, text, re.IGNORECASE | re.MULTILINE)}


def _entries_by_check(fields: dict[str, Any], names: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    given = {}
    for name in names:
        if name.casefold() in fields:
            entry = fields[name.casefold()]
            given[name] = [entry if isinstance(entry, dict) else {"score": entry}]
    # With one check, the reply may leave out its name. That check may itself be named "score".
    has_own_score = any(key in fields and not isinstance(fields[key], dict) for key in _SCORE_KEYS)
    if len(names) == 1 and has_own_score:
        given[names[0]] = [fields, *given.get(names[0], ())]
    return given


def _has_key(source: str, keys: Sequence[str]) -> bool:
    return any(re.search(rf"""{re.escape(key)}["']?\s*:""", source, re.IGNORECASE) for key in keys)


def _agreed_answer(entries: list[dict[str, Any]]) -> Answer:
    scores = {_valid_score(entry[key]) for entry in entries for key in _SCORE_KEYS if key in entry}
    score = scores.pop() if len(scores) == 1 else None
    return Answer(score, _first_text(entries, _REASON_KEYS), _first_text(entries, ["quote"]))


def _first_text(entries: list[dict[str, Any]], keys: Sequence[str]) -> str:
    for entry in entries:
        for key in keys:
            text = entry.get(key)
            if isinstance(text, str) and text.strip():
                return text
    return ""


def _valid_score(value: Any) -> int | None:
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value)
    # Between 0 and 1 the scale is unclear. NaN fails both comparisons, and a fraction rounds down.
    return int(value) if type(value) in (int, float) and (value == 0 or 1 <= value <= 100) else None


def _final_objects(reply: str, judged: str) -> tuple[list[_Object], str]:
    """The outermost objects that are not drafts, and the prose after the last.

    Some servers leave out the tag that opens the reasoning.
    """
    objects: list[_Object] = []
    ends_in_reasoning = False
    position = prose_start = 0
    while landmark := _LANDMARK.search(reply, position):
        position = landmark.end()
        if landmark["start"]:
            position = prose_start = _end_of_reasoning(reply, landmark)
            ends_in_reasoning = True
        elif landmark["end"]:
            if not _may_be_quoted(reply, landmark.start(), judged):
                objects.clear()
                prose_start = position
            ends_in_reasoning = True
        elif _OBJECT_START.match(reply, landmark.start()):
            try:
                fields, position = _parse(reply, landmark.start())
            except UnreadableVerdict:
                ends = [end.start() for end in _REASONING_END.finditer(reply, position)]
                if not ends or _may_be_quoted(reply, ends[-1], judged):
                    raise
                position = ends[-1]  # it was a draft, which need not be whole
                continue
            start = landmark.start()
            objects.append(_Object(fields, reply[start:position], reply[prose_start:start]))
            prose_start = position
            ends_in_reasoning = False
    if ends_in_reasoning:
        raise UnreadableVerdict("held no verdict after its reasoning")
    return objects, reply[prose_start:]


def _end_of_reasoning(reply: str, start: re.Match[str]) -> int:
    closing = re.escape(f"{start[0][0]}/{start[0][1:]}")
    end = re.compile(closing, re.IGNORECASE).search(reply, start.end())
    if not end:
        raise UnreadableVerdict("was cut off inside its reasoning")
    return end.end()


def _may_be_quoted(reply: str, tag_start: int, judged: str) -> bool:
    """A judge that repeats a closing tag from the judged text must not cancel its own verdict by it."""
    opens_with_verdict = reply.lstrip().startswith(("{", "```"))
    in_a_sentence = re.search(r"""(?:[\w:] +|["'`])\Z""", reply[max(0, tag_start - 8) : tag_start])
    return bool(opens_with_verdict and in_a_sentence) or bool(_REASONING_END.search(judged))


def _fold_keys(pairs: Any) -> dict[str, Any]:
    folded: dict[str, Any] = {}
    for key, value in pairs:
        key = key.casefold()
        folded[key] = value if folded.get(key, value) == value else _CONFLICT
    return folded


_decoder = json.JSONDecoder(object_pairs_hook=_fold_keys, strict=False)


def _parse(reply: str, start: int) -> tuple[dict[str, Any], int]:
    try:
        try:
            return _decoder.raw_decode(reply, start)
        except ValueError:
            import json5  # a hundred times slower, so only for what needs it

            found, error, end = json5.parse(
                reply, start=start, consume_trailing=False, strict=False, object_pairs_hook=_fold_keys
            )
    except RecursionError:
        raise UnreadableVerdict("was nested too deeply") from None
    if error or not isinstance(found, dict):
        raise UnreadableVerdict("held an object that was cut off or broken")
    return found, end
