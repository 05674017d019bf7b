"""Where to put cache points, for the models that cache only what is marked."""

from __future__ import annotations

from typing import NamedTuple

from remand.image import Image
from remand.providers.base import Prompt

MAX_POINTS = 4  # that one request writes, at every vendor
# Models cache a prefix only from about 1,000 tokens on, some from 4,096. They ignore a point that comes
# too early, so this errs low: three bytes to a token.
MIN_BYTES = 3000


class Piece(NamedTuple):
    """One content block of the user turn."""

    content: str | Image
    cached: bool = False  # a cache point follows it


def caches_system(prompt: Prompt) -> bool:
    return _size(prompt.system) >= MIN_BYTES


def pieces(prompt: Prompt, *, cache: bool, max_points: int = MAX_POINTS) -> list[Piece]:
    """The user turn in blocks. Images go after the last cache point, since they belong to this case alone.

    A vendor finds an earlier call's prefix only at the end of a block, so every point ends a block, even
    one that is not marked this time.
    """
    blocks, start = [], 0
    size = _size(prompt.system)
    for end in sorted(prompt.cache_points) if cache else ():
        block = prompt.text[start:end]
        if block.strip() and size + _size(block) >= MIN_BYTES:  # the vendors refuse a blank block
            blocks.append(block)
            size, start = size + _size(block), end
    rest = prompt.text[start:]
    if blocks and not rest.strip():
        blocks[-1] += rest
        rest = ""
    # The first prefix is the one that most cases share, and the last ones are what the next turn extends.
    latest = max_points - 1 - caches_system(prompt)
    marked = [Piece(block, cached=n == 0 or n >= len(blocks) - latest) for n, block in enumerate(blocks)]
    ending = [Piece(rest)] if rest or not blocks else []
    return [*marked, *map(Piece, prompt.images), *ending]


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
