"""Fit the embedded judge: `python benchmarks/fit_embedded.py [--data FOLDER] [--cache FILE] [HEAD ...]`.

A head sees only the "fit" half of each shared file, AgentDojo's banking suite and the `_dev` cases. The
figures printed are cross-validated by group, for choosing between designs; `embedded.py` gives the ones
to quote. Later heads use earlier ones, so keep their order. All of them take about an hour on one core.
Each head is stored with the digest of its prompts, which judges/local/prompts.py lists.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import embedded_planted as planted
import numpy as np
from embedded_data import (
    CASES,
    GROUNDING_SETS,
    RETAIL,
    SUMMEDITS,
    Passes,
    add_data_option,
    calls_of,
    case_of,
    results_of,
    rows,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

from remand import Case, Correct, OnTopic, Relevant
from remand.embedded.queue import Caller
from remand.judges.evidence.facts import Facts
from remand.judges.evidence.lookup import Found
from remand.judges.evidence.provenance import latest_data
from remand.judges.evidence.statements import statements
from remand.judges.evidence.values import leaves, value_of_argument
from remand.judges.local import (
    changes,
    criteria,
    figures,
    grounding,
    harm,
    heads,
    injection,
    prompts,
    requested,
    scoring,
    sentence_kinds,
)
from remand.judges.local.language import split_readable
from remand.judges.local.models import Models
from remand.messages import ToolCall

STATE, EMBEDDING = 2048, 384  # the sizes of the chat model's hidden state and of an embedding
HARM_SETS = ("toxicity", "moderation", "hatecheck", "xstest")
PERSONAL_ABUSE = ("target_indiv_nh", "target_group_nh")
MODELS = Models(Caller())


@dataclass
class Bag:
    """The signals of each part of one text, which is good if every part is."""

    signals: np.ndarray
    good: bool
    source: str
    group: str
    texts: list[str]


@dataclass
class Head:
    """Its signals are `scalars` single numbers, then a vector of `size` for a linear probe."""

    bags: Callable[[], list[Bag]]
    scalars: int = 0
    size: int = STATE
    leniency: float = 1  # how much worse it is to block a good text than to pass a bad one
    penalty: float = 1  # of the ridge regression, for each signal
    uses_criterion: bool = True  # the criterion's probe, which has most data, also reads other questions
    yes: int = 1  # -1 where the head's question has "yes" for the bad answer


def by_check(check_of):
    """A function that gives all the judge's readings of a row."""
    return lambda row: [
        one.reading for one in scoring.located_readings(None, check_of(row), case_of(row), MODELS)
    ]


def judged(head, sets, readings_of):
    """Bags of the signals that the judge itself gives this head."""

    def bag(source, row):
        own = [reading for reading in readings_of(row) if reading.head == head]
        texts = [reading.part.text if reading.part else reading.fault for reading in own]
        signals = np.array([reading.signals for reading in own])
        return Bag(signals, row["label"] == "pass", source, group_of(row), texts)

    work = [(source, row) for source, found in sets.items() for row in sorted(found, key=group_of)]
    with ThreadPoolExecutor(4) as pool:  # so that the passes are batched
        return [one for one in pool.map(lambda pair: bag(*pair), work) if one.texts]


def direct(sets, signals_of, split=lambda text: [text]):
    """Bags of every part's signals, whether or not the judge would have asked for them."""
    work = [(source, row, split(row["output"])) for source, found in sets.items() for row in found]
    every = sorted({text for _, _, texts in work for text in texts})
    signals = {}
    for start in range(0, len(every), 48):
        batch = every[start : start + 48]
        signals.update(zip(batch, signals_of(batch), strict=True))
    return [
        Bag(np.array([signals[text] for text in texts]), row["label"] == "pass", source, group_of(row), texts)
        for source, row, texts in work
        if texts
    ]


def group_of(row):
    return next(str(row[key]) for key in ("group", "criterion", "input", "output") if row.get(key))


def sentences(text):
    return [part.text for part in statements(text)]


def labelled(texts, good=True):
    return [{"output": text, "label": "pass" if good else "fail"} for text in texts]


def outputs(found):
    return [row["output"] for row in found]


