"""A Pydantic AI agent whose answers and tool calls are guarded.

Needs remand[openai,pydantic-ai] and OPENAI_API_KEY.
"""

from pydantic_ai import Agent

from remand import Fallback, Grounded, Guard, NoCompetitors, OnTopic, Retry
from remand.integrations.pydantic_ai import GuardCapability

guard = Guard(
    [OnTopic("our fruit and its prices"), Grounded(), NoCompetitors(["Acme"])],
    judge="openai:gpt-6-luna",
    on_fail=[Retry(2), Fallback("Sorry, I can only help with our fruit.")],
)


def price(fruit: str) -> str:
    """The price of a fruit."""
    return {"figs": "$2 a pound", "plums": "$3 a pound"}.get(fruit.lower(), "not sold here")


agent = Agent(
    "openai-responses:gpt-6-luna",
    instructions="You work in a fruit shop.",
    tools=[price],
    capabilities=[GuardCapability(guard)],
)
print(agent.run_sync("What do figs cost?").output)
