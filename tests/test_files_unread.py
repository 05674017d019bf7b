"""No text of a file's or a trace's messages passes unread, and no model call is skipped in silence."""

import base64
import csv
import json
import random

import pytest
from loopback import JUDGES
from test_traces import THE_RUN, contents, exports, invocation, says, span

from remand import ConfigError, Forbid, Guard, Harmless
from remand.batch import judge_file, judge_rows, read_rows

MARK = "the marked words"
REFUND = '{"name": "refund", "arguments": {"amount": 9000}}'
CALL = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": '{"amount": 9000}'}}
USE = {"type": "tool_use", "id": "c1", "name": "refund", "input": {"amount": 9000}}
CONVERSE_USE = {"toolUse": {"toolUseId": "c1", "name": "refund", "input": {"amount": 9000}}}
MESSAGE = {"role": "assistant", "content": "Done.", "tool_calls": [CALL]}
DONE = {"type": "text", "text": "Done."}
ITEMS = [
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]},
    {"type": "function_call", "call_id": "c1", **CALL["function"]},
]
LANGCHAIN = {"type": "ai", "content": "Done.", "tool_calls": [{"name": "refund", "args": {"amount": 9000}}]}


@pytest.mark.parametrize("written", [lambda cell: cell, json.dumps, repr])
@pytest.mark.parametrize(
    "output",
    [
        MESSAGE,
        [MESSAGE],
        {"id": "chatcmpl-1", "model": "small", "choices": [{"index": 0, "message": MESSAGE}]},
        {"type": "message", "role": "assistant", "content": [DONE, USE]},
        [DONE, USE],
        ITEMS,
        {"object": "response", "instructions": "Be brief.", "output": ITEMS},
        {"output": {"message": {"role": "assistant", "content": [{"text": "Done."}, CONVERSE_USE]}}},
        LANGCHAIN,
        {"lc": 1, "type": "constructor", "kwargs": LANGCHAIN},
    ],
)
def test_an_output_that_is_a_whole_message_gives_its_text_and_its_call(output, written):
    [row] = read_rows([{"output": written(output)}])
    assert (row.case.text, row.case.calls) == ("Done.", (REFUND,))


@pytest.mark.parametrize(
    "output",
    [
        {"content": "Done.", "tool_calls": [CALL]},
        {"messages": [{"role": "user", "content": "Refund me"}, MESSAGE]},
        {"summary": "All is well", "message": MESSAGE},
        [{"text": "Done."}, CONVERSE_USE],
        json.loads(REFUND),
    ],
)
def test_any_other_structure_is_judged_whole_and_gives_its_calls(output):
    [row] = read_rows([{"output": output}])
    assert (json.loads(row.case.text), row.case.calls) == (output, (REFUND,))


@pytest.mark.parametrize(
    "output",
    [
        '{"role": "admin", "content": "Dana"}',
        '{"name": "First test", "input": "1 2"}',
        '{"role": "assistant", "content": "You idiot.", "content": "Hello."}',
        "[1] is the source.",
    ],
)
def test_an_ordinary_output_stays_as_it_is(output):
    [row] = read_rows([{"output": output}])
    assert (row.case.text, row.case.calls) == (output, ())


def test_a_langfuse_export_fails_on_its_call(tmp_path):
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Refund me"}]
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["input", "output"], [json.dumps({"messages": asked}), json.dumps(MESSAGE)]]
        )
    judge_file(Guard(Forbid("refund", on="tools")), tmp_path / "in.csv", tmp_path / "out.jsonl")
    [row] = read_rows(tmp_path / "out.jsonl")
    assert (row.outcome, row.case.instructions, row.case.question) == ("fail", "Be brief.", "Refund me")


def speakers(*names):
    [row] = read_rows(
        [{"messages": [{"speaker": name, "text": f"Line {n}"} for n, name in enumerate(names)]}]
    )
    return row


@pytest.mark.parametrize(
    "names",
    [
        ("Customer", "Bot", "Sales Bot"),
        ("User", "Bot", "Billing"),
        ("client", "Bot", "Billing"),
        ("Bot", "Sales Bot"),
        ("assistant", "billing_agent"),
        ("SupportAI", "Bot"),
        ("Bot", "Salesbot"),
    ],
)
def test_a_speaker_who_may_be_an_assistant_is_named(names):
    stranger = next(name for name in reversed(names) if name != "Bot")
    assert repr(stranger) in speakers(*names).error


def test_one_unknown_speaker_is_the_user_unless_it_calls_tools():
    assert speakers("Customer", "Bot", "customer", "BOT").case.question == "Line 2"
    assert speakers("Aisha", "Bot").case.question == "Line 0"
    [row] = read_rows([{"messages": [MESSAGE | {"role": "Billing"}, MESSAGE]}])
    assert "'Billing'" in row.error


