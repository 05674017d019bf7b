"""A language model as the judge."""

from remand.judges.llm.judge import LLMJudge

__all__ = ["LLMJudge"]
