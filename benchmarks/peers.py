"""remand beside autoevals, openevals, pydantic-evals, NeMo Guardrails and openai-guardrails, with one judge.

    python benchmarks/peers.py [cpu] [tokens] [burst] [sync] [faults] [added] [--repeats N] [--at-once N]
    OPENAI_BASE_URL=http://127.0.0.1:8081/v1 python benchmarks/peers.py wait --model NAME

The first form measures the libraries' own cost, against a stand-in judge. The second uses a real model.
Each library runs in an environment of its own, which the first run builds. Prints Markdown tables.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import median

import environments
import loopback
from environments import ROOT, table

SDK = "openai[aiohttp]==3.77.0"  # its faster transport
PACKAGES = {
    "remand": ("--editable", f"{ROOT}[bedrock,openai,anthropic]"),
    "aiohttp": ("aiohttp",),
    "autoevals": ("autoevals==0.4.1", SDK),
    "openevals": ("openevals==0.2.2", "langsmith==0.18.5", SDK),
    "pydantic_evals": ("pydantic-evals==2.85.0", "pydantic-ai-slim[openai]==2.85.0", SDK),
    "nemoguardrails": ("nemoguardrails==0.24.1",),
    "openai_guardrails": ("openai-guardrails==0.3.6",),
}
SWITCHED_OFF = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "NEMO_GUARDRAILS_NO_USAGE_STATS": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "HF_HUB_OFFLINE": "1",
}
TOKENIZER = "openai-community/gpt2"


@dataclass(eq=False)
class Way:
    """One way to use a library."""

    name: str
    runner: str
    gives: str  # at four checks
    options: dict = field(default_factory=dict)


REASONS = "a reason for each"
SCORES = "a score for each, and a reason for a failure"
OURS = [
    Way("remand, OpenAI", "remand", SCORES, {"vendor": "openai"}),
    Way("remand, Bedrock", "remand", SCORES, {"vendor": "bedrock"}),
]
SEPARATE = [
    Way("autoevals", "autoevals", REASONS),
    Way("openevals", "openevals", REASONS),
    Way("pydantic-evals", "pydantic_evals", REASONS),
]
NEMO = Way("NeMo Guardrails", "nemoguardrails", "one yes or no")
TOGETHER = [
    Way("openevals, own schema", "openevals", REASONS, {"together": True}),
    Way("pydantic-evals, questions", "pydantic_evals", "a yes or no for each", {"together": True}),
    NEMO,
]
PEERS = SEPARATE + TOGETHER
FLOOR = Way("bare aiohttp (the floor)", "aiohttp", "")


class Bench:
    """The judge, and a process for each runner."""

    def __init__(self, judge, stack, repeats, at_once, model):
        self.judge = judge
        self.repeats = repeats
        self.at_once = at_once
        self.model = model
        self._stack = stack
        self._processes = {}

    def ask(self, way, job, checks=1, **settings):
        if way.runner not in self._processes:
            self._processes[way.runner] = self._stack.enter_context(self._start(way.runner))
        process = self._processes[way.runner]
        request = {"job": job, "checks": checks, "options": way.options, **settings}
        print(json.dumps(request), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline() or sys.exit(f"{way.name} failed in {job}"))

    def _start(self, runner):
        folder = ROOT / "benchmarks"
        command = [environments.build(runner, *PACKAGES[runner]), folder / "runners" / f"with_{runner}.py"]
        env = {**environments.clean(self.judge), **SWITCHED_OFF, "PYTHONPATH": str(folder)}
        if self.model:
            env["BENCHMARK_MODEL"] = self.model
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)


def wait(bench):
    """Each library in the way that is quickest for it. The first reply fills the server's cache."""
    bench.judge.set(upstream=os.environ["OPENAI_BASE_URL"])
    rows = []
    for way in [OURS[0], *TOGETHER, SEPARATE[0]]:
        rows.append([way.name, way.gives, *_timed_cells(bench, way)])
        print(*rows[-1], sep=", ", file=sys.stderr)  # the table is minutes away
    bench.judge.set(upstream=None)
    head = ["", "gives", "seconds", "tokens read", "tokens written", "passed"]
    table(f"The wait for a verdict on a good reply, with four criteria, on {bench.model}", head, *rows)


