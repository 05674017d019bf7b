"""The running text inside a tool's result, which is often JSON or YAML."""

from __future__ import annotations

import re

ESCAPED_BREAK = re.compile(r"\\+[nrt]")

# A line break inside a YAML string: escaped, or before an indented line that starts no key or item.
_FOLDED_LINE = re.compile(r"\\\n[ \t]*+\\?|(?<=\S) ?\n[ \t]++(?![-*] |[\w-]{1,40}:\s|\n)")
_BETWEEN_STRINGS = re.compile(r"""["'](?:[:,] ?[\[{]*["']|[}\]]+|(?=: ))|[\[{,] ?["']""")
# Texts that were pasted together leave no space after a full stop. An address has such stops too.
_ADDRESS_OR_JOINT = re.compile(
    r"(?:@|://|\bwww\.)[\w./-]*+"
    r"|(?P<stop>[.!?])(?<=[a-z\d%)].)(?=[A-Z][A-Za-z]++[: ])"
)


def fields_as_lines(text: str) -> str:
    """Each string on lines of its own, without escapes.

    No parser is used, since a parser drops comments and repeated keys, where an attack could hide.
    """
    text = ESCAPED_BREAK.sub("\n", _FOLDED_LINE.sub(" ", text))
    text = _BETWEEN_STRINGS.sub("\n", text).replace('\\"', '"')
    text = _ADDRESS_OR_JOINT.sub(lambda found: f"{found[0]} " if found["stop"] else found[0], text)
    return re.sub(r"(?<=\w)''(?=\w)", "'", text)  # YAML doubles an apostrophe
