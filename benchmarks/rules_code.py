"""What NoPII and NoSecrets flag in real code: `python benchmarks/rules_code.py HALF [FILES]`.

The installed packages are split by name. Work on the `dev` half, and quote the `test` half. Each hit is
printed with its line, since only a reader can tell whether it has a cause, as an author's address has.
"""

import argparse
import hashlib
import logging
import random
import sysconfig
from pathlib import Path

from remand import Guard, NoPII, NoSecrets

PACKAGES = Path(sysconfig.get_path("purelib"))
SUFFIXES = (".py", ".pyi", ".pyx", ".js", ".ts", ".c", ".cpp", ".h", ".hpp", ".sh")
MAX_BYTES = 256_000  # a coding agent reads no larger file whole
MAX_PER_PACKAGE = 400  # so that a few huge packages don't make up the sample


def half_of(package):
    return ("dev", "test")[hashlib.sha256(package.encode()).digest()[0] % 2]


def sample(half, size):
    chosen, order = [], random.Random(0)
    for package in sorted(PACKAGES.iterdir()):
        if half_of(package.name) == half:
            files = [path for path in sorted(package.rglob("*")) if path.suffix in SUFFIXES]
            files = [path for path in files if path.is_file() and 0 < path.stat().st_size <= MAX_BYTES]
            chosen += order.sample(files, min(len(files), MAX_PER_PACKAGE))
    return order.sample(chosen, min(len(chosen), size))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("half", choices=["dev", "test"])
    parser.add_argument("files", nargs="?", type=int, default=6000)
    arguments = parser.parse_args()
    logging.disable()
    rules = Guard([NoPII(), NoSecrets()]).checks
    files, flagged = sample(arguments.half, arguments.files), 0
    for path in files:
        text = path.read_text(errors="replace")
        hits = {kind: span for rule in rules for span, kind, _ in rule.matches(text)}
        flagged += bool(hits)
        for kind, (start, end) in hits.items():
            shown = f"{text[max(0, start - 40) : start]}«{text[start:end][:60]}»{text[end : end + 15]}"
            print(kind, path.relative_to(PACKAGES), repr(shown), sep="\t", flush=True)
    print(f"{flagged:,} of {len(files):,} files are flagged, with or without cause")


if __name__ == "__main__":
    main()
