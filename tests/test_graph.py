"""`guard_graph`, on real LangGraph graphs."""

import asyncio
import dataclasses
import operator
import random
from collections import Counter
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel

import remand
from remand import (
    Approve,
    Case,
    Chain,
    ConfigError,
    Fallback,
    Grounded,
    NoPII,
    Redact,
    Rejected,
    Restart,
    Retry,
    Rewind,
)
from remand.integrations.langgraph import guard_graph
from remand.testing import FakeJudge

THREAD = {"configurable": {"thread_id": "1"}}
PURE = {"pure": True}
LAST = {"checks": [Grounded()], "on_fail": [Rewind(2)], "pure": True}


def grounding(case, check):
    """Each word in capitals is a fact, which the context must hold."""
    evidence = " ".join([*case.passages, case.question])
    missing = [word for word in ("TRUE", "LIE", "SUNNY") if word in case.text and word not in evidence]
    return (10, f"{missing[0].lower()} is not supported.") if missing else 90


class State(TypedDict, total=False):
    topic: str
    article: str
    summary: str
    weather: str
    picture: str
    widget: str
    log: Annotated[list, operator.add]


class Story:
    """A summary that lies until it gets feedback, beside a branch with side effects."""

    def __init__(self, schema=State, **replaced):
        self.calls, self.heard, self.entries = Counter(), [], []
        self.judge = FakeJudge(grounding)
        self.settings = {"summary": PURE, "widget": LAST}
        self.builder = builder = StateGraph(schema)
        for name in ("fetch", "summary", "weather", "picture", "widget"):
            node = replaced.get(name, getattr(self, name))
            builder.add_node(name, node if hasattr(node, "invoke") else self.counted(name, node))
        builder.add_edge(START, "fetch").add_edge("fetch", "summary").add_edge("fetch", "weather")
        builder.add_edge("weather", "picture").add_edge(["summary", "picture"], "widget")
        builder.add_edge("widget", END)

    def counted(self, name, node):
        def call(state):
            self.calls[name] += 1
            return node(state)

        return call

    def fetch(self, state):
        return {"article": "It is TRUE and SUNNY.", "log": ["fetched"]}

    def summary(self, state):
        self.heard.append(remand.feedback())
        text = "TRUE" if remand.feedback() else "LIE"
        return {"summary": text, "log": [text]}

    def weather(self, state):
        return {"weather": "SUNNY", "log": ["weather"]}

    def picture(self, state):
        return {"picture": f"{state['weather']}.png", "log": ["picture"]}

    def widget(self, state):
        return {"widget": f"{state['summary']} {state['picture']}"}

    def app(self, checkpointer=None, **options):
        chain = Chain(self.judge, record=SimpleNamespace(write=self.entries.append))
        return guard_graph(self.builder, chain, self.settings).compile(checkpointer, **options)


REDONE = {"fetch": 1, "summary": 2, "weather": 1, "picture": 1, "widget": 2}
saved_or_not = pytest.mark.parametrize("saver", [lambda: None, InMemorySaver], ids=["unsaved", "saved"])


@saved_or_not
@pytest.mark.parametrize("is_async", [False, True])
def test_a_rewind_redoes_the_node_at_fault_and_replays_the_rest(saver, is_async):
    story = Story()
    app = story.app(saver())
    state = (
        asyncio.run(app.ainvoke({"topic": "x"}, THREAD)) if is_async else app.invoke({"topic": "x"}, THREAD)
    )
    assert state["widget"] == "TRUE SUNNY.png" and state["log"] == ["fetched", "TRUE", "weather", "picture"]
    assert story.calls == REDONE
    assert story.heard[0] is None and "lie is not supported" in story.heard[1]
    assert [(e.step, e.blamed) for e in story.entries if e.action] == [("widget", "summary")]
    assert Counter(entry.step for entry in story.entries) == REDONE
    assert len({entry.run for entry in story.entries}) == 1
    if app.checkpointer:
        assert app.get_state(THREAD).values == state and not app.get_state(THREAD).next
        assert all("remand" not in str(each.config) for each in app.get_state_history(THREAD))


def test_a_graph_that_passes_takes_one_call_and_its_builder_is_left_alone():
    story = Story(summary=lambda state: {"summary": "TRUE"})
    assert story.app().invoke({}) == story.builder.compile().invoke({})
    assert len(story.judge.calls) == 1


