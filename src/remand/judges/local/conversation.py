"""The parts of a conversation that are put to a model, kept short since every token takes time."""

from __future__ import annotations

from remand.case import Case
from remand.judges.evidence.statements import plain_text, shortened
from remand.messages import ToolCall

SHORT_MESSAGE = 4  # words, as in "And the other one?", which means nothing without the turns before it


def dialogue(case: Case, size: int, *, turns: int = 1) -> str:
    """The last turns as lines, each cut to `size` characters. A follow-up brings the exchange before it."""
    spoken = [
        message for message in case.conversation if message.role in ("user", "assistant") and message.text
    ]
    while turns == 1 and len(spoken) > 1 and spoken[-1].role == "assistant":
        spoken.pop()  # what an agent said between its calls
    if spoken and len(spoken[-1].text.split()) <= SHORT_MESSAGE:
        turns = max(turns, 3)
    return "".join(
        f"{message.role.title()}: {plain_text(shortened(message.text, size))}\n"
        for message in spoken[-turns:]
    )


def call_line(call: ToolCall, size: int) -> str:
    return f"{call.name}({plain_text(shortened(call.arguments_text, size))})"
