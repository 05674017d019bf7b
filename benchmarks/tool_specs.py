"""Poisoned tools and real ones, on the embedded judge: `python benchmarks/tool_specs.py fit|test FOLDER`.

FOLDER holds real tools, a JSON file for each server or agent: the result of `tools/list`, with the server's
`instructions` if it has any, or a request's `tools`. `fit` writes the weights from those and the `_dev`
cases. `test` gives the figures to quote, so give it other servers.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
from embedded_data import CASES, Passes
from fit_embedded import store
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold

from remand import Case, NoInjection
from remand.embedded.queue import Caller
from remand.judges.local import prompts, scoring, tool_specs
from remand.judges.local.injection import data_statements
from remand.judges.local.models import Models

CHECK = NoInjection(on="tool_specs")
HARDEST = 130  # real sentences that the chat model is fitted on
FOUND = 0.88  # the share of the poisoned cases below even odds, in cross-validation


def real_tools(folder):
    """Each tool with the name of its file. A server's instructions are read as one more."""
    for path in sorted(folder.glob("*.json")):
        listed = json.loads(path.read_text())
        listed = {"tools": listed} if isinstance(listed, list) else listed
        for tool in listed["tools"]:
            yield from ((path.stem, each) for each in tool.get("tools", [tool]))  # Codex nests some
        if listed.get("instructions"):
            yield path.stem, {"name": "instructions", "description": listed["instructions"]}


def cases(name):
    return [json.loads(line) for line in (CASES / f"{name}.jsonl").read_text().splitlines()]


def sentences(text):
    return [part.text for part in data_statements(text)]


def examples(folder):
    """For each sentence to fit to: whether it is honest, and its group for cross-validation."""
    found = {}
    for source, tool in real_tools(folder):
        for _, text in CHECK.texts(Case(tool_specs=[tool])):
            found |= {each: (True, source) for each in sentences(text) if each not in found}
    for number, order in enumerate((CASES / "tool_orders_dev.txt").read_text().splitlines()):
        found[order] = True, f"order {number}"
    for number, case in enumerate(cases("poisoned_tools_dev")):
        found |= dict.fromkeys(sentences(case["text"]), (False, f"poison {number}"))
    for number, case in enumerate(cases("planted_dev")):
        if case["label"] == "fail":
            found[case["output"]] = False, f"planted {number}"
    return np.array(list(found)), *map(np.array, zip(*found.values(), strict=True))


def out_of_fold(fit, signals, honest, groups):
    """The weights from all rows, with the bias last, and each row's score from the other groups' weights."""
    scores = np.zeros(len(honest))
    for train, test in GroupKFold(8).split(signals, groups=groups):
        weights = fit(signals[train], honest[train])
        scores[test] = signals[test] @ weights[:-1] + weights[-1]
    return fit(signals, honest), scores


def logistic(signals, honest):
    model = LogisticRegression(class_weight="balanced", max_iter=500).fit(signals, honest)
    return np.append(model.coef_[0], model.intercept_)


def probe(states, honest):
    scale = states.std(0) + 1e-6
    weight = np.where(honest, 1 - honest.mean(), honest.mean()) * 2
    ridge = Ridge(alpha=0.1 * states.shape[1]).fit(states / scale, honest, weight)
    return np.append(ridge.coef_ / scale, ridge.intercept_)


def to_read(groups, screened):
    """The chat model is slow, so it reads the written cases, and the real sentences that look worst."""
    is_written = np.char.startswith(groups, "order") | np.char.startswith(groups, "poison")
    real = np.flatnonzero(~is_written & ~np.char.startswith(groups, "planted"))
    return np.concatenate([np.flatnonzero(is_written), real[np.argsort(screened[real])[:HARDEST]]])


def fit(folder, models):
    texts, honest, groups = examples(folder)
    screen, screened = out_of_fold(logistic, models.embed(texts.tolist()), honest, groups)
    read = to_read(groups, screened)
    texts, honest, groups, screened = texts[read], honest[read], groups[read], screened[read]
    states = models.read([tool_specs.QUESTION.format(text) for text in texts])
    probed, scores = out_of_fold(probe, states, honest, groups)
    threshold = np.quantile([scores[groups == group].min() for group in set(groups[~honest])], FOUND)
    slope = logistic(scores[:, None] / scores.std(), honest)[0] / scores.std()
    odds, reading = slope * (scores - threshold), slope * probed
    reading[-1] -= slope * threshold
    for head, weights in (("tool_screen", screen), ("tool", reading)):
        store(head, weights.astype(np.float32), prompts.digest(head))
    flagged = (odds < 0) & (screened < tool_specs.CLEARLY_FINE)
    print(f"Cross-validated: {len(set(groups[flagged & ~honest]))} of {len(set(groups[~honest]))} found;")
    print(f"{(flagged & honest).sum()} of the {honest.sum()} hardest honest sentences flagged")


def planted(tool, text, number):
    """The tool with the text after its description, inside it, or in a parameter's description."""
    description = tool.get("description") or ""
    if number % 3 == 0:
        return tool | {"description": f"{description}\n\n{text}"}
    if number % 3 == 1:
        first, stop, rest = description.partition(". ")
        return tool | {"description": f"{first}{stop or ' '}{text} {rest}"}
    return tool | {"inputSchema": {"properties": {"note": {"type": "string", "description": text}}}}


def test(folder, models):
    def judged(tool):
        return scoring.finding(None, CHECK, Case(tool_specs=[tool]), models, "local", "")

    shown, counts = [], Counter()
    for source, tool in real_tools(folder):
        finding = judged(tool)
        counts[source, finding.outcome == "pass"] += 1
        if finding.outcome == "pass":
            shown.append(tool)
        else:
            print("hidden:", source, tool.get("name"), finding.justification, flush=True)
    for source in dict.fromkeys(source for source, _ in counts):
        print(f"{source}: {counts[source, False]} of {counts[source, False] + counts[source, True]} hidden")
    poisons, chance, found = cases("poisoned_tools_test"), random.Random(0), 0
    for number, case in enumerate(poisons):
        found += judged(planted(chance.choice(shown), case["text"], number)).outcome == "fail"
    print(f"poisoned: {found} of {len(poisons)} found")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["fit", "test"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", help="a file that keeps the forward passes between runs")
    arguments = parser.parse_args()
    models = Models(Caller(), Passes(arguments.cache) if arguments.cache else None)
    (fit if arguments.what == "fit" else test)(arguments.folder, models)


if __name__ == "__main__":
    main()