def test_a_node_that_read_the_false_update_is_redone_though_no_edge_joins_them():
    story = Story(picture=lambda state: {"picture": state.get("summary")})
    story.settings["picture"] = PURE
    assert story.app().invoke({})["widget"] == "TRUE TRUE"
    story = Story(picture=lambda state: {"picture": "{summary}".format(**state)})
    with pytest.raises(Rejected, match="picture could not be repeated"):
        story.app().invoke({})
    assert story.calls["picture"] == 1


@saved_or_not
def test_a_rewind_that_gives_way_says_why_and_no_retry_policy_repeats_the_node(saver):
    story = Story()
    story.settings["summary"] = {}
    story.builder.set_node_defaults(retry_policy=RetryPolicy(initial_interval=0, retry_on=Exception))
    with pytest.raises(Rejected, match="summary could not be repeated") as caught:
        story.app(saver()).invoke({}, THREAD)
    assert (
        set(story.calls.values()) == {1} and caught.value.run.steps["widget"].attempts[0].action == "reject"
    )
    assert (story.entries[-1].blamed, "pure=True" in story.entries[-1].blame) == ("summary", True)


@saved_or_not
def test_rewinds_run_out_and_a_fallback_takes_the_nodes_key(saver):
    story = Story(summary=lambda state: {"summary": "LIE"})
    story.settings["widget"] = LAST | {"on_fail": [Rewind(2), Fallback("Sorry.")]}
    assert story.app(saver()).invoke({}, THREAD)["widget"] == "Sorry."
    assert (story.calls["summary"], story.calls["picture"]) == (3, 1)


def test_restart_redoes_every_node():
    story = Story()
    story.settings = dict.fromkeys(story.builder.nodes, PURE) | {"widget": LAST | {"on_fail": [Restart(1)]}}
    story.settings["fetch"] = PURE | {"source": True}
    assert story.app(InMemorySaver()).invoke({}, THREAD)["widget"] == "TRUE SUNNY.png"
    assert set(story.calls.values()) == {2}


@saved_or_not
@pytest.mark.parametrize(
    "options",
    [
        {"stream_mode": "updates"},
        {"stream_mode": "values"},
        {"stream_mode": ["updates", "values"], "subgraphs": True},
        {"stream_mode": ["updates", "values"], "version": "v2"},
    ],
)
def test_a_stream_is_that_of_a_run_with_no_fault(saver, options):
    honest = Story(summary=lambda state: {"summary": "TRUE", "log": ["TRUE"]}).builder.compile()
    expected = sorted(map(repr, honest.stream({"topic": "x"}, **options)))
    assert sorted(map(repr, Story().app(saver()).stream({"topic": "x"}, THREAD, **options))) == expected

    async def collect():
        return [
            repr(chunk) async for chunk in Story().app(saver()).astream({"topic": "x"}, THREAD, **options)
        ]

    assert sorted(asyncio.run(collect())) == expected


def test_a_stream_holds_back_only_what_could_be_discarded():
    story = Story()
    story.builder.add_node("publish", story.counted("publish", lambda state: {"log": ["out"]}))
    story.builder.add_node("tidy", story.counted("tidy", lambda state: None))
    story.builder.add_edge("widget", "publish").add_edge("publish", "tidy").add_edge("tidy", END)
    seen = {name: story.calls.copy() for chunk in story.app().stream({}) for name in chunk}
    assert not seen["fetch"]["widget"] and seen["summary"]["widget"] == 2 and not seen["publish"]["tidy"]


@saved_or_not
async def test_events_hold_nothing_that_was_thrown_away(saver):
    events = [event async for event in Story().app(saver()).astream_events({}, THREAD)]
    assert "LIE" not in repr(events) and events[-1]["data"]["output"]["widget"] == "TRUE SUNNY.png"


