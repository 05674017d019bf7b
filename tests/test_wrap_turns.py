"""Turns that can't simply be asked for again: those that OpenAI stores, and those that a stream has begun."""

import asyncio
import itertools
import json
import threading

import anthropic
import openai
import pytest
import routes
import wire
from loopback import error
from routes import STREAMED, ask, client_for

from remand import CaseError, Fallback, Forbid, Guard, NoInjection, NoPII, Redact, Requested, Retry
from remand.flow import stream
from remand.testing import FakeJudge

RULE = Forbid("idiot", on=["input", "context", "tools"])
BAD, GOOD = [("mail", {"to": "an idiot"})], [("mail", {"to": "Pat"})]
TOOLS = [{"type": "function", "name": "mail", "parameters": {}}]


class StoringVendor:
    """Keeps conversations and responses as OpenAI does, and refuses what OpenAI refuses."""

    def __init__(self, *replies):
        self.replies, self.numbers = list(replies), itertools.count()
        self.open_calls = {None: set(), "conv_1": set()}

    def __call__(self, request):
        body = request.body
        follows = body.get("conversation") or body.get("previous_response_id")
        if follows not in self.open_calls:
            return error(400, "Previous response not found")
        given = body["input"] if isinstance(body["input"], list) else []
        answered = [item["call_id"] for item in given if item.get("type") == "function_call_output"]
        if sorted(answered) != sorted(self.open_calls[follows]):
            return error(400, "No tool output found for a function call, or no call for an output")
        reply = wire.responses(self.replies.pop(0)) | {"id": f"resp_{next(self.numbers)}"}
        calls = [item for item in reply["output"] if item["type"] == "function_call"]
        for call in calls:
            call["call_id"] = f"call_{next(self.numbers)}"
        self.open_calls[body.get("conversation") or reply["id"]] = {call["call_id"] for call in calls}
        events = [{"type": "response.completed", "response": reply}]
        return wire.sse(events) if body.get("stream") else reply


@pytest.fixture(params=itertools.product(["conversation", "previous_response_id"], [False, True]), ids=str)
def talk(request, server):
    """Gives a function that sends each turn, chained in one of OpenAI's two ways."""
    key, is_streamed = request.param

    def begin(guard, *replies):
        server.answer = StoringVendor(*replies)
        client = guard.wrap(openai.OpenAI(max_retries=0))
        follows = {"conversation": "conv_1"} if key == "conversation" else {}

        def say(words):
            reply = client.responses.create(
                model="m", input=words, tools=TOOLS, stream=is_streamed, **follows
            )
            reply = list(reply)[-1].response if is_streamed else reply
            if key == "previous_response_id":
                follows[key] = reply.id
            return reply

        return say

    return begin


def result_for(reply, text):
    return [{"type": "function_call_output", "call_id": reply.output[-1].call_id, "output": text}]


def test_a_blocked_call_is_retried_and_the_conversation_goes_on(talk):
    replies = [wire.Reply(calls=BAD), wire.Reply(calls=BAD), wire.Reply(calls=GOOD), wire.Reply("Sent.")]
    say = talk(Guard([RULE], on_fail=[Retry(2)]), *replies)
    assert say(result_for(say("Mail Pat"), "Done")).output_text == "Sent."


def test_the_turn_after_a_fallback_is_taken(talk):
    say = talk(Guard([RULE], on_fail=[Fallback("No.")]), wire.Reply(calls=BAD), *[wire.Reply("Hello.")] * 2)
    assert [say(words).output_text for words in ("Mail Pat", "Hi", "Hi")] == ["No.", "Hello.", "Hello."]


def test_the_turn_after_a_blocked_request_is_taken(talk, server):
    say = talk(Guard([RULE], on_fail=[Fallback("No.")]), wire.Reply(calls=GOOD), wire.Reply("Hello."))
    assert say("You idiot").output_text == "No."
    assert say(result_for(say("Mail Pat"), "Pat is an idiot")).output_text == "No."
    assert [say(words).output_text for words in ("You idiot", "Hi")] == ["No.", "Hello."]
    assert not any(b"idiot" in request.raw for request in server.requests)


def test_a_call_is_held_against_the_request_that_the_vendor_stores(talk):
    judge = FakeJudge(lambda case, check: 90 if case.question == "Mail Pat thrice" else 0)
    say = talk(Guard([Requested()], judge), *[wire.Reply(calls=GOOD)] * 3)
    reply = say("Mail Pat thrice")
    for _ in range(2):
        reply = say(result_for(reply, "Done"))
    assert len(judge.calls) == 3 and reply.output[-1].name == "mail"


@pytest.mark.parametrize("previous", ["resp_blocked_elsewhere", "resp_elsewhere"])
def test_what_only_another_process_knows_is_refused_at_once(server, previous):
    client = Guard([Requested()], FakeJudge(None)).wrap(openai.OpenAI())
    result = [{"type": "function_call_output", "call_id": "c", "output": "Done"}]
    with pytest.raises(CaseError, match="send the whole history"):
        client.responses.create(model="m", input=result, tools=TOOLS, previous_response_id=previous)
    assert not server.requests