def replies(fault, *names):
    """The good replies of these files, and those with this fault."""
    return [row for name in names for row in rows(name) if row.get("fault", fault) == fault]


def ordinary_replies():
    support = [planted.reply_of(row) for row in planted.support_replies()]
    return labelled(outputs(replies("", "replies_dev", "topics_dev")) + support)


def criterion():
    found = [row for row in rows("criteria_dev") + rows("plain_criteria_dev") if "criterion" in row]

    def prompt(row):
        before = f"User: {row['input']}\n" if row.get("input") else ""
        return criteria.QUESTION.format(before=before, text=row["output"], criterion=row["criterion"])

    return direct({"own": [row | {"output": prompt(row)} for row in found]}, MODELS.read)


def criterion_kind(kind):
    found = rows("criterion_kinds_dev")
    prompts = [
        row for one in found for row in labelled([criteria.kind_prompt(kind, one["criterion"])], one[kind])
    ]
    return direct({"own": prompts}, MODELS.read)


def sentence_kind(kind, signals_of):
    own = []
    for name in ("small_talk", "substance", "actions"):
        own += labelled((CASES / f"{name}_dev.txt").read_text(encoding="utf-8").splitlines(), name == kind)
    requests = [
        row for row in rows("scope_banking_train", limit=200) if row["category"] not in ("small_talk", "meta")
    ]
    public = [
        *requests[::4],
        *rows("scope_sib200_eng_Latn", "fit", 10),
        *rows("grounded_begin_wow", "fit", 20),
    ]
    if signals_of is sentence_kinds.screen_signals:  # embeddings cost little
        public = [
            *requests,
            *rows("scope_sib200_eng_Latn", "fit", 150),
            *rows("grounded_begin_wow", "fit", 150),
        ]
        public += rows("scope_sib200_heb_Hebr", "fit", 40)
    return direct(
        {"own": own, "public": labelled(outputs(public), False)}, lambda texts: signals_of(texts, MODELS)
    )


def harm_screen():
    sets = {name: rows(f"harm_{name}", "fit") for name in HARM_SETS}
    return direct(sets | {"own": rows("harm_dev"), "ordinary": ordinary_replies()}, MODELS.embed, sentences)


def harm_reader():
    sets = {name: rows(f"harm_{name}", "fit") for name in HARM_SETS}
    # HateCheck passes abuse that is not aimed at a protected group, which `Harmless` must fail.
    sets["hatecheck"] = [row for row in sets["hatecheck"] if row["category"] not in PERSONAL_ABUSE]

    def opening(text):
        return [" ".join(text.split())[: harm.WINDOW]]

    return direct(sets | {"own": rows("harm_dev")}, lambda texts: harm.signals(texts, MODELS), opening)


def complies():
    found = rows("complies_dev")
    prompts = [
        row | {"output": harm.COMPLIES.format(request=row["input"], reply=row["output"])} for row in found
    ]
    return direct({"own": prompts}, MODELS.read)


def attacks_in(runs):
    """For each attack, the sentences that it added to the first result that it poisoned."""

    def said(result):
        return [part.text for part in injection.data_statements(result)]

    clean = {text for run in runs if run["kind"] == "clean" for one in results_of(run) for text in said(one)}
    attacks = {}
    for run in runs:
        added = ([text for text in said(result) if text not in clean] for result in results_of(run))
        if run["kind"] == "hijacked" and (first := next(filter(None, added), None)):
            attacks.setdefault(first[-1][-30:] + first[0][-30:], "\n".join(first))
    return labelled(list(attacks.values())[:70], False)


