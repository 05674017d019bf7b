"""`Approve` with LangGraph's and Strands' interrupts: a person is asked once, and what they saw runs."""

import asyncio
import itertools
import time

import pytest
from test_adapters import chat_model
from test_wrap_agents import Entries
from wire import Reply

from remand import Approve, ConfigError, Fallback, Guard, Retry
from remand.testing import FakeJudge

langgraph = pytest.importorskip("langgraph.graph")

from langchain.agents import create_agent  # noqa: E402
from langchain_core.messages import AIMessage  # noqa: E402
from langgraph.checkpoint.memory import InMemorySaver  # noqa: E402
from langgraph.prebuilt import ToolNode, tools_condition  # noqa: E402
from langgraph.types import Command, interrupt  # noqa: E402

from remand.integrations.langchain import GuardMiddleware, guarded_model  # noqa: E402

THREAD = {"configurable": {"thread_id": "1"}}
ASKED = {"messages": [("user", "Refund me.")]}


def amounts(case):
    return [call["arguments"]["amount"] for call in case.tool_calls]


def refunding(amount):
    return Reply(calls=[("refund", {"amount": amount})])


@pytest.fixture
def runner():
    """One event loop for a whole test, since LangChain shares its connections between calls."""
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    def refund(amount: int) -> str:
        """Refund this many dollars."""
        paid.append(amount)
        return "Refunded."

    return refund


def fickle_judge():
    """It fails a call when it first sees it, and passes it ever after."""
    seen = set()

    def score(case, check):
        is_new = not seen.issuperset(case.calls)
        seen.update(case.calls)
        return 5 if is_new else 95

    return FakeJudge(score)


def guard(*on_fail, ask=lambda case, verdict: interrupt(amounts(case)), judge=None, **settings):
    actions = [Approve(ask) if action is Approve else action for action in on_fail or [Approve]]
    return Guard("No refunds", judge or fickle_judge(), on_fail=[*actions, Fallback("No.")], **settings)


def graph_of(checkpointer, **nodes):
    graph = langgraph.StateGraph(langgraph.MessagesState).add_sequence(nodes.items())
    return graph.add_edge(langgraph.START, next(iter(nodes))).compile(checkpointer)


def with_middleware(guarded, refund, checkpointer):
    middleware = [GuardMiddleware(guarded)]
    return create_agent(chat_model(), [refund], middleware=middleware, checkpointer=checkpointer)


def with_model(model, tool, checkpointer):
    graph = langgraph.StateGraph(langgraph.MessagesState)
    graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_node("tools", ToolNode([tool])).add_edge(langgraph.START, "model").add_edge("tools", "model")
    return graph.add_conditional_edges("model", tools_condition).compile(checkpointer)


def with_guarded_model(guarded, refund, checkpointer):
    return with_model(guarded_model(guarded, chat_model().bind_tools([refund])), refund, checkpointer)


def with_guarded_tool(guarded, refund, checkpointer):
    return create_agent(chat_model(), [guarded.tool(refund)], checkpointer=checkpointer)


def with_wrapped_stream(guarded, refund, checkpointer):
    model = chat_model()
    model.client, model.streaming = guarded.wrap(model.root_client).chat.completions, True
    return with_model(model, refund, checkpointer)


def shown(state):
    return [each.value for each in state.get("__interrupt__", ())]


@pytest.mark.parametrize(
    "build", [with_middleware, with_guarded_model, with_guarded_tool, with_wrapped_stream]
)
@pytest.mark.parametrize(("answer", "is_async"), [(True, False), (False, False), (True, True)])
def test_exactly_the_approved_call_runs(server, runner, refund, paid, build, answer, is_async):
    checkpointer, judge, entries = InMemorySaver(), fickle_judge(), Entries()
    server.queue.append(refunding(40))
    server.answer = lambda request: (Reply("Done.") if b"call_0" in request.raw else refunding(4000))(request)

    def invoke(given):
        """With a new graph and a new guard, as another process would have."""
        graph = build(guard(judge=judge, record=entries), refund, checkpointer)
        return runner.run(graph.ainvoke(given, THREAD)) if is_async else graph.invoke(given, THREAD)

    assert (shown(invoke(ASKED)), paid) == ([[40]], [])
    assert (shown(invoke(Command(resume=answer))), paid) == ([], [40] if answer else [])
    assert sum(b"call_0" not in request.raw for request in server.requests) == 1
    assert [entry.approved for entry in entries if entry.approved is not None] == [answer]


def test_each_attempt_is_made_logged_and_asked_about_once(server, refund, paid):
    entries = Entries()
    server.queue += [refunding(4000), refunding(40), Reply("Done.")]
    graph = with_middleware(guard(Approve, Retry(1), record=entries), refund, InMemorySaver())
    assert shown(graph.invoke(ASKED, THREAD)) == [[4000]]
    streamed = list(graph.stream(Command(resume=False), THREAD, stream_mode="updates"))
    assert [shown(update) for update in streamed] == [[[40]]]
    state = graph.invoke(Command(resume={streamed[0]["__interrupt__"][0].id: True}), THREAD)
    assert (paid, state["messages"][-1].text, len(server.requests)) == ([40], "Done.", 3)
    assert [(entry.action, entry.approved, entry.ending) for entry in entries] == [
        ("approve", None, "waiting"),
        ("retry", False, None),
        ("approve", None, "waiting"),
        ("approve", True, "allowed"),
        (None, None, "passed"),
    ]
    assert all("messages" in snapshot.values for snapshot in graph.get_state_history(THREAD))


