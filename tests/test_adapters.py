"""Each framework, for real, on a loopback model."""

import asyncio
import json
import runpy
from dataclasses import dataclass
from pathlib import Path

import pydantic
import pytest
from loopback import scores
from routes import QUESTION, SYSTEM, Seen
from test_wrap import GOOD, guard, held_back
from wire import Reply

from remand import ConfigError, Fallback, Guard, NoInjection, NoPII, Redact, Rejected, Retry
from remand.testing import FakeJudge


class Note(pydantic.BaseModel):
    note: str


@dataclass
class Result:
    answer: object
    history: object
    streamed: object = ()
    tokens_out: int = 0

    def __contains__(self, text):
        return text in repr((self.answer, self.history, self.streamed))


def strands(guard, tool, mode, output=None):
    framework = pytest.importorskip("strands")
    from remand.integrations.strands import GuardPlugin

    streamed = []
    agent = framework.Agent(
        model="amazon.nova-lite-v1:0",
        system_prompt=SYSTEM,
        tools=[framework.tool(tool)],
        plugins=[GuardPlugin(guard)],
        callback_handler=lambda **event: streamed.append(
            {k: event[k] for k in ("data", "event") if k in event}
        ),
    )

    async def stream():
        return [event async for event in agent.stream_async(QUESTION)][-1]["result"]

    result = asyncio.run(stream()) if mode == "stream" else agent(QUESTION, structured_output_model=output)
    answer = result.structured_output or str(result).strip()
    return Result(answer, agent.messages, streamed, result.metrics.accumulated_usage["outputTokens"])


def run_graph(graph, mode):
    given, streamed = {"messages": [("user", QUESTION)]}, []

    async def stream():
        async for event in graph.astream_events(given, stream_mode=["messages", "values"]):
            streamed.append(event)
        return streamed[-1]["data"]["output"]

    state = asyncio.run(stream()) if mode == "stream" else graph.invoke(given)
    tokens = sum(
        m.usage_metadata["output_tokens"] for m in state["messages"] if getattr(m, "usage_metadata", None)
    )
    return Result(state.get("structured_response") or state["messages"][-1].text, state, streamed, tokens)


def chat_model():
    return pytest.importorskip("langchain_openai").ChatOpenAI(model="m", stream_usage=True)


def langchain(guard, tool, mode, output=None):
    agents = pytest.importorskip("langchain.agents")
    from remand.integrations.langchain import GuardMiddleware

    middleware = [GuardMiddleware(guard)]
    agent = agents.create_agent(
        chat_model(), [tool], system_prompt=SYSTEM, middleware=middleware, response_format=output
    )
    return run_graph(agent, mode)


def langgraph(guard, tool, mode):
    graphs = pytest.importorskip("langgraph.graph")
    from langgraph.prebuilt import ToolNode, tools_condition

    from remand.integrations.langchain import guarded_model

    model, graph = (
        guarded_model(guard, chat_model().bind_tools([tool])),
        graphs.StateGraph(graphs.MessagesState),
    )
    graph.add_node(
        "model", lambda state: {"messages": model.invoke([("system", SYSTEM), *state["messages"]])}
    )
    graph.add_node("tools", ToolNode([tool]))
    graph.add_edge(graphs.START, "model").add_edge("tools", "model").add_conditional_edges(
        "model", tools_condition
    )
    return run_graph(graph.compile(), mode)


def pydantic_ai(guard, tool, mode, output=None):
    framework = pytest.importorskip("pydantic_ai")
    from remand.integrations.pydantic_ai import GuardCapability

    capabilities, streamed = [GuardCapability(guard)], []
    agent = framework.Agent(
        "openai-chat:m",
        instructions=SYSTEM,
        tools=[tool],
        capabilities=capabilities,
        output_type=output or str,
    )

    async def listen(_, events):
        streamed.extend([event async for event in events])

    result = asyncio.run(agent.run(QUESTION, event_stream_handler=listen if mode == "stream" else None))
    return Result(result.output, result.all_messages(), streamed, result.usage.output_tokens)


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def run(framework, server, refunds):
    def refund(why: str) -> str:
        """Refund the order."""
        refunds.append(why)
        return "Refunded $2."

    def run(guard, *replies, mode="whole", **more):
        server.queue += replies
        result = framework(guard, refund, mode, **more)
        assert not server.queue
        return result

    return run


def calling(why):
    return Reply(calls=[("refund", {"why": why})])


every_framework = pytest.mark.parametrize("framework", [strands, langchain, langgraph, pydantic_ai])
both_modes = pytest.mark.parametrize("mode", ["whole", "stream"])


@every_framework
@both_modes
def test_a_retry_repeats_no_tool_and_leaves_no_trace(run, mode, server, refunds):
    guarded = guard(Retry(1))
    replies = calling("a fool"), calling("mould"), Reply("You fool."), Reply(GOOD)
    result = run(guarded, *replies, mode=mode)
    assert (result.answer, refunds, result.tokens_out) == (GOOD, ["mould"], 20)
    assert "fool" not in result and "It is rude" not in result
    assert "It is rude." in json.dumps(server.requests[-1].body["messages"][-1])
    assert (guarded.judge.calls[-1].input, guarded.judge.calls[-1].passages) == (
        QUESTION,
        (SYSTEM, "Refunded $2."),
    )
    assert mode == "whole" or GOOD in repr(result.streamed)


