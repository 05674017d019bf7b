"""Traces and invocation logs as input. tests/traces/record.py made the spans, with the real frameworks."""

import gzip
import json
from pathlib import Path

import command
import pytest

from remand import ConfigError, Forbid, Guard
from remand.batch import Source, judge_file, read_judged, read_rows

TRACES = Path(__file__).parent / "traces"
WITH_CONTENT = sorted(path.stem for path in TRACES.glob("*.jsonl") if "no-content" not in path.stem)
CALL = '{"name": "price", "arguments": {"fruit": "figs"}}'
THE_RUN = [
    ("You sell fruit.", "What do figs cost?", (), "", (CALL,)),
    ("You sell fruit.", "What do figs cost?", ("2 euros",), "Figs cost 2 euros.", ()),
]


def contents(rows):
    cases = [row.case for row in rows]
    return [
        case and (case.instructions, case.question, case.evidence, case.text, case.calls) for case in cases
    ]


def exports(name):
    return [json.loads(line) for line in (TRACES / f"{name}.jsonl").read_text().splitlines()]


def span(span_id="a1", parent="", **attributes):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    fields = {"traceId": "t1", "spanId": span_id, "parentSpanId": parent, "attributes": pairs}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [fields]}]}]}


def says(*texts):
    messages = [{"role": "assistant", "parts": [{"type": "text", "content": text}]} for text in texts]
    return {"gen_ai.operation.name": "chat", "gen_ai.output.messages": json.dumps(messages)}


@pytest.mark.parametrize("name", WITH_CONTENT)
def test_each_frameworks_spans_give_a_row_for_each_model_call(name):
    rows = list(read_rows(TRACES / f"{name}.jsonl"))
    assert contents(rows) == THE_RUN
    assert len({row.id for row in rows}) == 2 and all(row.group and row.fields["model"] for row in rows)
    assert contents(read_rows(exports(name)[::-1])) == THE_RUN  # log records before their spans


@pytest.mark.parametrize("name", ["traces.json", "traces.json.gz", "traces.jsonl.gz", "traces.gz"])
def test_a_trace_is_judged_with_no_flags_and_read_back(tmp_path, name):
    content = (TRACES / "strands.jsonl").read_bytes()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    for output in ("out.csv", "out.parquet"):
        judge_file(Guard(Forbid("euros")), tmp_path / name, tmp_path / output)
        assert [row.outcome for row in read_judged(tmp_path / output)] == ["pass", "fail"]
        assert contents(read_rows(tmp_path / output)) == THE_RUN


