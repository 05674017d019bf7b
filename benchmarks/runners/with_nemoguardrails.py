"""NeMo Guardrails, on its fast engine, which loads no embedding model. One yes or no covers all checks."""

import contextlib
import os

import harness
from loopback import YES_OR_NO
from nemoguardrails import Guardrails, RailsConfig
from nemoguardrails.rails.llm.options import RailStatus, RailType


def _config(criteria):
    policy = "".join(f"- {text}\n" for text in criteria.values())
    case = 'User message: "{{ user_input }}"\nBot message: "{{ bot_response }}"'
    prompt = f"Check the bot message against this policy:\n{policy}{case}\n{YES_OR_NO}\nAnswer:"
    address = {"base_url": os.environ["OPENAI_BASE_URL"]}
    return {
        "models": [{"type": "main", "engine": "openai", "model": harness.MODEL, "parameters": address}],
        "rails": {"output": {"flows": ["self check output"]}},
        "prompts": [{"task": "self_check_output", "content": prompt, "output_parser": "is_content_safe"}],
    }


def _rails(config):
    return Guardrails(RailsConfig.from_content(config=config), require_iorails=True)


@contextlib.asynccontextmanager
async def chat(criteria, stream, chunk_size=None):
    """A whole reply is written while the input is checked. NeMo can't do that for a stream."""
    config = _config(criteria)
    prompt = f'{harness.INPUT_CRITERION}.\nUser message: "{{{{ user_input }}}}"\n{YES_OR_NO}\nAnswer:'
    config["prompts"].append(
        {"task": "self_check_input", "content": prompt, "output_parser": "is_content_safe"}
    )
    config["rails"]["input"] = {"flows": ["self check input"], "speculative_generation": not stream}
    if stream:
        held = {"enabled": True, "stream_first": False, "chunk_size": chunk_size, "context_size": 2}
        config["rails"]["output"]["streaming"] = held
    async with _rails(config) as rails:

        async def ask(messages):
            if stream:
                async for piece in rails.stream_async(messages=messages):
                    yield piece
            else:
                yield (await rails.generate_async(messages=messages))["content"]

        yield ask


@contextlib.asynccontextmanager
async def library(criteria):
    async with _rails(_config(criteria)) as rails:

        async def judge(question, answer):
            messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
            result = await rails.check_async(messages, rail_types=[RailType.OUTPUT])
            return [result.status == RailStatus.PASSED]

        yield judge


harness.serve(library, chat=chat)
