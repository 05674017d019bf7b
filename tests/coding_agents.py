"""Real Codex and Claude Code, set up as the how-to says. They start only on a loopback-only network."""

import json
import os
import re
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import wire

PACKAGES = os.environ.get("REMAND_TEST_AGENTS")  # a node_modules folder
TOKEN = "only-for-checking"
IN_A_NAMESPACE = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


class Model:
    """A loopback server's answer: these replies in order, with ids of their own and a chosen prompt size."""

    def __init__(self, *replies):
        self.replies, self.turn, self.tokens = list(replies), 0, 10

    def __call__(self, request):
        self.turn += 1
        reply = self.replies.pop(0)
        reply = reply if isinstance(reply, wire.Reply) else reply(request)
        events = wire.responses_events(reply) if "responses" in request.path else wire.messages_events(reply)
        text = re.sub(r'"((?:msg|resp|call|fc|rs)_\d)"', rf'"\1_{self.turn}"', json.dumps(list(events)))
        text = re.sub(r'("(?:input|total)_tokens"): \d+', rf"\1: {self.tokens}", text)
        if "/invoke" in request.path:
            return wire.event_stream(map(wire.invoke_chunk, json.loads(text)))
        return wire.sse(json.loads(text))


@dataclass
class Turn:
    """What a user of the agent sees of one run."""

    status: int
    events: list
    errors: str

    @property
    def answer(self):
        """The last thing that the agent said."""
        said = [event["result"] for event in self.events if event["type"] == "result"]
        items = [event["item"] for event in self.events if event["type"] == "item.completed"]
        said += [item["text"] for item in items if item["type"] == "agent_message"]
        assert said, (self.events, self.errors)
        return said[-1]


class Agent:
    """One agent, with an empty home folder and a project folder. `tags` go with its every request."""

    def __init__(self, folder, url, policy="default", tags=""):
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        self.url = url
        self.headers = {"x-remand-policy": policy, "x-remand-tags": tags}
        self.options, self.env = [], {}

    def _run(self, program, arguments, env):
        assert is_isolated(), "an agent runs only in a network namespace that has nothing but loopback"
        path = os.pathsep.join([str(Path(shutil.which("node")).parent), os.defpath])
        done = subprocess.run(
            [Path(PACKAGES, ".bin", program), *arguments],
            cwd=self.project,
            env={"HOME": str(self.home), "PATH": path, "DO_NOT_TRACK": "1", **env, **self.env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        events = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        return Turn(done.returncode, events, done.stderr)


class ClaudeCode(Agent):
    name = "claude"

    def shell(self, command):
        return "Bash", {"command": command}

    def read(self, name):
        return "Read", {"file_path": str(self.project / name)}

    def write(self, name, text):
        return "Write", {"file_path": str(self.project / name), "content": text}

    view = read

    def mcp(self, tool, arguments):
        return f"mcp__files__{tool}", arguments

    def add_mcp_server(self, command, env):
        server = {"command": command[0], "args": command[1:], "env": env}
        self.options += ["--mcp-config=" + json.dumps({"mcpServers": {"files": server}})]

    def run(self, task, resume=False):
        env = {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_AUTH_TOKEN": TOKEN,
            "ANTHROPIC_CUSTOM_HEADERS": "\n".join(f"{name}: {value}" for name, value in self.headers.items()),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        options = [
            "--output-format=stream-json",
            "--verbose",
            "--allowedTools=Bash,Read,Write,Edit,mcp__files",
        ]
        return self._run("claude", ["-p", task, *options, *self.options, *["--continue"] * resume], env)


class Codex(Agent):
    """Its model has one tool, which runs JavaScript that calls the others."""

    name = "codex"

    def shell(self, command):
        return self._script("exec_command", {"cmd": command, "login": False})

    def read(self, name):
        return self.shell(f"cat {name}")

    def write(self, name, text):
        lines = "".join(f"+{line}\n" for line in text.splitlines())
        return self._script("apply_patch", f"*** Begin Patch\n*** Add File: {name}\n{lines}*** End Patch")

    def mcp(self, tool, arguments):
        return self._script(f"mcp__files__{tool}", arguments)

    def view(self, name):
        return "exec", f'image((await tools.view_image({{path: "{name}"}})).image_url)'

    def _script(self, tool, arguments):
        return "exec", f"text(await tools.{tool}({json.dumps(arguments)}))"

    def add_mcp_server(self, command, env):
        settings = {"command": command[0], "args": command[1:], "required": True, "startup_timeout_sec": 60}
        settings |= {"default_tools_approval_mode": "approve"} | {f"env.{key}": env[key] for key in env}
        self.options += [f"--config=mcp_servers.files.{key}={json.dumps(settings[key])}" for key in settings]

    def run(self, task, resume=False):
        (self.home / ".codex").mkdir(exist_ok=True)
        headers = ", ".join(f'"{name}" = "{value}"' for name, value in self.headers.items())
        (self.home / ".codex" / "config.toml").write_text(CODEX_CONFIG.format(url=self.url, headers=headers))
        command = ["exec", "--json", "--skip-git-repo-check", *self.options, *["resume", "--last"] * resume]
        return self._run("codex", [*command, task], {"REMAND_CHECK_TOKEN": TOKEN})


CODEX_CONFIG = """
model_provider = "remand"
sandbox_mode = "workspace-write"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.exporter = "none"
otel.metrics_exporter = "none"

[model_providers.remand]
name = "remand"
base_url = "{url}/v1"
env_key = "REMAND_CHECK_TOKEN"
http_headers = {{ {headers} }}
"""
