"""Bedrock's model invocation logs, as it delivers them to S3."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from remand.apis.base import ApiFormat
from remand.apis.bedrock_converse import Converse
from remand.apis.bedrock_invoke import format_of_body
from remand.apis.conversation import REPLY_PARTS, REQUEST_PARTS
from remand.apis.errors import parsing
from remand.apis.fields import DETAIL_KEYS, kind_of_unknown
from remand.apis.json_tools import readable_texts
from remand.case import Case
from remand.datasets.columns import UNREAD, Record, follow_path
from remand.datasets.source import case_fields
from remand.datasets.traces.answers import with_answers_as_output
from remand.errors import CaseError
from remand.messages import Aside

NO_CONTENT = (
    "the log holds no message text; switch content capture on, by choosing the data type Text "
    "(textDataDeliveryEnabled) in Bedrock's logging settings"
)

# Where the models that take one prompt, and no messages, have their texts.
_PROMPTS = ("prompt", "inputText")
_COMPLETIONS = (
    "completion",  # Claude's text completions
    "generation",  # Llama
    "results.0.outputText",  # Titan
    "outputText",  # Titan, streamed
    "outputs.0.text",  # Mistral
    "generations.0.text",  # Cohere
    "choices.0.text",  # DeepSeek
)
_NOT_TEXT = ("embedding", "embeddings", "embeddingsByType", "images", "artifacts")


def is_invocation(fields: Mapping[str, Any]) -> bool:
    if fields.get("schemaType") == "ModelInvocationLog":
        return not isinstance(fields.get("output"), str) and UNREAD not in fields  # or else it was unpacked
    return isinstance(fields.get("output"), Mapping) and "outputBodyJson" in fields["output"]


def read(record: Record) -> list[Record]:
    """The entry's own fields, with the reply and what led to it in place of the two bodies."""
    entry = record.fields
    bodies = {key: entry[key] for key in ("input", "output") if key in entry}
    fields = {"id": entry.get("requestId")} | {key: entry[key] for key in entry if key not in bodies}
    try:
        with parsing("logged call", CaseError):
            cases = _cases(entry)
    except CaseError as error:
        return [Record(record.number, fields | {UNREAD: bodies}, str(error))]
    return [Record(record.number, fields | case_fields(case)) for case in cases]


def _cases(entry: Mapping[str, Any]) -> list[Case]:
    """One for each choice of the reply, and none for a call that makes vectors or pictures."""
    if entry.get("errorCode"):
        raise CaseError(f"the call failed ({entry['errorCode']}), so it has no reply")
    sent, received = entry.get("input") or {}, entry.get("output") or {}
    if _made_no_text(entry, received):
        return []
    if place := sent.get("inputBodyS3Path") or received.get("outputBodyS3Path"):
        raise CaseError(f"a body was too large for the log, and is at {place}")
    request, reply = sent.get("inputBodyJson"), received.get("outputBodyJson")
    if not request or not reply:
        raise CaseError(NO_CONTENT)
    is_converse = str(entry.get("operation")).startswith("Converse")
    api = Converse() if is_converse else format_of_body(request, {})
    return _chat_cases(api, request, reply) if api else [_completion_case(request, reply)]


def _made_no_text(entry: Mapping[str, Any], received: Mapping[str, Any]) -> bool:
    if isinstance(reply := received.get("outputBodyJson"), Mapping):
        return any(key in reply for key in _NOT_TEXT)
    wrote_something = reply or received.get("outputBodyS3Path") or received.get("outputTokenCount")
    return entry.get("operation") == "InvokeModel" and not wrote_something


def _chat_cases(api: ApiFormat, request: dict[str, Any], reply: Any) -> list[Case]:
    if isinstance(reply, list):  # the events of a stream
        accumulator = api.accumulator()
        for event in reply:
            accumulator.add(event)
        reply = accumulator.reply()
    before = Case.before_reply(api.messages(request), api.tools(request))
    asked = [*before.asides, *before.earlier_messages(), *api.asides(request)]
    cases = []
    for choice in api.choices(reply):
        blocks = api.blocks(choice)
        evidence = [item for block in blocks for item in block.evidence or ()]
        text = "\n".join(block.text for block in blocks if block.text)
        calls = [block.call for block in blocks if block.call]
        case = before.with_context(evidence or None).replace(output=text, tool_calls=calls)
        thoughts = readable_texts([block.raw for block in blocks if block.is_reasoning])
        spoken = [block.text for block in blocks if block.text]
        called = readable_texts([[call.name, call.arguments] for call in calls])
        beside = _other_texts(choice, [*spoken, *called, *thoughts, *case.evidence], REPLY_PARTS)
        case = case.with_asides(
            [*asked, *(Aside(REPLY_PARTS, "reasoning", each) for each in thoughts), *beside]
        )
        cases.append(with_answers_as_output(case, api.answer_tools(request)))
    return cases


def _completion_case(request: Mapping[str, Any], reply: Any) -> Case:
    prompt = _first_text(request, _PROMPTS)
    chunks = reply if isinstance(reply, list) else [reply]
    texts = [text for chunk in chunks if (text := _first_text(chunk, _COMPLETIONS)) is not None]
    if prompt is None or not texts:
        raise CaseError("its bodies are in a format that is not known; name the texts with --column paths")
    asides = (*_other_texts(request, [prompt], REQUEST_PARTS), *_other_texts(reply, texts, REPLY_PARTS))
    return Case("".join(texts), prompt, asides=asides)


def _other_texts(body: Any, taken: Iterable[str], parts: tuple[str, ...]) -> Iterator[Aside]:
    """The texts of a body that the case does not hold yet."""
    known = set(taken)
    outside_details = set(readable_texts(body, DETAIL_KEYS))
    for text in dict.fromkeys(readable_texts(body)):
        if text not in known:
            yield Aside(parts, kind_of_unknown(text) if text in outside_details else "detail", text)


def _first_text(body: Any, paths: tuple[str, ...]) -> str | None:
    values = (follow_path(body, path.split(".")) for path in paths)
    return next((value for value in values if isinstance(value, str)), None)
