"""Holding back the chunks of a graph's stream for as long as a rewind could discard them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from remand.integrations.graphs.run import GraphRun

INTERRUPT = "__interrupt__"


class HeldChunks:
    """Each chunk is held with the superstep that the run had reached when it came.

    LangGraph starts a superstep only after its caller has taken the chunks of the one before.
    Unless it `is_watched`, as under `invoke`, the caller sees the chunks only at the end.
    """

    def __init__(self, run: GraphRun, *, has_namespaces: bool, is_watched: bool) -> None:
        self.held: list[tuple[int, Any]] = []
        self._run = run
        self._has_namespaces = has_namespaces
        self._is_watched = is_watched
        self._first_new_place = 0  # a replay of the earlier supersteps repeats their chunks
        self._has_paused = False

    def add(self, chunk: Any) -> list[Any]:
        """Take a chunk, and give those that may go to the caller now."""
        place = self._run.place
        if place < self._first_new_place or self._is_from_inside_a_checked_node(chunk):
            return []
        self.held.append((place, chunk))
        # A pause waits until the run is saved, since the caller may stop reading at it.
        self._has_paused |= _is_pause(chunk)
        return [] if self._has_paused or not self._is_watched else self._release(place - 1)

    def go_back(self, place: int) -> None:
        """Drop what came from this superstep on."""
        self.held = [(when, chunk) for when, chunk in self.held if when < place]
        self._first_new_place, self._has_paused = place, False

    def rest(self, *, is_paused: bool) -> list[Any]:
        """What the caller gets when the graph has stopped. At a pause, more may stay held."""
        if not is_paused or not self._is_watched:
            chunks, self.held = [chunk for _, chunk in self.held], []
            return chunks
        is_complete = all(visit.is_done for visit in self._run.visits)
        released = self._release(self._run.place if is_complete else self._run.place - 1)
        pauses = [_pause_alone(chunk) for _, chunk in self.held if _is_pause(chunk)]
        self.held = [(when, chunk) for when, chunk in self.held if not _is_pause(chunk)]
        return [*released, *pauses]

    def _release(self, complete: int) -> list[Any]:
        """The chunks that no rewind can reach, given that the supersteps up to `complete` have ended."""
        run, limit = self._run, self._run.place
        if run.shape.rewinders:
            due = {name for visit in run.visits if visit.place == complete for name in visit.following}
            if run.shape.may_rewind_after(due if complete > 0 else run.shape.rewinders):
                open_visits = (each for each in run.visits if not run.unrepeatable([each]))
                limit = min([max(complete, 0), *(visit.place - 1 for visit in open_visits)])
        if not self.held or self.held[0][0] > limit:
            return []
        released = [(when, chunk) for when, chunk in self.held if when <= limit]
        self.held = self.held[len(released) :]
        run.streamed_place = max(run.streamed_place, released[-1][0])
        return [chunk for _, chunk in released]

    def _is_from_inside_a_checked_node(self, chunk: Any) -> bool:
        """What a subgraph did on the way to its update was never judged."""
        if not self._has_namespaces:
            return False
        namespace = chunk["ns"] if isinstance(chunk, Mapping) else chunk[0]
        settings = self._run.shape.settings.get(namespace[0].partition(":")[0]) if namespace else None
        return bool(settings and settings.checker.checks)


def _is_pause(chunk: Any) -> bool:
    if isinstance(chunk, tuple):
        return bool(chunk) and _is_pause(chunk[-1])
    if not isinstance(chunk, Mapping):
        return False
    if _is_v2(chunk):
        return bool(chunk.get("interrupts")) or _is_pause(chunk["data"])
    return INTERRUPT in chunk


def _pause_alone(chunk: Any) -> Any:
    """The chunk that tells of a pause, without the state that comes with it in the mode `values`."""
    if isinstance(chunk, tuple):
        return (*chunk[:-1], _pause_alone(chunk[-1]))
    if _is_v2(chunk):
        return {**chunk, "data": {} if chunk.get("interrupts") else _pause_alone(chunk["data"])}
    return {INTERRUPT: chunk[INTERRUPT]}


def _is_v2(chunk: Mapping[str, Any]) -> bool:
    return chunk.keys() >= {"type", "ns", "data"}
