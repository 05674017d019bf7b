"""OpenAI's `responses/compact`, which shortens a conversation. Its reply takes the place of the history."""

from __future__ import annotations

from remand.apis.base import Block
from remand.apis.block_kinds import RESPONSES_CALLS
from remand.apis.content import read_call
from remand.apis.conversation import read_messages
from remand.apis.json_tools import Json
from remand.apis.openai_responses import Responses, read_item


class Compaction(Responses):
    """The reply keeps some of the request's items. Only what the model has added to them is judged."""

    def __init__(self, request: Json) -> None:
        earlier = read_messages(self.messages(request))
        self._calls = {(call.id, call.text) for message in earlier for call in message.tool_calls}
        self._said = {message.text for message in earlier if message.role == "assistant"}

    def blocks(self, reply: Json) -> list[Block]:
        blocks: list[Block] = []
        for item in reply["output"]:
            if self._is_kept(item):
                # A retry would put the objection into the compacted history, so none is made.
                blocks.append(Block(item, evidence=(), has_side_effects=True))
            else:
                blocks += read_item(item)
        return blocks

    def _is_kept(self, item: Json) -> bool:
        if item["type"] in RESPONSES_CALLS:
            call = read_call(item)
            return (call.id, call.text) in self._calls
        if item.get("role") == "assistant":
            return all(message.text in self._said for message in read_messages([item]))
        return "role" in item or item["type"] == "compaction"
