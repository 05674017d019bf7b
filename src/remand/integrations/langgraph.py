"""LangGraph: `guard_graph` gives a `StateGraph` the checks, the blame and the rewinds of a `Chain`."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import inspect
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.errors import GraphInterrupt
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from remand.chain.chain import Chain
from remand.chain.steps import Settings, check_names_in_actions
from remand.errors import ConfigError, unknown
from remand.flow.actions import Retry
from remand.integrations.graphs.call import ON_CALL, ONLY_THE_END, RUN, GraphCall, with_settings
from remand.integrations.graphs.node import run_node
from remand.integrations.graphs.shape import Shape
from remand.runtime.loop import awaiting, blocking, drive, in_thread

_SETTINGS = [name for name in inspect.signature(Chain.step_settings).parameters if name != "self"]


def guard_graph(
    builder: StateGraph[Any, Any, Any, Any], chain: Chain, nodes: Mapping[str, Mapping[str, Any]]
) -> GuardedBuilder:
    """A guarded copy of the builder, to be compiled. `nodes` gives nodes the settings of `chain.step`."""
    if not isinstance(builder, StateGraph):
        raise ConfigError(f"guard_graph takes a StateGraph before compile(), not a {type(builder).__name__}")
    if isinstance(builder, GuardedBuilder):
        raise ConfigError("this graph is guarded already; give all of its settings in one call")
    if not isinstance(chain, Chain):
        raise ConfigError(
            f"guard_graph takes a Chain for its judge and its log, not a {type(chain).__name__}"
        )
    for name, given in nodes.items():
        if name not in builder.nodes:
            raise unknown("node", name, builder.nodes)
        if not isinstance(given, Mapping):
            raise ConfigError(f'the settings of {name!r} must be a dict, such as {{"checks": [Grounded()]}}')
        if wrong := [key for key in given if key not in _SETTINGS]:
            raise unknown("setting", wrong[0], _SETTINGS)
    settings = {name: chain.step_settings(**nodes.get(name, {})) for name in builder.nodes}
    check_names_in_actions(settings.values())
    return GuardedBuilder(builder, settings)


class GuardedBuilder(StateGraph[Any, Any, Any, Any]):
    """A copy of a `StateGraph` whose nodes run under their checks."""

    def __init__(self, builder: StateGraph[Any, Any, Any, Any], settings: Mapping[str, Settings]) -> None:
        vars(self).update({name: copy.copy(value) for name, value in vars(builder).items()})
        self.settings = settings
        for name, node in builder.nodes.items():
            _refuse_what_would_go_wrong(name, node.runnable, settings[name])
            self.nodes[name] = dataclasses.replace(node, runnable=_guarded(name, node.runnable))

    def add_node(self, *args: Any, **kwargs: Any) -> Any:
        raise ConfigError("add every node before guard_graph, so that none goes unguarded")

    def compile(self, checkpointer: Any = None, **options: Any) -> GuardedGraph:
        """As `StateGraph.compile`."""
        self.shape = Shape(self, self.settings)
        if options.get("cache") is not None:
            raise ConfigError("a guarded graph can't have a cache: a cached node's update would go unjudged")
        if checkpointer is True and self.shape.rewinders:
            raise ConfigError("with checkpointer=True a subgraph would remember what its rewinds threw away")
        compiled = copy.copy(self)
        compiled.nodes = {name: copy.copy(node) for name, node in self.nodes.items()}
        graph = StateGraph.compile(compiled, checkpointer, **options)
        graph.__class__ = GuardedGraph  # `compile` has no way to name the class that it makes
        assert isinstance(graph, GuardedGraph)
        return graph


def _refuse_what_would_go_wrong(name: str, node: Any, settings: Settings) -> None:
    retries = bool(settings.checker.checks) and any(isinstance(each, Retry) for each in settings.actions)
    if isinstance(node, Pregel) and node.checkpointer is True and (settings.pure or retries):
        raise ConfigError(
            f"the node {name!r} can't be repeated: with checkpointer=True it would remember each attempt"
        )


def _guarded(name: str, node: Any) -> Runnable[Any, Any]:
    """LangGraph finds a node's subgraphs by the runnables that these functions name."""

    def invoke(state: Any, config: RunnableConfig) -> Any:
        return drive(run_node(name, node, config["configurable"][RUN], state, config, blocking))

    async def ainvoke(state: Any, config: RunnableConfig) -> Any:
        return await run_node(name, node, config["configurable"][RUN], state, config, awaiting)

    return RunnableLambda(invoke, ainvoke, name="remand")


class GuardedGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """What `compile` gives. It raises `Rejected`, with `.run`, where a node fails and no action is left."""

    builder: GuardedBuilder

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return super().invoke(input, with_settings(config, {ONLY_THE_END: True}), **options)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return await super().ainvoke(input, with_settings(config, {ONLY_THE_END: True}), **options)

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        call = GraphCall(self, self.builder.shape, input, config, options)
        call.open()
        has_ended = False
        try:
            while not has_ended:
                chunks: Any = super().stream(call.input, call.config, **call.options)
                try:
                    with contextlib.closing(chunks):
                        for chunk in chunks:
                            yield from call.chunks.add(chunk)
                except GraphInterrupt as pause:
                    call.note_pause(pause)
                has_ended = not call.goes_back()
        finally:
            rest = call.close(has_ended=has_ended)
        yield from rest
        if call.run.error:
            raise call.run.error

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        call = GraphCall(self, self.builder.shape, input, config, options)
        await in_thread(call.open)
        has_ended = False
        try:
            while not has_ended:
                chunks: Any = super().astream(call.input, call.config, **call.options)
                try:
                    async with contextlib.aclosing(chunks):
                        async for chunk in chunks:
                            for released in call.chunks.add(chunk):
                                yield released
                except GraphInterrupt as pause:
                    call.note_pause(pause)
                has_ended = not call.goes_back()
        finally:
            rest = await in_thread(call.close, has_ended=has_ended)
        for released in rest:
            yield released
        if call.run.error:
            raise call.run.error

    def astream_events(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        if not self.builder.shape.rewinders or options.get("version") == "v3":  # v3 is built on `astream`
            return super().astream_events(input, config, **options)
        return self._kept_events(input, config, options)

    async def _kept_events(self, input: Any, config: Any, options: dict[str, Any]) -> AsyncIterator[Any]:
        """Events come through callbacks, and not through `astream`, so they all wait for the run to end."""
        calls: list[GraphCall] = []
        config = with_settings(config, {ON_CALL: calls.append})
        events = [event async for event in super().astream_events(input, config, **options)]
        (call,) = calls
        ends = [event for event in events if not event["parent_ids"] and event["event"] == "on_chain_end"]
        starts = [event for event in events if not event["parent_ids"] and event["event"] == "on_chain_start"]
        dropped = {id(event) for event in (*starts[1:], *ends)}
        for event in events:
            task = event["metadata"].get("langgraph_checkpoint_ns", "").partition("|")[0].partition(":")[2]
            if id(event) not in dropped and not (task and (call.is_paused or task in call.thrown_tasks)):
                yield event
        yield ends[-1] | {"data": {"output": {}}} if call.is_paused else ends[-1]

    def astream_log(self, *args: Any, **kwargs: Any) -> Any:
        if self.builder.shape.rewinders:
            raise ConfigError("astream_log can't hold back what a rewind discards; use astream")
        return super().astream_log(*args, **kwargs)
