"""What is known of a graph before it runs: each node's settings, and what may follow it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from langgraph.channels import LastValue, UntrackedValue
from langgraph.graph import StateGraph

from remand.chain.steps import Settings


class Shape:
    """`settings` has an entry for every node."""

    def __init__(self, builder: StateGraph[Any], settings: Mapping[str, Settings]) -> None:
        self.settings = settings
        self.deferred = {name for name, node in builder.nodes.items() if node.defer}
        self.joins = {(start, end) for starts, end in builder.waiting_edges for start in starts}
        self.keys = frozenset(builder.channels)
        self.replaced_keys = {key for key, kind in builder.channels.items() if isinstance(kind, LastValue)}
        self.unsaved_keys = {
            key for key, kind in builder.channels.items() if isinstance(kind, UntrackedValue)
        }
        self.following = {name: self._following(builder, name) for name in builder.nodes}
        self.rewinders = {name for name, each in settings.items() if each.goes_back}
        self._lead_to_a_rewinder = self._leading_to(self.rewinders)

    def may_rewind_after(self, next_nodes: Iterable[str]) -> bool:
        """Whether a run in which these nodes are due can still go back."""
        return not self._lead_to_a_rewinder.isdisjoint({*next_nodes, *self.deferred})

    def _following(self, builder: StateGraph[Any], name: str) -> set[str]:
        node = builder.nodes[name]
        ends = {end for start, end in (*builder.edges, *self.joins) if start == name}
        ends.update(node.ends or ())
        for branch in builder.branches.get(name, {}).values():
            ends.update(builder.nodes if branch.ends is None else branch.ends.values())
        return ends

    def _leading_to(self, targets: set[str]) -> set[str]:
        """The targets, and the nodes that may come before one. A node with no edge may `goto` any other."""
        found = set(targets)
        while found:
            more = {name for name, ends in self.following.items() if not ends or ends & found}
            if more <= found:
                break
            found |= more
        return found
