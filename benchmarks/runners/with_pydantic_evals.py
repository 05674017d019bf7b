"""pydantic-evals, by its judge functions, without the cost of a dataset and a report.

It makes a call for each check or, with `together`, asks for a yes or no to all of them in one.
"""

import contextlib

import harness
from openai import AsyncOpenAI, DefaultAioHttpClient
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_evals.evaluators.llm_as_a_judge import judge_input_output, judge_questions


@contextlib.asynccontextmanager
async def library(criteria, together=False):
    async with AsyncOpenAI(http_client=DefaultAioHttpClient()) as sdk:
        # It asks for its answer as a tool call, which a reasoning model refuses on this API.
        provider, settings = OpenAIProvider(openai_client=sdk), {"thinking": False}
        model = OpenAIChatModel(harness.MODEL, provider=provider, settings=settings)

        async def judge(question, answer):
            if together:
                answers = await judge_questions(answer, criteria, inputs=question, model=model)
                return [each.value for each in answers.values()]
            calls = [judge_input_output(question, answer, text, model) for text in criteria.values()]
            return [grade.pass_ for grade in await harness.side_by_side(calls)]

        yield judge


harness.serve(library)
