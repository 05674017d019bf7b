"""One choice of a reply: what the judge reads of it, and what the caller gets."""

from __future__ import annotations

import json
import logging
import operator
from collections.abc import Collection, Sequence
from dataclasses import replace

from remand.apis.base import ApiFormat, Block, Json
from remand.apis.conversation import REPLY_PARTS
from remand.apis.errors import parsing
from remand.apis.fields import DETAIL_KEYS, is_label
from remand.apis.json_tools import map_texts, pick, readable_texts
from remand.case import Case
from remand.checks.base import Check, RuleCheck
from remand.clients.request import Request
from remand.clients.side_text import SideTextRules
from remand.flow.flow import Flow
from remand.messages import Aside, ToolCall
from remand.values import as_text

logger = logging.getLogger("remand")


class Reply:
    def __init__(self, request: Request, body: Json, *, is_retry: bool = False) -> None:
        self.request = request
        self.api = request.api
        self.body = body
        self.is_retry = is_retry
        with parsing("reply"):
            self.blocks = [self._mark_answer(block) for block in self.api.blocks(body)]
            evidence = [item for block in self.blocks for item in block.evidence or ()]
            self.case = request.evidence.with_context(evidence or None).replace(
                output="\n".join([*self._texts, *self._answers]),
                tool_calls=[block.call for block in self.blocks if block.call],
            )

    def _mark_answer(self, block: Block) -> Block:
        is_answer = block.call is not None and block.call.name in self.request.answer_tools
        return replace(block, is_answer=True) if is_answer else block

    @property
    def _texts(self) -> list[str]:
        return [block.text for block in self.blocks if block.text is not None]

    @property
    def _answers(self) -> list[str]:
        """The structured answers. They are judged as the output, after its text, and as calls too."""
        return [block.call.arguments_text for block in self.blocks if block.is_answer and block.call]

    def enter(self, flow: Flow) -> Case:
        """Tell the flow what it must know of this reply, and give the case to judge."""
        if any(block.has_side_effects for block in self.blocks):
            flow.scope.note_effects()
        rules = SideTextRules.of_reply(flow)
        # Callers show text blocks apart or run together, and a rule must find nothing either way.
        if len(self._texts) > 1:
            together = "\n".join(["".join(self._texts), *self._answers])
            if rules.passes(self.case.text) and not rules.passes(together):
                self.case = self.case.replace(output=together)
        if asides := self.asides_for_the_judge(flow.checks):
            # What a rule finds there is masked or withheld, and so does not fail the reply.
            masked = rules.mask([aside.text for aside in asides])
            asides = [aside._replace(text=masked.get(aside.text, aside.text)) for aside in asides]
            self.case = self.case.with_asides([*self.case.asides, *asides])
        return self.case

    def asides_for_the_judge(self, checks: Sequence[Check]) -> list[Aside]:
        """The prose in fields that we don't know, and the reasoning that must go out beside a call."""
        paid = [check for check in checks if not isinstance(check, RuleCheck)]
        if not paid:
            return []
        reasoning = readable_texts([block.raw for block in self.blocks if block.is_reasoning])
        results = [block.raw for block in self.blocks if block.evidence is not None and block.text is None]
        known = set(readable_texts(results))
        unknown = self._side_texts(self.body, self.blocks, skipping=DETAIL_KEYS)
        asides = [
            Aside(REPLY_PARTS, "unknown", text)
            for text in unknown
            if text not in known and not is_label(text)
        ]
        if reasoning and any(block.call for block in self.blocks):
            asides.append(Aside(REPLY_PARTS, "reasoning", "\n".join(reasoning)))
        return [aside for aside in asides if any(check.part_with(aside) for check in paid)]

    @property
    def calls(self) -> list[ToolCall]:
        """Those that would run a tool, which a structured answer does not."""
        return [block.call for block in self.blocks if block.call and not block.is_answer]

    def as_quoted(self) -> str:
        """The reply as text, for the request that asks the model to do better."""
        lines = [self.case.text, *(f"(a tool call, not run: {call.text})" for call in self.calls)]
        return "\n".join(lines).strip() or "(nothing)"

    def outcome(self, flow: Flow, released: str = "") -> Json:
        """The reply after the flow's ending. `released` is the text that a stream has already sent."""
        if flow.result.ending == "fallback":
            return self.filtered(flow, as_text(flow.result.output), released, has_fallback=True)
        rules = SideTextRules.of_reply(flow)
        output = flow.result.attempts[-1].output  # as it passed, with any placeholders still in it
        is_redacted = output != self.case.text
        blocks = self._redacted_blocks(output) if is_redacted else self.blocks
        assert blocks is not None  # the flow has taken this redaction
        dropped = self._reasoning_to_drop(blocks, rules, is_redacted)
        kept = [block for block in blocks if not any(block is each for each in dropped)]
        restored = [self._restored(block, flow) for block in kept]
        if is_redacted or any(map(operator.is_not, restored, kept)):
            # Citations and log probabilities point into a text that has changed, so they are left out.
            body = self.api.rebuild(self.body, restored)
        else:
            body = self.api.for_caller(self.body, self.request.given)
            body = self.api.without_reasoning(body, dropped) if dropped else body
        return self._with_side_text_masked(body, restored, rules)

    def _restored(self, block: Block, flow: Flow) -> Block:
        """The block with real values in place of its placeholders. Reasoning can't be edited."""
        if block.call:
            call = flow.masking.placeholders.restored_call(block.call)
            return self._with_arguments(block, block.call, call.arguments_text) or block
        if block.text is None or (text := flow.restore(block.text)) == block.text:
            return block
        return self.api.text_block(text, block)

    def filtered(self, flow: Flow, text: str, released: str, *, has_fallback: bool) -> Json:
        blocks = (
            blocks_up_to_text(self.api, self.blocks, flow.restore(released) + text)
            if released
            else [self.api.text_block(text)]
        )
        body = self._with_side_text_masked(
            self.api.rebuild(self.body, blocks), blocks, SideTextRules.of_reply(flow)
        )
        return self.api.mark_filtered(body, has_fallback=has_fallback)

    def with_redacted_answers(self, redacted: Case) -> Case | None:
        blocks = self._redacted_blocks(redacted.text)
        if blocks is None:
            return None
        return redacted.replace(tool_calls=[block.call for block in blocks if block.call])

    def _redacted_blocks(self, output: str) -> list[Block] | None:
        """The blocks that make up this masked output, its text as one. None if an answer was broken by it."""
        lines = output.split("\n")
        text_lines = len(lines) - sum(answer.count("\n") + 1 for answer in self._answers)
        if text_lines < 0:
            return None
        text, answer_lines = "\n".join(lines[:text_lines]), lines[text_lines:]
        blocks: list[Block] = []
        for block in self.blocks:
            if block.is_answer and block.call:
                length = block.call.arguments_text.count("\n") + 1
                answer = self._with_arguments(block, block.call, "\n".join(answer_lines[:length]))
                del answer_lines[:length]
                if answer is None:
                    return None
                blocks.append(answer)
            elif block.text is None:
                blocks.append(block)
            elif all(earlier.text is None for earlier in blocks):
                blocks.append(self.api.text_block(text, block))
        return blocks

    def _with_arguments(self, block: Block, call: ToolCall, text: str) -> Block | None:
        if text == call.arguments_text:
            return block
        try:
            arguments = text if isinstance(call.arguments, str) else json.loads(text)
        except ValueError:
            return None
        raw = self.api.with_arguments(block, arguments)
        return replace(block, raw=raw, call=ToolCall(call.name, arguments, call.id))

    def _reasoning_to_drop(
        self, blocks: Sequence[Block], rules: SideTextRules, is_redacted: bool
    ) -> list[Block]:
        """Reasoning can't be masked, because vendors refuse it once it is edited."""
        reasoning = [block for block in blocks if block.is_reasoning]
        readable = [block for block in reasoning if block.is_readable]
        calls = [block.call for block in blocks if block.call]
        needed_back: list[Block] = []
        if self.is_retry and any(block.is_signed for block in reasoning):
            dropped = reasoning  # its signature covers the rejected turn, which the caller never had
        elif not readable or (not is_redacted and rules.allow_reasoning(readable, beside_call=bool(calls))):
            dropped = []
        elif calls:
            dropped = needed_back = [block for block in reasoning if block.is_readable or block.is_signed]
        else:
            dropped = readable
        if calls:
            self.request.reasoning.keep(needed_back, calls[0])
        if dropped:
            logger.info("the reasoning in a reply was left out")
        return dropped

    def _with_side_text_masked(self, body: Json, blocks: Sequence[Block], rules: SideTextRules) -> Json:
        """Masks what the rules find in citations, traces, the vendor's tool results and unknown fields."""
        masked = rules.mask(self._side_texts(body, blocks, skipping=["ResponseMetadata"]))
        if not masked:
            return body
        logger.warning("%d texts beside a reply's answer, such as citations, were masked", len(masked))
        return dict(map_texts(body, lambda text: masked.get(text, text)))

    def _side_texts(self, body: Json, blocks: Sequence[Block], skipping: Collection[str]) -> list[str]:
        """The texts of a reply that are not its words, its calls, its reasoning or an echo of the request."""
        calls = [block.call for block in blocks if block.call]
        settled = {
            *(block.text for block in blocks),
            *readable_texts([block.raw for block in blocks if block.is_reasoning]),
            *readable_texts([[call.name, call.arguments] for call in calls]),
        }
        texts = [text for text in dict.fromkeys(readable_texts(body, skipping)) if text not in settled]
        echoes = set(readable_texts(pick(self.request.body, self.api.echoed_keys))) if texts else ()
        return [text for text in texts if text not in echoes and not _spells(text, calls)]


def _spells(text: str, calls: Sequence[ToolCall]) -> bool:
    """Whether this is the JSON of a call's arguments, however it is spaced."""
    return bool(calls) and ToolCall("", text).arguments_text in [call.arguments_text for call in calls]


def blocks_up_to_text(api: ApiFormat, blocks: Sequence[Block], text: str) -> list[Block]:
    """The blocks up to the first text block, which now holds this text."""
    first = next(index for index, block in enumerate(blocks) if block.text is not None)
    return [*blocks[:first], api.text_block(text, blocks[first])]