def _timed_cells(bench, way):
    runs = []
    for number in range(bench.repeats + 1):
        bench.judge.set()
        run = bench.ask(way, "timed", 4, number=number)
        if "error" in run:
            return ["", "", "", f"raises `{run['error']}`"]
        runs.append({**bench.judge.counts(), **run})
    runs = runs[1:]
    seconds, read, written = (
        median(run[key] for run in runs) for key in ("wall", "input_tokens", "output_tokens")
    )
    return [
        f"{seconds:.1f}",
        f"{read:.0f}",
        f"{written:.0f}",
        f"{sum(run['passed'] for run in runs)} of {len(runs)}",
    ]


def added(bench):
    """The whole wait that a guard adds, with one check on the input and four on the reply."""
    latency, streamed, whole = 0.5, {"stream": True}, {"stream": False}
    ways = [
        Way("no guard, streamed", "remand", "no", streamed | {"guarded": False}),
        Way("remand, streamed", "remand", "yes", streamed),
        Way("remand, whole", "remand", "yes", whole),
        Way("NeMo Guardrails, streamed by 12 tokens", "nemoguardrails", "yes", streamed | {"chunk_size": 12}),
        Way("NeMo Guardrails, streamed by 30 tokens", "nemoguardrails", "yes", streamed | {"chunk_size": 30}),
        Way("NeMo Guardrails, whole", "nemoguardrails", "yes", whole),
        Way("openai-guardrails, streamed", "openai_guardrails", "no", streamed),
        Way("openai-guardrails, whole", "openai_guardrails", "yes", whole),
    ]
    runs = defaultdict(list)
    for _ in range(bench.repeats + 1):  # the first round only warms up
        for way in ways:
            bench.judge.set(latency=latency, fault=None, pace=0.04, reply=loopback.FIVE_SENTENCES)
            runs[way].append(bench.ask(way, "heard", 4) | {"calls": bench.judge.counts()["requests"]})
    bench.judge.set(pace=None, reply=loopback.REPLY)

    def middle(way, key):
        return median(run[key] for run in runs[way][1:])

    def cells(way):
        waits = [(middle(way, key) - middle(ways[0], key)) / latency for key in ("first", "last")]
        return [way.name, *(f"{wait:.1f}" for wait in waits), f"{middle(way, 'calls'):.0f}", way.gives]

    head = ["", "to the first sentence", "to the last", "judge calls", "judged before it is shown"]
    table(
        "Judge latencies of 500 ms added to a streamed reply of five sentences", head, *map(cells, ways[1:])
    )


def cpu(bench):
    ways, samples, requests = [*OURS, *PEERS, FLOOR], defaultdict(list), {}
    counts = defaultdict(lambda: 32)
    for repeat in range(bench.repeats + 1):
        for checks in (1, 4):
            for way in ways:
                count = counts[way, checks]
                bench.judge.set(latency=0, fault=None)
                each = (
                    bench.ask(way, "load", checks, count=count, at_once=bench.at_once, warm=32)["cpu"] / count
                )
                requests[way, checks] = bench.judge.counts()["requests"] / (count + 32)
                if repeat:
                    samples[way, checks].append(each * 1000)
                else:  # the first round sizes the others to 0.4 CPU-seconds
                    counts[way, checks] = max(32, int(0.4 / each))
    ms = {key: median(values) for key, values in samples.items()}

    def cells(way, checks):
        low, high = min(samples[way, checks]), max(samples[way, checks])
        return f"{ms[way, checks]:.2f} ({low:.2f}-{high:.2f})", f"{1000 / ms[way, checks]:,.0f}"

    table(
        f"Client CPU for one judgment, with {bench.at_once} in flight",
        ["", "1 check, ms", "per CPU-second", "4 checks, ms", "per CPU-second", "requests for 4"],
        *([way.name, *cells(way, 1), *cells(way, 4), f"{requests[way, 4]:.2g}"] for way in ways),
    )


def tokens(bench):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(TOKENIZER, "tokenizer.json"))

    def count(texts):
        return sum(len(tokenizer.encode(text)) for text in texts) / 10

    counted = {}
    for way in OURS + PEERS:
        bench.judge.set(latency=0, fault=None, keep=True)
        bench.ask(way, "load", 4, count=10, at_once=1, warm=0)
        bodies = bench.judge.bodies()
        messages = count(text for body in bodies for text in _messages(body))
        schemas = count(json.dumps(shape, separators=(",", ":")) for b in bodies for shape in _shapes(b))
        counted[way] = messages, schemas, messages + schemas
    bench.judge.set(keep=False)
    table(
        "Prompt tokens for four checks",
        ["", "gives", "messages", "schema or tools", "together"],
        *([way.name, way.gives, *(f"{n:,.0f}" for n in counts)] for way, counts in counted.items()),
    )


