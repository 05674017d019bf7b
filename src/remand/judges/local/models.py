"""What each embedded model tells about a text, from one forward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from remand.embedded.queue import Caller, run_while_idle
from remand.embedded.tokens import chat_tokens, token_limit
from remand.embedded.weights import CHAT, EMBEDDER, Weights, load
from remand.errors import JudgeError
from remand.runtime.recent import Recent
from remand.verdict import Usage

Array: TypeAlias = "np.ndarray[Any, Any]"
Item: TypeAlias = "str | tuple[str, str]"

REMEMBERED = 4096  # results; topics, tool results and a stream's sentences come up again and again
LAYERS = 24  # of the 40; on earlier ones, questions about criteria and topics get more wrong answers
# Whether a claim follows from evidence is settled sooner, and the evidence is only looked up in.
CLAIM_LAYERS = 20
EVIDENCE_LAYERS = 13
READ_AHEAD = 400  # characters in one pass, which a verdict that comes meanwhile must wait for
SYSTEM = "You are a careful judge. Answer Yes or No."


@dataclass(frozen=True)
class Pass:
    """One use of one model. `compute` gives a row for each item, and the number of tokens in each."""

    model: str
    compute: Callable[[Weights, list[Any]], tuple[Any, Any]]
    is_padded: bool = True  # a batch is as long as its longest item

    def __call__(self, items: list[Item]) -> list[Array]:
        """The rows, each with its number of tokens at the end."""
        import torch

        with torch.inference_mode():
            rows, lengths = self.compute(load(self.model), items)
            return [row.copy() for row in np.column_stack([rows.float().cpu(), lengths]).astype(np.float32)]


class Store(Protocol):
    """Where the rows of forward passes are kept."""

    def get(self, *key: str) -> Array | None: ...

    def put(self, *key: str, value: Array) -> None: ...


class Models:
    """One verdict's access to the models. Every method blocks, and gives a row for each item."""

    def __init__(self, caller: Caller, store: Store | None = None) -> None:
        self.caller = caller
        self._store = store or _recent
        self.usage = Usage()

    def embed(self, texts: Sequence[str]) -> Array:
        """Unit vectors that lie close for like meanings, across languages."""
        return self.run(Pass(EMBEDDER, _embeddings), texts)

    def read(self, prompts: Sequence[str]) -> Array:
        """The chat model's hidden state as it is about to answer each yes-or-no question."""
        return self.run(Pass(CHAT, _hidden_states, is_padded=False), prompts)

    def read_against(self, pairs: Sequence[tuple[str, str]]) -> Array:
        """As `read`, through fewer layers. Each pair is evidence and then a question about it."""
        return self.run(Pass(CHAT, _states_after_evidence, is_padded=False), pairs)

    def classify(self, model: str, items: Sequence[Item]) -> Array:
        """A classifier's logits."""
        return self.run(Pass(model, _logits), items)

    def ask(self, model: str, prompts: Sequence[str]) -> Array:
        """The log-odds that a chat model answers "yes" rather than "no"."""
        return self.run(Pass(model, _odds_of_yes), prompts)[:, 0]

    def run(self, forward: Pass, items: Sequence[Item]) -> Array:
        if not items:
            return np.empty((0, 1))
        known = {item: self._recall(forward, item) for item in items}
        new = [item for item, row in known.items() if row is None]
        texts = ["".join(item) for item in new]
        sizes = map(len, texts) if forward.is_padded else _sizes_after_shared_prefix(texts)
        computed = self.caller.map(forward, new, sizes, is_padded=forward.is_padded)
        for item, row in zip(new, computed, strict=True):
            known[item] = row
            self._remember(forward, item, row)
        rows = np.array([known[item] for item in items])
        if new and rows[:, -1].max() > token_limit(load(forward.model)):
            raise JudgeError("unsupported", "A part of the text is too long for this judge to read whole.")
        self.usage += Usage(input_tokens=int(rows[:, -1].sum()))
        return rows[:, :-1]

    def _recall(self, forward: Pass, item: Item) -> Array | None:
        return self._store.get(*_key(forward, item))

    def _remember(self, forward: Pass, item: Item, row: Array) -> None:
        if row[-1] <= token_limit(load(forward.model)):  # a text that was cut must be refused every time
            self._store.put(*_key(forward, item), value=row)


