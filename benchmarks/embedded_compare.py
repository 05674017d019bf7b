"""Running a benchmark script on this checkout and on another, and printing their figures side by side."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def add_against_option(parser):
    parser.add_argument(
        "--against", type=Path, help="the folder of another checkout, to measure beside this one"
    )
    parser.add_argument("--checkout", type=Path, help="set by --against, for the process that measures one")


def record(name, figure):
    """Print a figure in the form that `compare` collects."""
    print(f"= {json.dumps([name, figure])}", flush=True)


def compare(other):
    """Run this script once more for each checkout. It uses only what both have."""
    columns = []
    for checkout in (other.resolve(), ROOT):
        command = [sys.executable, *sys.argv, "--checkout", str(checkout)]
        environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
        figures = {}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                print(f"{checkout.name}: {line}", end="", flush=True)
                figures.update([json.loads(line[2:])] if line.startswith("= ") else [])
        if process.returncode:
            raise SystemExit(f"the run in {checkout} failed")
        columns.append(figures)
    before, after = columns
    print(f"\n| work | {other.name} | this checkout |\n|---|---|---|")
    for name, figure in after.items():
        print(f"| {name} | {before.get(name, '')} | {figure} |")