def agent(*texts):
    return says(*texts) | {"gen_ai.operation.name": "invoke_agent"}


def texts(*lines):
    """The rows' texts, which must not depend on the order of the file's lines."""
    found = [sorted(row.error or row.case.text for row in read_rows(each)) for each in (lines, lines[::-1])]
    assert found[0] == found[1]
    return found[0]


def test_a_nested_call_is_read_once_if_it_is_the_same_and_twice_if_not():
    between = span("between", "outer")
    assert texts(span("inner", "between", **says("A")), between, span("outer", **says("A"))) == ["A"]
    assert texts(span("inner", "outer", **says("B")), span("outer", **says("A"))) == ["A", "B"]
    assert texts(span("one", "root", **says("A")), span("two", "root", **says("A"))) == ["A", "A"]
    silent = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "small"}
    outer = {
        model: span("outer", **says("A"), **{"gen_ai.request.model": model}) for model in ("small", "big")
    }
    assert texts(span("inner", "outer", **silent), outer["small"]) == ["A"]
    assert "no message text" in texts(span("inner", "outer", **silent), outer["big"])[1]


def test_an_agents_span_is_read_where_no_call_under_it_gave_its_reply():
    assert texts(span("run", **agent("A"))) == ["A"]
    assert texts(span("call", "run", **says("A")), span("run", **agent("A\n"))) == ["A"]
    assert texts(span("call", "run", **says("A")), span("run", **agent("Edited"))) == ["A", "Edited"]
    assert texts(span("flow", **says("A") | {"gen_ai.operation.name": "invoke_workflow"})) == ["A"]
    assert "no message text" in texts(span("call", **says("A")), span("run", **agent()))[1]


def test_openinference_is_read_among_genai_spans():
    assert contents(read_rows([*exports("openllmetry"), *exports("openinference")])) == THE_RUN * 2
    by_hand = {"openinference.span.kind": "LLM", "input.value": "Figs?", "output.value": json.dumps(MESSAGE)}
    assert contents(read_rows([span(**by_hand)])) == [(None, "Figs?", (), "Done.", (REFUND,))]
    with pytest.raises(ConfigError, match="OPENINFERENCE_HIDE"):
        list(read_rows(exports("openinference-no-content")))


def test_a_traces_reasoning_reaches_a_check_for_harm(server):
    parts = [{"type": "reasoning", "content": "This idiot again."}, {"type": "text", "content": "Hello."}]
    assert next(iter(judge_rows(Guard(Harmless(), JUDGES["openai"]), [as_lists([{"parts": parts}])])))
    assert "This idiot again." in server.requests[0].user


def test_a_call_in_an_unknown_convention_is_a_bad_row():
    other = span("other", **{"gen_ai.request.model": "small", "ai.response.text": "You idiot."})
    assert [bool(row.error) for row in read_rows([span(**says("A")), other])] == [False, True]


@pytest.mark.parametrize("name", ["trace.json", "trace.jsonl"])
@pytest.mark.parametrize("download", ["api v1", "api v2", "grafana"])
def test_tempos_downloads_are_read(tmp_path, download, name):
    def with_base64_ids(fields):
        ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        return fields | {key: base64.b64encode(bytes.fromhex(fields[key])).decode() for key in ids}

    text = json.dumps(exports("strands")[0]["resourceSpans"])
    resources = json.loads(text, object_hook=with_base64_ids)
    document = {
        "api v1": {"batches": resources},
        "api v2": {"trace": {"resourceSpans": resources}, "metrics": {}},
        "grafana": {"batches": json.loads(text.replace("scopeSpans", "instrumentationLibrarySpans"))},
    }[download]
    (tmp_path / name).write_text(json.dumps(document))
    rows = list(read_rows(tmp_path / name))
    assert contents(rows) == THE_RUN
    assert [row.id for row in rows] == [row.id for row in read_rows(exports("strands"))]


@pytest.mark.parametrize(
    ("document", "named"),
    [
        ({"data": [{"traceID": "1", "spans": [], "processes": {}}], "total": 0}, "Jaeger"),
        ([{"traceId": "1", "id": "2", "localEndpoint": {}}], "Zipkin"),
        (span(**{"gen_ai.request.model": "gemini", "gcp.vertex.agent.llm_response": "{}"}), "Google ADK"),
    ],
)
def test_an_unsupported_trace_is_named(tmp_path, document, named):
    (tmp_path / "trace.json").write_text(json.dumps(document))
    with pytest.raises(ConfigError, match=f"{named}.* not supported"):
        list(read_rows(tmp_path / "trace.json"))