def read_ahead(evidence: str) -> None:
    """Put the evidence of a later `read_against` into the chat model's cache, if the model is idle."""
    ends = range(READ_AHEAD, len(evidence) + READ_AHEAD, READ_AHEAD)
    forward = Pass(CHAT, _states_after_evidence, is_padded=False)
    run_while_idle(forward, [(evidence[:end], "") for end in ends])


_recent: Recent[Array] = Recent(REMEMBERED)


def _key(forward: Pass, item: Item) -> tuple[str, ...]:
    return forward.model, forward.compute.__name__, *([item] if isinstance(item, str) else item)


def _sizes_after_shared_prefix(texts: list[str]) -> list[int]:
    pairs = zip(["", *texts], texts, strict=False)
    return [len(text) - _shared_length(before, text) for before, text in pairs]


def _shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """Of the prefix that both have."""
    differences = (place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _encode(weights: Weights, items: list[Item]) -> tuple[dict[str, Any], Any]:
    """A padded batch, cut to what the model can take, and each item's length before the cut."""
    batch = weights.tokenizer(
        items, padding=True, return_tensors="pt", split_special_tokens=True, verbose=False
    )
    limit, device = token_limit(weights), weights.network.device
    return {key: tokens[:, :limit].to(device) for key, tokens in batch.items()}, batch.attention_mask.sum(1)


def _embeddings(weights: Weights, texts: list[Item]) -> tuple[Any, Any]:
    batch, lengths = _encode(weights, texts)
    total = (weights.network(**batch).last_hidden_state.float() * batch["attention_mask"][..., None]).sum(1)
    return total / total.norm(dim=1, keepdim=True), lengths


def _logits(weights: Weights, items: list[Item]) -> tuple[Any, Any]:
    batch, lengths = _encode(weights, items)
    return weights.network(**batch).logits, lengths


def _hidden_states(weights: Weights, questions: list[str]) -> tuple[Any, Any]:
    from remand.embedded.hidden_states import Prompt, last_states

    asked = [chat_tokens(weights, question, SYSTEM) for question in questions]
    prompts = [Prompt(tokens[: token_limit(weights)]) for tokens in asked]
    return last_states(weights.network, prompts, LAYERS), [len(tokens) for tokens in asked]


def _states_after_evidence(weights: Weights, pairs: list[tuple[str, str]]) -> tuple[Any, Any]:
    from remand.embedded.hidden_states import Prompt, last_states

    prompts, lengths = [], []
    for evidence, question in pairs:
        tokens = chat_tokens(weights, evidence + question, SYSTEM)
        background = range(_end_of("", tokens, weights), _end_of(evidence, tokens, weights))
        prompts.append(Prompt(tokens[: token_limit(weights)], background))
        lengths.append(len(tokens))
    return last_states(weights.network, prompts, CLAIM_LAYERS, EVIDENCE_LAYERS), lengths


def _end_of(opening: str, tokens: list[int], weights: Weights) -> int:
    """How many of a prompt's tokens stand for the chat template's start and the prompt's opening words."""
    return _shared_length(chat_tokens(weights, opening, SYSTEM), tokens)


def _odds_of_yes(weights: Weights, prompts: list[str]) -> tuple[Any, Any]:
    import torch

    network = weights.network
    asked = [chat_tokens(weights, prompt) for prompt in prompts]
    rows = [torch.tensor(tokens[: token_limit(weights)], device=network.device) for tokens in asked]
    tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side="left")
    ones = [torch.ones_like(row) for row in rows]
    mask = torch.nn.utils.rnn.pad_sequence(ones, batch_first=True, padding_side="left")
    options: dict[str, Any]
    if network.config.is_encoder_decoder:
        options = {"decoder_input_ids": torch.full_like(mask[:, :1], network.config.decoder_start_token_id)}
    else:
        options = {"position_ids": (mask.cumsum(1) - 1).clamp(min=0), "logits_to_keep": 1}
    logits = network(input_ids=tokens, attention_mask=mask, use_cache=False, **options).logits[:, -1].float()

    def log_probability(*spellings: str) -> Any:
        first_tokens = [weights.tokenizer.encode(word, add_special_tokens=False)[0] for word in spellings]
        return logits[:, first_tokens].logsumexp(1)

    return log_probability("yes", "Yes") - log_probability("no", "No"), [len(tokens) for tokens in asked]
