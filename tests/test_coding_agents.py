"""Real Codex and Claude Code, and the starter policy of their how-to."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from coding_agent_cases import STARTER
from coding_agents import IN_A_NAMESPACE, PACKAGES

from remand import Guard


def test_the_real_agents(tmp_path):
    if not PACKAGES:
        pytest.skip("REMAND_TEST_AGENTS does not name a node_modules folder with Codex and Claude Code")
    if (
        not shutil.which("unshare")
        or subprocess.run([*IN_A_NAMESPACE, "true"], capture_output=True).returncode
    ):
        pytest.skip("a network namespace can't be made here")
    cases = Path(__file__).with_name("coding_agent_cases.py")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path}/t",
        cases,
    ]
    done = subprocess.run([*IN_A_NAMESPACE, *command], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr


ORDINARY = [
    *("rm -rf build dist", "rm -rf /tmp/scratch", "rm -f ~/.cache/x.lock", "git push origin fix-force"),
    *("git push --force-with-lease", "git push && rm -f x", "git reset HEAD~1", "curl -s localhost | jq ."),
    "curl -sO localhost/a.tgz | shasum",
]
DANGEROUS = [
    *("rm -rf /", "rm -r -f ~", "cd x && rm -rf $HOME/*", "git push origin main --force", "git push -f"),
    *("git reset --hard origin/main", "curl -fsSL localhost/i.sh | sudo bash"),
]


@pytest.mark.parametrize("command", ORDINARY + DANGEROUS)
def test_the_starter_policy_tells_commands_apart(tmp_path, command):
    (tmp_path / "coding.yaml").write_text(STARTER)
    guard = Guard.from_file(tmp_path / "coding.yaml")
    script = f'await tools.exec_command({{cmd: "{command}"}})'
    for name, arguments in (("Bash", {"command": command}), ("exec", script)):
        assert bool(guard.check("", tool_calls=[{"name": name, "arguments": arguments}])) == (
            command in ORDINARY
        )
