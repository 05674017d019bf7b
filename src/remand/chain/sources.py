"""Which outputs are sources and which are claims. Chains, graphs and `blame` all decide that here."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from remand.case import Case
from remand.image import Image
from remand.values import as_passage, items

Passage = str | Image
# An "assumed" claim is one only because it takes another step's output. It may really fetch facts.
Kind = Literal["source", "claim", "assumed"]

SHORTEST_CLAIM = 20  # characters; a shorter output, such as a name or a query, is in honest documents too
MAX_DEPTH = 5  # to which an output is searched for a model's message
_MESSAGE_FIELDS = ("choices", "message", "messages", "output")  # where SDKs' replies keep their messages


@dataclass(eq=False)
class Work:
    """What one step gave, and what it rests on."""

    step: str
    place: int  # greater than that of all that it needs
    needs: Sequence[Work] = ()
    kind: Kind = "claim"
    parts: Sequence[Any] = ()  # the output, as the documents that later steps get
    context: Sequence[Any] = ()  # what the step brought with it: a `Case`'s context, or its tools' results
    is_grounded: bool = False  # it passed `Grounded`

    @property
    def is_evidence(self) -> bool:
        """Whether later steps may be held against its output."""
        return self.kind == "source" or self.is_grounded

    def upstream(self) -> list[Work]:
        """All that it rests on, earliest first."""
        found: dict[Work, None] = {}
        frontier = list(self.needs)
        while frontier:
            if (work := frontier.pop()) not in found:
                found[work] = None
                frontier += work.needs
        return sorted(found, key=lambda work: work.place)

    def sources(self, given: Sequence[Any] = ()) -> tuple[Passage, ...]:
        """What `Grounded` holds it against: its own context, what is upstream, and what the run was given."""
        upstream, claims = self.upstream(), _Claims()
        inherited: list[Passage] = []
        for work in upstream:
            inherited += claims.removed_from(work.context)
            if work.is_evidence:
                inherited += passages(work.parts)
            else:
                claims.add(work.parts)
        return tuple(dict.fromkeys([*claims.removed_from(self.context), *inherited, *passages(given)]))

    def with_sources(self, case: Case, given: Sequence[Any] = ()) -> Case:
        """The case with its sources. Judges read the input too, so it is listed only if nothing else is."""
        sources = self.sources(given) or tuple(passages(_values(case.input)))
        if set(sources) == set(case.documents) and (sources or case.context is None):
            return case  # every check reads the same, so one call serves them all
        return case.replace(sources=sources)


def kind_of(declared: bool | None, *, has_context: bool, is_models: bool, takes_outputs: bool) -> Kind:
    """`declared` is the step's `source=`. It `is_models` if it takes feedback or gave a model's message."""
    if declared is not None:
        return "source" if declared else "claim"
    if has_context or is_models:
        return "claim"
    return "assumed" if takes_outputs else "source"


def is_model_message(value: Any, depth: int = 0) -> bool:
    """Whether this is a model's message or reply in some SDK's shape, or a list or dict that holds one."""
    if isinstance(value, str | bytes | int | float | None) or depth > MAX_DEPTH:
        return False
    if isinstance(value, list | tuple):
        return any(is_model_message(item, depth + 1) for item in value)
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    labels = [label for key in ("role", "type") if isinstance(label := fields.get(key), str)]
    if {"assistant", "ai", "AIMessageChunk"}.intersection(labels) or hasattr(type(value), "all_messages"):
        return True
    inner = fields.values() if isinstance(value, Mapping) else map(fields.get, _MESSAGE_FIELDS)
    return any(is_model_message(item, depth + 1) for item in inner)


def passages(values: Iterable[Any]) -> list[Passage]:
    """The values as documents, without the empty ones."""
    found = (value if isinstance(value, Image) else as_passage(value) for value in values)
    return [passage for passage in found if isinstance(passage, Image) or passage.strip()]


@dataclass
class _Claims:
    """The texts of the claims so far, to tell a context that only passes one on."""

    texts: dict[str, None] = field(default_factory=dict)
    images: set[Image] = field(default_factory=set)

    def add(self, parts: Sequence[Any]) -> None:
        for passage in passages([*parts, *_strings(parts)]):
            if isinstance(passage, Image):
                self.images.add(passage)
            else:
                self.texts[passage.strip()] = None

    def removed_from(self, context: Sequence[Any]) -> list[Passage]:
        """The context, less each copy of a claim and each document that is a piece of one."""
        kept: list[Passage] = []
        for passage in passages(context):
            if isinstance(passage, Image):
                kept += [] if passage in self.images else [passage]
            elif not any(passage.strip() in claim for claim in self.texts):
                kept.append(self._cut_from(passage))
        return passages(kept)

    def _cut_from(self, text: str) -> str:
        for claim in self.texts:
            if len(claim) >= SHORTEST_CLAIM:
                text = text.replace(claim, "").replace(json.dumps(claim, ensure_ascii=False)[1:-1], "")
        return text


def _values(value: Any) -> Sequence[Any]:
    return list(value.values()) if isinstance(value, Mapping) else items(value)


def _strings(value: Any, depth: int = 0) -> Iterator[str]:
    """The texts inside a structure or a model's message."""
    if isinstance(value, str):
        yield value
    elif depth <= MAX_DEPTH:
        inner = value if isinstance(value, Mapping | list | tuple) else getattr(value, "__dict__", ())
        for item in _values(inner):
            yield from _strings(item, depth + 1)
