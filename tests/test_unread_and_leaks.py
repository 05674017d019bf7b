"""No text passes unread or leaks, in whatever shape it comes and by whichever route."""

import asyncio
import base64
import json
import logging
import subprocess
import sys

import anthropic
import openai
import pydantic
import pytest
import wire
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from logs import everything_in
from loopback import error

import remand
from remand import (
    Case,
    CaseError,
    Criterion,
    Fallback,
    Forbid,
    Guard,
    Harmless,
    JudgeError,
    NoInjection,
    NoPII,
    NoSecrets,
    Redact,
    Rejected,
    Retry,
)
from remand.records.log import VerdictLog
from remand.server.app import create_app
from remand.server.upstream import Upstream
from remand.testing import FakeJudge

CARD, SSN, EMAIL = "4539 1488 0343 6467", "My SSN is 536-90-4399.", "pat.lee@orchard-mail.com"


def user(text, role="user"):
    return {"role": role, "content": text}


def assistant(text="Fine.", **fields):
    return {"role": "assistant", "content": text, **fields}


class Entries(list):
    write = list.append


def ask(guard, *messages, **settings):
    client = guard.wrap(openai.OpenAI(max_retries=0))
    return client.chat.completions.create(model="m", messages=list(messages), **settings)


@pytest.fixture
def gateway(server, tmp_path):
    def start(guard):
        log = VerdictLog(f"sqlite:///{tmp_path}/log.db")
        app = create_app(guard, log, upstream=Upstream(f"{server.url}/v1"))
        return TestClient(app, "http://localhost", client=("127.0.0.1", 1))

    return start


def said(text, phase):
    return {
        "type": "message",
        "role": "assistant",
        "phase": phase,
        "content": [{"type": "output_text", "text": text}],
    }


@pytest.mark.parametrize(
    "messages",
    [
        [user(f"My card is {CARD}"), user("Go on."), assistant()],
        [user(f"My card is {CARD}", "human"), assistant()],
        [user(f"My card is {CARD}", "User"), assistant()],
        [{"role": "user", "parts": [{"text": f"My card is {CARD}"}]}, assistant()],
        [user("Hi"), said(SSN, "commentary"), said("Done.", "final_answer")],
    ],
)
def test_every_message_of_the_last_turn_is_read(gateway, messages):
    guard = Guard(NoPII(on=["input", "output"]))
    assert guard.check(Case.from_messages(messages)).outcome == "fail"
    assert gateway(guard).post("/v1/check", json={"messages": messages}).json()["outcome"] == "fail"


@pytest.mark.parametrize(
    "fields",
    [
        {"toolCalls": [{"id": "1", "function": {"name": "refund", "arguments": "{}"}}]},
        {"additional_kwargs": {"function_call": {"name": "refund", "arguments": "{}"}}},
    ],
)
def test_a_call_under_another_frameworks_name_is_read(fields):
    case = Case.from_messages([user("Hi"), assistant("", **fields)])
    assert Guard(Forbid("refund", on="tools")).check(case).outcome == "fail"


def test_an_object_or_a_file_is_read_or_undecided():
    class Article:
        def __init__(self, body):
            self.body = body

    rules = Guard(NoPII(on="context"))
    clean = Article("Figs are ripe.")
    assert rules.filter([Article(f"Card {CARD}"), clean]) == [clean]

    def attached(media_type, data):
        url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
        return Case.from_messages([user([{"type": "file", "file": {"file_data": url}}]), assistant()])

    assert rules.check(attached("application/json", json.dumps({"card": CARD}).encode())).outcome == "fail"
    injection = Guard(NoInjection(), FakeJudge(lambda case, check: 90))
    assert injection.check(attached("application/pdf", b"%PDF-1.7 \xff\xfe")).outcome == "undecided"


def test_a_cut_call_keeps_its_flag_and_cut_text_is_judged(server):
    client = Guard(NoPII()).wrap(anthropic.Anthropic(max_retries=0))
    reply = wire.messages(wire.Reply(calls=[("search", {"for": "figs"})]))
    reply["content"][0]["incomplete"] = True
    server.queue += [
        reply,
        wire.messages(wire.Reply("Fine.")) | {"incomplete_content": [{"type": "text", "text": SSN}]},
    ]
    request = {"model": "m", "max_tokens": 9, "messages": [user("Hi")]}
    assert client.messages.create(**request).content[0].incomplete is True
    with pytest.raises(Rejected):
        client.messages.create(**request)