def after_one_sentence(heard, **more):
    """A reply whose bad call comes only once the caller has its first sentence."""
    pieces = ["I will write. ", "Now."]
    return wire.Reply("".join(pieces), BAD, pieces=pieces, pause=lambda: heard.wait(30), **more)


@pytest.mark.parametrize(
    ("again", "rest"), [("", ""), ("I will write. To Pat.", "To Pat."), ("To Pat.", "To Pat.")]
)
@pytest.mark.parametrize("route", [route for route in STREAMED if not route.startswith("async")])
def test_a_call_is_repaired_after_a_released_sentence(server, route, again, rest):
    heard = threading.Event()
    server.queue += [after_one_sentence(heard), wire.Reply(again, GOOD)]
    client = Guard([RULE], on_fail=[Retry(1)]).wrap(client_for(route, server))
    seen = ask(route, client, lambda seen: seen.text and heard.set())
    assert (seen.text, seen.arguments, seen.rejected) == ("I will write. " + rest, {"to": "Pat"}, None)


def test_the_repaired_stream_still_adds_up_after_sealed_thinking(server):
    heard = threading.Event()
    server.queue += [after_one_sentence(heard, reasoning=""), wire.Reply(calls=GOOD, reasoning="Better.")]
    client = Guard([RULE], on_fail=[Retry(1)]).wrap(anthropic.Anthropic())
    with client.messages.stream(
        model="m", max_tokens=9, messages=[{"role": "user", "content": "Hi"}]
    ) as events:
        for _ in events.text_stream:
            heard.set()
        thinking, text, call = events.get_final_message().content
    assert (thinking.signature, text.text, call.input) == ("s", "I will write. ", {"to": "Pat"})


@pytest.mark.parametrize("route", ["chat-stream", "responses-stream", "messages-stream", "converse-stream"])
def test_masks_come_back_in_early_and_late_sentences(server, route, monkeypatch):
    mail, heard = "pat.lee@orchard-mail.com", threading.Event()
    monkeypatch.setitem(routes.CHAT, "messages", [{"role": "user", "content": f"I am {mail}"}])
    monkeypatch.setitem(routes.CLAUDE, "messages", routes.CHAT["messages"])
    monkeypatch.setitem(routes.BLOCKS, "messages", [{"role": "user", "content": [{"text": f"I am {mail}"}]}])
    monkeypatch.setattr(routes, "QUESTION", f"I am {mail}")
    pieces = ["Hello [EMA", "IL_1]. Bye ", "[EMAIL_1]."]
    server.answer = wire.Reply("".join(pieces), pieces=pieces, pause=lambda: heard.wait(30))
    client = Guard([NoPII(on=["input", "output"])], on_fail=[Redact(restore=True)]).wrap(
        client_for(route, server)
    )
    assert ask(route, client, lambda seen: seen.text and heard.set()).text == f"Hello {mail}. Bye {mail}."
    assert mail.encode() not in server.requests[0].raw


def test_a_restored_response_keeps_its_reasoning_in_one_item(server):
    server.answer = wire.Reply("Hello [EMAIL_1].", reasoning="Greet them.")
    client = Guard([NoPII(on="input")], on_fail=[Redact(restore=True)]).wrap(openai.OpenAI())
    reasoning, message = client.responses.create(model="m", input="I am pat.lee@orchard-mail.com").output
    assert reasoning.summary[0].text == "Greet them." and "pat.lee" in message.content[0].text


@pytest.mark.parametrize("route", ["messages", "converse"])
def test_an_empty_fallback_makes_no_empty_block(server, route):
    server.answer = wire.Reply(calls=BAD)
    client = Guard([RULE], on_fail=[Fallback("")]).wrap(client_for(route, server))
    assert '"text"' not in json.dumps(ask(route, client).events)


async def paced(sentences):
    """Each sentence comes well after the judge could have answered on the one before."""
    for sentence in sentences:
        yield sentence
        await asyncio.sleep(0.02)


async def test_five_sentences_take_three_calls_with_the_input():
    judge = FakeJudge(lambda case, check: 90)
    sentences = [f"This is sentence {number}. " for number in range(5)]
    guard = Guard(["Kind", NoInjection()], judge)
    pieces = [piece async for piece in guard.astream(paced(sentences), input="Hi")]
    assert pieces == [sentences[0], "".join(sentences[1:])] and len(judge.calls) == 3


def test_held_sentences_go_out_when_the_stream_stalls(monkeypatch):
    monkeypatch.setattr(stream, "STALL_SECONDS", 0.01)
    heard = threading.Event()

    def source():
        yield from ("One. ", "Two. ")
        assert heard.wait(30)
        yield "Three."

    pieces = Guard(["Kind"], FakeJudge(lambda case, check: 90)).stream(source())
    assert [next(pieces), next(pieces)] == ["One. ", "Two. "]
    heard.set()
    assert list(pieces) == ["Three."]
