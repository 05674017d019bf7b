import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from loopback import Loopback

ROOT = Path(__file__).parents[1]

# No test may reach a real vendor, a metadata service or a usage report.
for name in [name for name in os.environ if name.startswith(("AWS_", "OPENAI_", "ANTHROPIC_", "REMAND_"))]:
    if not name.startswith("REMAND_TEST_"):
        del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ACCESS_KEY_ID="AKIDTESTING",
    AWS_SECRET_ACCESS_KEY="aws-testing-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    OPENAI_API_KEY="openai-testing-key",
    OPENAI_BASE_URL="http://127.0.0.1:9/v1",
    ANTHROPIC_API_KEY="anthropic-testing-key",
    ANTHROPIC_BASE_URL="http://127.0.0.1:9",
    HF_HUB_DISABLE_TELEMETRY="1",
    ORT_DISABLE_TELEMETRY="1",
    RAY_USAGE_STATS_ENABLED="0",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_TELEMETRY="False",
    DO_NOT_TRACK="1",
)

# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The SDKs and frameworks make many lasting objects, which the collector would scan again and again.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
def server(monkeypatch):
    """A loopback server that every vendor's variables point to. By default it scores everything 90."""
    loopback = Loopback()
    for name, value in loopback.env.items():
        monkeypatch.setenv(name, value)
    yield loopback
    loopback.close()


@pytest.fixture(scope="session")
def shared():
    """The folder of recordings and labelled data beside the checkout."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture
def remand(tmp_path):
    """Runs the command as a user would, in a temporary folder."""

    def run(*args, stdin="", timeout=120):
        command = [sys.executable, "-m", "remand", *map(str, args)]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, cwd=tmp_path, timeout=timeout
        )

    return run
