import re
from pathlib import Path
from typing import get_args

from anthropic.types import Model
from openai.types import ChatModel

from remand.providers.retirements import shutdown_date

ROOT = Path(__file__).parents[1]
SHOWN_TO_USERS = [
    ROOT / "README.md",
    ROOT / "src/remand/cli/starter.yaml",
    *ROOT.glob("examples/*.*"),
    *ROOT.glob("docs/how-to/*.md"),
    *ROOT.glob("docs/reference/*.md"),
    ROOT / "docs/tutorial.md",
]


def test_the_examples_name_only_models_that_are_served():
    text = "\n".join(path.read_text() for path in SHOWN_TO_USERS)
    listed = {"openai": get_args(ChatModel), "anthropic": get_args(get_args(Model)[0])}
    patterns = {"openai": r"\bgpt-\d[\w.-]*\w", "anthropic": r"(?<![.\w])claude-[a-z]+-\d[\d-]*"}
    for vendor, pattern in patterns.items():
        named = set(re.findall(pattern, text))
        assert named and named <= set(listed[vendor])
        assert [model for model in named if shutdown_date(f"{vendor}:{model}")] == []


def test_doctor_warns_of_a_model_that_will_be_shut_down(server, remand):
    retiring = remand("doctor", "--judge", "openai:gpt-4o-mini")
    assert retiring.returncode == 0 and "shutdown for 2027-01-14" in retiring.stdout
    assert "shutdown" not in remand("doctor", "--judge", "openai:gpt-6-luna").stdout
