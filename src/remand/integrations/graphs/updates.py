"""Reading what a node's update says, and putting a masked or a fallback text back into one."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage, convert_to_messages
from langgraph.types import Command, Overwrite, Send

from remand.chain.sources import is_model_message
from remand.errors import ConfigError
from remand.flow.redaction import Redactions
from remand.image import Image
from remand.integrations.langchain_messages import LANGCHAIN
from remand.values import as_text, items

MESSAGES = "messages"
ROOT = "__root__"  # LangGraph's name for a state that is one value
SENT = "__sent__"  # where the arguments of a node's own `Send`s stand in what it says


class WatchedState(dict[str, Any]):
    """A node's state, which notes the keys that the node reads."""

    def __init__(self, state: Mapping[str, Any], read: set[str]) -> None:
        super().__init__(state)
        self._read = read

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._read.add(key)
        return super().__contains__(key)

    def __iter__(self) -> Iterator[str]:
        self._read.update(self.keys())
        return super().__iter__()

    def __reduce__(self) -> Any:
        return dict, (self.copy(),)


def _reading(name: str, *, one_key: bool) -> Callable[..., Any]:
    def method(self: WatchedState, *args: Any) -> Any:
        self._read.update(args[:1] if one_key else self.keys())
        return getattr(dict, name)(self, *args)

    return method


for _name in ("get", "pop", "setdefault"):
    setattr(WatchedState, _name, _reading(_name, one_key=True))
for _name in ("items", "values", "copy", "popitem", "__or__", "__ror__", "__repr__", "__eq__"):
    setattr(WatchedState, _name, _reading(_name, one_key=False))


def fields_of(state: Any) -> dict[str, Any]:
    """A state or a plain update by its keys, whether it is a dict, a dataclass or a pydantic model."""
    if state is None or isinstance(state, Mapping):
        return dict(state or {})
    if dataclasses.is_dataclass(state):
        return {each.name: getattr(state, each.name) for each in dataclasses.fields(state)}
    if hasattr(state, "model_copy") and not _is_message(state):
        return dict(vars(state))
    return {ROOT: state}


def writes_of(update: Any) -> list[tuple[str, Any]]:
    """Each key that an update writes, with its value."""
    if _holds_commands(update):
        return [write for each in update for write in writes_of(each)]
    if not isinstance(update, Command):
        return [] if isinstance(update, Send) else list(fields_of(update).items())
    is_pairs = isinstance(update.update, list | tuple) and all(type(each) is tuple for each in update.update)
    return list(update.update) if is_pairs and update.update else writes_of(update.update)


def targets_of(update: Any) -> list[str | Send]:
    """Where an update sends the run."""
    if _holds_commands(update):
        return [target for each in update for target in targets_of(each)]
    return list(items(update.goto)) if isinstance(update, Command) else []


def messages_in(key: str, value: Any) -> list[BaseMessage]:
    """The value as messages, or nothing if it is something else."""
    listed = items(value.value if isinstance(value, Overwrite) else value)
    if listed and all(map(_is_message, listed)):
        return list(listed)
    if key != MESSAGES:
        return []
    try:
        return convert_to_messages([value] if isinstance(value, tuple) else listed)
    except (ValueError, NotImplementedError, TypeError):  # the user's own kind of list under that name
        return []


def words_of(message: BaseMessage) -> str:
    """A message's text. A tool's result may be blocks of data."""
    if isinstance(message, ToolMessage) and not isinstance(message.content, str):
        return as_text(message.content)
    return str(message.text)