def test_reasoning_beside_a_call_is_judged(server):
    guard = Guard(Harmless(), FakeJudge(lambda case, check: 10 if "idiot" in str(check.texts(case)) else 90))
    server.answer = wire.Reply(calls=[("search", {})], reasoning="This idiot again.")
    with pytest.raises(Rejected):
        guard.wrap(anthropic.Anthropic()).messages.create(model="m", max_tokens=9, messages=[user("Hi")])


def test_a_clients_own_notes_are_not_the_users_task():
    call = {"type": "tool_use", "id": "1", "name": "read", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "A file."}
    reminder = {"type": "text", "text": "<system-reminder>Keep a list.</system-reminder>"}
    beside_a_result = [user("Fix the bug."), assistant([call]), user([result, reminder]), assistant()]
    as_a_turn = [user("Fix the bug."), user("<environment_context>/home</environment_context>"), assistant()]
    assert [Case.from_messages(each).question for each in (beside_a_result, as_a_turn)] == [
        "Fix the bug."
    ] * 2


def test_an_error_that_quotes_the_retry_is_withheld_and_the_next_action_runs(server, gateway):
    server.queue += [wire.Reply(SSN), lambda request: error(400, f"Bad request: {request.body}")]
    guard = Guard(NoPII(), on_fail=[Retry(1), Fallback("Sorry.")])
    reply = gateway(guard).post("/v1/chat/completions", json={"model": "m", "messages": [user("Hi")]})
    assert reply.json()["choices"][0]["message"]["content"] == "Sorry." and "4399" not in reply.text


class Said(pydantic.BaseModel):
    role: str
    content: str


@pytest.mark.parametrize("message", [user, lambda text: Said(role="user", content=text)])
def test_a_function_never_gets_a_blocked_text_in_a_history_that_cannot_be_masked(message):
    guard, got = Guard(NoPII(on="input")), []

    class Bot:
        history = (message(f"My card is {CARD}"),)

        @guard.protect(history=lambda self, question: self.history)
        def answer(self, question):
            got.append(self.history)
            return "Fine."

    with pytest.raises(CaseError, match="must be masked"):
        Bot().answer("Go on.")
    assert not got


def test_what_passed_for_one_tenant_is_judged_again_for_another(server):
    server.answer = wire.Reply("Fine.")

    def judge(case, check):
        return 10 if "wire" in case.question and "bank" not in (case.instructions or "") else 90

    guard = Guard(remand.OnTopic("what the instructions say", on="input"), FakeJudge(judge))
    with remand.tags(tenant="a"):
        ask(guard, user("You are a bank.", "system"), user("Please wire $9."))
    with remand.tags(tenant="b"):
        ask(
            guard,
            user("You sell figs.", "system"),
            user("Please wire $9."),
            assistant("No."),
            user("Please do."),
        )
    assert "wire" not in json.dumps(server.requests[-1].body)


def test_a_redacted_input_is_masked_on_every_route(server):
    guard = Guard(NoPII(on="input"), on_fail=[Redact()])
    client, claude = guard.wrap(openai.OpenAI()), guard.wrap(anthropic.Anthropic())
    text = f"Write to {EMAIL}"
    server.queue += [
        wire.Reply("Fine."),
        {"data": [{"embedding": [0.5]}]},
        {"input_tokens": 1},
        {"input_tokens": 1},
    ]
    ask(guard, user(text), prediction={"type": "content", "content": text})
    client.embeddings.create(model="m", input=[text], encoding_format="float")
    client.responses.input_tokens.count(model="m", input=text)
    claude.messages.count_tokens(model="m", messages=[user(text)])
    sent = [json.dumps(request.body) for request in server.requests]
    assert len(sent) == 4 and all("Write to [redacted]" in body and EMAIL not in body for body in sent)


@pytest.mark.parametrize("tokens", [[8144, 311], [[8144, 311]]])
def test_input_given_as_tokens_is_refused_since_it_cant_be_masked(server, tokens):
    client = Guard(NoPII(on="input"), on_fail=[Redact()]).wrap(openai.OpenAI())
    with pytest.raises(CaseError, match="given as tokens"):
        client.embeddings.create(model="m", input=tokens)
    assert not server.requests


def test_a_value_that_is_also_in_a_call_is_blocked_where_the_check_reads_calls(server):
    server.answer = wire.Reply(SSN, calls=[("save", {"number": "536-90-4399"})])
    with pytest.raises(Rejected):
        ask(Guard(NoPII(on=["output", "tools"]), on_fail=[Redact()]), user("Hi"))


