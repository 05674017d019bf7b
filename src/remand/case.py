"""What is judged: an output, with the conversation and the evidence around it."""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import json
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal, NamedTuple

from remand.apis.conversation import read_conversation, system_message
from remand.apis.errors import unjudgeable
from remand.apis.speakers import assistant_turns, with_speakers_resolved
from remand.apis.tools import read_tool_specs, tool_schemas
from remand.errors import CaseError
from remand.image import Image
from remand.messages import SYSTEM_ROLES, Aside, Message, ToolCall
from remand.values import as_passage, as_text, items

Part = Literal["output", "tools", "input", "context", "tool_specs"]
PARTS: tuple[Part, ...] = ("output", "tools", "input", "context", "tool_specs")
EVIDENCE: tuple[Part, ...] = ("input", "context", "tool_specs")  # the parts that exist before the output does

MAX_CHARACTERS = 10_000_000


class SensitiveValue(NamedTuple):
    """Personal data or a secret that a rule has found."""

    kind: str  # such as "email"
    value: str  # in one spelling
    written: str


@dataclass(frozen=True, slots=True)
class Case:
    """An output and the evidence around it.

    The first eight fields are the caller's. The instructions, and the tool results and attachments in the
    history, count as context too, so `context` lists them before the caller's own documents.

    The other fields are what checks read: the same content as text, taken when the case is built.
    """

    output: Any = ""
    input: Any = None
    context: Any = None
    history: Sequence[Any] = ()
    tool_calls: Sequence[Any] = ()
    instructions: Any = None
    tool_specs: Any = ()
    reference: Any = None
    # Found in an earlier attempt, step or sentence. They are masked here too, and no judge is given them.
    known_values: tuple[SensitiveValue, ...] = field(default=(), kw_only=True, repr=False, compare=False)
    # False where earlier turns exist that we can't see, as when the vendor stores them.
    history_known: bool = field(default=True, kw_only=True, repr=False)
    # The ids of the calls in the history that a guard blocked, and that so never ran.
    blocked_calls: frozenset[str] = field(default=frozenset(), kw_only=True, repr=False, compare=False)
    # The texts that came with the conversation, outside the fields above.
    asides: tuple[Aside, ...] = field(default=(), kw_only=True, repr=False, compare=False)
    # In a chain, the documents that `Grounded` reads, in place of a context that holds earlier steps' claims.
    sources: tuple[str | Image, ...] | None = field(default=None, kw_only=True, repr=False, compare=False)

    # The output; a structure as its JSON, an image as "".
    text: str = field(init=False, repr=False)
    # The input, the history and the tool calls.
    question: str = field(init=False, repr=False, compare=False)
    messages: tuple[Message, ...] = field(init=False, repr=False, compare=False)
    own_calls: tuple[ToolCall, ...] = field(init=False, repr=False, compare=False)
    # The context that is not part of the conversation.
    documents: tuple[str | Image, ...] = field(init=False, repr=False, compare=False)
    # The texts of the tool results, attachments and documents, without blank ones.
    evidence: tuple[str, ...] = field(init=False, repr=False, compare=False)
    # The characters in all of the case.
    size: int = field(init=False, repr=False, compare=False)
    _own_context: Any = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._set("text", "" if isinstance(self.output, Image) else as_text(self.output, "output"))
        self._set("question", _question(self.input))
        self._set("reference", None if self.reference is None else as_text(self.reference))
        asides = [Aside(("tool_specs",), "content", schema) for schema in tool_schemas(self.tool_specs)]
        self._set("tool_specs", read_tool_specs(self.tool_specs))
        self._set("instructions", _instructions(self.instructions, asides))
        self._set("own_calls", tuple(map(ToolCall.from_dict, items(self.tool_calls))))
        self._set("tool_calls", [{"name": call.name, "arguments": call.arguments} for call in self.own_calls])
        history = read_conversation(items(self.history))
        self._set("messages", _placed_around_input(history.messages, self.question))
        if asides or history.asides:
            self._set("asides", tuple(dict.fromkeys([*self.asides, *asides, *history.asides])))
        self._set("history", [message.to_dict() for message in self.messages])
        self._gather_context()
        self._set("size", sum(map(len, self.every_text())))
        if self.size > MAX_CHARACTERS:
            raise CaseError(f"the case has {self.size:,} characters; the limit is {MAX_CHARACTERS:,}")

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _gather_context(self) -> None:
        if isinstance(self.context, Iterator | AsyncIterable):  # reading it would use it up
            raise CaseError(f"the context must be a text or a list, not a {type(self.context).__name__}")
        in_history = [item for message in self.messages for item in message.evidence]
        in_conversation = [*items(self.instructions), *in_history]
        own = self.context
        if in_conversation:
            if own is not None:
                # The `context` of another case already lists these, and must not bring them in twice.
                known = set(in_conversation)
                own = [item for item in items(own) if _as_passage(item) not in known]
            self._set("context", [*in_conversation, *items(own)])
        self._set("_own_context", own)
        self._set("documents", tuple(map(_as_passage, items(own))))
        texts = (item for item in (*in_history, *self.documents) if isinstance(item, str))
        self._set("evidence", tuple(text for text in texts if text and not text.isspace()))

    @classmethod
    def from_messages(cls, messages: Iterable[Any], system: Any = None, tools: Any = None) -> Case:
        """The case of the last message, which must be the assistant's.

        It reads the shapes of OpenAI's chat and Responses, Anthropic's Messages and Bedrock's Converse.
        """
        if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
            raise CaseError("messages must be a list")
        messages = list(messages)
        turns = assistant_turns(messages)
        if not turns or turns[-1].stop != len(messages):
            read_conversation(messages)  # a message of the wrong shape is the better thing to report
            raise CaseError("the last message is not the assistant's, so there is no reply to judge")
        start = turns[-1].start
        reply = read_conversation(messages[start:], is_reply=True)
        spoken = [message for message in reply.messages if message.role != "tool"]
        if any(message.attachments for message in spoken):
            raise unjudgeable("attachment")
        results = [item for message in reply.messages for item in message.evidence]  # of the vendor's tools
        before = cls.before_reply([system_message(system), *messages[:start]], tools)
        return before.with_context(results or None).replace(
            output="\n".join(message.text for message in spoken if message.text),
            tool_calls=[call for message in spoken for call in message.tool_calls],
            asides=(*before.asides, *before.earlier_messages(), *reply.asides),
        )

    @classmethod
    def before_reply(cls, messages: Iterable[Any], tools: Any = None) -> Case:
        """What a model is given, as a case with no output yet. The user's last text is the input."""
        read = read_conversation(messages)
        system = [message for message in read.messages if message.role in SYSTEM_ROLES]
        history = with_speakers_resolved([each for each in read.messages if each.role not in SYSTEM_ROLES])
        asked = [index for index, message in enumerate(history) if message.role == "user" and message.text]
        question = None
        if asked:
            question = history[asked[-1]].text
            history = _without_input(history, asked[-1])
        return cls(
            input=question,
            context=[item for message in system for item in message.attachments] or None,
            history=history,
            instructions="\n".join(message.text for message in system if message.text.strip()),
            tool_specs=tools,
            asides=tuple(dict.fromkeys(read.asides)),
        )

    def earlier_messages(self) -> list[Aside]:
        """The user's other messages, and the assistant's that run straight on into the output."""
        said = [
            Aside(("input",), "content", each.text) for each in self.messages if each.is_input and each.text
        ]
        for message in takewhile(lambda each: each.role == "assistant", reversed(self.conversation)):
            said += [Aside(("tools",), "content", call.text) for call in message.tool_calls]
            said += [Aside(("output",), "content", message.text)] if message.text else []
        return said

    @property
    def calls(self) -> tuple[str, ...]:
        """Each tool call as JSON."""
        return tuple(call.text for call in self.own_calls)

    @property
    def passages(self) -> tuple[str, ...]:
        """The texts of the whole context: the instructions, then the evidence."""
        return (*items(self.instructions), *self.evidence)

    @property
    def conversation(self) -> list[Message]:
        """All that came before the output, in order, with the input in its place."""
        asked = [Message("user", self.question)] if self.question else []
        before = [message for message in self.messages if not message.after_input]
        after = [message for message in self.messages if message.after_input]
        return [*before, *asked, *after]

    def texts(self, part: Part) -> tuple[str, ...]:
        """The texts of one part. An empty reply is one, unless the turn only calls a tool."""
        if part == "output":
            only_calls = self.own_calls and not self.text.strip()
            return () if only_calls or isinstance(self.output, Image) else (self.text,)
        if part == "input":
            return (self.question,) if self.question else ()
        if part == "tool_specs":
            return tuple(f"{spec['name']}: {spec['description']}" for spec in self.tool_specs)
        return self.calls if part == "tools" else self.passages

    def images(self, part: Part) -> tuple[Image, ...]:
        if part in ("tools", "tool_specs"):
            return ()
        return tuple(item for item in items(getattr(self, part)) if isinstance(item, Image))

    def replace(self, **changes: Any) -> Case:
        """A copy with other fields. Results and instructions that are replaced leave the context too."""
        kept = {"context": self._own_context, "history": self.messages, "tool_calls": self.own_calls}
        if "tool_specs" in changes:
            kept["asides"] = tuple(aside for aside in self.asides if "tool_specs" not in aside.parts)
        return dataclasses.replace(self, **kept | changes)

    def with_asides(self, asides: Iterable[Aside]) -> Case:
        """A copy with these asides in place of its own."""
        changed = copy.copy(self)
        changed._set("asides", tuple(asides))
        sizes = [sum(len(aside.text) for aside in case.asides) for case in (self, changed)]
        changed._set("size", self.size - sizes[0] + sizes[1])
        return changed

    def with_context(self, more: Any) -> Case:
        """A copy with further documents."""
        return self if more is None else self.replace(context=[*items(self._own_context), *items(more)])

    def against_sources(self) -> Case:
        """The case as `Grounded` reads it."""
        return self if self.sources is None else self.replace(context=list(self.sources), sources=None)

    def map(self, change: Callable[[str], str]) -> Case:
        """A copy with every text changed, the output first. Structures become their JSON."""
        output = self.output if isinstance(self.output, Image) else change(self.text)
        question = None if self.input is None else change(self.question)
        context: Any = [item if isinstance(item, Image) else change(item) for item in self.documents]
        if isinstance(self._own_context, str):
            context = context[0]
        fields: dict[str, Any] = {
            "output": output,
            "input": [question, *self.images("input")] if self.images("input") else question,
            "context": None if self._own_context is None else context,
            "history": [message.map(change) for message in self.messages],
            "tool_calls": [call.map(change) for call in self.own_calls],
            "instructions": self.instructions and change(self.instructions),
            "tool_specs": [{key: change(text) for key, text in spec.items()} for spec in self.tool_specs],
            "reference": self.reference and change(self.reference),
            "history_known": self.history_known,
            "blocked_calls": self.blocked_calls,
            "asides": tuple(aside._replace(text=change(aside.text)) for aside in self.asides),
            "sources": self.sources and tuple(s if isinstance(s, Image) else change(s) for s in self.sources),
        }
        return Case(**fields)

    def every_text(self) -> list[str]:
        """All that `map` changes, in its order. Every case needs this, so it builds no copy."""
        texts = [] if isinstance(self.output, Image) else [self.text]
        texts += [] if self.input is None else [self.question]
        texts += [item for item in self.documents if isinstance(item, str)]
        texts += [text for message in self.messages for text in message.every_text()]
        texts += [text for call in self.own_calls for text in call.every_text()]
        texts += [self.instructions] if self.instructions else []
        texts += [text for spec in self.tool_specs for text in spec.values()]
        texts += [self.reference] if self.reference else []
        texts += [aside.text for aside in self.asides]
        return texts + [source for source in self.sources or () if isinstance(source, str)]

    def digest(self) -> str:
        """Equal only for cases that every check reads alike."""
        images = [[_image_digest(image) for image in self.images(part)] for part in PARTS]
        history = [_for_digest(message) for message in self.messages]
        content = [self.text, self.question, self.context is None, self.passages, history, self.calls]
        content += [self.instructions, self.tool_specs, self.reference, self.asides]
        content += [] if self.sources is None else [self.sources]
        return hashlib.sha256(json.dumps([content, images], default=_image_digest).encode()).hexdigest()