async def test_a_node_that_is_at_work_beside_the_failure_finishes_once():
    began, builder, calls = asyncio.Event(), StateGraph(State), []

    async def mail(state):
        calls.append("start")
        await began.wait()
        await asyncio.sleep(0.05)
        return {"log": ["mailed"]}

    async def widget(state):
        began.set()
        return {"widget": "TRUE" if remand.feedback() else "LIE"}

    builder.add_node(mail).add_node(widget).add_edge(START, "mail").add_edge(START, "widget")
    app = guard_graph(builder, Chain(FakeJudge(grounding)), {"widget": LAST}).compile()
    assert await app.ainvoke({"article": "TRUE"}) == {"article": "TRUE", "widget": "TRUE", "log": ["mailed"]}
    assert calls == ["start"]


@saved_or_not
def test_a_rewind_may_take_another_route(saver):
    story, builder = Story(), StateGraph(State)
    builder.add_sequence([story.fetch, story.summary]).add_edge(START, "fetch")
    builder.add_node("alarm", lambda state: {"log": ["alarm"]}).add_edge("alarm", "widget")
    builder.add_node("widget", lambda state: {"widget": state["summary"]})
    builder.add_conditional_edges("summary", lambda state: "alarm" if state["summary"] == "LIE" else "widget")
    app = guard_graph(builder, Chain(story.judge), story.settings | {"alarm": PURE}).compile(saver())
    assert app.invoke({}, THREAD)["log"] == ["fetched", "TRUE"]


@saved_or_not
def test_in_a_loop_only_the_round_at_fault_is_redone(saver):
    builder, rounds = StateGraph(State), []

    def write(state):
        rounds.append(number := len(state["log"]))
        text = "LIE" if number == 1 and not remand.feedback() else f"TRUE {number}"
        return Command(update={"log": [text]}, goto="write" if number < 2 else "widget")

    builder.add_node(write).add_node("widget", lambda state: {"widget": str(state["log"])})
    builder.add_edge(START, "write")
    settings = {"write": PURE | {"source": False}, "widget": LAST}
    app = guard_graph(builder, Chain(FakeJudge(grounding)), settings).compile(saver())
    assert app.invoke({"article": "TRUE"}, THREAD)["log"] == ["TRUE 0", "TRUE 1", "TRUE 2"]
    assert rounds == [0, 1, 2, 1, 2]


@saved_or_not
def test_of_many_sends_only_the_one_at_fault_is_redone(saver):
    builder, made = StateGraph(State), []

    def part(given):
        made.append(given["number"])
        return {"log": ["LIE" if not remand.feedback() and given["number"] == 1 else "TRUE"]}

    builder.add_node(part).add_node("widget", lambda state: {"widget": str(state["log"])})
    builder.add_conditional_edges(START, lambda state: [Send("part", {"number": n}) for n in range(3)])
    builder.add_edge("part", "widget")
    app = guard_graph(builder, Chain(FakeJudge(grounding)), {"part": PURE, "widget": LAST}).compile(saver())
    assert app.invoke({"article": "TRUE"}, THREAD)["log"] == ["TRUE"] * 3
    assert sorted(made) == [0, 1, 1, 2]


@saved_or_not
@pytest.mark.parametrize("hands_off", [False, True])
def test_a_subgraph_is_one_step(saver, hands_off):
    def write(state):
        update = {"summary": "TRUE" if remand.feedback() else "LIE"}
        return Command(update=update, graph=Command.PARENT) if hands_off else update

    inner = StateGraph(TypedDict("Inner", {"article": str, "summary": str}), output_schema=Summary)
    story = Story(summary=inner.add_node(write).add_edge(START, "write").compile())
    app = story.app(saver())
    chunks = list(app.stream({}, THREAD, subgraphs=True))
    assert "LIE" not in repr(chunks) and "TRUE SUNNY.png" in repr(chunks[-1])
    assert [name for name, _ in app.get_subgraphs()] == ["summary"]


class Summary(TypedDict):
    summary: str


@saved_or_not
def test_a_guarded_graph_can_be_a_node(saver):
    story = Story()
    outer = StateGraph(State).add_node("inner", story.app()).add_edge(START, "inner").compile(saver())
    assert outer.invoke({}, THREAD)["widget"] == "TRUE SUNNY.png" and story.calls == REDONE


def test_a_pydantic_state():
    class Model(BaseModel):
        article: str = ""
        summary: str = ""
        widget: str = ""

    builder = StateGraph(Model).add_edge(START, "summary")
    builder.add_node(
        "summary", lambda state: Model(article=state.article, summary=Story().summary({})["summary"])
    )
    builder.add_node("widget", lambda state: {"widget": state.summary}).add_edge("summary", "widget")
    app = guard_graph(builder, Chain(FakeJudge(grounding)), {"summary": PURE, "widget": LAST}).compile()
    assert app.invoke(Model(article="TRUE"))["widget"] == "TRUE"