def readable(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields, with each message as its text."""
    return {key: list(map(words_of, messages_in(key, value))) or value for key, value in fields.items()}


def documents(said: Mapping[str, Any]) -> list[Any]:
    """Each value, and each item of a list, as a document. A number or a record keeps its key."""
    listed = ((key, item) for key, value in said.items() for item in items(value))
    return [item if isinstance(item, str | Image) else {key: item} for key, item in listed]


@dataclass
class Reading:
    """What is new in an update."""

    said: dict[str, Any] = field(default_factory=dict)  # by key, with each message as its text
    results: list[str] = field(default_factory=list)  # of tools
    calls: list[dict[str, Any]] = field(default_factory=list)  # that have yet to run
    wrote: set[str] = field(default_factory=set)
    is_models: bool = False
    only_results: bool = False


def read_update(update: Any, state: Any, keys: Collection[str], *, is_whole_state: bool) -> Reading:
    """Read an update to these keys. A subgraph returns its whole state, of which only the changes count."""
    before = fields_of(state)
    writes = [(key, value) for key, value in writes_of(update) if key in keys]
    is_whole_state |= len(before) > 1 and before.keys() & keys <= {key for key, _ in writes}
    changes = [(key, _new_in(key, value, before, is_whole_state)) for key, value in writes]
    changes = [(key, value) for key, value in changes if value is not _UNCHANGED] or writes
    reading = Reading(wrote={key for key, _ in changes})
    for key, value in changes:
        if messages := messages_in(key, value):
            _read_messages(key, messages, reading)
        else:
            value = value.value if isinstance(value, Overwrite) else value
            reading.said[key] = [reading.said[key], value] if key in reading.said else value
            reading.is_models |= is_model_message(value)
    if sent := [readable(fields_of(each.arg)) for each in targets_of(update) if isinstance(each, Send)]:
        reading.said[SENT] = sent
    if reading.results and not reading.said and not reading.is_models:
        reading.said, reading.only_results = {MESSAGES: reading.results}, True
    return reading


_UNCHANGED: Any = object()


def _new_in(key: str, value: Any, before: Mapping[str, Any], is_whole_state: bool) -> Any:
    if key not in before:
        return value
    if messages := messages_in(key, value):
        known = {message.id: message for message in messages_in(key, before[key]) if message.id}
        return [each for each in messages if known.get(each.id or "") != each] or _UNCHANGED
    is_same = value is before[key] or (
        isinstance(value, str | int | float | list | dict) and value == before[key]
    )
    return _UNCHANGED if is_whole_state and is_same else value


def _read_messages(key: str, messages: Sequence[BaseMessage], reading: Reading) -> None:
    answered = {message.tool_call_id for message in messages if isinstance(message, ToolMessage)}
    for message in messages:
        if isinstance(message, ToolMessage):
            reading.results.append(words_of(message))
            continue
        if not isinstance(message, RemoveMessage) and (words := words_of(message)):
            reading.said[key] = [*items(reading.said.get(key)), words]
        if isinstance(message, AIMessage):
            reading.is_models = True
            calls = [call for call in message.tool_calls if call["id"] not in answered]
            reading.calls += [{"name": call["name"], "arguments": call["args"]} for call in calls]


def with_said(update: Any, old: Mapping[str, Any], new: Mapping[str, Any]) -> Any:
    """The update, saying `new` where it said `old`."""

    def changed(key: str, value: Any) -> Any:
        if isinstance(value, Overwrite):
            return Overwrite(changed(key, value.value))
        if key not in old or old[key] == new.get(key):
            return value
        if not (messages := messages_in(key, value)):
            return new.get(key)
        texts = dict(zip(items(old[key]), items(new.get(key)), strict=False))
        rewritten = [_with_text(each, texts.get(words_of(each), words_of(each))) for each in messages]
        return rewritten[0] if _is_message(value) else rewritten

    return with_writes(update, lambda writes: [(key, changed(key, value)) for key, value in writes])


Writes = list[tuple[str, Any]]


def with_writes(update: Any, change: Callable[[Writes], Writes]) -> Any:
    """The update with other writes, and the same targets."""
    if _holds_commands(update):
        return [with_writes(each, change) for each in update]
    writes = change(writes_of(update))
    if isinstance(update, Command):
        return dataclasses.replace(
            update, update=dict(writes) if len(dict(writes)) == len(writes) else writes
        )
    return dict(writes).get(ROOT, dict(writes))


def fallback_update(value: Any, rejected: Any, said: Collection[str], keys: Collection[str]) -> Any:
    """A fallback is an update. A text stands for one to the key that the node wrote, or to the messages."""
    if isinstance(value, Command):
        return value
    if not isinstance(value, Mapping):
        candidates = set(said) or {MESSAGES}.intersection(keys)
        if len(candidates) != 1:
            raise ConfigError('this node\'s Fallback needs an update, such as Fallback({"widget": "Sorry."})')
        (key,) = candidates
        value = {key: [AIMessage(value)] if key == MESSAGES and isinstance(value, str) else value}
    # A `Send` would carry the rejected text on.
    goto = [target for target in targets_of(rejected) if isinstance(target, str)]
    return Command(update=value, goto=goto) if goto else value


def masked_state(state: Any, redactions: Redactions) -> Any:
    """The state that a node gets, with its texts and its messages masked."""

    def masked(value: Any) -> Any:
        if not items(value) or not all(map(_is_message, items(value))):
            return redactions.apply_within(value)
        messages = LANGCHAIN.rewrite({MESSAGES: items(value)}, redactions.apply)[MESSAGES]
        return messages[0] if _is_message(value) else messages

    return _with_fields(state, {key: masked(value) for key, value in fields_of(state).items()})


def copied(value: Any) -> Any:
    """A state or an update with lists, dicts and sets of its own, which a node or a reducer may change."""
    if isinstance(value, Command):
        return dataclasses.replace(value, update=copied(value.update))
    if _holds_commands(value):
        return list(map(copied, value))
    return value if value is None else _with_fields(value, _containers_copied(fields_of(value)))


def _containers_copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _containers_copied(item) for key, item in value.items()}
    return type(value)(map(_containers_copied, value)) if type(value) in (list, set) else value


def _with_fields(state: Any, fields: dict[str, Any]) -> Any:
    if isinstance(state, Mapping) or ROOT in fields:
        return fields.get(ROOT, fields)
    changed = copy.copy(state)
    for key, value in fields.items():
        object.__setattr__(changed, key, value)  # it may be frozen
    return changed


def _with_text(message: BaseMessage, text: str) -> BaseMessage:
    return message if text == words_of(message) else message.model_copy(update={"content": text})


def _is_message(value: Any) -> bool:
    return isinstance(value, BaseMessage)


def _holds_commands(update: Any) -> bool:
    return isinstance(update, list | tuple) and any(isinstance(each, Command) for each in update)
