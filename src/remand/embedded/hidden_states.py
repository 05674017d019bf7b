"""The chat model's hidden state at the end of each prompt, with shared prefixes read once. Imports torch."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from cachetools import LRUCache

from remand.embedded.forward import Token, forward

CACHED_TOKENS = 6000  # at 40 kB each

# The attention keys and values of recent tokens, by a digest of the token and all that came before it.
# Only the model thread uses it.
_cache: LRUCache[bytes, torch.Tensor] = LRUCache(CACHED_TOKENS)


class Prompt(NamedTuple):
    """Its tokens, and the positions of those that are only background for the later ones."""

    tokens: Sequence[int]
    background: range = range(0)


def last_states(
    network: Any, prompts: Sequence[Prompt], depth: int, background_depth: int = 0
) -> torch.Tensor:
    """One row for each prompt, from a single pass through the first `depth` layers.

    The prompts form a tree that branches where they differ. Each token of the tree is read once, and
    attends only to its own ancestors, so the result is the same as if each prompt were read alone.
    """
    paths = [_digests(prompt, bytes([depth, background_depth])) for prompt in prompts]
    ends = {path[-1] for path in paths}
    cached: dict[bytes, torch.Tensor] = {}
    new: dict[bytes, Token] = {}
    for prompt, path in zip(prompts, paths, strict=True):
        for position, (token, digest) in enumerate(zip(prompt.tokens, path, strict=True)):
            if digest in ends:
                new[digest] = Token(token, position, depth)
            elif digest in _cache:
                cached[digest] = _cache.pop(digest)
            elif digest not in cached:
                # Nothing reads what the last layer makes of a token that ends no prompt.
                layers = background_depth if position in prompt.background else depth - 1
                new[digest] = Token(token, position, layers)
    columns = {digest: column for column, digest in enumerate([*cached, *new])}
    visible = torch.zeros(len(new), len(columns), dtype=torch.bool)
    for path in paths:
        ancestors = torch.tensor([columns[digest] for digest in path])
        is_new = ancestors >= len(cached)
        causal = torch.ones(len(path), len(path), dtype=torch.bool).tril()
        visible[ancestors[is_new, None] - len(cached), ancestors] = causal[is_new]

    states, keys_and_values = forward(network.model, list(new.values()), list(cached.values()), visible)
    _cache.update(cached)
    _cache.update((digest, own.clone()) for digest, own in zip(new, keys_and_values, strict=True))
    return torch.Tensor(network.model.norm(states[[columns[path[-1]] - len(cached) for path in paths]]))


def _digests(prompt: Prompt, depths: bytes) -> list[bytes]:
    """A token that was read to other depths has other keys and values, so the depths are in each digest."""
    digests = [depths]
    for position, token in enumerate(prompt.tokens):
        step = token.to_bytes(4) + bytes([position in prompt.background])
        digests.append(hashlib.blake2b(digests[-1] + step, digest_size=16).digest())
    return digests[1:]
