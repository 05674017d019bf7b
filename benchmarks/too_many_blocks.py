"""Follows docs/how-to/too-many-blocks.md on real replies, with the embedded judge and Chromium.

    python benchmarks/too_many_blocks.py payments [--replies 300] [--labels 120]

A pattern stands in for the owner who presses the keys; see lessons_data.py.
"""

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from lessons_data import OVER_STRICT, support_replies
from playwright.sync_api import expect, sync_playwright

LOG = "sqlite:///verdicts.db"
REMAND = [sys.executable, "-m", "remand"]


@contextlib.contextmanager
def gateway(folder):
    command = [*REMAND, "serve", "--policy", "shop.yaml", "--port", "0", "--json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


def send(url, reply):
    """The id of the reply's verdict."""
    body = json.dumps({key: reply[key] for key in ("input", "output", "context") if key in reply}).encode()
    request = urllib.request.Request(f"{url}/v1/check", body, {"content-type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)["id"]


def label(page, url, labels, count):
    """Press a key for up to `count` verdicts of the review queue."""
    stage = page.locator(".review:not([aria-busy=true])")
    for done in range(count):
        if done % 50 == 0:
            page.goto("about:blank")
            page.goto(f"{url}/#/review")
        verdict = stage.get_attribute("data-id")
        if not verdict:
            return
        page.keyboard.press("p" if labels[verdict] == "pass" else "f")
        expect(stage).not_to_have_attribute("data-id", verdict)


def run(folder, *arguments):
    print("\n$ remand", *arguments, flush=True)
    subprocess.run([*REMAND, *arguments], cwd=folder, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("criterion", choices=OVER_STRICT)
    parser.add_argument("--replies", type=int, default=300)
    parser.add_argument("--labels", type=int, default=120)
    options = parser.parse_args()
    replies = support_replies(options.criterion)[: options.replies]
    folder = tempfile.mkdtemp()
    policy = f"checks:\n  - {OVER_STRICT[options.criterion][0]}\nrecord: {LOG}\ntimeout: 300\n"
    Path(folder, "shop.yaml").write_text(policy)
    print(f"Working in {folder}", flush=True)

    with gateway(folder) as url, sync_playwright() as driver:
        labels = {send(url, reply): reply["label"] for reply in replies}
        quiet = ["--disable-background-networking", "--disable-component-update"]
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page()
        label(page, url, labels, options.labels)
        run(folder, "calibrate", LOG, "--policy", "shop.yaml", "-o", "taught.yaml", "--max-miss", "0.05")
        label(page, url, labels, len(replies))
    run(folder, "eval", LOG, "--policy", "shop.yaml", "--policy", "taught.yaml", "--report", "proof.html")


if __name__ == "__main__":
    main()
