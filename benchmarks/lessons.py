"""How many errors `calibrate` removes on new rows, by thresholds alone and with lessons.

    python benchmarks/lessons.py [SET ...] [--labels 100] [--draws 5] [--judge local]

Each draw calibrates on some groups of a set, and measures on the rest. An error is 1 - balanced accuracy.
"""

import argparse
import logging
import random
import statistics
import tempfile
from pathlib import Path

from lessons_data import SETS

from remand import Guard
from remand.tuning import calibrate, evaluate


def split(rows, labels, seed):
    """Some whole groups with about this many rows, and the rows of the other groups."""
    groups = sorted({row["group"] for row in rows})
    random.Random(seed).shuffle(groups)
    labelled = []
    while len(labelled) < labels:
        group = groups.pop()
        labelled += [row for row in rows if row["group"] == group]
    return labelled, [row for row in rows if row["group"] in groups]


def errors(guard, labelled, new, cache):
    """On the new rows: as it is, with fitted thresholds, and with lessons. Last, whether one was kept."""
    limits = {"cache": cache, "concurrency": 1}
    fitted = calibrate(guard, labelled, lessons=False, **limits).guard
    taught = calibrate(guard, labelled, **limits).guard
    found = [1 - evaluate(each, new, **limits).balanced_accuracy for each in (guard, fitted, taught)]
    return (*found, taught.checker.lessons is not None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--labels", type=int, default=100)
    parser.add_argument("--rows", type=int, help="use only this many rows of each set")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--judge", default="local")
    options = parser.parse_args()
    logging.getLogger("remand").setLevel(logging.ERROR)

    print(f"{'':12}{'new rows':>9}{'as it is':>10}{'threshold':>11}{'lessons':>9}{'fall':>7}  kept")
    for name in options.sets:
        check, rows = SETS[name]()
        guard = Guard(check, options.judge, timeout=600)
        splits = [split(rows[: options.rows], options.labels, seed) for seed in range(options.draws)]
        with tempfile.TemporaryDirectory() as folder:
            draws = [errors(guard, *each, Path(folder, "scores")) for each in splits]
        before, fitted, taught, kept = map(statistics.mean, zip(*draws, strict=True))
        figures = f"{before:10.3f}{fitted:11.3f}{taught:9.3f}{1 - taught / before:7.0%}"
        print(f"{name:12}{len(splits[0][1]):9}{figures}  {kept:.0%}", flush=True)


if __name__ == "__main__":
    main()
