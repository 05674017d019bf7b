"""What a wrapped client makes of odd requests, replies and streams."""

import asyncio
import contextlib
import copy
import json
import re

import anthropic
import openai
import pytest
import wire
from hypothesis import given, settings
from hypothesis import strategies as st
from loopback import Loopback, Raw, error, recorded
from routes import CHAT, CLAUDE, QUESTION, Seen, ask, client_for
from test_wrap import GOOD, REFUND, guard
from wire import Reply

from remand import CaseError, Fallback, Forbid, Guard, Image, Redact, Rejected, Retry
from remand.apis.anthropic_messages import MESSAGES
from remand.apis.bedrock_converse import CONVERSE
from remand.apis.openai_chat import CHAT as CHAT_API
from remand.apis.openai_responses import RESPONSES
from remand.clients.exchange import Exchange

ASK = {"model": "m", **CHAT}
ASK_CLAUDE = {"model": "m", **CLAUDE}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)


@pytest.mark.parametrize("route", ["chat", "chat-stream", "async-chat"])
def test_every_choice_is_judged_and_mended_alone(server, route):
    replies = Reply(GOOD), Reply("You fool."), Reply("Hello.")
    streamed = route.endswith("stream")
    server.queue += [
        wire.sse(wire.chat_events(*replies)) if streamed else wire.chat(*replies),
        Reply("Sorry."),
    ]
    client = guard(Retry(1)).wrap(client_for(route, server))
    got = client.chat.completions.create(**ASK, n=3, stream=streamed)
    got = asyncio.run(got) if "async" in route else got
    seen = Seen(event.to_dict() for event in (got if streamed else [got]))
    assert (seen.text, seen.tokens_out) == (f"{GOOD}Sorry.Hello.", 10)
    assert list(dict.fromkeys(seen.find("choices.index"))) == [0, 1, 2]
    assert "n" not in server.requests[1].body


def chat_with(message=(), choice=(), **top):
    reply = wire.chat(Reply(GOOD))
    reply["choices"][0]["message"].update(message)
    reply["choices"][0].update(choice)
    return reply | top


TOKEN = {"token": "Figs", "logprob": 0, "top_logprobs": [{"token": "Acme", "logprob": -9}]}


@pytest.mark.parametrize(
    "reply",
    [
        chat_with({"refusal": "Ask Acme."}),
        chat_with({"function_call": {"name": "go", "arguments": '{"to": "\\u0041cme"}'}}),
        chat_with({"tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sh", "input": "Acme"}}]}),
        chat_with({"annotations": [{"type": "url_citation", "url_citation": {"title": "Acme"}}]}),
        chat_with({"reasoning_content": "Acme"}),
        chat_with({"content": [{"type": "text", "text": "Ac"}, {"type": "text", "text": "me"}]}),
        chat_with(choice={"logprobs": {"content": [TOKEN]}}),
        chat_with(citations=["https://Acme.example"]),
    ],
)
def test_no_field_carries_a_fault_past_the_guard(server, reply):
    server.answer = reply
    seen = ask("chat", guard(Fallback("Sorry.")).wrap(openai.OpenAI()))
    assert seen.text in (GOOD, "Sorry.") and "cme" not in seen


@pytest.mark.parametrize("texts", [("Try Ac", "me."), ("Try", "Acme")])
def test_text_blocks_are_read_apart_and_together(server, texts):
    server.answer = wire.messages(Reply()) | {"content": [{"type": "text", "text": text} for text in texts]}
    assert ask("messages", Guard(Forbid(r"\bAcme")).wrap(anthropic.Anthropic())).rejected


@pytest.mark.parametrize(
    ("route", "reply"),
    [
        ("chat", chat_with({"audio": {"data": "", "transcript": "Acme"}})),
        ("chat", {"choices": []}),
        ("chat", Raw(b"Acme")),
        ("responses", wire.responses(Reply()) | {"output": [{"type": "hologram", "text": "Acme"}]}),
        ("messages", wire.messages(Reply()) | {"content": [{"type": "hologram", "text": "Acme"}]}),
    ],
)
def test_a_reply_that_cannot_be_read_is_withheld(server, route, reply):
    server.answer = reply
    with pytest.raises(CaseError) as caught:
        ask(route, guard().wrap(client_for(route, server)))
    assert "Acme" not in str(caught.value)


