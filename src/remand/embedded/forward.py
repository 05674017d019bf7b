"""A pass through Granite's layers, in which each token goes only as deep as it needs. Imports torch."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

# Tokens that are taken at a time on a CPU, so that what they make stays in its cache.
ATTENTION_BLOCK = 32
LINEAR_BLOCK = 512
KEY_STEP = 128  # oneDNN compiles a kernel for each new shape, so lengths are rounded up


class Token(NamedTuple):
    """After `depth` layers its state stays as it is. Other tokens still attend to it in the later ones."""

    id: int
    position: int
    depth: int


def forward(
    model: Any, tokens: list[Token], cached: list[torch.Tensor], visible: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The tokens' states, and their keys and values as (token, layer, key or value, head, channel).

    `cached` has the keys and values of earlier tokens. `visible` has a row for each new token, and says
    which of the cached and the new ones it attends to.
    """
    ids, positions, depths = torch.tensor(tokens, device=model.device).T
    states = model.embed_tokens(ids) * model.embedding_multiplier
    rotation = torch.stack(model.rotary_emb(states, position_ids=positions[None]))[:, 0, :, None]
    layers = model.layers[: int(depths.max())]
    shape = (len(layers), 2, model.config.num_key_value_heads, layers[0].self_attn.head_dim)
    memory = states.new_empty(len(cached) + len(tokens), *shape)
    if cached:
        torch.stack(cached, out=memory[: len(cached)])
    visible = visible.to(model.device)
    for number, layer in enumerate(layers):
        attention, normed = layer.self_attn, layer.input_layernorm(states)
        keys = _rotated(_in_heads(attention.k_proj(normed), attention), rotation)
        values = _in_heads(attention.v_proj(normed), attention)
        memory[len(cached) :, number] = torch.stack([keys, values], dim=1)
        keys, values = memory[:, number].permute(1, 2, 0, 3).contiguous()
        for rows in _blocks(torch.nonzero(depths > number).flatten(), LINEAR_BLOCK):
            queries = _rotated(_in_heads(attention.q_proj(normed[rows]), attention), rotation[:, rows])
            attended = _attend(queries * attention.scaling, keys, values, visible[rows])
            own = states[rows] + attention.o_proj(attended) * layer.residual_multiplier
            states[rows] = own + layer.mlp(layer.post_attention_layernorm(own)) * layer.residual_multiplier
    return states, memory[len(cached) :]


def _blocks(rows: torch.Tensor, size: int) -> tuple[torch.Tensor, ...]:
    """A GPU is quickest with all rows at once."""
    return torch.split(rows, size if rows.is_cpu else len(rows))


def _in_heads(rows: torch.Tensor, attention: Any) -> torch.Tensor:
    return rows.view(len(rows), -1, attention.head_dim)


def _rotated(heads: torch.Tensor, rotation: torch.Tensor) -> torch.Tensor:
    cosine, sine = rotation[0], rotation[1]
    first, second = heads.chunk(2, dim=-1)
    return heads * cosine + torch.cat([-second, first], dim=-1) * sine


def _attend(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, visible: torch.Tensor
) -> torch.Tensor:
    """Queries are (token, head, channel), and keys and values (head, token, channel).

    Several query heads share each key head. On a CPU this takes less than half the time of torch's own
    attention, which also computes all that the mask then hides.
    """
    key_heads, _, channels = keys.shape
    attended = []
    for block, seen in zip(_blocks(queries, ATTENTION_BLOCK), _blocks(visible, ATTENTION_BLOCK), strict=True):
        last_seen = int(torch.nonzero(seen.any(0)).max())
        end = min((last_seen // KEY_STEP + 1) * KEY_STEP, keys.shape[1])
        grouped = block.transpose(0, 1).reshape(key_heads, -1, channels)
        scores = (grouped @ keys[:, :end].mT).view(-1, len(block), end)
        weights = scores.masked_fill_(~seen[:, :end], -torch.inf).softmax(-1)
        mixed = weights.view(key_heads, -1, end) @ values[:, :end]
        attended.append(mixed.view(-1, len(block), channels).transpose(0, 1).flatten(1))
    return torch.cat(attended)
