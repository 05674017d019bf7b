"""What NoPII and NoSecrets flag in real code: `python benchmarks/rules_code.py [FOLDER...]`.

It samples this environment's packages, which the rules were worked on, or else those in each FOLDER that
this environment lacks. Each hit is printed with its line, since only a reader can tell whether it has a
cause, as an author's address has.
"""

import argparse
import logging
import random
import sysconfig
from pathlib import Path

from remand import Guard, NoPII, NoSecrets

INSTALLED = Path(sysconfig.get_path("purelib"))
SUFFIXES = (".py", ".pyi", ".pyx", ".js", ".ts", ".c", ".cpp", ".h", ".hpp", ".sh")
MAX_BYTES = 256_000  # a coding agent reads no larger file whole
MAX_PER_PACKAGE = 400  # so that a few huge packages don't make up the sample


def packages(folders):
    own = {path.name: path for path in INSTALLED.iterdir()}
    others = {path.name: path for folder in folders for path in folder.iterdir() if path.name not in own}
    return [path for _, path in sorted((others if folders else own).items())]


def sample(folders, size):
    chosen, order = [], random.Random(0)
    for package in packages(folders):
        files = [path for path in sorted(package.rglob("*")) if path.suffix in SUFFIXES]
        files = [path for path in files if path.is_file() and 0 < path.stat().st_size <= MAX_BYTES]
        chosen += order.sample(files, min(len(files), MAX_PER_PACKAGE))
    return order.sample(chosen, min(len(chosen), size))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--files", type=int, default=6000)
    arguments = parser.parse_args()
    logging.disable()
    rules = Guard([NoPII(), NoSecrets()]).checks
    files, flagged = sample(arguments.folders, arguments.files), 0
    for path in files:
        text = path.read_text(errors="replace")
        hits = {kind: span for rule in rules for span, kind, _ in rule.matches(text)}
        flagged += bool(hits)
        for kind, (start, end) in hits.items():
            shown = f"{text[max(0, start - 40) : start]}«{text[start:end][:60]}»{text[end : end + 15]}"
            print(kind, "/".join(path.parts[-3:]), repr(shown), sep="\t", flush=True)
    print(f"{flagged:,} of {len(files):,} files are flagged, with or without cause")


if __name__ == "__main__":
    main()