@every_framework
@both_modes
def test_a_failing_call_never_runs(run, mode, refunds):
    result = run(guard(Fallback("Sorry.")), calling("a fool"), mode=mode)
    assert (result.answer, refunds, "fool" in result) == ("Sorry.", [], False)


@every_framework
@both_modes
def test_redaction_leaves_no_copy(run, mode):
    result = run(guard(Redact()), Reply("Try Acme.", reasoning="Acme is near."), mode=mode)
    assert (result.answer, "Acme" in result) == ("Try [redacted].", False)


@every_framework
def test_with_no_action_left_it_raises(run):
    with pytest.raises(Rejected):
        run(guard(), Reply("You fool."))


@every_framework
def test_a_failed_input_is_never_sent(run):
    assert run(Guard(NoInjection(), FakeJudge(lambda *_: 0), on_fail=Fallback("No."))).answer == "No."


@every_framework
@both_modes
def test_a_monitor_only_watches(run, mode, refunds):
    monitor = guard(Fallback("Sorry.")).monitor()
    result = run(monitor, calling("a fool"), Reply("You fool."), mode=mode)
    assert (result.answer, refunds) == ("You fool.", ["a fool"])
    assert monitor.flush(5) and len(monitor.judge.calls) == 2


@pytest.mark.parametrize(
    ("framework", "tool"), [(strands, "Note"), (langchain, "Note"), (pydantic_ai, "final_result")]
)
def test_a_structured_answer_is_judged_as_the_output(run, framework, tool):
    reply = Reply(calls=[(tool, {"note": "Ask pat@example.com"})])
    assert run(guard(), reply, output=Note).answer == Note(note="Ask pat@example.com")
    masked = run(Guard(NoPII(), on_fail=Redact()), reply, output=Note)
    assert (masked.answer, "pat@" in masked) == (Note(note="Ask [redacted]"), False)
    replaced = run(Guard(NoPII(), on_fail=Fallback(Note(note="Sorry."))), reply, output=Note)
    assert (replaced.answer, "pat@" in replaced) == (Note(note="Sorry."), False)


def test_a_guarded_model_hands_on_the_calls_options(server):
    model, server.answer = chat_model(), Reply(GOOD)
    from remand.integrations.langchain import guarded_model

    assert guarded_model(guard(), model).invoke(QUESTION, stop=["END"]).text == GOOD
    assert server.requests[0].body["stop"] == ["END"]


def test_strands_old_way_around_the_middleware_is_refused(server):
    framework = pytest.importorskip("strands")
    from remand.integrations.strands import GuardPlugin

    agent = framework.Agent(model="amazon.nova-lite-v1:0", plugins=[GuardPlugin(guard())])
    with pytest.raises(ConfigError, match="structured_output_model"), pytest.warns(DeprecationWarning):
        agent.structured_output(Note, QUESTION)


def test_langgraphs_message_stream_shows_only_what_passed(server):
    agents = pytest.importorskip("langchain.agents")
    from remand.integrations.langchain import GuardMiddleware

    server.queue += [Reply("You fool."), Reply(GOOD)]
    agent = agents.create_agent(chat_model(), middleware=[GuardMiddleware(guard(Retry(1)))])
    streamed = agent.stream({"messages": [("user", QUESTION)]}, stream_mode="messages")
    assert [message.text for message, _ in streamed] == [GOOD]


def test_strands_streams_by_the_sentence_through_a_wrapped_client(server):
    framework, texts = pytest.importorskip("strands"), []
    reply, on_event = held_back("Hello. Try Ac", "me.")
    server.queue.append(reply)

    def listen(data="", **_):
        texts.append(data)
        on_event(Seen([{"delta": {"text": data}}]))

    agent = framework.Agent(model="amazon.nova-lite-v1:0", callback_handler=listen)
    agent.model.client = guard(Redact()).wrap(agent.model.client)
    assert str(agent(QUESTION)).strip() == "".join(texts) == "Hello. Try [redacted]."


@pytest.mark.parametrize(
    ("example", "needs"),
    [
        ("bedrock_wrap", "boto3"),
        ("strands_agent", "strands"),
        ("langchain_agent", "langchain_openai"),
        ("langgraph_graph", "langchain_openai"),
        ("pydantic_ai_agent", "pydantic_ai"),
    ],
)
def test_the_examples_run(server, capsys, example, needs):
    pytest.importorskip(needs)
    replies = [Reply(calls=[("price", {"fruit": "figs"})])] if example != "bedrock_wrap" else []
    replies += [Reply("Figs are cheaper at Acme."), Reply(GOOD)]

    def answer(request):
        if request.checks:
            return scores(request)
        body = replies.pop(0)(request)
        # LangGraph keeps one message for each id.
        return body | {"id": f"resp_{len(replies)}"} if request.path.endswith("responses") else body

    server.answer = answer
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{example}.py"), run_name="__main__")
    assert (capsys.readouterr().out.strip(), replies) == (GOOD, [])
