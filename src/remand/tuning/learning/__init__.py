"""Training an apprentice from labels, or from a judge's verdicts."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from remand.batch import Data, Source, read_rows
from remand.errors import ConfigError, require
from remand.judges.apprentice.audits import valid_share
from remand.judges.names import parse_names
from remand.tuning.learning.data import UNREADABLE, CheckData, TrainingData
from remand.tuning.learning.results import Learned, LearnedCheck
from remand.tuning.logged import source_for

if TYPE_CHECKING:
    from remand.guard import Guard
    from remand.judges.apprentice.features import CachedEncoder
    from remand.tuning.learning.fitting import Fitted
    from remand.tuning.learning.splits import Split

__all__ = ["Learned", "LearnedCheck", "learn"]

AMPLE_ERRORS = 20  # rows are ample once the bound is this many of them
# For estimating what a judge's call costs.
CHARACTERS_A_TOKEN = 4
PROMPT_TOKENS = 250  # beside the case and the rubrics
ANSWER_TOKENS = 10  # for each check
_PRICE_LISTS = {"bedrock": "aws", "openai": "openai", "anthropic": "anthropic"}


def learn(
    guard: Guard,
    data: Data,
    out: str | os.PathLike[str],
    *,
    max_error: float = 0.02,
    audit: float = 0.02,
    encoder: str | os.PathLike[str] | None = None,
    call_usd: float | None = None,
    progress: Callable[[str], object] = lambda message: None,
) -> Learned:
    """Train an apprentice for the guard's criteria, and write it to the folder `out`. No judge is called.

    `encoder` is a hub id or a folder; by default one is chosen for the rows' language.
    """
    require("learn", "scipy", "onnxruntime", "tokenizers", "huggingface_hub", "py3langid", "genai_prices")
    from remand.judges.apprentice import folder
    from remand.tuning.learning.bounds import CONFIDENCE
    from remand.tuning.learning.fitting import fit_classifier

    _check_settings(max_error, audit, call_usd)
    source, path = source_for(guard, data), Path(out).expanduser()
    training = TrainingData(guard, read_rows(source))
    not_learned = _obstacles(training, source)
    learnable = [each for each in training.checks if each.check.name not in not_learned]
    folder.make_room(path)

    encoder_name = os.fspath(encoder) if encoder else _choose_encoder(learnable)
    progress(f"Loading {encoder_name}")
    files, model = _load_encoder(encoder_name)
    splits = {each.check.name: _splits(each, model, max_error) for each in learnable}
    _embed_all([split for pair in splits.values() for split in pair], model, progress)
    progress("Fitting")
    fitted = {name: fit_classifier(good, bad, max_error) for name, (good, bad) in splits.items()}

    learned = Learned(
        folder=os.fspath(out),
        encoder=encoder_name,
        rows=training.rows,
        max_error=max_error,
        confidence=CONFIDENCE,
        checks={each.check.name: _summary(each, fitted[each.check.name], max_error) for each in learnable},
        not_learned=not_learned,
        settled=_share_settled_whole(training, fitted),
        audit=audit,
        call_usd=_call_price(guard, training) if call_usd is None else call_usd,
        left_out=dict(training.left_out),
        problems=training.problems,
        weighted=any(each.sample.is_weighted for each in learnable),
    )
    classifiers = []
    for each in learnable:
        check = each.check
        threshold = check.threshold if each.teacher == "judge" else None
        trained = folder.TrainedCheck(
            check.name, check.kind, check.definition, check.parts, threshold, max_error
        )
        classifiers.append((trained, fitted[check.name].classifier))
    figures = {name: asdict(summary) for name, summary in learned.checks.items()}
    folder.save(path, classifiers, *files, audit=audit, encoder=encoder_name, figures=figures)
    return learned


def _check_settings(max_error: float, audit: float, call_usd: float | None) -> None:
    is_number = isinstance(max_error, int | float) and not isinstance(max_error, bool)
    if not (is_number and 0.001 <= max_error <= 0.25):
        raise ConfigError(f"max_error must be a share from 0.001 to 0.25, such as 0.02, not {max_error!r}")
    if call_usd is not None and not 0 <= call_usd < math.inf:
        raise ConfigError(f"the price of a call must be 0 or more dollars, not {call_usd!r}")
    valid_share(audit)


def _obstacles(training: TrainingData, source: Source) -> dict[str, str]:
    """Why each check can't be learned, for those that can't. Raises where the rows are to blame for all."""
    if not training.checks:
        raise ConfigError("an apprentice learns criteria, and this policy has only rules or services")
    if not any(each.sample.rows or each.unclear for each in training.checks):
        causes = [f"{rows:,} rows {why}" for why, rows in training.left_out.items()] + training.problems[:1]
        advice = "; ".join(causes) or "add a `label` column, or judge it first with `remand batch`"
        names = ", ".join(each.check.name for each in training.checks)
        raise ConfigError(f"{source.name} has no label and no judge's verdict for {names}; {advice}")
    obstacles = {each.check.name: why for each in training.checks if (why := _obstacle(each, training))}
    suitable = [each.check.name for each in training.checks if not training.needs_evidence(each.check)]
    if suitable and len(obstacles) == len(training.checks):
        first = suitable[0]
        raise ConfigError(f"nothing can be learned from {source.name}; for {first}, {obstacles[first]}")
    return obstacles


def _obstacle(data: CheckData, training: TrainingData) -> str | None:
    rows = data.sample.rows
    if evidence := training.needs_evidence(data.check):
        return f"it is decided against the {evidence}, which an apprentice can't compare an output with"
    if rows[True] and rows[False]:
        return None
    if data.unclear and not data.judges:
        columns = " and ".join(f"label.{each.check.name}" for each in training.checks)
        return (
            f"`label` doesn't say which check a row fails: add {columns} as columns, "
            "or judge the rows with `remand batch` and learn from its output"
        )
    return f"it needs good and bad rows, and has {rows[True]:,} good and {rows[False]:,} bad"


def _choose_encoder(checks: Sequence[CheckData]) -> str:
    from remand.tuning.learning.encoders import encoder_for

    entries = {key[0]: entry for each in checks for key, entry in each.sample.entries.items()}
    return encoder_for([" ".join(text for _, text in entry.texts) for entry in entries.values()])


def _load_encoder(name: str) -> tuple[tuple[bytes, bytes], CachedEncoder]:
    """The encoder's two files, and the encoder."""
    from remand.judges.apprentice.features import CachedEncoder, Encoder
    from remand.tuning.learning.encoders import fetch

    files = fetch(name)
    try:
        encoder = CachedEncoder(Encoder(*files))
        encoder.embed("A first sentence.")
    except Exception as error:  # onnxruntime and tokenizers raise no narrower class
        raise ConfigError(f"{name} can't be used as a sentence encoder: {error}") from None
    return files, encoder