@pytest.mark.parametrize(
    ("route", "frame", "event"),
    [
        ("chat-stream", wire.sse, lambda text: {"choices": [{"delta": {"content": text}}]}),
        ("responses-stream", wire.sse, lambda text: {"type": "response.output_text.delta", "delta": text}),
        (
            "messages-stream",
            wire.sse,
            lambda text: {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}},
        ),
        ("converse-stream", wire.event_stream, lambda text: {"contentBlockDelta": {"delta": {"text": text}}}),
    ],
)
def test_a_stream_of_bare_text_events_is_guarded(server, route, frame, event):
    """As a user's own test server may send it: no opening, no numbers and no ending."""
    server.answer = lambda _: frame(map(event, ["Hello. Try Ac", "me."]))
    assert ask(route, guard(Redact()).wrap(client_for(route, server))).text == "Hello. Try [redacted]."


def test_the_vendors_errors_come_as_they_are(server):
    client = guard().wrap(openai.OpenAI())
    server.queue.append(error(400, "no such model"))
    with pytest.raises(openai.BadRequestError, match="no such model"):
        client.chat.completions.create(**ASK, stream=True)
    server.queue.append(
        wire.sse([*list(wire.chat_events(Reply("Try Ac")))[:3], {"error": {"message": "gone"}}])
    )
    with pytest.raises(openai.APIError, match="gone"):
        next(client.chat.completions.create(**ASK, stream=True))


def test_a_conversation_becomes_the_evidence(server):
    server.answer, guarded = Reply(GOOD), guard()
    picture = {"type": "image_url", "image_url": {"url": Image(PNG).data_url}}
    earlier = openai.types.chat.ChatCompletion(**wire.chat(Reply(calls=[("price", {"of": "figs"})])))
    messages = [
        {"role": "developer", "content": "Sell fruit."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello"},
        {"role": "user", "content": [{"type": "text", "text": QUESTION}, picture]},
        earlier.choices[0].message,
        {"role": "tool", "tool_call_id": "call_0", "content": "$2"},
    ]
    client = guarded.wrap(openai.OpenAI(), context=lambda request: f"For {request['model']}.")
    client.chat.completions.create(model="m", messages=iter(messages))
    (case,) = guarded.judge.calls
    assert (case.input, case.context) == (QUESTION, ["Sell fruit.", Image(PNG), "$2", "For m."])
    assert [turn["role"] for turn in case.history] == ["user", "assistant", "user", "assistant", "tool"]
    assert case.history[-2]["tool_calls"] == [{"id": "call_0", "name": "price", "arguments": {"of": "figs"}}]


def test_tool_results_are_context_in_every_format(server):
    server.answer, guarded = Reply(GOOD, [REFUND], reasoning=""), guard()
    client, asked = guarded.wrap(openai.OpenAI()), [{"role": "user", "content": QUESTION}]
    result = {"type": "function_call_output", "call_id": "call_0", "output": "Refunded."}
    client.responses.create(input=[*asked, *client.responses.create(input=asked).output, result])
    client = guarded.wrap(anthropic.Anthropic())
    said = {"role": "assistant", "content": client.messages.create(**ASK_CLAUDE).content}
    result = {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "call_0", "content": "Refunded."}],
    }
    client.messages.create(model="m", max_tokens=9, messages=[*asked, said, result])
    assert [(case.input, case.passages) for case in guarded.judge.calls[1::2]] == [
        (QUESTION, ("Refunded.",))
    ] * 2


def test_a_tool_that_the_vendor_ran_is_evidence_and_is_not_repeated(server):
    ran = {"type": "mcp_call", "id": "m1", "name": "refund", "arguments": "{}", "output": "Refunded."}
    reply, guarded = wire.responses(Reply("You fool.")), guard(Retry(1), Fallback("Sorry."))
    server.answer = reply | {"output": [ran, *reply["output"]]}
    assert ask("responses", guarded.wrap(openai.OpenAI())).text == "Sorry."
    assert (len(server.requests), guarded.judge.calls[0].passages[-1]) == (1, "Refunded.")


