"""Compiling and evaluating an expression in CEL, https://cel.dev."""

from __future__ import annotations

import functools
import json
import operator
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from remand.errors import ConfigError, require
from remand.runtime.process import once

MAX_LENGTH = 10_000  # characters of an expression

_ARITHMETIC = {"_+_": operator.add, "_-_": operator.sub, "_*_": operator.mul, "_/_": operator.truediv}
_COMPARISONS = ("_<_", "_<=_", "_>_", "_>=_", "_==_", "_!=_", "@in")
_COMPILE_ERROR = re.compile(r"<input>:(-?\d+):-?\d+: (.*)")
_STATUS_CODE = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$| \(in container ''\)")


class ExpressionError(ConfigError):
    """A mistake in an expression. `line` counts from 1."""

    def __init__(self, reason: str, line: int = 1) -> None:
        super().__init__(reason)
        self.line = line


class NotEvaluated(Exception):
    """An expression gave neither true nor false."""


@functools.lru_cache(maxsize=1024)
def compiled(source: str) -> Any:
    """The program for an expression. Programs can't be pickled, so they are kept here and not on a check."""
    require("cel", "cel_expr_python")
    if len(source) > MAX_LENGTH:
        raise ExpressionError(f"the expression is past the limit of {MAX_LENGTH:,} characters")
    try:
        checked = _checking_environment().compile(source)
    except RuntimeError as error:
        raise _mistake(source, str(error)) from None
    if (kind := checked.return_type().name()) not in ("BOOL", "DYN"):
        raise ExpressionError(f"the expression must be true or false, but its type is {kind.lower()}")
    return _running_environment().deserialize(checked.serialize())


def holds(source: str, variables: Mapping[str, Any]) -> bool:
    """Whether the expression is true. The library stops its loops at 10,000 steps in all."""
    try:
        result = compiled(source).eval(data=variables)
    except RuntimeError as error:
        raise NotEvaluated(_STATUS_CODE.sub("", str(error))) from None
    kind = result.type().name()
    if kind == "ERROR":
        raise NotEvaluated(_STATUS_CODE.sub("", result.value()))
    if kind != "BOOL":
        raise NotEvaluated(f"It gave a value of type {kind.lower()}, not true or false")
    return bool(result.value())


def value_of(text: str) -> Any:
    """A text as an expression sees it: parsed, if it is JSON."""
    # The library ends a string at a zero character, which would hide the rest of it from a rule.
    try:
        return _JSON.decode(text.replace("\\u0000", "\\ufffd"))
    except (ValueError, RecursionError):
        return text.replace("\0", "\ufffd")


def _whole_number(digits: str) -> int | str:
    """One that is too large for CEL stays text. As a decimal, it would equal its neighbours."""
    return int(digits) if len(digits) <= 20 and abs(int(digits)) < 2**63 else digits


# NaN stays text too, since it is neither over a limit nor under it.
_JSON = json.JSONDecoder(parse_int=_whole_number, parse_constant=str)


def _mistake(source: str, message: str) -> ExpressionError:
    found = _COMPILE_ERROR.search(message)
    if not found:
        return ExpressionError(f"the expression can't be compiled: {' '.join(message.split())}")
    lines = source.rstrip().split("\n")
    line = min(max(int(found[1]), 1), len(lines))
    cause = _STATUS_CODE.sub("", found[2])
    return ExpressionError(f"mistake in the expression, at `{lines[line - 1].strip()[:120]}`: {cause}", line)


def _sum(numbers: list[Any]) -> float:
    """Added as decimals, so that 0.1 and 0.2 make 0.3."""
    if not all(type(number) in (int, float) for number in numbers):
        raise TypeError("sum() needs a list of numbers")
    return float(sum(Decimal(repr(number)) for number in numbers))


# CEL refuses `total * 2` for a decimal total, but JSON makes no difference between 20 and 20.0. So operators
# are checked as if they took any types, and the arithmetic of mixed numbers is added where they run.


@once
def _checking_environment() -> Any:
    from cel_expr_python import cel

    anything = cel.Type.DYN
    returns = dict.fromkeys(_ARITHMETIC, anything) | dict.fromkeys(_COMPARISONS, cel.Type.BOOL)
    return _environment(
        {name: [cel.Overload(name, returned, [anything, anything])] for name, returned in returns.items()}
    )


@once
def _running_environment() -> Any:
    from cel_expr_python import cel

    mixed = ([cel.Type.INT, cel.Type.DOUBLE], [cel.Type.DOUBLE, cel.Type.INT])
    operators = {}
    for name, function in _ARITHMETIC.items():
        operators[name] = [
            cel.Overload(f"{name}{index}", cel.Type.DOUBLE, types, impl=function)
            for index, types in enumerate(mixed)
        ]
    return _environment(operators)


def _environment(operators: Mapping[str, list[Any]]) -> Any:
    """The standard functions and the usual extensions, with these declarations for some operators."""
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_strings

    types = cel.Type
    by_tool = types.Map(types.STRING, types.LIST)
    config = {"stdlib": {"exclude_functions": [{"name": name} for name in operators]}}
    functions = {**operators, "sum": [cel.Overload("sum", types.DOUBLE, [types.LIST], True, _sum)]}
    return cel.NewEnv(
        config=cel.NewEnvConfigFromYaml(json.dumps(config)),
        variables={
            "tool": types.STRING,
            "args": types.DYN,
            "results": by_tool,
            "calls": by_tool,
            "tags": types.Map(types.STRING, types.STRING),
            "now": types.TIMESTAMP,
        },
        functions=[cel.FunctionDecl(name, overloads) for name, overloads in functions.items()],
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_strings.ExtStrings(),
        ],
    )
