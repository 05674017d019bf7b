"""A row's `messages`, as the turns that are judged."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from remand.apis.conversation import read_conversation, read_messages
from remand.apis.speakers import ROLES, assistant_turns, role_of, standard_message
from remand.case import Case
from remand.errors import CaseError
from remand.messages import CLIENT_ROLE

MAX_TURNS = 1000  # each is judged with all that came before it, so the work grows with the square


@dataclass(frozen=True, slots=True)
class Turn:
    """One piece of a row to judge. A row without `messages` has one."""

    case: Case
    index: int | None = None  # of the message, from 0
    is_last: bool = True  # the row's reference is the right answer to this one
    has_reply: bool = True  # otherwise it holds only an input or passages, to be screened
    previous: Case | None = None  # the turn before, whose input and passages need no second screening


class Conversation:
    """The cases are built when they are asked for, since together they are far larger than the row."""

    def __init__(
        self,
        messages: Any,
        *,
        system: Any = None,
        tools: Any = None,
        context: Any = None,
        reference: Any = None,
        last_only: bool = False,
    ) -> None:
        if not isinstance(messages, list | tuple):
            raise CaseError("its messages are not a list")
        _refuse_ambiguous_speakers(messages)
        self._messages = messages
        self._system, self._tools, self._context = system, tools, context
        self._last_only = last_only
        self._replies = assistant_turns(self._messages)
        if not self._replies:
            read_messages(self._messages)  # a message of the wrong shape is the better thing to report
            raise CaseError("its messages have no turn of the assistant's to judge")
        if len(self._replies) > MAX_TURNS and not last_only:
            raise CaseError(
                f"it has {len(self._replies):,} turns, and the limit is {MAX_TURNS:,}; --turns last has none"
            )
        last = self._case(self._replies[-1])
        self.last_case = last if reference is None else last.replace(reference=reference)

    def turns(self) -> Iterator[Turn]:
        """Each assistant turn with what came before it. Raises `CaseError` at one that can't be judged."""
        if self._last_only:
            yield Turn(self.last_case, self._replies[-1].start)
            return
        previous, previous_end = None, 0
        for reply in self._replies:
            is_last = reply is self._replies[-1]
            case = self.last_case if is_last else self._case(reply)
            # Of several user messages in a row, only the last is the case's input.
            others = self._user_texts(previous_end, reply.start)
            if case.question in others:
                others.remove(case.question)
            for text in others:
                yield Turn(Case(input=text), reply.start, is_last=False, has_reply=False)
            if case.context is None and self.last_case.context is not None:
                case = case.replace(context=[])  # the evidence comes later, so nothing is supported yet
            yield Turn(case, reply.start, is_last, previous=previous)
            previous, previous_end = case, reply.stop
        yield from self._unanswered(previous_end)

    def _case(self, reply: range) -> Case:
        case = Case.from_messages(self._messages[: reply.stop], self._system, self._tools)
        if not self._last_only:  # each of these is judged in a turn of its own
            earlier = set(case.earlier_messages())
            case = case.with_asides(aside for aside in case.asides if aside not in earlier)
        return case.with_context(self._context)

    def _user_texts(self, start: int, stop: int) -> list[str]:
        messages = read_messages(self._messages[start:stop])
        return [message.text for message in messages if message.is_input and message.text]

    def _unanswered(self, start: int) -> Iterator[Turn]:
        """The messages after the assistant's last turn."""
        for index in range(start, len(self._messages)):
            read = read_conversation([self._messages[index]])
            for message in read.messages:
                text = message.text if message.is_input else None
                context = list(message.evidence) or None
                case = Case(input=text or None, context=context, asides=tuple(read.asides))
                yield Turn(case, index, is_last=False, has_reply=False)


def _refuse_ambiguous_speakers(messages: Sequence[Any]) -> None:
    """One speaker whom we don't know is the user, unless there is a sign that it may be an assistant."""
    standard = [standard_message(message) for message in messages]
    roles = dict.fromkeys(role_of(message) for message in standard)
    strangers = {role.casefold(): role for role in roles if role and role not in (*ROLES, CLIENT_ROLE)}
    callers = {role_of(each) for each in standard if isinstance(each, Mapping) and each.get("tool_calls")}
    has_another_user = len(strangers) > 1 or "user" in roles or CLIENT_ROLE in roles
    if any(has_another_user or name in callers or _names_an_assistant(name) for name in strangers.values()):
        named = " and ".join(repr(name[:40]) for name in list(strangers.values())[:5])
        raise CaseError(f"it is unclear who is the user among its speakers; call {named} user or assistant")


def _names_an_assistant(speaker: str) -> bool:
    """Whether a word of the name is one for the assistant, as in `Sales Bot`, `agent_2` or `SupportAI`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", speaker)
    return any(ROLES.get(word.lower()) == "assistant" or word.lower().endswith("bot") for word in words)
