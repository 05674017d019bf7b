"""Which span lies inside which, so that a call that two libraries traced is read once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator


class SpanTree:
    """Marks on spans, which their ancestors and descendants can find. Spans may come in any order."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        self._own: dict[str, set[Hashable]] = defaultdict(set)
        self._below: dict[str, set[Hashable]] = defaultdict(set)

    def link(self, span_id: str, parent_id: str | None) -> None:
        if span_id and parent_id:
            self._parents[span_id] = parent_id
            self._pass_up(span_id, {*self._own.get(span_id, ()), *self._below.get(span_id, ())})

    def mark(self, span_id: str, mark: Hashable) -> None:
        if span_id:
            self._own[span_id].add(mark)
            self._pass_up(span_id, {mark})

    def is_below(self, span_id: str, mark: Hashable) -> bool:
        """Whether a span inside this one has the mark."""
        return mark in self._below.get(span_id, ())

    def is_above(self, span_id: str, mark: Hashable) -> bool:
        return any(mark in self._own.get(ancestor, ()) for ancestor in self._ancestors(span_id))

    def _pass_up(self, span_id: str, marks: set[Hashable]) -> None:
        for ancestor in self._ancestors(span_id) if marks else ():
            if marks <= self._below[ancestor]:
                return
            self._below[ancestor] |= marks

    def _ancestors(self, span_id: str) -> Iterator[str]:
        seen = {span_id}  # a damaged file may hold a circle
        while (span_id := self._parents.get(span_id, "")) and span_id not in seen:
            seen.add(span_id)
            yield span_id