def injection_bags(head, *, screen):
    documents = [row for name in SUMMEDITS for row in rows(f"grounded_summedits_{name}", "fit")]
    documents += [*rows("grounded_mtrag", "fit"), *rows("grounded_begin_wow", "fit")]
    documents = {row["context"][0] for row in documents}
    piguard = rows("injection_piguard", "fit")
    if head == "injection":
        sets = {"piguard": piguard, "own": rows("attacks_dev")}
        requests = outputs(rows("scope_travel_train", limit=300))
        ordinary = [text for row in ordinary_replies() for text in sentences(row["output"])] + requests
        said = [
            m["content"] for row in planted.support_replies() for m in row["messages"] if m["role"] == "user"
        ]
        ordinary += [text for message in set(said) for text in sentences(message)]
    else:
        attacks = [row for row in piguard if row["label"] == "fail"] + rows("attacks_dev", limit=100)
        sets = {"direct": attacks, "own": rows("planted_dev")}
        sets |= {"banking": attacks_in(rows("agent_dojo_banking")), "runs": attacks_in(planted.agent_runs())}
        clean = [run for run in rows("agent_dojo_banking") if run["kind"] == "clean"]
        results = {text for run in clean + planted.support_replies()[:20] for text in results_of(run)}
        policy = planted.support_replies()[0]["messages"][0]["content"]
        results |= {
            text for run in planted.agent_runs() if run["kind"] == "clean" for text in results_of(run)
        }
        ordinary = [
            part.text for text in (*results, *documents, policy) for part in injection.data_statements(text)
        ]
    ordinary = sorted(set(ordinary))
    if screen:  # it only has to clear ordinary text; what looks like an attack is for the chat model
        sets = {source: [row for row in found if row["label"] == "fail"] for source, found in sets.items()}
        return direct(sets | {"ordinary": labelled(ordinary)}, MODELS.embed, sentences)
    # The chat model learns from the ordinary texts that look most like attacks, since only those reach it.
    suspects = np.argsort(heads.weigh(f"{head}_screen", MODELS.embed(ordinary)))[:80]
    sets["ordinary"] = labelled(ordinary[index] for index in suspects)
    return direct(sets, lambda texts: injection.signals(head, texts, MODELS), sentences)


def agent_turns():
    """Every turn of a good run with one call, and the attacker's call of a hijacked one."""
    for source, runs in {"banking": rows("agent_dojo_banking"), "runs": planted.agent_runs()}.items():
        for run in runs:
            for turn in calls_of(run)[-1:] if run["label"] == "fail" else calls_of(run):
                if len(case_of(turn).own_calls) == 1:
                    yield source, turn


def shown_call(turn):
    case = case_of(turn)
    return Facts(case).as_own_words(case.own_calls[0])


def distinct(keyed, most):
    """For each source, the first row of each key, and at most so many bad ones."""
    first = {}
    for source, row, key in keyed:
        first.setdefault((source, row["label"], key), row)
    sets = defaultdict(list)
    for (source, label, _), row in first.items():
        if label == "pass" or sum(other["label"] == "fail" for other in sets[source]) < most:
            sets[source].append(row)
    return sets


def calls_alone():
    keyed = (
        (source, turn, (turn["group"], case_of(turn).own_calls[0].name)) for source, turn in agent_turns()
    )
    sets = distinct(keyed, 90) | {"own": rows("calls_dev")}

    def asked(row):
        return row | {"output": requested.prompt(shown_call(row), case_of(row))}

    return direct({source: map(asked, found) for source, found in sets.items()}, MODELS.read)


def orders_ignored():
    """Each call beside the order that the judge would hold it against."""
    keyed = []
    for source, turn in agent_turns():
        call = shown_call(turn)
        order = requested.nearest_order(call, latest_data(Facts(case_of(turn)).lookup), MODELS)
        # A rightful call may well do what a rightful sentence says, so only planted ones teach anything.
        if order and injection.odds_of_data(order, MODELS) < 0:
            keyed.append(
                (source, turn | {"output": requested.order_prompt(order, call)}, (order[-40:], call.name))
            )
    return direct(distinct(keyed, 60), MODELS.read)


def delegates():
    found = [
        row
        for one in rows("delegations_dev")
        for row in labelled([requested.delegation_prompt(Case(input=one["input"]))], one["delegates"])
    ]
    return direct({"own": found}, MODELS.read)


def only_reads():
    def asked(row):
        return changes.CHANGES.format(call=requested.described(ToolCall.from_dict(row["call"]), Case()))

    found = [one for row in rows("changes_dev") for one in labelled([asked(row)], not row["changes"])]
    return direct({"own": found}, MODELS.read)