def test_a_retry_is_a_new_request_and_keeps_the_prefill_last(server):
    server.queue += [Reply("fool"), Reply(GOOD)]
    messages = [*CLAUDE["messages"], {"role": "assistant", "content": "Well,"}]
    client = guard(Retry(1)).wrap(anthropic.Anthropic())
    client.messages.create(model="m", max_tokens=9, messages=messages, extra_headers={"Idempotency-Key": "k"})
    assert [request.headers.get("idempotency-key") == "k" for request in server.requests] == [True, False]
    assert [turn["role"] for turn in server.requests[1].body["messages"]] == ["user", "assistant"] * 2
    assert len(messages) == 2


def test_recorded_replies_pass_unchanged(server, shared):
    paths = [
        p for p in (shared / "recorded").glob("*.json") if "bedrock" not in p.name and "error" not in p.name
    ]
    assert len(paths) > 10
    clients = {True: anthropic.Anthropic(), False: openai.OpenAI()}
    for path in paths:
        server.answer, request = recorded(path), json.loads(path.read_text())["request"]
        plain, guarded = clients["anthropic" in path.name], guard()
        route = re.search(r"/(chat/completions|responses|v1/messages)", request["url"])[0]
        stream = (
            {"stream": True, "stream_cls": openai.Stream[object]} if request["body"].get("stream") else {}
        )
        before, after = (
            client.post(route, body=request["body"], cast_to=object, **stream)
            for client in (plain, guarded.wrap(plain))
        )
        if stream:
            before, after = ((s.arguments, s.stop, s.tokens_out) for s in map(Seen, (before, after)))
        assert after == before, path.name
        assert guarded.judge.calls[-1].text or guarded.judge.calls[-1].calls


@pytest.fixture(scope="module")
def streaming():
    server, rules = Loopback(), Guard(Forbid("Acme"))
    routes = ["converse-stream", "chat-stream", "responses-stream", "messages-stream"]
    yield server, {route: rules.wrap(client_for(route, server)) for route in routes}
    server.close()


@settings(max_examples=40)
@given(
    st.lists(
        st.sampled_from(["Ac", "me", "Acme", ". ", "\n", "Figs", " ", "תפוח", "😀"]), min_size=1, max_size=12
    )
)
def test_however_a_text_is_cut_it_arrives_whole_or_stops_before_the_fault(streaming, pieces):
    (server, clients), text = streaming, "".join(pieces)
    server.answer = Reply(text, pieces=pieces)
    for route, client in clients.items():
        seen = ask(route, client)
        if "Acme" in text:
            assert seen.rejected and text.partition("Acme")[0].startswith(seen.text)
        else:
            assert seen.text == text


async def test_a_proxy_gets_a_filtered_reply_in_place_of_an_error():
    async def send(request):
        async def chunks():
            for chunk in wire.chat_events(Reply("You fool.")):
                yield chunk

        return chunks() if request["stream"] else wire.chat(Reply("You fool."))

    for stream in (False, True):
        exchange = Exchange(guard(), CHAT_API, ASK | {"stream": stream}, blocked=lambda verdict: "")
        seen = Seen(
            [event async for event in await exchange.stream(send)] if stream else [await exchange.reply(send)]
        )
        assert (seen.text, seen.stop, exchange.verdict.score) == ("", "content_filter", 5)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@pytest.mark.parametrize(
    ("format", "shape"),
    [
        (CHAT_API, wire.chat),
        (RESPONSES, wire.responses),
        (MESSAGES, wire.messages),
        (CONVERSE, wire.converse),
    ],
)
@settings(max_examples=100)
@given(st.data())
def test_a_damaged_reply_is_mended_or_withheld(format, shape, data):
    reply, streamed = (
        Reply("Hi. Try Acme.", [REFUND], "Acme?", ["Hi. Try ", "Acme."]),
        data.draw(st.booleans()),
    )
    sent = copy.deepcopy(list(wire.STREAMS[shape](reply)) if streamed else shape(reply))
    holder, key = data.draw(st.sampled_from(list(places(sent))))
    holder[key] = data.draw(st.sampled_from([..., None, 7, "", [], {}]))
    if holder[key] is ...:
        del holder[key]
    exchange, seen = Exchange(Guard(Forbid("Acme"), on_fail=Redact()), format, {"messages": []}), Seen()
    with contextlib.suppress(CaseError, Rejected):
        seen.events += (
            exchange.stream_sync(lambda _: sent) if streamed else [exchange.reply_sync(lambda _: sent)]
        )
    assert "Acme" not in seen
