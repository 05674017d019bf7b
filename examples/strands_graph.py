"""Finding the agent in a Strands graph that made a false claim.

Needs remand[bedrock,strands] and AWS credentials.
"""

from strands import Agent
from strands.multiagent import GraphBuilder

from remand import Chain

MODEL = "us.amazon.nova-lite-v1:0"
ARTICLE = "France opened a new night train line. French bakers held their yearly bread festival."
TASKS = {"summary": "Sum up the article in one sentence.", "widget": "Put the summary in one HTML <p>."}

builder = GraphBuilder()
for name, task in TASKS.items():
    builder.add_node(Agent(model=MODEL, system_prompt=task, callback_handler=None), name)
builder.add_edge("summary", "widget")
builder.set_max_node_executions(len(TASKS))
result = builder.build()(ARTICLE)

steps = [(node.node_id, result.results[node.node_id].result) for node in result.execution_order]
found = Chain(judge=f"bedrock:{MODEL}").blame([("article", ARTICLE), *steps])
print(f"The fault began in {found.step}: {found.reason}" if found.step else steps[-1][1])