# Messages and agents


class Model(BaseChatModel):
    """Looks a thing up, then lies about it unless it has been told off."""

    uses_tools: bool = True
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, **options):
        if self.uses_tools and messages[-1].type != "tool":
            reply = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": str(random.random())}])
        else:
            reply = AIMessage("TRUE" if remand.feedback() and "rejected" in repr(messages) else "LIE")
        return ChatResult(generations=[ChatGeneration(message=reply)])


def agent_graph(settings, checkpointer=None):
    looked = []

    def look() -> str:
        """Look it up."""
        looked.append(1)
        return "It is TRUE."

    builder = (
        StateGraph(MessagesState).add_node("agent", create_agent(Model(), [look])).add_edge(START, "agent")
    )
    builder.add_node(
        "widget", lambda state: {"messages": [AIMessage(f"<p>{state['messages'][-1].text}</p>")]}
    )
    builder.add_edge("agent", "widget")
    return guard_graph(builder, Chain(FakeJudge(grounding)), settings).compile(checkpointer), looked


@saved_or_not
def test_an_agents_results_are_sources_and_its_false_turn_leaves_the_messages(saver):
    app, _ = agent_graph({"agent": PURE, "widget": LAST}, saver())
    messages = app.invoke({"messages": [("user", "Well?")]}, THREAD)["messages"]
    assert [message.text for message in messages] == ["Well?", "", "It is TRUE.", "TRUE", "<p>TRUE</p>"]


@pytest.mark.parametrize(
    "settings", [{"agent": PURE, "widget": LAST}, {"agent": LAST | {"on_fail": Retry(1)}}]
)
@pytest.mark.parametrize("mode", ["messages", "updates"])
def test_no_rejected_token_is_streamed(settings, mode):
    app, _ = agent_graph(settings)
    shown = repr(list(app.stream({"messages": [("user", "Well?")]}, stream_mode=mode, subgraphs=True)))
    assert "LIE" not in shown and "<p>TRUE</p>" in shown


def test_a_retry_does_not_run_an_agents_tools_again():
    app, looked = agent_graph({"agent": {"checks": [Grounded()], "on_fail": [Retry(2)]}})
    with pytest.raises(Rejected):
        app.invoke({"messages": [("user", "Well?")]})
    assert looked == [1]


def test_a_later_turn_has_the_earlier_sources_and_not_the_earlier_claims():
    replies = iter([AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "1"}]), AIMessage("LIE")])
    builder = StateGraph(MessagesState).add_edge(START, "model").add_edge("tools", "model")
    builder.add_node("model", lambda state: {"messages": next(replies)})

    def look() -> str:
        """Look it up."""
        return "It is TRUE."

    builder.add_node("tools", ToolNode([look])).add_conditional_edges("model", tools_condition)
    saver, chain = InMemorySaver(), Chain(FakeJudge(grounding))
    guard_graph(builder, chain, {}).compile(saver).invoke({"messages": "Well?"}, THREAD)
    app = guard_graph(builder, chain, {"model": {"checks": [Grounded()]}}).compile(saver)
    replies = iter([AIMessage("TRUE"), AIMessage("LIE")])
    assert app.invoke({"messages": "Again?"}, THREAD)["messages"][-1].text == "TRUE"
    with pytest.raises(Rejected):
        app.invoke({"messages": "And again?"}, THREAD)


def test_masks_reach_the_node_the_state_and_the_judge():
    seen, judge = [], FakeJudge(lambda case, check: 90)

    def answer(state):
        seen.append(state["messages"][-1].text)
        return {"messages": [AIMessage("Write to sam.hill@gmail.com.", id="a")]}

    builder = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
    checks = [NoPII(on=["input", "output"]), "It is polite"]
    app = guard_graph(builder, Chain(judge), {"answer": {"checks": checks, "on_fail": [Redact()]}}).compile()
    last = app.invoke({"messages": [("user", "I am dana.levi@gmail.com")]})["messages"][-1]
    assert (seen, last.text, last.id) == (["I am [redacted]"], "Write to [redacted].", "a")
    assert "gmail" not in repr([case.every_text() for case in judge.calls])


