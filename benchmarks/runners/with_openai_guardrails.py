"""OpenAI's guardrails. Its input stage runs beside the model, and one prompt covers all criteria."""

import contextlib

import harness
from guardrails import GuardrailsAsyncOpenAI


def _stage(details):
    settings = {"model": harness.MODEL, "confidence_threshold": 0.7, "system_prompt_details": details}
    return {"version": 1, "guardrails": [{"name": "Custom Prompt Check", "config": settings}]}


@contextlib.asynccontextmanager
async def chat(criteria, stream):
    stages = {"input": _stage(harness.INPUT_CRITERION), "output": _stage("\n".join(criteria.values()))}
    yield harness.through_openai(GuardrailsAsyncOpenAI(config={"version": 1, **stages}), stream)


harness.serve(None, chat=chat)
