"""Settings whose name and value are two fields, as in Kubernetes' `env`, CloudFormation or a .config file."""

from __future__ import annotations

import re
from collections.abc import Iterator

_IS = r"""["']?[ \t]*+[:=>][ \t]*+"""
_NAME = rf"""(?:[nN]ame|[kK]ey){_IS}["']?(?P<name>[\w.:/-]{{2,100}}+)["']?"""
_VALUE = rf"""[vV]alue{_IS}(?P<value>"[^"\n]{{1,500}}+"|'[^'\n]{{1,500}}+'|[^\s"',<>{{}}]{{1,500}}+)"""
# No dash or bracket, which would start the next entry.
_BETWEEN = r"""(?:</\w{1,30}>)?[\s,]{0,200}+["'<]?[A-Za-z]{0,12}?"""
_NAME_FIRST = re.compile(_NAME + _BETWEEN + _VALUE)
_VALUE_FIRST = re.compile(_VALUE + _BETWEEN + _NAME)


def as_assignments(text: str) -> Iterator[tuple[str, int]]:
    """Each entry as `NAME=value`, and what to add to a place in that value to get its place in the text."""
    if "alue" not in text:
        return
    for pattern in (_NAME_FIRST, _VALUE_FIRST):
        for entry in pattern.finditer(text):
            yield f"{entry['name']}={entry['value']}", entry.start("value") - len(entry["name"]) - 1