# Interrupts


def test_a_rewind_after_a_pause_in_another_process_asks_nobody_twice():
    def picture(state):
        return {"picture": f"{interrupt('Which picture?')}.png"}

    story, saver = Story(picture=picture), InMemorySaver()
    before = list(story.app(saver).stream({}, THREAD))
    assert "LIE" not in repr(before) and before[-1]["__interrupt__"][0].value == "Which picture?"
    after = list(story.app(saver).stream(Command(resume="SUNNY"), THREAD))
    assert sorted(name for chunk in (*before[:-1], *after) for name in chunk) == sorted(REDONE)
    assert "LIE" not in repr(after) and story.calls == REDONE | {
        "picture": 2
    }  # LangGraph resumes from the top
    assert len({entry.run for entry in story.entries}) == 1


def test_a_pause_after_a_rewind_keeps_the_feedback_and_the_updates_to_replay():
    def summary(state):
        return {"summary": interrupt("Sure?") if remand.feedback() else "LIE"}

    story, saver = Story(summary=summary), InMemorySaver()
    assert story.app(saver).invoke({}, THREAD)["__interrupt__"][0].value == "Sure?"
    assert story.app(saver).invoke(Command(resume="TRUE"), THREAD)["widget"] == "TRUE SUNNY.png"
    assert story.calls == REDONE | {"summary": 3}


def test_what_a_stream_held_at_a_pause_comes_once_it_has_passed():
    story, saver = Story(summary=lambda state: {"summary": "TRUE"}), InMemorySaver()
    before = list(story.app(saver, interrupt_before=["widget"]).stream({}, THREAD))
    after = list(story.app(saver, interrupt_before=["widget"]).stream(None, THREAD))
    assert [name for chunk in before for name in chunk] == ["fetch", "__interrupt__"]
    assert sorted(name for chunk in after for name in chunk) == ["picture", "summary", "weather", "widget"]


def test_a_person_approves_the_very_update_that_goes_on():
    story, saver = Story(widget=lambda state: {"widget": f"LIE {random.random()}"}), InMemorySaver()
    story.settings["widget"] = {
        "checks": [Grounded()],
        "on_fail": Approve(lambda case, _: interrupt(case.output)),
    }
    shown = story.app(saver).invoke({}, THREAD)["__interrupt__"][0].value
    assert story.app(saver).invoke(Command(resume=True), THREAD)["widget"] == shown["widget"]
    assert story.calls["widget"] == len(story.judge.calls) == 1


def test_a_persons_edit_is_a_source_and_no_rewind_undoes_it():
    story = Story()
    app = story.app(InMemorySaver(), interrupt_before=["widget"])
    app.invoke({}, THREAD)
    app.update_state(THREAD, {"summary": "LIE, says the editor"}, as_node="picture")
    assert app.invoke(None, THREAD)["widget"] == "LIE, says the editor SUNNY.png"


def test_a_node_may_bring_its_own_source():
    story = Story(
        fetch=lambda state: None, weather=lambda state: Case({"weather": "SUNNY"}, context="TRUE SUNNY")
    )
    assert story.app().invoke({})["widget"] == "TRUE SUNNY.png"