def _as_passage(item: Any) -> str | Image:
    return item if isinstance(item, Image) else as_passage(item)


def _question(given: Any) -> str:
    """An input may be a picture, or a list with pictures among its texts."""
    if any(isinstance(item, Image) for item in items(given)):
        return "\n".join(as_text(item) for item in items(given) if not isinstance(item, Image))
    return as_text(given)


def _instructions(given: Any, asides: list[Aside]) -> str | None:
    """A system prompt in any vendor's shape, as text. What stands beside its text is added to `asides`."""
    if isinstance(given, str | None):
        return given if given and given.strip() else None
    read = read_conversation([system_message(given)])
    asides += read.asides
    found = [item for message in read.messages for item in (message.text, *message.attachments)]
    return "\n".join(text for text in found if isinstance(text, str) and text.strip()) or None


def _placed_around_input(history: list[Message], question: str) -> tuple[Message, ...]:
    """A history that ends in a tool's result is an agent's turn under way, which began with the input."""
    under_way = bool(question and history) and history[-1].role == "tool"
    if not under_way or any(message.after_input for message in history):
        return tuple(history)
    asked = [index for index, message in enumerate(history) if message.role == "user"]
    if not asked:
        return tuple(dataclasses.replace(message, after_input=True) for message in history)
    if history[asked[-1]].text == question:
        return tuple(_without_input(history, asked[-1]))
    return tuple(history)


def _without_input(history: list[Message], index: int) -> list[Message]:
    """The history less the text at `index`, which is the input. What was attached to it stays."""
    attached = [dataclasses.replace(history[index], text="")] if history[index].attachments else []
    later = [dataclasses.replace(message, after_input=True) for message in history[index + 1 :]]
    return [*history[:index], *attached, *later]


def _for_digest(message: Message) -> dict[str, Any]:
    if not message.tool_calls:
        return message.to_dict()
    return message.to_dict() | {"tool_calls": [(call.id, call.text) for call in message.tool_calls]}


def _image_digest(image: Image) -> str:
    return hashlib.sha256(image.data).hexdigest()
