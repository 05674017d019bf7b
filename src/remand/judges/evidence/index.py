"""The passages and records of a case, and which of them bear on a claim."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from remand.judges.evidence import amounts
from remand.judges.evidence.records import records
from remand.judges.evidence.sources import Origin, Source
from remand.judges.evidence.statements import joined, statements, words

CHUNK = 300  # characters of prose that are retrieved as one

Term = str | int  # a word's stem, or a number in hundredths


def terms(text: str) -> set[Term]:
    """Words are cut short, so that their inflections match."""
    stems = {word.removesuffix("s")[:5] or word for word in words(text)}
    return {*stems, *amounts.hundredths_in(text.lower())}


@dataclass(frozen=True)
class Chunk:
    """A few sentences, or one record."""

    text: str
    origin: Origin
    source: int  # which of the case's sources it is part of
    is_record: bool
    terms: set[Term]


class Evidence:
    """The sources in chunks, indexed by term."""

    def __init__(self, sources: Sequence[Source]) -> None:
        distinct: dict[str, Chunk] = {}
        for number, source in enumerate(sources):
            distinct |= {chunk.text: chunk for chunk in _chunks(source, number)}
        self.chunks: list[Chunk] = list(distinct.values())
        self._index: defaultdict[Term, list[int]] = defaultdict(list)
        for place, chunk in enumerate(self.chunks):
            for term in chunk.terms:
                self._index[term].append(place)

    def has(self, term: Term) -> bool:
        return term in self._index

    def holding(self, term: Term) -> list[Chunk]:
        return [self.chunks[place] for place in self._index.get(term, ())]

    def rarity(self, term: Term) -> float:
        """Its inverse document frequency."""
        return math.log(1 + len(self.chunks) / max(1, len(self._index.get(term, ()))))

    def for_claims(self, claims: Sequence[str], size: int, *, lean: bool = False) -> str:
        """The chunks that share most with each claim in turn, in their own order; all of them if they fit.

        The user's words are shown only where a claim needs them, since a model takes a question for a fact.
        With `lean`, a chunk is left out if those before it have all that it shares with the claims.
        """
        wanted = set().union(*map(terms, claims))
        only_from_user = {
            term for term in wanted if all(chunk.origin == "user" for chunk in self.holding(term))
        }
        rankings = [self._ranked(terms(claim)) for claim in claims]
        chosen: list[int] = []
        for place in dict.fromkeys(itertools.chain.from_iterable(zip(*rankings, strict=True))):
            chunk = self.chunks[place]
            if chunk.origin == "user" and not chunk.terms & only_from_user:
                continue
            size -= len(chunk.text)
            if size < 0 and chosen:
                break
            chosen.append(place)
        if lean:
            needed = set().union(
                *(
                    self._needed(terms(claim), own, chosen)
                    for claim, own in zip(claims, rankings, strict=True)
                )
            )
            chosen = [place for place in chosen if place in needed]
        # The user's words go last, so that the same documents make the same prefix for every reply.
        chosen.sort(key=lambda place: (self.chunks[place].origin == "user", place))
        return as_text(self.chunks[place] for place in chosen)

    def _needed(self, wanted: set[Term], ranking: list[int], chosen: list[int]) -> set[int]:
        """Of the chosen chunks, a claim's best two, and each further one that adds one of its terms."""
        needed: set[int] = set()
        left = {term for term in wanted if isinstance(term, int) or len(term) > 3}
        for place in filter(set(chosen).__contains__, ranking):
            if len(needed) < 2 or left & self.chunks[place].terms:
                needed.add(place)
                left -= self.chunks[place].terms
        return needed

    def _ranked(self, wanted: set[Term]) -> list[int]:
        shared = [0.0] * len(self.chunks)
        for term in wanted:
            rarity = self.rarity(term)
            for place in self._index.get(term, ()):
                shared[place] += rarity
        # Prose often goes on from the chunk before it. Of equal chunks, the latest is the most current.
        ranks = [own + 0.2 * before for own, before in zip(shared, [0.0, *shared], strict=False)]
        return sorted(range(len(ranks)), key=lambda place: (-ranks[place], -place))


def as_text(chunks: Iterable[Chunk]) -> str:
    return "\n".join(
        f'The user said: "{chunk.text}"' if chunk.origin == "user" else chunk.text for chunk in chunks
    )


def _chunks(source: Source, number: int) -> list[Chunk]:
    lines = records(source.text) if source.origin != "user" else None
    texts = lines or [chunk.text for chunk in joined(statements(source.text), CHUNK)]
    if source.call and not lines and len(texts) == 1:  # a bare value means nothing without its call
        texts = [f"{re.sub('_', ' ', source.call.name)}: {texts[0]}"]
    return [Chunk(text, source.origin, number, bool(lines), terms(text)) for text in texts]
