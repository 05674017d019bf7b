"""A chat model that runs in this process."""

from __future__ import annotations

from remand.budget import Budget
from remand.embedded.queue import BATCH, Caller
from remand.embedded.tokens import chat_tokens, token_limit
from remand.embedded.weights import CHAT, Weights, load_chat
from remand.errors import ConfigError, JudgeError, require
from remand.providers.base import Completion, Prompt
from remand.providers.token_cap import ROOM_TO_REASON
from remand.verdict import Usage


class LocalModel:
    """`model` is a hub id or a folder."""

    def __init__(self, model: str | None = None) -> None:
        require("local", "torch", "transformers")
        self.name = f"local:{model}" if model else "local"
        self._model = model or CHAT

    def warm(self) -> None:
        load_chat(self._model)

    async def complete(self, prompt: Prompt, budget: Budget) -> Completion:
        if prompt.images:
            raise JudgeError("unsupported", f"{self.name} can't see images.")
        caller = Caller()
        reply, usage = await caller.wait(lambda: self._answer(prompt, caller, budget))
        budget.spend(usage)
        return reply

    def _answer(self, prompt: Prompt, caller: Caller, budget: Budget) -> tuple[Completion, Usage]:
        try:
            weights = load_chat(self._model)
        except ConfigError as error:
            raise JudgeError("config", str(error)) from error
        answer: tuple[Completion, Usage] = caller.map(
            lambda _: [self._generate(weights, prompt, caller, budget)], [None], [BATCH]
        )[0]
        return answer

    def _generate(
        self, weights: Weights, prompt: Prompt, caller: Caller, budget: Budget
    ) -> tuple[Completion, Usage]:
        import torch

        tokenizer, network = weights.tokenizer, weights.network
        asked = chat_tokens(weights, prompt.text, prompt.system)
        room = min(prompt.max_tokens or ROOM_TO_REASON, token_limit(weights) - len(asked))
        if room < 1:
            raise JudgeError("unsupported", f"{len(asked):,} tokens are more than {self.name} can read.")
        tokens = torch.tensor([asked], device=network.device)
        with torch.inference_mode():
            written = network.generate(
                tokens,
                attention_mask=torch.ones_like(tokens),
                max_new_tokens=room,
                stopping_criteria=[lambda *_, **__: caller.left or not budget.remaining],
                pad_token_id=tokenizer.pad_token_id or tokenizer.eos_token_id,
                do_sample=bool(prompt.temperature),
                **({"temperature": prompt.temperature} if prompt.temperature else {}),
            )[0, 1 if network.config.is_encoder_decoder else len(asked) :]
        if not budget.remaining:
            raise JudgeError("outage", f"{self.name} timed out.")
        whole = tokenizer.decode(written, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        text = whole.rpartition("</think>")[2].strip()
        return Completion(text, "length" if len(written) == room else "end"), Usage(
            1, len(asked), len(written)
        )
