"""A LangGraph graph whose model is guarded, so that no rejected answer or call enters its state.

Needs remand[openai,langchain], langchain-openai and OPENAI_API_KEY.
"""

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from remand import Fallback, Grounded, Guard, NoCompetitors, OnTopic, Retry
from remand.integrations.langchain import guarded_model

guard = Guard(
    [OnTopic("our fruit and its prices"), Grounded(), NoCompetitors(["Acme"])],
    judge="openai:gpt-6-luna",
    on_fail=[Retry(2), Fallback("Sorry, I can only help with our fruit.")],
)


def price(fruit: str) -> str:
    """The price of a fruit."""
    return {"figs": "$2 a pound", "plums": "$3 a pound"}.get(fruit.lower(), "not sold here")


model = guarded_model(guard, ChatOpenAI(model="gpt-6-luna").bind_tools([price]))


def answer(state: MessagesState) -> dict:
    return {"messages": model.invoke([("system", "You work in a fruit shop."), *state["messages"]])}


graph = StateGraph(MessagesState)
graph.add_node("answer", answer)
graph.add_node("tools", ToolNode([price]))
graph.add_edge(START, "answer")
graph.add_conditional_edges("answer", tools_condition)
graph.add_edge("tools", "answer")
print(graph.compile().invoke({"messages": [("user", "What do figs cost?")]})["messages"][-1].text)