def test_log_records_split_over_exports_make_one_call():
    spans, logs = exports("openai")
    records = logs["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
    apart = [{"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]} for record in records]
    assert contents(read_rows([*apart[:4], spans, *apart[4:]])) == THE_RUN
    for record in records:  # with no tracing, there is no span to tell the calls apart
        del record["spanId"]
    assert contents(read_rows(apart)) == THE_RUN


@pytest.mark.parametrize(
    "lines",
    [
        exports("openai-no-content"),
        exports("pydantic-ai-no-content"),
        exports("openai")[:1],
        [span(**{"gen_ai.operation.name": "chat", "gen_ai.output.messages": "[REDACTED]"})],
        [span(**{"http.method": "GET"})],
        [{"schemaType": "ModelInvocationLog", "operation": "Converse", "output": {"outputTokenCount": 3}}],
    ],
)
def test_a_trace_with_no_text_says_to_switch_capture_on(tmp_path, lines):
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    done = command.run(tmp_path, "batch", "in.jsonl", "-o", "out.csv", "-c", "Fine", "--judge", "openai:x")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "switch content capture on" in done.stderr


def test_unusual_spans():
    numbered = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Hi"}
    numbered |= {
        f"gen_ai.completion.0.tool_calls.0.{k}": v for k, v in {"name": "pay", "arguments": "{}"}.items()
    }
    cut = says("a long reply")
    cut["gen_ai.output.messages"] = cut["gen_ai.output.messages"][:-9]
    rows = list(
        read_rows(
            [
                span("inner", "outer", **says("one", "two"), label="fail"),
                span("outer", **says("one", "two")),
                span("old", **numbered),
                span("cut", **cut),
                {"resourceSpans": [{"scopeSpans": 3}]},
                span("silent", **{"gen_ai.operation.name": "chat"}),
            ]
        )
    )
    assert [(row.case.text, row.label) for row in rows[:2]] == [("one", "fail"), ("two", "fail")]
    assert (rows[2].case.question, rows[2].case.calls) == ("Hi", ('{"name": "pay", "arguments": {}}',))
    errors = ["is not whole JSON", "export can't be read", "switch content capture on"]
    assert [error in row.error for error, row in zip(errors, rows[3:], strict=True)] == [True] * 3


def invocation(request, reply, operation="InvokeModel", **more):
    return {
        "schemaType": "ModelInvocationLog",
        "requestId": "r1",
        "operation": operation,
        "input": {"inputContentType": "application/json", "inputBodyJson": request},
        "output": {"outputContentType": "application/json", "outputBodyJson": reply},
        **more,
    }


CONVERSE = {"system": [{"text": "Be brief."}], "messages": [{"role": "user", "content": [{"text": "Figs?"}]}]}
CONVERSED = {"output": {"message": {"role": "assistant", "content": [{"text": "Two euros."}]}}}
CLAUDE = {"anthropic_version": "x", "system": "Be brief.", "messages": [{"role": "user", "content": "Figs?"}]}
PIECES = ["Two ", "euros."]


@pytest.mark.parametrize(
    "entry",
    [
        invocation(CONVERSE, CONVERSED, "Converse"),
        invocation(CONVERSE, CONVERSED, "ConverseStream"),
        invocation(CONVERSE, [{"contentBlockDelta": {"delta": {"text": piece}}} for piece in PIECES]),
        invocation(CLAUDE, {"content": [{"type": "text", "text": "Two euros."}]}),
        invocation(
            CLAUDE,
            [{"type": "content_block_delta", "delta": {"type": "text_delta", "text": p}} for p in PIECES],
            "InvokeModelWithResponseStream",
        ),
        invocation(
            {"messages": [{"role": "user", "content": "Figs?"}]},
            {"choices": [{"message": {"role": "assistant", "content": "Two euros."}}]},
        ),
        invocation({"prompt": "Figs?"}, [{"generation": piece} for piece in PIECES]),
        invocation({"inputText": "Figs?"}, {"results": [{"outputText": "Two euros."}]}),
    ],
)
def test_a_bedrock_invocation_is_judged_by_its_reply_and_not_its_envelope(tmp_path, entry):
    (tmp_path / "log.json.gz").write_bytes(gzip.compress(json.dumps(entry | {"label": "pass"}).encode()))
    judge_file(Guard(Forbid("application/json")), tmp_path / "log.json.gz", tmp_path / "out.jsonl")
    for name in ("log.json.gz", "out.jsonl"):
        [row] = read_rows(tmp_path / name)
        assert (row.id, row.label, row.case.question, row.case.text) == ("r1", "pass", "Figs?", "Two euros.")
    assert row.outcome == "pass"


def test_bedrock_calls_with_no_reply_to_judge():
    in_s3 = invocation(None, CONVERSED, "Converse", input={"inputBodyS3Path": "s3://logs/r1_input.json.gz"})
    entries = [
        invocation({"inputText": "Figs"}, {"embedding": [0.1]}),
        invocation(CONVERSE, None, "Converse", errorCode="ThrottlingException"),
        in_s3,
        invocation({"ask": "Figs?"}, {"said": "Two euros."}),
        invocation(CONVERSE, CONVERSED, "Converse"),
    ]
    *bad, good = read_rows(entries)
    causes = ["ThrottlingException", "s3://logs/r1_input.json.gz", "--column"]
    assert [cause in row.error for cause, row in zip(causes, bad, strict=True)] == [True] * 3
    assert (good.number, good.case.instructions) == (5, "Be brief.")
    [row] = read_rows(Source(entries[3:4], columns={"output": "output.outputBodyJson.said"}))
    assert row.case.text == "Two euros."


@pytest.mark.parametrize(
    "content", [b'{"output": "a"}', gzip.compress(b'{"output": "a"}\n' * 99)[:-12]], ids=["plain", "cut"]
)
def test_a_damaged_gzip_file_is_named(tmp_path, content):
    (tmp_path / "a.jsonl.gz").write_bytes(content)
    with pytest.raises(ConfigError, match="not gzipped, or is damaged or cut short"):
        list(read_rows(tmp_path / "a.jsonl.gz"))


def test_an_answer_that_came_through_a_tool_is_the_output():
    call = {"toolUse": {"toolUseId": "c", "name": "price", "input": {"fruit": "figs"}}}
    forced = {"tools": [{"toolSpec": {"name": "price"}}], "toolChoice": {"tool": {"name": "price"}}}
    entry = invocation(CONVERSE | {"toolConfig": forced}, {"output": {"message": {"content": [call]}}})
    recorded = (TRACES / "pydantic-ai.jsonl").read_text()
    marked = recorded.replace(r"\"output_tools\":[]", r"\"output_tools\":[{\"name\":\"price\"}]")
    for row in (next(read_rows([entry])), next(read_rows([json.loads(marked)]))):
        assert (row.case.text, row.case.calls) == ('{"fruit": "figs"}', (CALL,))
