"""The country widget as a LangGraph graph. One check, on the last node, finds a false fact.

    python examples/country_widget_langgraph.py --plant headlines    # embedded models; or --plant weather

Needs remand[local,langchain].
"""

import asyncio
import logging
import sys
from typing import TypedDict

from country_widget_parts import FORECASTS, NEWS, Writer, card, option_parser
from langgraph.graph import END, START, StateGraph

from remand import Chain, Grounded, RemandError, Rewind
from remand.integrations.langgraph import guard_graph

options = option_parser(__doc__).parse_args()
logging.basicConfig(format="  %(message)s")
writer = Writer(options)


class State(TypedDict):
    country: str
    forecast: str
    news: str
    weather: str
    headlines: str
    widget: str


def fetch(state: State) -> dict:
    return {"forecast": FORECASTS[state["country"]], "news": NEWS[state["country"]]}


async def weather(state: State) -> dict:
    print("writing the weather")
    return {"weather": await writer.summarise("weather", state["forecast"])}


async def headlines(state: State) -> dict:
    print("writing the headlines")
    return {"headlines": await writer.summarise("headlines", state["news"])}


def widget(state: State) -> dict:
    return {"widget": card(state["country"], state["weather"], state["headlines"])}


builder = StateGraph(State)
for node in (fetch, weather, headlines, widget):
    builder.add_node(node)
builder.add_edge(START, "fetch")
builder.add_edge("fetch", "weather")
builder.add_edge("fetch", "headlines")
builder.add_edge(["weather", "headlines"], "widget")
builder.add_edge("widget", END)

chain = Chain(writer.judge, timeout=120, record=options.record, name="country_widget_langgraph")
settings = {
    "weather": {"pure": True},
    "headlines": {"pure": True},
    "widget": {"checks": [Grounded()], "on_fail": [Rewind(2)], "pure": True},
}
app = guard_graph(builder, chain, settings).compile()

try:
    writer.model.warm()
    print(f"\n{asyncio.run(app.ainvoke({'country': options.country}))['widget']}")
except RemandError as error:
    sys.exit(f"No widget: {error}")