def _messages(body):
    yield from (block["text"] for block in body.get("system", ()))
    for message in body["messages"]:
        content = message["content"]
        yield from [content] if isinstance(content, str) else (block["text"] for block in content)


def _shapes(body):
    """Each schema or tool, without the vendor's wrapping."""
    if "response_format" in body:
        yield body["response_format"]["json_schema"]
    yield from (tool["function"] for tool in body.get("tools", ()))
    yield from (tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", ()))


def burst(bench):
    runs, rows = defaultdict(list), []
    for _ in range(bench.repeats):
        for way in [*OURS, FLOOR]:
            bench.judge.set(latency=0.5, fault=None)
            run = bench.ask(way, "load", 4, count=1000, at_once=1000, warm=1)
            runs[way].append((run["wall"], run["cpu"], bench.judge.counts()["most_at_once"]))
    for way, figures in runs.items():
        wall, spent, most = map(median, zip(*figures, strict=True))
        rows.append([way.name, f"{wall:.2f}", f"{spent:.2f}", f"{most:,.0f}"])
    table(
        "1,000 calls at once, with a judge that takes 500 ms",
        ["", "seconds", "client CPU-seconds", "most in flight"],
        *rows,
    )


def sync(bench):
    rows, count = [], 300
    for way in OURS:
        bench.judge.set(latency=0, fault=None)
        pairs = [
            (bench.ask(way, "load", count=count, at_once=1, warm=1), bench.ask(way, "sync", count=count))
            for _ in range(bench.repeats)
        ]
        both = [median(pair[n]["wall"] for pair in pairs) * 1000 / count for n in (0, 1)]
        more = [median(b[clock] - a[clock] for a, b in pairs) * 1000 / count for clock in ("wall", "cpu")]
        bench.judge.set()
        bench.ask(way, "forks", count=100, children=4)
        assert bench.judge.counts()["requests"] == 601
        bench.judge.set(latency=0.5)
        threaded = bench.ask(way, "threads", count=200, at_once=200)
        figures = [f"{ms:.2f}" for ms in both] + [f"{ms:+.2f}" for ms in more]
        rows.append([way.name, *figures, f"{threaded:.2f} s", "all 600 right"])
    head = ["", "`acheck`, ms", "`check`, ms", "more, wall", "more, CPU"]
    table("The sync call", [*head, "200 threads, 500 ms judge", "a parent and 4 forks"], *rows)


def faults(bench):
    ways, rows = [*OURS, *SEPARATE, NEMO], []
    bench.judge.set(latency=0, fault=None)
    assert all(bench.ask(way, "one") == "**passes**" for way in ways)
    ways.remove(OURS[1])
    for fault in loopback.FAULTS:
        bench.judge.set(fault=fault)
        if fault == "hang":  # all wait at once, so their requests can't be told apart
            with ThreadPoolExecutor(len(ways)) as pool:
                rows.append([fault, *pool.map(lambda way: bench.ask(way, "one"), ways)])
            continue
        rows.append([fault])
        for way in ways:
            bench.judge.set()
            rows[-1].append(f"{bench.ask(way, 'one')}, {bench.judge.counts()['requests']}")
        assert rows[-1][1].startswith(bench.ask(OURS[1], "one")), "remand's two vendors differ"
    assert all(row[1].startswith("undecided") for row in rows), rows
    table("Judge faults: what the caller gets, and the requests made", ["", *(w.name for w in ways)], *rows)


def main():
    parts = {part.__name__: part for part in (cpu, tokens, burst, sync, faults, added)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="the parts to run; all by default")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--at-once", type=int, default=32, help="the judgments in flight in `cpu`")
    parser.add_argument("--model", help="the real model for `wait`, served at OPENAI_BASE_URL")
    args = parser.parse_args()
    if args.model:
        parts = {"wait": wait}
        if "OPENAI_BASE_URL" not in os.environ:
            parser.error("set OPENAI_BASE_URL to the server of that model")
    elif "wait" in args.parts:
        parser.error("`wait` needs --model")
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no part is named {unknown.pop()}; there are {', '.join(parts)}")
    print(environments.machine())
    with loopback.judge() as judge, contextlib.ExitStack() as stack:
        bench = Bench(judge, stack, args.repeats, args.at_once, args.model)
        for name in args.parts or parts:
            parts[name](bench)


if __name__ == "__main__":
    main()
