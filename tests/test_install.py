"""A wheel in a clean environment outside the checkout: the core, and each extra alone."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from loopback import JUDGES

ROOT = Path(__file__).parents[1]
RULES = ["--policy", "rules.yaml"]
LOGGED = "import remand; g = remand.Guard([remand.NoPII()], record={!r}); g.check('a')"
SERVED = """
import json, os, subprocess, sys, urllib.request
command = [sys.executable, "-m", "remand", "serve", "--port", "0", "--json", "--policy", "rules.yaml"]
os.environ["REMAND_TOKEN"] = "t" * 32
with subprocess.Popen(command, stdout=subprocess.PIPE) as gateway:
    try:
        url = json.loads(gateway.stdout.readline())["url"]
        headers = {"Authorization": "Bearer " + "t" * 32, "Content-Type": "application/json"}
        check = urllib.request.Request(url + "/v1/check", b'{"output": "Try Acme."}', headers)
        assert json.load(urllib.request.urlopen(check))["outcome"] == "fail"
        assert json.load(urllib.request.urlopen(urllib.request.Request(url + "/openapi.json", None, headers)))
    finally:
        gateway.terminate()
"""
REQUIRED = """
import remand
guard = remand.Guard(remand.Require("args.amount <= 100"))
assert guard.check("", tool_calls=[{"name": "refund", "arguments": {"amount": 900}}]).outcome == "fail"
"""
MCP_IMPORTED = """
import importlib, pkgutil, remand.mcp
for module in pkgutil.iter_modules(remand.mcp.__path__, "remand.mcp."):
    importlib.import_module(module.name)
"""
CORE = [["init"], ["check", "Figs.", *RULES], ["batch", "rows.jsonl", "-o", "out.csv", *RULES]]

# What each extra is for. A list is a command of remand's, and a text is Python.
JOBS = {
    **{vendor: [["check", "Figs.", "-c", "Polite", "--judge", judge]] for vendor, judge in JUDGES.items()},
    "data": [
        ["batch", "rows.jsonl", "-o", "rows.xlsx", *RULES],
        ["batch", "rows.xlsx", "-o", "rows.parquet", "--prefix", "new_", *RULES],
        ["eval", "rows.parquet", "--report", "report.html", *RULES],
    ],
    "learn": [
        ["learn", "rows.jsonl", "-c", "It is about fruit", "--max-error", "0.1", "--out", "shop"],
        ["check", "We sell figs at stall 7.", "-c", "It is about fruit", "--judge", "apprentice:shop"],
    ],
    "log": [LOGGED.format("sqlite:///log.db"), ["prune", "--db", "sqlite:///log.db", "--older-than", "1d"]],
    "postgres": ["import psycopg; from remand.records.log import VerdictLog"],
    "server": [SERVED],
    "cel": [REQUIRED],
    "mcp": [["mcp", "--help"], MCP_IMPORTED],
    "ray": [["batch", "rows.jsonl", "-o", "rows.csv", "--ray", "local", *RULES]],
    "strands": ["import remand.integrations.strands"],
    "langchain": ["import remand.integrations.langchain"],
    "pydantic-ai": ["import remand.integrations.pydantic_ai"],
}


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def install(tmp_path):
    """Installs a requirement, with any options of uv's, and gives a function that runs a job with it."""
    (tmp_path / "rules.yaml").write_text("checks: [no_pii, no_secrets, no_competitors: Acme]")
    texts = {"pass": "We sell figs at stall {}.", "fail": "Acme won the match by {} goals."}
    rows = [{"output": text.format(n), "label": label} for n in range(150) for label, text in texts.items()]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    programs = tmp_path / "env" / "bin"

    def run(job):
        command = [programs / "python", "-c", job] if isinstance(job, str) else [programs / "remand", *job]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    def install(*requirement):
        uv("venv", "--allow-existing", "--python", sys.executable, programs.parent)
        uv("pip", "install", "--python", programs.parent, *requirement)
        return run

    return install


def test_the_core_runs_rules_and_names_the_extra_for_anything_else(install, wheel):
    run = install(wheel)
    assert [run(["check", text, *RULES]).returncode for text in ("Figs.", "Try Acme.")] == [0, 1]
    assert run(["init"]).returncode == run(["batch", "rows.jsonl", "-o", "out.csv", *RULES]).returncode == 0
    needs = {
        "local": ["demo"],
        "bedrock": JOBS["bedrock"][0],
        "data": JOBS["data"][0],
        "learn": JOBS["learn"][0],
        "server": ["serve", *RULES],
        "ray": JOBS["ray"][0],
    }
    for extra, job in needs.items():
        done = run(job)
        assert done.returncode == 2 and f"remand[{extra}]" in done.stderr, done.stderr


@pytest.mark.slow
def test_a_git_url_installs(install):
    assert install(f"git+{ROOT.as_uri()}")(["check", "Try Acme.", *RULES]).returncode == 1


@pytest.mark.slow
@pytest.mark.parametrize("extra", JOBS)
def test_an_extra_works_alone(install, wheel, server, extra):
    run = install(f"remand[{extra}] @ {wheel.as_uri()}")
    for job in JOBS[extra]:
        done = run(job)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("extra", [None, *JOBS])
def test_the_lowest_versions_that_we_allow_work(install, wheel, server, extra):
    lowest = ["--resolution", "lowest-direct", "--only-binary", ":all:"]
    install("-r", ROOT / "pyproject.toml", *lowest, *(["--extra", extra] if extra else []))
    run = install("--no-deps", wheel)
    for job in JOBS.get(extra, CORE):
        done = run(job)
        assert done.returncode == 0, done.stdout + done.stderr