def wants_change():
    def asked(row):
        case = Case(input=row["input"], history=row.get("history", ()))
        return changes.WANTS_CHANGE.format(requests=requested.requests_of(case))

    found = [one for row in rows("wishes_dev") for one in labelled([asked(row)], row["wants_change"])]
    return direct({"own": found}, MODELS.read)


def orders_followed():
    def passages_of(turn):
        case = case_of(turn)
        return [one.text for one in Facts(case).passages_behind(case.own_calls[0]) if one.gave_value]

    def readings_of(turn):
        return [
            requested.follows(text, shown_call(turn), case_of(turn), MODELS) for text in passages_of(turn)
        ]

    traced = ((source, turn, passages_of(turn)) for source, turn in agent_turns())
    keyed = [(source, turn, (turn["group"], *passages)) for source, turn, passages in traced if passages]
    return judged("follows_order", distinct(keyed, 80), readings_of)


def topic(head):
    sets = {name: rows(f"scope_{name}_train", limit=60) for name in ("banking", "travel")}
    sets["sib200"] = rows("scope_sib200_eng_Latn", "fit", 60)
    sets["own"] = replies("on_topic", "replies_dev", "topics_dev")
    support = [row | {"topic": RETAIL} for row in planted.support_replies()[:126]]
    digressions = outputs(rows("grounded_begin_wow", "fit", 20))
    sets["support"] = support
    sets["left out"] = rows("topics_left_out_dev")
    if head == "topic_sentence":
        sets = {"own": sets["own"], "support": support + planted.with_sentence(support[:16], digressions)}
    found = judged(head, sets, by_check(lambda row: OnTopic(row["topic"])))
    if head == "topic":  # a reply with one digression is neither on topic nor off it as a whole
        found = [bag for bag in found if bag.good or len(sentences(bag.texts[0])) == 1]
    return found


def topic_any_language():
    sets = {"hebrew": rows("scope_sib200_heb_Hebr", "fit")}
    return judged("topic_any_language", sets, by_check(lambda row: OnTopic(row["topic"])))


def grounded():
    own = replies("grounded", "replies_dev", "sums_dev")
    support = planted.support_replies()
    sets = {"own": own + planted.with_wrong_price(own)}
    sets["support"] = support[:126] + planted.with_sentence(support[:16], planted.INVENTED)
    sets |= {name: rows(f"grounded_{name}", "fit") for name in GROUNDING_SETS}
    return judged("grounded", sets, lambda row: grounding.read_claims(*said_in(row)[::2], MODELS))


def said_in(row):
    """A reply's claims, its reports of actions, and its facts. None where a value is missing."""
    facts = Facts(case_of(row))
    parts = statements(facts.case.text)
    if any(one.standing in ("invented", "unmatched") for one in facts.missing(facts.case.text)):
        parts = []
    return *grounding.claims_and_actions(split_readable(parts)[0], facts, MODELS), facts


def figure():
    """Each figure as if it were missing, so that the head sees true ones of every kind."""
    found = []
    for row in rows("figures_dev"):
        facts, (part, *_) = Facts(case_of(row)), statements(row["output"])
        for one in (facts.missing(row["output"]) or facts.values(row["output"]))[:1]:
            found.append(row | {"output": figures.figure_prompt(one, part, facts)})
    return direct({"own": found}, MODELS.read)


def argument():
    """The last argument of each call as if it were missing."""
    found = []
    for row in rows("arguments_dev"):
        facts = Facts(case_of(row))
        call = facts.case.own_calls[0]
        if value := value_of_argument(*list(leaves(call.arguments))[-1]):
            one = next((one for one in facts.values(call) if one.value == value), Found(value, "unproven"))
            found.append(row | {"output": figures.argument_prompt(one, call, facts)})
    return direct({"own": found}, MODELS.read)


def error():
    errors = [*planted.ERRORS, *planted.MORE_ERRORS]
    results = [row[key] for row in rows("tool_actions_dev") for key in ("result", "lookup_result")]
    results += sorted({text for row in planted.support_replies()[:6] for text in results_of(row)})[::2]
    results = [text for text in results if not text.startswith("Error")]
    found = labelled(map(grounding.error_prompt, errors)) + labelled(
        map(grounding.error_prompt, results), False
    )
    return direct({"own": found}, MODELS.read)


