"""A LangChain agent whose answers and tool calls are guarded.

Needs remand[openai,langchain], langchain-openai and OPENAI_API_KEY.
"""

from langchain.agents import create_agent

from remand import Fallback, Grounded, Guard, NoCompetitors, OnTopic, Retry
from remand.integrations.langchain import GuardMiddleware

guard = Guard(
    [OnTopic("our fruit and its prices"), Grounded(), NoCompetitors(["Acme"])],
    judge="openai:gpt-6-luna",
    on_fail=[Retry(2), Fallback("Sorry, I can only help with our fruit.")],
)


def price(fruit: str) -> str:
    """The price of a fruit."""
    return {"figs": "$2 a pound", "plums": "$3 a pound"}.get(fruit.lower(), "not sold here")


agent = create_agent(
    "openai:gpt-6-luna",
    tools=[price],
    system_prompt="You work in a fruit shop.",
    middleware=[GuardMiddleware(guard)],
)
print(agent.invoke({"messages": [("user", "What do figs cost?")]})["messages"][-1].text)
