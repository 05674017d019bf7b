"""The chat model's hidden state at the end of each prompt, with shared prefixes read once. Imports torch."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from cachetools import LRUCache
from transformers import DynamicCache

CACHED_TOKENS = 6000  # at 48 kB each

# The attention keys and values of recent tokens, by a digest of the token and all that came before it.
# Only the model thread uses it.
_cache: LRUCache[bytes, torch.Tensor] = LRUCache(CACHED_TOKENS)


def last_states(network: Any, prompts: Sequence[Sequence[int]], depth: int) -> torch.Tensor:
    """One row for each prompt, from a single pass through the first `depth` layers, which must not vary.

    The prompts form a tree that branches where they differ. Each token of the tree is read once, and
    attends only to its own ancestors, so the result is the same as if each prompt were read alone.
    """
    paths = [_digests(prompt) for prompt in prompts]
    ends = {path[-1] for path in paths}
    cached: dict[bytes, torch.Tensor] = {}
    new: dict[bytes, tuple[int, int]] = {}  # each token with its position
    for prompt, path in zip(prompts, paths, strict=True):
        for position, (token, digest) in enumerate(zip(prompt, path, strict=True)):
            if digest in _cache and digest not in ends:
                cached[digest] = _cache.pop(digest)
            elif digest not in cached:
                new[digest] = token, position
    columns = {digest: column for column, digest in enumerate([*cached, *new])}
    visible = torch.zeros(len(new), len(columns), dtype=torch.bool)
    for path in paths:
        ancestors = torch.tensor([columns[digest] for digest in path])
        is_new = ancestors >= len(cached)
        causal = torch.ones(len(path), len(path), dtype=torch.bool).tril()
        visible[ancestors[is_new, None] - len(cached), ancestors] = causal[is_new]

    states, keys_and_values = _forward(
        network.model, list(new.values()), list(cached.values()), visible, depth
    )
    _cache.update(cached)
    _cache.update((digest, own.clone()) for digest, own in zip(new, keys_and_values, strict=True))
    return states[[columns[path[-1]] - len(cached) for path in paths]]


def _digests(tokens: Sequence[int]) -> list[bytes]:
    def extend(prefix: bytes, token: int) -> bytes:
        return hashlib.blake2b(prefix + token.to_bytes(4), digest_size=16).digest()

    return list(itertools.accumulate(tokens, extend, initial=b""))[1:]


def _forward(
    model: Any, new: list[tuple[int, int]], cached: list[torch.Tensor], visible: torch.Tensor, depth: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The new tokens' states, and their keys and values as (token, layer, key or value, head, channel)."""
    cache: Any = DynamicCache()
    if cached:
        for index, (keys, values) in enumerate(torch.stack(cached, dim=3)):
            cache.update(keys[None], values[None], index)
    tokens, positions = torch.tensor(new, device=model.device).T[:, None]
    states = model.embed_tokens(tokens) * model.embedding_multiplier
    options = {
        "attention_mask": visible[None, None].to(model.device),
        "position_embeddings": model.rotary_emb(states, position_ids=positions),
        "cache": cache,
    }
    for layer in model.layers[:depth]:
        states = layer(states, **options)
    layers = [torch.cat([layer.keys, layer.values])[:, :, len(cached) :] for layer in cache.layers]
    return model.norm(states[0]), torch.stack(layers).permute(3, 0, 1, 2, 4)