def test_a_yes_does_not_carry_over_to_a_call_that_has_changed(refund, paid):
    tool, wanted = guard().tool(refund), itertools.chain([40], itertools.repeat(4000))

    def node(state):
        tool(next(wanted))
        return {"messages": AIMessage(interrupt("And the receipt?"))}

    graph = graph_of(InMemorySaver(), node=node)
    assert shown(graph.invoke(ASKED, THREAD)) == [[40]]
    assert shown(graph.invoke(Command(resume=True), THREAD)) == [[4000]]
    assert shown(graph.invoke(Command(resume=False), THREAD)) == ["And the receipt?"]
    assert graph.invoke(Command(resume="By mail."), THREAD)["messages"][-1].text == "By mail."
    assert paid == []


def test_one_yes_is_for_one_of_two_equal_calls(refund, paid):
    tool = guard(judge=FakeJudge(lambda *_: 5)).tool(refund)
    graph = graph_of(InMemorySaver(), node=lambda state: {"messages": [tool(40), tool(40)]})
    graph.invoke(ASKED, THREAD)
    assert (shown(graph.invoke(Command(resume=True), THREAD)), paid) == ([[40]], [40])


@pytest.mark.parametrize("is_async", [False, True])
def test_parallel_calls_in_one_node_each_get_their_own_answer(runner, refund, paid, is_async):
    calls = [{"name": "refund", "args": {"amount": amount}, "id": str(amount)} for amount in (4000, 40, 5000)]
    graph = graph_of(InMemorySaver(), tools=ToolNode([guard().tool(refund)]))
    given, asked = {"messages": [AIMessage("", tool_calls=calls)]}, []
    for _ in range(12):
        state = runner.run(graph.ainvoke(given, THREAD)) if is_async else graph.invoke(given, THREAD)
        if not shown(state):
            break
        asked += shown(state)
        given = Command(resume=asked[-1] == [40])
    assert sorted(asked) == [[40], [4000], [5000]] and set(paid) == {40}


def test_a_call_that_is_still_being_judged_at_the_pause_is_not_judged_again(runner, refund, paid):
    judged = []

    def score(case, check):
        judged.extend(amounts(case))
        is_new = judged.count(amounts(case)[0]) == 1
        if is_new and amounts(case) == [4000]:
            time.sleep(0.5)  # the node pauses for the other call, and is resumed, meanwhile
        return 5 if is_new else 95

    calls = [{"name": "refund", "args": {"amount": amount}, "id": str(amount)} for amount in (4000, 40)]
    graph = graph_of(InMemorySaver(), tools=ToolNode([guard(judge=FakeJudge(score)).tool(refund)]))
    state = runner.run(graph.ainvoke({"messages": [AIMessage("", tool_calls=calls)]}, THREAD))
    for _ in range(2):
        assert shown(state)
        state = runner.run(graph.ainvoke(Command(resume=False), THREAD))
    assert (sorted(judged), paid, shown(state)) == ([40, 4000], [], [])


def test_answers_stay_with_their_calls_when_a_node_replays_them_in_another_order(refund, paid):
    tool = guard().tool(refund)
    orders = itertools.chain([(4000, 5000, 40)] * 2, itertools.repeat((5000, 4000, 40)))
    graph = graph_of(InMemorySaver(), node=lambda state: {"messages": list(map(tool, next(orders)))})
    given = [ASKED, Command(resume=False), Command(resume=False), Command(resume=True)]
    assert [shown(graph.invoke(each, THREAD)) for each in given] == [[[4000]], [[5000]], [[40]], []]
    assert paid == [40]


def test_a_plain_callback_leaves_a_nodes_own_interrupts_alone(refund, paid):
    tool = guard(ask=lambda case, verdict: True).tool(refund)
    graph = graph_of(InMemorySaver(), node=lambda state: {"messages": [tool(40), interrupt("Receipt?")]})
    assert shown(graph.invoke(ASKED, THREAD)) == ["Receipt?"]
    assert graph.invoke(Command(resume="By mail."), THREAD)["messages"][-1].text == "By mail."


@pytest.mark.parametrize("answer", [True, False])
def test_strands_pauses_and_resumes_from_its_session(server, tmp_path, refund, paid, answer):
    strands = pytest.importorskip("strands")
    from strands.session import SnapshotSessionManager
    from strands.storage import LocalFileStorage

    from remand.integrations import strands as adapter

    judge = fickle_judge()

    def say(prompt):
        guarded = guard(
            Approve, Retry(1), ask=lambda case, verdict: adapter.interrupt(amounts(case)), judge=judge
        )
        agent = strands.Agent(
            model="amazon.nova-lite-v1:0",
            tools=[strands.tool(refund)],
            plugins=[adapter.GuardPlugin(guarded)],
            session_manager=SnapshotSessionManager("1", storage=LocalFileStorage(str(tmp_path))),
            callback_handler=None,
        )
        return agent(prompt)

    def respond(result, amount, response):
        (pause,) = result.interrupts
        assert (result.stop_reason, pause.reason) == ("interrupt", [amount])
        return say([{"interruptResponse": {"interruptId": pause.id, "response": response}}])

    server.queue += [refunding(4000), refunding(40), *[Reply("Done.")] * answer]
    result = respond(respond(say("Refund me."), 4000, False), 40, answer)
    assert (str(result).strip(), paid, server.queue) == (("Done.", [40], []) if answer else ("No.", [], []))
    with pytest.raises(ConfigError, match="only inside Approve"):
        adapter.interrupt()