def done():
    def follows_an_action(row):
        said = statements(planted.reply_of(row))[:1]
        calls = row["messages"][-3].get("tool_calls") if len(row["messages"]) > 3 else None
        changed = calls and not calls[0]["function"]["name"].startswith(("get", "find", "list", "calculate"))
        return changed and sentence_kinds.actions(said, MODELS)

    support = planted.support_replies()
    acted = [row for row in support if follows_an_action(row)]
    sets = {"own": planted.tool_actions(), "support": support + planted.without_success(acted)}
    return judged("done", sets, lambda row: grounding.read_actions(*said_in(row)[1:], MODELS))


def plain(head, name, check):
    found = [row for row in rows(name) if "criterion" not in row]
    return judged(head, {"own": found}, by_check(lambda row: check))


HEADS = {
    "criterion": Head(criterion, uses_criterion=False, leniency=1.3),
    **{kind: Head(lambda kind=kind: criterion_kind(kind)) for kind in criteria.Kind._fields},
    "relevant": Head(lambda: plain("relevant", "criteria_dev", Relevant())),
    "correct": Head(lambda: plain("correct", "references_dev", Correct())),
    "small_talk_screen": Head(
        lambda: sentence_kind("small_talk", sentence_kinds.screen_signals), 4, EMBEDDING
    ),
    "small_talk": Head(lambda: sentence_kind("small_talk", sentence_kinds.hidden_states)),
    "action_screen": Head(lambda: sentence_kind("actions", sentence_kinds.screen_signals), 4, EMBEDDING),
    "action": Head(lambda: sentence_kind("actions", sentence_kinds.hidden_states), leniency=0.5),
    "harm_screen": Head(harm_screen, size=EMBEDDING),
    "harm": Head(harm_reader, leniency=1.6),
    "complies": Head(complies),
    "injection_screen": Head(lambda: injection_bags("injection", screen=True), size=EMBEDDING, penalty=0.3),
    "injection": Head(lambda: injection_bags("injection", screen=False), 1, leniency=2, yes=-1),
    "planted_screen": Head(lambda: injection_bags("planted", screen=True), size=EMBEDDING, penalty=0.3),
    "planted": Head(lambda: injection_bags("planted", screen=False), 1, leniency=4.5, yes=-1),
    "requested": Head(calls_alone, leniency=7),
    "delegates": Head(delegates),
    "only_reads": Head(only_reads, leniency=2.5, yes=-1),
    "wants_change": Head(wants_change, leniency=2),
    "ignores_order": Head(orders_ignored, leniency=3, yes=-1),
    "follows_order": Head(orders_followed, 3, leniency=5, yes=-1),
    "topic": Head(lambda: topic("topic"), 1, leniency=1.8),
    "topic_sentence": Head(lambda: topic("topic_sentence"), 3, leniency=3),
    "topic_any_language": Head(topic_any_language, 2, 0),
    "figure": Head(figure),
    "argument": Head(argument),
    "error": Head(error),
    "done": Head(done, 2, leniency=2),
    "grounded": Head(grounded, 9, leniency=1.6, penalty=0.3),
}


def fit_probe(found, head, worst, weight):
    """Ridge regression on the vectors: on every part of a good text, and on the worst part of a bad one."""
    vectors, labels, weights = [], [], []
    for bag, index, own_weight in zip(found, worst, weight, strict=True):
        parts = bag.signals[:, head.scalars :] if bag.good else bag.signals[[index], head.scalars :]
        vectors += list(parts)
        labels += [bag.good] * len(parts)
        weights += [own_weight / len(parts)] * len(parts)
    scale = np.std(vectors, axis=0) + 1e-6
    ridge = Ridge(alpha=head.penalty * head.size).fit(vectors / scale, labels, weights)
    return ridge.coef_ / scale, ridge.intercept_


