"""One call of a guarded graph. LangGraph runs it once, and once more after each rewind."""

from __future__ import annotations

import time
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphInterrupt
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from remand.errors import ConfigError
from remand.integrations.graphs import saved
from remand.integrations.graphs.run import GraphRun, digest
from remand.integrations.graphs.shape import Shape
from remand.integrations.graphs.stream import HeldChunks
from remand.integrations.graphs.updates import copied, documents, fields_of, readable
from remand.integrations.langchain_streams import without_listeners

# Keys of a config's `configurable`. LangGraph stores and traces none that start with two underscores.
RUN = "__remand_run"
ONLY_THE_END = "__remand_only_the_end"
ON_CALL = "__remand_on_call"


class GraphCall:
    """`input`, `config` and `options` are the arguments for LangGraph's next pass.

    `open` and `close` use the checkpointer, so async code calls them on a thread.
    """

    def __init__(
        self,
        graph: CompiledStateGraph[Any],
        shape: Shape,
        input: Any,
        config: RunnableConfig | None,
        options: dict[str, Any],
    ) -> None:
        whole = ensure_config(config)
        settings = {**(graph.config or {}).get("configurable", {}), **whole["configurable"]}
        self.run = GraphRun(shape)
        self.input, self.options = copied(input), options
        self._first_input = input
        self.is_paused = False
        self.thrown_tasks: set[str] = set()  # LangGraph's ids of the tasks that a later pass makes again
        self._graph = graph
        self._started = time.perf_counter()
        self._is_nested = bool(settings.get("checkpoint_ns"))
        self._settings = settings
        savers = (
            each for each in (*settings.values(), graph.checkpointer) if isinstance(each, BaseCheckpointSaver)
        )
        is_saved = not self._is_nested and graph.checkpointer is not False
        self._saver = next(savers, None) if is_saved else None
        if self._saver and "thread_id" not in settings:
            raise ConfigError('a graph with a checkpointer needs {"configurable": {"thread_id": ...}}')
        self.run.has_checkpoints = self._saver is not None
        is_watched = not settings.get(ONLY_THE_END)
        self.chunks = HeldChunks(
            self.run, has_namespaces=options.get("subgraphs", False), is_watched=is_watched
        )
        self._form = repr(
            [is_watched, *map(options.get, ("stream_mode", "subgraphs", "version", "output_keys"))]
        )
        if self._is_nested and shape.rewinders:
            config = without_listeners(whole)  # the outer graph's stream would not hold anything back
        self.config = with_settings(config, {RUN: self.run, ONLY_THE_END: False, ON_CALL: None})
        if self._saver and shape.rewinders:
            if options.get("durability") == "exit":
                raise ConfigError('a rewind needs checkpoints, and durability="exit" saves none on the way')
            # One that is saved in the background may show a join as later nodes have changed it.
            self.options = options | {"durability": "sync"}
        if on_call := settings.get(ON_CALL):
            on_call(self)

    def open(self) -> None:
        """Start a run, or take up the one that this thread paused."""
        kept = saved.load(self._saver, self._settings["thread_id"]) if self._saver else {}
        self.run.trusted = kept.get("trusted", [])
        is_answer = isinstance(self.input, Command) and not self.input.update and not self.input.goto
        is_resumed = is_answer or (self.input is None and not self._settings.get("checkpoint_id"))
        if is_resumed and kept.get("run") and kept["at"] == self._checkpoint_id(self._state(self._settings)):
            saved.restore(self.run, kept["run"])
            self.chunks.held = kept["held"] if kept["form"] == self._form else []
            return
        # After an edit or time travel, the nodes that ran before can't be gone back to.
        self.run.trusted = kept.get("sources", [])
        self.run.start(self._first_input)
        if self._saver and not self.run.knows_its_start:
            self.run.input = self.run.input or kept.get("run", {}).get("input")
            self.run.trusted += self._edits()

    def _edits(self) -> list[str]:
        """The digests of what the owner has just put into the state with `update_state`."""
        state = self._state(self._settings)
        if (state.metadata or {}).get("source") != "update":
            return []
        before = self._state(state.parent_config["configurable"]).values if state.parent_config else None
        old, new = (set(map(digest, documents(readable(fields_of(each))))) for each in (before, state.values))
        return list(new - old)

    def note_pause(self, pause: GraphInterrupt) -> None:
        """As another graph's node, the graph raises where it would otherwise just stop."""
        if not self.run.is_stopping:
            raise ConfigError(
                "a guarded graph can't pause while it is another graph's node; guard the outer graph instead"
            ) from pause

    def goes_back(self) -> bool:
        """After a pass: set up the next one, if a node asked for a rewind."""
        run = self.run
        if run.error or not run.goes_back:
            return False
        before = [(visit.place, visit.task) for visit in run.visits]
        first = run.go_back()
        self.chunks.go_back(first.place)
        self.thrown_tasks |= {task for place, task in before if place > run.place}
        self.config = self.config.copy()
        self.config.pop("run_id", None)
        self.input = None if self._saver else copied(self._first_input)
        if self._saver:
            self.config = with_settings(self.config, {"checkpoint_id": first.checkpoint})
        return True

    def close(self, *, has_ended: bool) -> list[Any]:
        """Save the run, and give the last chunks. It `has_ended` unless an error or the caller cut in."""
        run = self.run
        run.record.seconds = time.perf_counter() - self._started
        state = self._state(self._settings | {"checkpoint_id": None}) if self._saver else None
        if state:
            self.is_paused = bool(state.tasks)
        else:
            self.is_paused = any(not visit.is_done for visit in run.visits if visit.place == run.place)
        chunks = self.chunks.rest(is_paused=self.is_paused) if has_ended and not run.error else []
        if self._saver and state:
            kept: dict[str, Any] = {"sources": run.sources_left()}
            if self.is_paused and not run.goes_back:
                held = [each for each in self.chunks.held if saved.can_be_saved(self._saver, each)]
                kept |= {"run": saved.as_saved(run), "trusted": run.trusted, "held": held}
                kept |= {"at": self._checkpoint_id(state), "form": self._form}
            saved.save(self._saver, self._settings["thread_id"], kept)
        return chunks

    def _state(self, settings: dict[str, Any]) -> Any:
        given = {key: value for key, value in (self._settings | settings).items() if value is not None}
        return self._graph.get_state({"configurable": given})

    @staticmethod
    def _checkpoint_id(state: Any) -> str | None:
        found: str | None = state.config["configurable"].get("checkpoint_id")
        return found


def with_settings(config: RunnableConfig | None, settings: dict[str, Any]) -> RunnableConfig:
    """The config with more in its `configurable`. Inside a node, that builds on the node's own."""
    given = config or {}
    return {
        **given,
        "configurable": {**given.get("configurable", ensure_config()["configurable"]), **settings},
    }
