"""Keeping a run with its thread, so that any process can resume it, and a later run knows its sources.

It is a checkpoint in a namespace of its own, which the graph's state and history don't show.
"""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import fields
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint

from remand.case import SensitiveValue
from remand.chain.sources import passages
from remand.image import Image
from remand.integrations.graphs.run import GraphRun, Visit
from remand.integrations.graphs.updates import WatchedState, with_writes

NAMESPACE = "remand"
_PLAIN = ("input", "given", "knows_its_start", "feedback", "place", "checkpoint", "streamed_place")
_TUPLE, _IMAGE = "__remand_tuple__", "__remand_image__"


def load(saver: BaseCheckpointSaver[Any], thread: Any) -> dict[str, Any]:
    """What `save` last kept for this thread."""
    found = saver.get_tuple(_address(thread))
    return dict(_decoded(found.checkpoint["channel_values"][NAMESPACE])) if found else {}


def save(saver: BaseCheckpointSaver[Any], thread: Any, saved: dict[str, Any]) -> None:
    checkpoint = empty_checkpoint()
    versions: dict[str, Any] = {NAMESPACE: checkpoint["id"]}
    checkpoint["channel_values"] = {NAMESPACE: _encoded(saved)}
    checkpoint["channel_versions"] = versions
    saver.put(_address(thread), checkpoint, {"source": "update", "step": -1, "parents": {}}, versions)


def can_be_saved(saver: BaseCheckpointSaver[Any], value: Any) -> bool:
    """A node may write any object to a stream."""
    try:
        saver.serde.dumps_typed(_encoded(value))
    except TypeError:
        return False
    return True


def as_saved(run: GraphRun) -> dict[str, Any]:
    """A run that is under way, as plain data."""
    return {name: getattr(run, name) for name in _PLAIN} | {
        "id": run.record.id,
        "blamed": run.record.blamed,
        "notes": run.record.notes,
        "taken": {name: list(counts.items()) for name, counts in run.taken.items()},
        "private": [tuple(value) for value in run.masking.values],
        "visits": [_saved_visit(visit, run) for visit in run.visits],
        "spare": [_saved_visit(visit, run) for visit in run.spare],
        "number": next(run.numbers),
    }


def restore(run: GraphRun, saved: dict[str, Any]) -> None:
    """Make a new run the one that `as_saved` described."""
    for name in _PLAIN:
        setattr(run, name, saved[name])
    run.record.id, run.record.blamed, run.record.notes = saved["id"], saved["blamed"], saved["notes"]
    run.taken = {name: Counter(dict(counts)) for name, counts in saved["taken"].items()}
    run.masking.add_values(SensitiveValue(*value) for value in saved["private"])
    run.visits, run.spare = ([Visit(**each) for each in saved[key]] for key in ("visits", "spare"))
    run.numbers = itertools.count(saved["number"])
    known = {visit.number: visit for visit in (*run.visits, *run.spare)}
    for visit, each in zip((*run.visits, *run.spare), (*saved["visits"], *saved["spare"]), strict=True):
        visit.needs = [known[number] for number in each["needs"] if number in known]


def _saved_visit(visit: Visit, run: GraphRun) -> dict[str, Any]:
    def saved_update(update: Any) -> Any:
        unsaved = run.shape.unsaved_keys
        return (
            with_writes(update, lambda writes: [w for w in writes if w[0] not in unsaved])
            if unsaved
            else update
        )

    return {field.name: getattr(visit, field.name) for field in fields(visit)} | {
        "needs": [needed.number for needed in visit.needs if isinstance(needed, Visit)],
        "context": passages(visit.context),
        "update": saved_update(visit.update),
        "drafts": [
            [saved_update(update), context and passages(context), read_feedback]
            for update, context, read_feedback in visit.drafts
        ],
    }


def _address(thread: Any) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": NAMESPACE}}


def _encoded(value: Any) -> Any:
    """A checkpointer turns a tuple into a list, and does not know our pictures."""
    if isinstance(value, Image):
        return {_IMAGE: value.data}
    if type(value) in (dict, WatchedState):
        return {key: _encoded(item) for key, item in value.items()}
    if type(value) is tuple:
        return {_TUPLE: list(map(_encoded, value))}
    return list(map(_encoded, value)) if type(value) is list else value


def _decoded(value: Any) -> Any:
    if type(value) is list:
        return list(map(_decoded, value))
    if type(value) is not dict:
        return value
    if _IMAGE in value:
        return Image(value[_IMAGE])
    if _TUPLE in value:
        return tuple(map(_decoded, value[_TUPLE]))
    return {key: _decoded(item) for key, item in value.items()}