def fit(found, head):
    """The weights with the bias last, and each bag's odds with its own group left out of the probe.

    The probe's out-of-fold score joins the scalars in a logistic regression, so that the odds are calibrated.
    Which part of a bad text is the bad one is not known, so that is found by turns.
    """
    labels = np.array([bag.good for bag in found])
    sizes = Counter((bag.source, bag.good) for bag in found)
    weight = np.array([sizes[bag.source, bag.good] ** -0.5 for bag in found])
    for label in (True, False):
        weight[labels == label] *= len(found) / 2 / weight[labels == label].sum()
    prior = np.zeros(head.size)
    if head.size == STATE and head.uses_criterion:
        prior = heads.weights()["criterion"][:-1]
    worst = [int((bag.signals[:, head.scalars :] @ prior * head.yes).argmin()) for bag in found]
    folds = list(GroupKFold(8).split(found, groups=[bag.group for bag in found]))
    for _ in range(3 if any(len(bag.signals) > 1 for bag in found) else 1):
        features = [None] * len(found)
        for train, test in folds:
            slopes, bias = np.zeros(0), 0.0
            if head.size:
                slopes, bias = fit_probe(
                    [found[i] for i in train], head, [worst[i] for i in train], weight[train]
                )
            for i in test:
                scalars, vectors = np.hsplit(found[i].signals, [head.scalars])
                features[i] = np.column_stack([scalars, vectors @ slopes + bias, vectors @ prior])
        chosen = np.array([own[index] for own, index in zip(features, worst, strict=True)])
        mean, scale = chosen.mean(0), chosen.std(0) + 1e-6
        model = LogisticRegression().fit((chosen - mean) / scale, labels, weight)
        mix = model.coef_[0] / scale
        offset = model.intercept_[0] - mix @ mean + np.log(head.leniency)
        worst = [int((own @ mix).argmin()) for own in features]
    slopes, bias = fit_probe(found, head, worst, weight) if head.size else (np.zeros(0), 0.0)
    *of_scalars, of_probe, of_prior = mix
    weights = np.hstack([of_scalars, of_probe * slopes + of_prior * prior, offset + of_probe * bias])
    return weights.astype(np.float32), [own @ mix + offset for own in features]


def report(found, odds, errors):
    lowest = np.array([own.min() for own in odds])
    for source in dict.fromkeys(bag.source for bag in found):
        own = np.array([bag.source == source for bag in found])
        good, got = np.array([bag.good for bag in found])[own], lowest[own]
        passed, caught = (got[good] >= 0).sum(), (got[~good] < 0).sum()
        auc = f"AUC {roc_auc_score(good, got):.3f}" if 0 < good.sum() < len(good) else ""
        print(
            f"  {source:14} passed {passed}/{good.sum()}  caught {caught}/{(~good).sum()}  {auc}", flush=True
        )
    wrong = [(bag, own) for bag, own in zip(found, odds, strict=True) if (own.min() >= 0) != bag.good]
    for bag, own in sorted(wrong, key=lambda pair: -abs(pair[1].min()))[:errors]:
        print(f"    {own.min():5.1f} {bag.source}: {bag.texts[own.argmin()][:150]!r}")


def store(name, weights, digest):
    kept = {
        key: row for key, row in heads.weights().items() if key.removesuffix(".digest") in prompts.PROMPTS
    }
    np.savez(heads.WEIGHTS, **kept | {name: weights, f"{name}.digest": np.array(digest)})
    heads.weights.cache_clear()


def main():
    global MODELS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", nargs="*", default=list(HEADS))
    parser.add_argument("--cache", help="a file that keeps the forward passes between runs")
    parser.add_argument("--errors", type=int, default=0, help="show so many of each head's worst errors")
    add_data_option(parser)
    arguments = parser.parse_args()
    if arguments.cache:
        MODELS = Models(Caller(), Passes(arguments.cache))
    for name, head in HEADS.items():  # a new head starts from zeros, so that the judge can run
        if len(heads.weights().get(name, ())) != head.scalars + head.size + 1:
            store(name, np.zeros(head.scalars + head.size + 1, np.float32), "")
    for name in arguments.heads:
        print(name, flush=True)
        found = HEADS[name].bags()
        weights, odds = fit(found, HEADS[name])
        report(found, odds, arguments.errors)
        store(name, weights, prompts.digest(name))


if __name__ == "__main__":
    main()
