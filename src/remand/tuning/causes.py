"""Grouping blocks by their cause: by check, then by what the faulty sentences mean."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Generic, TypeVar

from remand.verdict import Finding

T = TypeVar("T")

MAX_TEXTS = 400  # distinct texts of one check that are compared; the commonest come first
MAX_GROUPS = 8  # for one check
MAX_CHARACTERS = 400  # of a text that are compared
FEWEST_TO_EMBED = 8  # distinct texts; fewer are read faster than the embedder loads
ALIKE_IN_MEANING, ALIKE_IN_WORDS = 0.55, 0.25  # cosines

_WORD = re.compile(r"[^\W\d_]{3,}")

Similarity = Callable[[int, int], float]


@dataclass(frozen=True)
class Block(Generic[T]):
    """One check's failure. `source` is the caller's own handle on it, such as a row or a verdict's id."""

    source: T
    check: str
    text: str  # what is at fault; see `faulty_text`


@dataclass(frozen=True)
class Cause(Generic[T]):
    """Blocks of one check that are alike, the most typical first. With no `typical` text, those left over."""

    check: str
    typical: str | None
    blocks: list[Block[T]]
    share: float  # of all the blocks


def faulty_text(finding: Finding, output: str) -> str:
    """The sentence that a judge points at. A rule's reason says more than the value that it found."""
    if finding.judge == "rule" or not output.strip():
        return finding.justification
    start, end = finding.spans[0] if finding.spans else (0, len(output))
    return output[start:end].strip() or finding.justification


def group_by_cause(blocks: Iterable[Block[T]]) -> list[Cause[T]]:
    """The checks that block most come first, each with its largest group first. It may load a model."""
    by_check: dict[str, list[Block[T]]] = defaultdict(list)
    for block in blocks:
        by_check[block.check].append(block)
    total = sum(map(len, by_check.values()))
    causes = []
    for check, own in sorted(by_check.items(), key=lambda entry: -len(entry[1])):
        by_text: dict[str, list[Block[T]]] = defaultdict(list)
        for block in own:
            by_text[block.text].append(block)
        for texts in _groups(Counter(block.text for block in own)):
            members = [block for text in texts for block in by_text.pop(text)]
            causes.append(Cause(check, texts[0], members, len(members) / total))
        if others := [block for members in by_text.values() for block in members]:
            causes.append(Cause(check, None, others, len(others) / total))
    return causes


def _groups(counts: Counter[str]) -> list[list[str]]:
    """Again and again, the text with the most blocks like it takes those as its group."""
    texts = [text for text, _ in counts.most_common(MAX_TEXTS)]
    similarity, alike = _similarity([text[:MAX_CHARACTERS] for text in texts])
    places = range(len(texts))
    near = {
        one: {other for other in places if one == other or similarity(one, other) >= alike} for one in places
    }
    groups: list[list[str]] = []
    while near and len(groups) < MAX_GROUPS:
        sizes = {one: sum(counts[texts[other]] for other in others) for one, others in near.items()}
        centre = max(sizes, key=sizes.__getitem__)
        if sizes[centre] < 2:
            break
        members = near[centre]
        ordered = sorted(members, key=lambda other: (other != centre, -similarity(centre, other)))
        groups.append([texts[place] for place in ordered])
        near = {one: others - members for one, others in near.items() if one not in members}
    return groups


def _similarity(texts: Sequence[str]) -> tuple[Similarity, float]:
    """How alike two of the texts are, by their places, and the least that counts as one cause."""
    if len(texts) >= FEWEST_TO_EMBED and _has_embedder():
        from remand.embedded.queue import Caller
        from remand.judges.local.models import Models

        vectors = Models(Caller()).embed(texts)
        cosines = (vectors @ vectors.T).tolist()
        return lambda one, other: cosines[one][other], ALIKE_IN_MEANING
    bags = _weighted_words(texts)

    def shared_words(one: int, other: int) -> float:
        return sum(bags[one][word] * bags[other][word] for word in bags[one].keys() & bags[other].keys())

    return shared_words, ALIKE_IN_WORDS


def _has_embedder() -> bool:
    """Whether the embedded judge's embedder is on this machine. A report never starts a download."""
    if not all(map(find_spec, ("torch", "transformers", "huggingface_hub"))):
        return False
    from huggingface_hub import try_to_load_from_cache

    from remand.embedded.weights import EMBEDDER, REVISIONS

    return isinstance(
        try_to_load_from_cache(EMBEDDER, "model.safetensors", revision=REVISIONS[EMBEDDER]), str
    )


def _weighted_words(texts: Sequence[str]) -> list[dict[str, float]]:
    """Each text as a unit vector of its words, in which the rarer ones weigh more."""
    words = [set(_WORD.findall(text.casefold())) for text in texts]
    spread = Counter(word for own in words for word in own)
    bags = []
    for own in words:
        weights = {word: 1 + math.log(len(texts) / spread[word]) for word in own}
        length = math.hypot(*weights.values())
        bags.append({word: weight / length for word, weight in weights.items()})
    return bags