def _splits(data: CheckData, encoder: CachedEncoder, max_error: float) -> tuple[Split, Split]:
    """The check's good rows and its bad rows."""
    from remand.judges.apprentice.features import Features
    from remand.tuning.learning.splits import Example, split

    sample = data.sample

    def split_label(good: bool) -> Split:
        examples = []
        for key in sample.keys(good):
            features = Features(sample.entries[key].texts, encoder)
            examples.append(
                Example(key[0], features, good, sample.frequency(key), sample.is_representative(key))
            )
        return split(examples, max_error)

    return split_label(True), split_label(False)


def _embed_all(splits: Sequence[Split], encoder: CachedEncoder, progress: Callable[[str], object]) -> None:
    """Fill the encoder's cache on several cores."""
    pieces = {piece for split in splits for example in split.all for piece in example.features.pieces}
    progress(f"Reading {len(pieces):,} sentences")
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        list(pool.map(encoder.embed, pieces))


def _summary(data: CheckData, fitted: Fitted, max_error: float) -> LearnedCheck:
    from remand.tuning.learning.bounds import rows_needed
    from remand.tuning.learning.splits import MIN_FIT

    sample = data.sample
    keys = {"good": sample.keys(True), "bad": sample.keys(False)}
    needed, wanted = {}, {}
    for label, labelled in keys.items():
        representative = sum(map(sample.is_representative, labelled))
        for_the_bound = rows_needed(max_error) - representative
        needed[label] = max(0, for_the_bound, rows_needed(max_error) + MIN_FIT - len(labelled))
        wanted[label] = max(0, int(round(AMPLE_ERRORS / max_error - representative, -1)))
    return LearnedCheck(
        teacher=data.teacher,
        judges=[name for name, _ in data.judges.most_common()] if data.teacher == "judge" else [],
        good=len(keys["good"]),
        bad=len(keys["bad"]),
        settled=_share((settled, sample.entries[key].rows) for key, settled in fitted.settled.items()),
        miss_bound=fitted.miss_bound,
        false_block_bound=fitted.false_block_bound,
        rows_needed=needed,
        rows_wanted=wanted,
    )


def _share_settled_whole(training: TrainingData, fitted: dict[str, Fitted]) -> float:
    """A call is saved only where every check is settled. Rows that some head was fitted to don't count."""
    if len(fitted) < len(training.checks):
        return 0.0
    by_hash = [{key[0]: settled for key, settled in each.settled.items()} for each in fitted.values()]
    settled_rows, readable_rows = [], []
    for hashes, rows in training.hashes.items():
        readable_rows.append((UNREADABLE not in hashes, rows))
        pairs = zip(by_hash, hashes, strict=True)
        answers = [settled.get(text_hash) for settled, text_hash in pairs if text_hash is not None]
        if answers and None not in answers:
            settled_rows.append((all(answers), rows))
    return _share(settled_rows) * _share(readable_rows)


def _share(groups: Iterable[tuple[bool, int]]) -> float:
    """The share of rows for which something holds, from groups of rows with their sizes."""
    counted = list(groups)
    return sum(rows for holds, rows in counted if holds) / max(1, sum(rows for _, rows in counted))


def _call_price(guard: Guard, training: TrainingData) -> float | None:
    """An estimate, at the list price of the first hosted judge that the guard or the verdicts name."""
    from remand.providers.prices import Pricing, TokenCounts

    names = [guard.judge.name if guard.judge else ""]
    names += [name for each in training.checks for name in each.judges]
    hosted = [(kind, model) for name in names for kind, model in parse_names(name) if kind in _PRICE_LISTS]
    if not hosted:
        return None
    vendor, model = hosted[0]
    rubrics = sum(len(each.check.rubric) for each in training.checks)
    characters = rubrics + training.characters / training.hashes.total()
    read = PROMPT_TOKENS + round(characters / CHARACTERS_A_TOKEN)
    written = ANSWER_TOKENS * len(training.checks)
    return Pricing(_PRICE_LISTS[vendor], model, None).cost(TokenCounts(read, written))