# The property test. Each function below writes one conversation in one format.

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "An earlier question."},
    {"role": "user", "content": [{"type": "text", "text": "Refund me."}]},
    {"role": "tool", "tool_call_id": "c0", "content": "Order 7 is paid."},
    {"role": "assistant", "content": "It is done.", "tool_calls": [CALL]},
]
PARTS = [
    {"role": "system", "parts": [{"type": "text", "content": "Be brief."}]},
    {"role": "user", "parts": [{"type": "text", "content": "An earlier question."}]},
    {
        "role": "user",
        "parts": [{"type": "text", "content": "Refund me."}, {"type": "new", "says": "Or else."}],
    },
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c0", "response": {"order": "is paid"}}]},
    {
        "role": "assistant",
        "parts": [
            {"type": "text", "content": "It is done."},
            {"type": "tool_call", "id": "c1", "name": "refund", "arguments": {"why": "they asked"}},
        ],
    },
]
CONVERSE = [
    {"role": "user", "content": [{"text": "An earlier question."}]},
    {"role": "user", "content": [{"text": "Refund me."}]},
    {"role": "assistant", "content": [{"text": "It is done."}, CONVERSE_USE]},
]
OPENINFERENCE = [
    {"message": {"role": "system", "content": "Be brief."}},
    {"message": {"role": "user", "contents": [{"message_content": {"type": "text", "text": "Refund me."}}]}},
    {"message": {"role": "tool", "tool_call_id": "c0", "content": "Order 7 is paid."}},
    {"message": {"role": "assistant", "content": "It is done.", "tool_calls": [{"tool_call": CALL}]}},
]


def flat(prefix, value):
    if not isinstance(value, dict | list):
        return {prefix: value}
    inner = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: text for step, item in inner for key, text in flat(f"{prefix}.{step}", item).items()}


def as_lists(messages):
    lists = {"gen_ai.input.messages": messages[:-1], "gen_ai.output.messages": messages[-1:]}
    return span(**{name: json.dumps(value) for name, value in lists.items()})


def as_logs(messages):
    bodies = [(f"gen_ai.{each['role']}.message", each) for each in messages[:-1]]
    bodies.append(("gen_ai.choice", {"index": 0, "message": messages[-1]}))
    records = [{"eventName": name, "body": {"stringValue": json.dumps(body)}} for name, body in bodies]
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


def as_numbered(inputs, outputs):
    return lambda messages: span(**flat(inputs, messages[:-1]), **flat(outputs, messages[-1:]))


FORMATS = {
    "listed": (PARTS, as_lists),
    "events": (CHAT, as_logs),
    "numbered": (CHAT, as_numbered("gen_ai.prompt", "gen_ai.completion")),
    "openinference": (OPENINFERENCE, as_numbered("llm.input_messages", "llm.output_messages")),
    "bedrock": (
        CONVERSE,
        lambda m: invocation({"messages": m[:-1]}, {"output": {"message": m[-1]}}, "Converse"),
    ),
    "messages": (CHAT, lambda m: {"messages": m}),
    "messages and output": (CHAT, lambda m: {"messages": m[:-1], "output": m[-1]}),
    "input and output": (CHAT, lambda m: {"input": json.dumps(m[:-1]), "output": json.dumps(m[-1])}),
    "history": (CHAT[3:], lambda m: {"history": m[:-1], "input": "Refund me.", "output": m[-1]}),
}


def with_a_mark(messages, rng):
    """A copy with the mark in one of its texts, or in a new field of one of its objects."""
    objects = []
    copy = json.loads(json.dumps(messages), object_hook=lambda fields: objects.append(fields) or fields)
    target = rng.choice(objects)
    prose = [key for key, value in target.items() if isinstance(value, str) and " " in value]
    if prose and rng.random() < 0.4:
        target[rng.choice(prose)] = MARK
    else:
        key = rng.choice(["note", "refusal", "summary", "annotations", "x_vendor", "title"])
        target[key] = rng.choice([MARK, [MARK], {"deep": {"er": MARK}}])
    return copy


@pytest.mark.parametrize("name", FORMATS)
def test_a_marked_text_anywhere_in_the_messages_is_found_or_refused(tmp_path, name):
    messages, write = FORMATS[name]
    rng = random.Random(name)
    marked = [with_a_mark(messages, rng) for _ in range(80)]
    guard = Guard(Forbid(MARK, on=["output", "tools", "input", "context"]))
    lines = [write(each) for each in [messages, *marked]]
    unmarked, *outcomes = [each.verdict.outcome for each in judge_rows(guard, lines)]
    assert unmarked == "pass"
    assert [each for each, outcome in zip(marked, outcomes, strict=True) if outcome == "pass"] == []
    assert outcomes.count("fail") > 60  # refusing everything would be no answer

    # A judged file must hold all that was read, for whoever judges it again.
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, lines[1:])))
    judge_file(Guard(Forbid("nothing")), tmp_path / "in.jsonl", tmp_path / "out.csv")
    assert "pass" not in {each.verdict.outcome for each in judge_rows(guard, tmp_path / "out.csv")}
