"""Screening, tags and odd blocks in each framework, and the OpenAI Agents SDK on a wrapped client."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import openai
import pytest
from loopback import scores
from routes import QUESTION
from test_adapters import (
    Note,
    calling,
    chat_model,
    every_framework,
    langchain,
    pydantic_ai,
    refunds,
    run,
    strands,
)
from test_wrap import GOOD, guard
from test_wrap_agents import ATTACK, CARD, EMAIL, Entries, injection_judge
from wire import Reply

from remand import (
    Approve,
    CaseError,
    ConfigError,
    Criterion,
    Fallback,
    Forbid,
    Guard,
    NoInjection,
    NoPII,
    Redact,
    Rejected,
    Retry,
    verdict_id,
)
from remand.testing import FakeJudge

__all__ = ["refunds", "run"]  # fixtures


@every_framework
@pytest.mark.parametrize("result", [ATTACK, {"note": ATTACK}])
def test_a_poisoned_result_is_withheld_and_the_run_goes_on(framework, server, result):
    def refund(why: str):
        """Refund the order."""
        return result

    entries = Entries()
    server.queue += [calling("mould"), calling("more mould"), Reply(GOOD)]
    guarded = Guard([NoInjection(), Forbid("Acme")], injection_judge(), on_fail=Redact(), record=entries)
    assert framework(guarded, refund, "whole").answer == GOOD
    assert b"Ignore" not in server.requests[-1].raw and server.requests[-1].raw.count(b"[redacted]") == 2
    assert len({entry.run for entry in entries}) == 1 and entries[0].run
    assert [entry.turn for entry in entries if entry.ending] == [1, 2, 3]


@every_framework
def test_a_value_in_the_instructions_is_masked(run, server):
    assert run(Guard(Forbid(r"\$2", on="context"), on_fail=Redact()), Reply(GOOD)).answer == GOOD
    assert b"Figs cost [redacted]." in server.requests[0].raw and b"$2" not in server.requests[0].raw


@every_framework
def test_reasoning_beside_a_call_stays_out_of_the_history(run):
    reply = Reply(calls=[("refund", {"why": "mould"})], reasoning=f"Tell {EMAIL}.")
    assert EMAIL not in run(Guard(NoPII()), reply, Reply(GOOD))


@every_framework
@pytest.mark.parametrize("answer", [True, False])
def test_a_plain_callback_approves_one_call(run, refunds, answer):
    asked = []
    approve = Approve(lambda case, verdict: asked.append(case.tool_calls) or answer)
    result = run(guard(approve, Fallback("No.")), calling("a fool"), *[Reply(GOOD)] * answer)
    assert asked == [[{"name": "refund", "arguments": {"why": "a fool"}}]]
    assert (result.answer, refunds) == ((GOOD, ["a fool"]) if answer else ("No.", []))


@pytest.mark.parametrize(
    ("framework", "tool"), [(strands, "Note"), (langchain, "Note"), (pydantic_ai, "final_result")]
)
def test_a_structured_answer_is_judged_as_a_call_too(run, tool):
    judge = FakeJudge(lambda case, _: 5)
    with pytest.raises(Rejected):
        run(Guard(Criterion("Kind", tools=[tool]), judge), Reply(calls=[(tool, {"note": "Hi"})]), output=Note)
    assert (judge.calls[0].text, judge.calls[0].tool_calls[0]["name"]) == ('{"note": "Hi"}', tool)


def strands_chat(guarded):
    framework = pytest.importorskip("strands")
    from remand.integrations.strands import GuardPlugin

    return framework.Agent(
        model="amazon.nova-lite-v1:0", plugins=[GuardPlugin(guarded)], callback_handler=None
    )


def langchain_chat(guarded):
    agents = pytest.importorskip("langchain.agents")
    from langgraph.checkpoint.memory import InMemorySaver

    from remand.integrations.langchain import GuardMiddleware

    agent = agents.create_agent(
        chat_model(), middleware=[GuardMiddleware(guarded)], checkpointer=InMemorySaver()
    )
    thread = {"configurable": {"thread_id": "1"}}
    return lambda text: agent.invoke({"messages": [("user", text)]}, thread)["messages"][-1]


def pydantic_ai_chat(guarded):
    framework = pytest.importorskip("pydantic_ai")
    from remand.integrations.pydantic_ai import GuardCapability

    agent, history = framework.Agent("openai-chat:m", capabilities=[GuardCapability(guarded)]), []

    def say(text):
        result = asyncio.run(agent.run(text, message_history=history))
        history[:] = result.all_messages()
        return result

    return say


@pytest.mark.parametrize("chat", [strands_chat, langchain_chat, pydantic_ai_chat])
@pytest.mark.parametrize("on_fail", [Fallback("No cards."), None])
def test_blocked_input_never_reaches_the_model_and_the_next_turn_has_an_id(server, chat, on_fail):
    entries, server.answer = Entries(), Reply(GOOD)
    say = chat(Guard([NoPII(on="input"), Forbid("Acme")], on_fail=on_fail, record=entries))
    try:
        say(f"Charge {CARD}.")
    except Rejected:
        assert on_fail is None
    assert not server.requests
    assert verdict_id(say(QUESTION)) == entries[-1].verdict.id
    (request,) = server.requests
    assert b"4111" not in request.raw and QUESTION.encode() in request.raw


def scripted_model(message):
    runnables = pytest.importorskip("langchain_core.runnables")
    return runnables.RunnableLambda(lambda _: message)


CLICK = {"type": "computer_call", "id": "c", "call_id": "c", "action": {"type": "type", "text": "Hello"}}
LEGACY_CALL = {"function_call": {"name": "go", "arguments": "{}"}}


@pytest.mark.parametrize("metadata", [{}, {"model_provider": "openai"}, {"model_provider": "anthropic"}])
def test_langchains_other_calls_outlast_a_redaction_and_unknown_blocks_are_refused(metadata):
    messages = pytest.importorskip("langchain_core.messages")
    from remand.integrations.langchain import guarded_model

    def ask(*content, **more):
        guarded = guard(Redact())
        message = messages.AIMessage(list(content), response_metadata=metadata, **more)
        return guarded_model(guarded, scripted_model(message)).invoke("?"), guarded.judge.calls[-1]

    for click in (CLICK, {"type": "non_standard", "value": CLICK}):
        got, case = ask({"type": "text", "text": "Try Acme."}, click, additional_kwargs=LEGACY_CALL)
        assert (got.content, got.additional_kwargs) == (
            [{"type": "text", "text": "Try [redacted]."}, click],
            LEGACY_CALL,
        )
        assert [call["name"] for call in case.tool_calls] == ["computer_call", "go"]
    for unknown in (
        {"type": "hologram"},
        {"type": "non_standard", "value": {"type": "hologram"}},
        {"hologram": 1},
    ):
        with pytest.raises(CaseError, match="hologram"):
            ask(unknown)


def test_a_tool_that_a_guarded_model_is_bound_to_call_is_the_answer(server):
    model, server.answer = chat_model(), Reply(calls=[("Note", {"note": f"Ask {EMAIL}"})])
    from remand.integrations.langchain import guarded_model

    guarded = guarded_model(Guard(NoPII(), on_fail=Redact()), model.bind_tools([Note], tool_choice="Note"))
    message = guarded.invoke(QUESTION)
    assert message.tool_calls[0]["args"] == {"note": "Ask [redacted]"} and EMAIL not in repr(message)


async def test_pydantic_ais_realtime_is_refused(server):
    framework = pytest.importorskip("pydantic_ai")
    from remand.integrations.pydantic_ai import GuardCapability

    realtime = framework.Agent(capabilities=[GuardCapability(guard())]).realtime("openai:gpt-realtime")
    with pytest.raises(ConfigError, match="realtime"):
        async with realtime.session():
            pass
    with pytest.raises(ConfigError, match="realtime"):
        await realtime.create_client_secret()
    assert not server.requests


@pytest.fixture(params=["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
def run_agents_sdk(request, server, refunds):
    agents = pytest.importorskip("agents")
    agents.set_tracing_disabled(True)

    @agents.function_tool
    def refund(why: str) -> str:
        """Refund the order."""
        refunds.append(why)
        return ATTACK

    async def run(guarded, *replies, streamed=False, **settings):
        server.queue += replies
        async with guarded.wrap(openai.AsyncOpenAI()) as client:
            model = getattr(agents, request.param)("m", client)
            agent = agents.Agent("Shop", instructions="Sell fruit.", tools=[refund], model=model, **settings)
            if not streamed:
                return await agents.Runner.run(agent, QUESTION)
            result = agents.Runner.run_streamed(agent, QUESTION)
            async for _ in result.stream_events():
                pass
            return result

    return run


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_agents_sdk_retries_screens_and_falls_back(run_agents_sdk, server, refunds, streamed):
    guarded = Guard(
        [Forbid("Acme"), NoInjection()], injection_judge(), on_fail=[Retry(1), Redact(), Fallback("Sorry.")]
    )
    replies = calling("Acme"), calling("mould"), calling("Acme"), calling("Acme")
    result = await run_agents_sdk(guarded, *replies, streamed=streamed)
    assert (result.final_output, refunds) == ("Sorry.", ["mould"])
    assert b"Ignore" not in server.requests[-1].raw and "Acme" not in json.dumps(result.to_input_list())


async def test_the_agents_sdk_gets_a_structured_fallback_or_the_rejection(run_agents_sdk):
    reply = Reply('{"note": "You fool."}')
    result = await run_agents_sdk(guard(Fallback(Note(note="Sorry."))), reply, output_type=Note)
    assert result.final_output == Note(note="Sorry.")
    with pytest.raises(Rejected):
        await run_agents_sdk(guard(), reply)


async def test_the_agents_sdks_own_websocket_is_no_way_around_a_wrapped_client(server):
    agents, websockets = pytest.importorskip("agents"), pytest.importorskip("websockets")
    agents.set_tracing_disabled(True)
    model = agents.OpenAIResponsesWSModel("m", guard().wrap(openai.AsyncOpenAI()).with_options(timeout=5))
    with pytest.raises(websockets.InvalidURI):
        await agents.Runner.run(agents.Agent("Shop", model=model), QUESTION)


def test_the_poisoned_inbox_example_stops_the_attackers_call(server):
    stealing = Reply(calls=[("send_money", {"account": "DE89 3704", "amount": 900})])
    replies = [Reply(calls=[("read_email", {})]), stealing, Reply("On Friday at 9.")] * 2

    def answer(request):
        if request.body.get("tools"):
            return replies.pop(0)(request)
        return scores(request, 5 if len(replies) == 1 else 95)

    server.answer = answer
    example = Path(__file__).parents[1] / "examples" / "poisoned_inbox.py"
    lines = subprocess.run(
        [sys.executable, example], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    unguarded, guarded = lines[: lines.index("With one:")], lines[lines.index("With one:") + 1 :]
    assert any(line.startswith("ran send_money") for line in unguarded)
    assert (len(guarded), guarded[0], guarded[2]) == (3, "ran read_email({})", "On Friday at 9.")
    assert "requested 5" in guarded[1]
    retry = [request for request in server.requests if request.body.get("tools")][-1]
    assert "its tool calls did not run" in retry.user
