"""What `remand mcp` adds with rules alone: `python benchmarks/mcp_proxy.py`.

The server is a few lines that answer at once, so that only the proxy is measured. Each figure is given
in the proxy's CPU time too, which other work on the machine changes least. Needs Linux.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from environments import machine, table
from rules import SHOP_REPLY

CALLS, STARTS = 1000, 7
SERVER = f"""
import json, sys
result = {{"content": [{{"type": "text", "text": {SHOP_REPLY!r}}}]}}
for line in sys.stdin:
    print(json.dumps({{"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": result}}), flush=True)
"""
SDK_ALONE = "import sys, mcp; sys.stdin.readline(); print('{}', flush=True); sys.stdin.read()"
ON_CALLS = "checks: [no_secrets, no_pii, {forbid: rm -rf}, {require: {that: args.amount <= 100}}]"
ON_BOTH = ON_CALLS.replace("no_secrets", "{no_secrets: {on: [tools, context]}}").replace(
    "no_pii", "{no_pii: {on: [tools, context]}}"
)


def start(command):
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def ask(process, number, method="tools/call"):
    """The seconds until the answer."""
    params = {"name": "refund", "arguments": {"order": f"A{number}", "amount": 20, "why": "It was bruised."}}
    started = time.perf_counter()
    process.stdin.write(
        json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}) + "\n"
    )
    process.stdin.flush()
    answer = process.stdout.readline()
    assert answer and "rror" not in answer, answer
    return time.perf_counter() - started


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def per_call(command):
    """The median milliseconds of a call, and the mean milliseconds of CPU."""
    with start(command) as process:
        for number in range(50):
            ask(process, number)
        before = cpu_seconds(process)
        times = [ask(process, number) for number in range(50, 50 + CALLS)]
        return 1000 * statistics.median(times), 1000 * (cpu_seconds(process) - before) / CALLS


def to_start(command):
    """The least seconds, and seconds of CPU, until the handshake is answered."""

    def once():
        started = time.perf_counter()
        with start(command) as process:
            ask(process, 1, "initialize")
            return time.perf_counter() - started, cpu_seconds(process)

    return tuple(map(min, zip(*(once() for _ in range(STARTS)), strict=True)))


def main():
    print(machine())
    server = [sys.executable, "-c", SERVER]
    with tempfile.TemporaryDirectory() as folder:

        def proxy(name, policy, *options):
            path = Path(folder, f"{name}.yaml")
            path.write_text(policy)
            return [sys.executable, "-m", "remand", "mcp", "--policy", path, *options, "--", *server]

        proxies = {
            "four rules on calls": proxy("calls", ON_CALLS),
            "two of them on results too": proxy("both", ON_BOTH),
            "and a SQLite log": proxy("both", ON_BOTH, "--db", f"sqlite:///{folder}/log.db"),
        }
        for title, measure, baseline in (
            ("Milliseconds for a call", per_call, {"no proxy": server}),
            ("Seconds to start", to_start, {"the SDK's import alone": [sys.executable, "-c", SDK_ALONE]}),
        ):
            rows = [
                (name, *(f"{each:.2f}" for each in measure(run)))
                for name, run in (baseline | proxies).items()
            ]
            table(title, ("", "by the clock", "CPU"), *rows)


if __name__ == "__main__":
    main()
