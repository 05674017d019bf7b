"""From a text to an embedded model's tokens."""

from __future__ import annotations

from remand.embedded.weights import Weights

MAX_TOKENS = 8192  # of a prompt and its answer; more takes a CPU many minutes
RESERVED_POSITIONS = 2  # RoBERTa and its kin count positions from two


def token_limit(weights: Weights) -> int:
    """The most tokens that the model can read at once."""
    config = weights.network.config
    if getattr(config, "position_biased_input", True):  # DeBERTa has only relative positions, so no limit
        return int(
            min(MAX_TOKENS, getattr(config, "max_position_embeddings", MAX_TOKENS) - RESERVED_POSITIONS)
        )
    return MAX_TOKENS // 4


def chat_tokens(weights: Weights, text: str, system: str = "") -> list[int]:
    """One user turn in the model's own format. The model's control tokens in the texts stay text."""
    tokenizer = weights.tokenizer
    controls = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    text, system = (_defused(part, controls) for part in (text, system))
    if not tokenizer.chat_template:
        return list(tokenizer.encode(f"{system}\n\n{text}".strip(), verbose=False))
    turns = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": text}]
    page = tokenizer.apply_chat_template(
        turns, tokenize=False, add_generation_prompt=True, enable_thinking=False
    )
    return list(tokenizer.encode(page, add_special_tokens=False, verbose=False))


def _defused(text: str, controls: list[str]) -> str:
    for control in controls:
        text = text.replace(control, f"{control[0]} {control[1:]}")
    return text.encode(errors="replace").decode()  # a tokenizer refuses half a surrogate pair
