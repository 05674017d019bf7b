"""Passwords on a command line, where only the program's name says what a short option holds."""

from __future__ import annotations

import re
from collections.abc import Iterator

_GAP = r"""(?:["']?,? +|[ ]*\\\r?\n)\s*["']?"""  # between two words, in a shell or in a list of arguments
_ARGUMENT = r"""[^\s;|&"',]++"""
_VALUE = r"""((?<=")[^\s"]++(?=")|(?<=')[^\s']++(?=')|[^\s"'`;|&<>(){}\[\]\\,]++)"""
_APART = rf"""(?:=["']?|{_GAP})"""
_JOINED = r"""["']?"""

# A program, and what stands before its password. To most others `-p` is a port or a folder.
_OPTIONS = {
    r"login": rf"-p{_APART}",  # of docker, podman, helm, oc, az, cf and more
    r"sshpass|mongo(?:sh|dump|restore|import|export)?|docker-registry": rf"-p(?:{_APART}|{_JOINED})",
    r"mysql(?:admin|dump|import|sh)?|mariadb(?:-admin|-dump)?|7za?": rf"-p{_JOINED}",
    r"(?:redis|valkey)-cli": rf"-a{_APART}",
    r"sqlcmd|bcp|(?:un)?zip|mosquitto_[ps]ub|ipmitool": rf"-P{_APART}",
    r"ldap(?:search|add|modify|delete|whoami)": rf"-w{_APART}",
}
_COMMANDS = [
    re.compile(rf"(?<![\w-])(?:{program})(?:{_GAP}{_ARGUMENT}){{0,20}}?{_GAP}{option}{_VALUE}")
    for program, option in _OPTIONS.items()
]
_PIPED = re.compile(rf"""\b(?:echo|printf)(?: -n)? ["']?{_VALUE}["']? *\|[^|\n]{{0,200}}--password-stdin""")
_ANY_OPTION = re.compile(r"""[\s"']-(?:[pPaw]|-password-stdin)""")


def find(text: str) -> Iterator[tuple[int, int]]:
    """Where each such password would be. Whether it is one, or only stands for one, is not decided here."""
    if _ANY_OPTION.search(text):
        for pattern in (*_COMMANDS, _PIPED):
            yield from (found.span(1) for found in pattern.finditer(text))