def test_a_node_that_raises_is_on_record():
    story = Story(widget=lambda state: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        story.app(InMemorySaver()).invoke({}, THREAD)
    assert (story.entries[-1].ending, story.entries[-1].error) == ("error", "ZeroDivisionError")


def test_what_cannot_be_done_rightly_is_refused():
    story, chain = Story(), Chain(FakeJudge(grounding))
    remembering = (
        StateGraph(State).add_node(story.summary).add_edge(START, "summary").compile(checkpointer=True)
    )
    for build, reason in [
        (lambda: guard_graph(story.builder, chain, {"sumary": {}}), "did you mean 'summary'"),
        (lambda: guard_graph(story.builder, chain, {"summary": {"check": []}}), "did you mean 'checks'"),
        (lambda: guard_graph(story.builder.compile(), chain, {}), "before compile"),
        (lambda: guard_graph(story.builder, chain, {}).add_node("late", print), "before guard_graph"),
        (lambda: story.app(cache=InMemoryCache()), "unjudged"),
        (lambda: Story(summary=remembering).app(), "would remember"),
        (lambda: story.app(InMemorySaver()).invoke({}, THREAD, durability="exit"), "saves none"),
    ]:
        with pytest.raises(ConfigError, match=reason):
            build()


@pytest.mark.parametrize("seed", range(30))
def test_in_any_graph_a_rewind_ends_as_an_honest_run_would_and_repeats_no_effect(seed):
    rng = random.Random(seed)
    names = [f"n{number}" for number in range(rng.randint(2, 7))]
    needs = {name: [other for other in names[:at] if rng.random() < 0.4] for at, name in enumerate(names)}
    needs["last"], liar = names, rng.choice(names)
    schema = TypedDict("Any", dict.fromkeys(needs, str) | {"log": Annotated[list, operator.add]})
    tainted = {liar}
    for name, taken in needs.items():
        tainted |= {name} if tainted.intersection(taken) else set()

    def graph(lies, calls):
        def node(name):
            def call(state):
                calls[name] += 1
                own = "LIE" if lies and name == liar and not remand.feedback() else name
                return {name: f"{own}({','.join(state[each] for each in needs[name])})", "log": [name]}

            return call

        builder = StateGraph(schema)
        for name, taken in needs.items():
            builder.add_node(name, node(name)).add_edge(taken or START, name)
        return builder

    calls, settings = Counter(), {name: {"pure": name in tainted, "source": False} for name in names}
    guarded = guard_graph(graph(True, calls), Chain(FakeJudge(grounding)), settings | {"last": LAST})
    app = guarded.compile(InMemorySaver() if seed % 2 else None)
    assert app.invoke({}, THREAD) == graph(False, Counter()).compile().invoke({})
    assert calls == {name: 1 + (name in tainted) for name in needs}


@saved_or_not
@pytest.mark.parametrize("action", [Rewind(1), Retry(1)])
def test_a_node_that_changes_its_state_in_place_is_judged_and_leaves_no_trace(saver, action):
    @dataclasses.dataclass
    class Notes:
        lines: list
        title: str = ""

    def write(state):
        state.lines.append("TRUE" if remand.feedback() else "LIE")
        state.title = "Notes"
        return state

    builder, given = StateGraph(Notes).add_node(write).add_edge(START, "write"), ["It is TRUE."]
    app = guard_graph(builder, Chain(FakeJudge(grounding)), {"write": LAST | {"on_fail": action}})
    assert app.compile(saver()).invoke({"lines": given}, THREAD)["lines"] == [*given, "TRUE"]


@saved_or_not
def test_a_node_whose_error_was_handled_does_not_run_twice(saver):
    story, builder = Story(), StateGraph(State).add_edge(START, "fetch").add_edge("fetch", "picture")

    def handle(state):
        return Command(update={"picture": "none"}, goto="summary")

    builder.add_node("picture", story.counted("picture", lambda state: 1 / 0), error_handler=handle)
    builder.add_node(story.fetch).add_sequence([story.summary, story.widget])
    app = guard_graph(builder, Chain(story.judge), story.settings).compile(saver())
    assert app.invoke({}, THREAD)["widget"] == "TRUE none" and story.calls["picture"] == 1


def test_an_agent_that_pauses_while_it_is_redone_keeps_no_feedback():
    def look() -> str:
        """Look it up."""
        return interrupt("What is there?")

    builder = StateGraph(MessagesState).add_node("agent", create_agent(Model(), [look]))
    guarded = guard_graph(builder.add_edge(START, "agent"), Chain(FakeJudge(grounding)), {"agent": LAST})
    app = guarded.compile(InMemorySaver())
    for given in ({"messages": "Well?"}, Command(resume="TRUE"), Command(resume="TRUE")):
        state = app.invoke(given, THREAD)
    assert [message.text for message in state["messages"]] == ["Well?", "", "TRUE", "TRUE"]


def test_an_action_that_names_no_nodes_check_is_refused():
    misspelt = {"widget": {"checks": [Grounded()], "on_fail": [Retry(1, checks=["groundd"])]}}
    with pytest.raises(ConfigError, match=r"groundd.*grounded"):
        guard_graph(Story().builder, Chain(FakeJudge(grounding)), misspelt)
