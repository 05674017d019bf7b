"""Which language a statement is in, as far as it matters for what can be read."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from remand.judges.evidence.statements import Statement
from remand.judges.local.heads import Reading
from remand.runtime.process import once

# What the embedder was trained on, and the near kin that the identifier takes them for.
MULTILINGUAL = frozenset(
    """an ar ary arz bg bs ca cs da de el en es et ext fa fi fr gl gu hbo he hi hr hu hy id it ja ka ko ku lt
    lv mk mn mr ms my nl nn no pl pt ro ru sk sl sq sr sv th tr uk ur vi wuu yue zh""".split()  # noqa: SIM905
)
# The same for the chat model.
CHAT_LANGUAGES = frozenset("an ar ary arz cs de en es ext fr it ja ko nl pt wuu yue zh".split())  # noqa: SIM905
MARGIN = 17  # nats by which another language must be likelier; short English sentences reach about 15

_LIKE_ENGLISH = ("en", "pcm", "zxx")  # Nigerian Pidgin, and "no language"
_OTHER_SCRIPT = re.compile(r"(?![\u0000-\u02ff\u1e00-\u1eff])[^\W\d_]")


def language(text: str) -> str:
    """A code such as "he". Names, identifiers and lists of single words count as English."""
    if len(_OTHER_SCRIPT.findall(text)) > 1:
        ranked = identifier().rank(re.sub("[A-Za-z]+", " ", text))
        return str(next(code for code, _ in ranked if code != "en"))
    found = [word for word in text.split() if not re.search(r"[\d_@/]", word)]
    found = found[:1] + [word for word in found[1:] if not word.istitle()]
    listed = sum(word.endswith((",", ":", ";")) for word in found)
    if len(found) < 3 or 3 * listed >= len(found):
        return "en"
    ranks = dict(identifier().rank(" ".join(found).lower()))
    best = max(ranks, key=ranks.__getitem__)
    return str(best) if ranks[best] - ranks["en"] > MARGIN and best not in _LIKE_ENGLISH else "en"


def split_readable(
    parts: list[Statement], languages: Collection[str] = ("en",)
) -> tuple[list[Statement], list[Reading]]:
    """The statements in these languages, and an undecided reading for each of the rest."""
    readable, undecided = [], []
    for part in parts:
        if language(part.text) in languages:
            readable.append(part)
        else:
            undecided.append(unreadable(part))
    return readable, undecided


def unreadable(part: Statement) -> Reading:
    return Reading(None, "is in a language that this judge can't read for this check", part)


@once
def identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)