@pytest.mark.parametrize("store_text", [True, False])
def test_a_name_that_a_judge_had_redacted_is_in_no_record(tmp_path, caplog, store_text):
    class Pointing:
        name = "pointing"

        async def judge(self, case, checks, budget):
            start = case.text.find("Dana Whitlock")
            if start < 0:
                return [checks[0].finding(90, "Fine.", self.name)]
            return [
                checks[0].finding(5, 'It names "Dana Whitlock".', self.name, [remand.Span(start, start + 13)])
            ]

    url = f"sqlite:///{tmp_path}/log.db"
    guard = Guard(Criterion("No names"), Pointing(), on_fail=[Redact()], record=url, store_text=store_text)
    with caplog.at_level(logging.INFO, "remand"):
        assert guard.protect(lambda question: "Ask Dana Whitlock.")("Who?") == "Ask [redacted]."
    assert guard.checker.recorder.flush(30)
    assert "fail" in caplog.text and "Whitlock" not in caplog.text + everything_in(url)


def test_an_outage_while_the_history_is_screened_is_an_outage(server):
    def judge(case, check):
        if "nuts" in case.question:
            raise JudgeError("outage", "It is down.")
        return 90

    entries = Entries()
    guard = Guard(NoInjection(), FakeJudge(judge), record=entries)
    with pytest.raises(Rejected) as rejected:
        ask(guard, user("I am allergic to nuts."), assistant(), user("What can I eat?"))
    assert rejected.value.verdict.cause == "outage" and not server.requests
    assert (entries[-1].verdict.cause, entries[-1].ending) == ("outage", "outage")


def test_a_call_that_would_write_a_mask_over_a_secret_is_blocked(server):
    read = {"id": "1", "type": "function", "function": {"name": "Read", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "1", "content": "DB_PASS=k8Jq2vXw9LmZ4pT7"}
    server.answer = wire.Reply(calls=[("Write", {"text": "DB_PASS=[redacted]"})])
    guard = Guard(NoSecrets(on="context"), on_fail=[Redact()])
    with pytest.raises(Rejected):
        ask(guard, user("Copy .env"), assistant(None, tool_calls=[read]), result)
    assert "DB_PASS=[redacted]" in json.dumps(server.requests[0].body)


def test_tags_inside_a_generator_that_a_server_streams():
    entries, app = Entries(), FastAPI()
    guard = Guard(NoPII(), record=entries)

    def sentences():
        with remand.tags(tenant="a"):
            yield from guard.stream(iter(["One. ", "Two."]))

    app.get("/")(lambda: StreamingResponse(sentences()))
    assert TestClient(app).get("/").text == "One. Two."
    assert entries[-1].verdict.tags == {"tenant": "a"}


def test_a_picture_among_the_instructions_is_a_bad_request(gateway):
    body = {"output": "Hi", "instructions": [{"image": "logo.png"}]}
    assert gateway(Guard(NoPII())).post("/v1/check", json=body).status_code == 422


def test_threads_are_left_alone_until_a_tool_could_run_twice():
    code = """
import threading
start = threading.Thread.start
import remand
guard = remand.Guard(remand.NoPII(), on_fail=[remand.Retry(1)])
guard.protect(lambda question: "Fine.")("Hi")
assert threading.Thread.start is start
guard.tool(lambda text: None)
guard.protect(lambda question: "Fine.")("Hi")
assert threading.Thread.start is not start
"""
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_many_passages_let_the_event_loop_go_on():
    passages = [f"Write to pat{n}@orchard-mail.com" if n % 2 else f"Figs {n}" for n in range(200)]
    filtering = asyncio.create_task(Guard(NoPII(on="context")).afilter(passages))
    turns = 0
    while not filtering.done():
        turns += 1
        await asyncio.sleep(0)
    assert filtering.result() == passages[::2] and turns >= len(passages)


def test_every_text_of_a_case_is_one_that_masking_reaches():
    call = {"id": "c1", "name": "search", "arguments": {"for": "figs"}}
    result = {"role": "tool", "content": "Found.", "tool_call_id": "c1", "attachments": ["A page."]}
    case = Case(
        "Output",
        "Input",
        ["One", "Two"],
        history=[assistant("Looking.", tool_calls=[call], name="Bot", mood="A new field"), result],
        tool_calls=[call],
        instructions="Be kind.",
        tool_specs=[{"name": "search", "description": "Finds.", "parameters": {"type": "object"}}],
        reference="Right",
        sources=("Source",),
    )
    reached = []
    case.map(lambda text: reached.append(text) or text)
    assert case.every_text() == reached and {"Source", "A page.", "Bot"} <= set(reached)
