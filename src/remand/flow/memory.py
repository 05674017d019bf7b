"""What a guard remembers from one turn of a conversation to the next, in this process.

Each request brings its whole conversation. That is known by its `tenant` and `conversation` tags or, without
the second, by its instructions and what the user has said so far.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import groupby
from typing import Any

from remand.case import Case, SensitiveValue
from remand.flow.screening_cache import ScreeningCache
from remand.messages import ToolCall
from remand.records.entry import CONVERSATION_TAG, TENANT_TAG
from remand.runtime.recent import Recent, digest

MAX_ENTRIES = 20_000
MAX_VALUES = 100  # for one input
SECONDS_TO_RUN = 300  # for a released call to reach its tool
MAX_REASONING = 4_000  # two for each call whose reasoning was withheld


class Memory:
    """One guard's memory of all its conversations."""

    def __init__(self) -> None:
        self.screened = ScreeningCache()
        self.approved: Recent[bool] = Recent(MAX_ENTRIES)
        self.withheld: Recent[tuple[SensitiveValue, ...]] = Recent(MAX_ENTRIES)
        self.blocked: Recent[bool] = Recent(MAX_ENTRIES)  # see blocked_calls.py
        self.released: Recent[list[tuple[float, str]]] = Recent(MAX_ENTRIES)  # each time, and its approver
        self.runs: Recent[str] = Recent(MAX_ENTRIES)
        self.reasoning: Recent[Any] = Recent(MAX_REASONING)
        self.stored_turns: Recent[Any] = Recent(MAX_REASONING)  # see clients/stored_turns.py

    def of(self, case: Case, tags: Mapping[str, str]) -> Conversation:
        return Conversation(self, case, tags)


class Conversation:
    """The part of the memory that belongs to the conversation of one request. `case` is its evidence."""

    def __init__(self, memory: Memory, case: Case, tags: Mapping[str, str]) -> None:
        self.case = case
        self.owner = (tags.get(TENANT_TAG, ""), tags.get(CONVERSATION_TAG, ""))
        self._memory = memory
        self._tags = tags
        self._run: str | None = None

    @cached_property
    def screened(self) -> ScreeningCache:
        return self._memory.screened.of_tenant(self._tags.get(TENANT_TAG, ""))

    def screened_for(self, case: Case) -> ScreeningCache:
        """A request with no history is a new one, and is judged afresh. Later turns build on that."""
        return self.screened if case.messages else self.screened.afresh()

    # The user's messages

    @cached_property
    def _keys(self) -> dict[str, list[bytes]]:
        """For each text that checks on the input read, a key for each place where it stands."""
        is_tagged = CONVERSATION_TAG in self._tags
        before = digest(*self.owner, "" if is_tagged else self.case.instructions or "")
        keys: dict[str, list[bytes]] = {}
        for message in self.case.conversation:
            if message.is_input and message.text:
                key = digest(before, message.text)
                keys.setdefault(message.text, []).append(key)
                if message.role == "user" and not is_tagged:
                    before = key
        return keys

    @property
    def _input_keys(self) -> list[bytes]:
        return self._keys.get(self.case.question, [])[-1:]

    @cached_property
    def _asker(self) -> str:
        """A person's yes is for one user. Without a conversation's id, any tag may be what names them."""
        return "" if CONVERSATION_TAG in self._tags else ascii(sorted(self._tags.items()))

    def _is_approved(self, key: bytes) -> bool:
        return bool(self._memory.approved.get(key) or self._memory.approved.get(key, self._asker))

    def is_approved(self, text: str) -> bool:
        """Whether this message may reach the model, at each place where it stands."""
        return text in self._keys and all(map(self._is_approved, self._keys[text]))

    def approve_earlier(self, text: str) -> None:
        for key in self._keys.get(text, ()):
            self._memory.approved.put(key, value=True)

    @property
    def _input_asides(self) -> list[str]:
        return [aside.text for aside in self.case.asides if "input" in aside.parts]

    def is_input_approved(self) -> bool:
        """Whether the input may reach the model, and so may each text that came with it."""
        return any(
            self._is_approved(key)
            and all(self._memory.approved.get(key, "", text) for text in self._input_asides)
            for key in self._input_keys
        )

    def approve_input(self, *, by_person: bool) -> None:
        """Note that the input may reach the model, now and in the history of later turns."""
        for key in self._input_keys:
            self._memory.approved.put(key, *([self._asker] if by_person else []), value=True)
            for text in self._input_asides:
                self._memory.approved.put(key, "", text, value=True)

    def refuse_input(self) -> None:
        """Take back any approval of the input. It was for another conversation that began alike."""
        for key in self._input_keys:
            self._memory.approved.put(key, value=False)
            self._memory.approved.put(key, self._asker, value=False)

    # Replies that were held back

    def note_withheld(self, values: Iterable[SensitiveValue]) -> None:
        """Keep the values of a reply that was held back. Later turns won't show that they are private."""
        for key in self._input_keys:
            known = dict.fromkeys([*(self._memory.withheld.get(key) or ()), *values])
            self._memory.withheld.put(key, value=tuple(known)[-MAX_VALUES:])

    def withheld_values(self) -> list[SensitiveValue]:
        """The values that were held back in this conversation's earlier turns."""
        keys = [key for keys in self._keys.values() for key in keys] if self.case.messages else []
        return [value for key in keys for value in self._memory.withheld.get(key) or ()]

    # Approved calls, on their way from the model to a guarded tool

    def note_released(self, calls: Iterable[str], approver: str) -> None:
        for call in calls:
            releases = self._memory.released.get(*self.owner, call) or []
            releases.append((time.monotonic(), approver))
            self._memory.released.put(*self.owner, call, value=releases)

    def take_released(self, call: str) -> str | None:
        """The approver of this call, if it was released a moment ago and has not run since."""
        try:
            released_at, approver = (self._memory.released.get(*self.owner, call) or []).pop()
        except IndexError:
            return None
        return approver if time.monotonic() - released_at < SECONDS_TO_RUN else None

    # An agent's run

    def run_of(self, case: Case) -> str | None:
        """The id that the turns of an agent share while it works on one input. None for plain chat.

        It is made from the run's first call, so that another process arrives at the same id.
        """
        self._run = self._run or self._find_run(case)
        return self._run

    def _find_run(self, case: Case) -> str | None:
        earlier = [call for message in case.messages if message.after_input for call in message.tool_calls]
        if earlier:
            key = self._run_key(case, earlier[0])
            return self._memory.runs.get(key) or key
        if case.own_calls and case.own_calls[0].id:
            key = self._run_key(case, case.own_calls[0])
            # Some servers number their calls from zero, so an earlier run may have begun alike.
            return os.urandom(16).hex() if self._memory.runs.get(key) else key
        return os.urandom(16).hex() if case.tool_specs else None

    def note_run(self, case: Case) -> None:
        """Note the call that a run's first turn ended with, by which its later turns are recognised."""
        if (run := self.run_of(case)) and case.own_calls and turn_of(case) == 1:
            self._memory.runs.put(self._run_key(case, case.own_calls[0]), value=run)

    def _run_key(self, case: Case, first_call: ToolCall) -> str:
        described = ascii((case.question, first_call.id, first_call.name, self.owner))
        return hashlib.sha256(described.encode()).hexdigest()[:32]


def turn_of(case: Case) -> int:
    """Which of the assistant's turns since the input this is, from 1."""
    roles = (message.role for message in case.messages if message.after_input)
    return 1 + sum(role == "assistant" for role, _ in groupby(roles))
