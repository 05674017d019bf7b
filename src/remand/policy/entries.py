"""The grammar of checks and actions. It is made from their dataclasses, so a new one needs nothing here."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, get_type_hints

from pydantic import (
    Field,
    GetJsonSchemaHandler,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    WithJsonSchema,
    create_model,
    model_serializer,
)

from remand.case import PARTS
from remand.checks.kinds import CHECKS
from remand.errors import ConfigError, unknown
from remand.flow.actions import Allow, Approve, Fallback, Recheck, Redact, Retry
from remand.policy.document import key_in
from remand.policy.spelling import Spec, Unchecked, expecting, of_type, unquoted, with_proper_keys
from remand.policy.when import When

ACTIONS = {action.kind: action for action in (Retry, Redact, Recheck, Approve, Fallback, Allow)}
PYTHON_ONLY = ("client", "api_key", "fn")

Score = Annotated[float, Field(ge=0, le=100)]
PolicyPath = Annotated[str, expecting(str, "the path of a policy")]


def _when(written: Any) -> When:
    conditions = of_type(written, dict, "conditions such as {cause: outage}")
    types = get_type_hints(When)
    given = with_proper_keys(conditions, types, "condition")
    return When(**{name: unquoted(value, types[name]) for name, value in given.items()})


def _conditions(when: When) -> dict[str, Any]:
    return {name: value for name, value in vars(when).items() if value is not None}


# Settings that a file writes differently from Python.
_FILE_TYPES: dict[str, Any] = {
    "when": Annotated[When, PlainValidator(_when, json_schema_input_type=When), PlainSerializer(_conditions)],
    "guard": PolicyPath,
}
# Settings that editors can be told more about than their Python type says.
_PART: Any = Literal[PARTS]
_SCHEMA_TYPES: dict[str, Any] = {"threshold": Score, "on": _PART | list[_PART], "tools": str | list[str]}


class Entry(Spec):
    """A check or an action: `kind`, `kind: first setting` or `kind: {settings}`.

    Settings may also stand beside the kind.
    """

    builds: ClassVar[Any]
    first_setting: ClassVar[str | None]  # the one that `kind: value` sets

    @classmethod
    def long_form(cls, written: Any) -> dict[str, Any]:
        kind, value, beside = cls.builds.kind, None, {}
        if isinstance(written, dict):
            beside = dict(written)
            value = beside.pop(next(key for key in written if key_in(key, [kind])))
        settings = cls._under_kind(value) | with_proper_keys(beside, cls.keys(), f"{kind} setting")
        for name, field in cls.model_fields.items():
            if field.is_required() and name not in settings:
                raise ConfigError(f"{kind} needs `{name}`")
        return settings

    @classmethod
    def _under_kind(cls, value: Any) -> dict[str, Any]:
        kind = cls.builds.kind
        if value is None:
            return {}
        if isinstance(value, dict):
            is_structured_fallback = cls.builds is Fallback and value.keys().isdisjoint(cls.keys())
            if not is_structured_fallback:
                return with_proper_keys(value, cls.keys(), f"{kind} setting")
        if cls.first_setting is None:
            raise ConfigError(f"{kind} takes no value, only the settings {', '.join(cls.keys())}")
        return {cls.first_setting: value}

    @model_serializer(mode="wrap")
    def _short_form(self, serialize: SerializerFunctionWrapHandler) -> Any:
        settings = serialize(self)
        if not settings:
            return self.builds.kind
        first = settings.get(self.first_setting)
        is_only_setting = len(settings) == 1 and first is not None and not isinstance(first, dict)
        return {self.builds.kind: first if is_only_setting else settings}

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        long_form = handler.resolve_ref_schema(handler(core_schema))
        kind, settings = cls.builds.kind, long_form["properties"]
        values = [long_form, {"type": "null"}]
        if cls.first_setting:
            first = settings[cls.first_setting]
            is_typed = "type" in first or "anyOf" in first or cls.builds is Fallback
            values.append(first if is_typed else {"type": ["string", "array"]})
        summary = (inspect.getdoc(cls.builds) or "").partition("\n")[0]
        mapping = {
            "type": "object",
            "properties": {kind: {"description": summary, "anyOf": values}, **settings},
            "required": [kind],
            "additionalProperties": False,
        }
        return mapping if "required" in long_form else {"anyOf": [{"const": kind}, mapping]}


def _entry_model(builds: Any) -> type[Entry]:
    fields = [field for field in dataclasses.fields(builds) if field.init and field.name not in PYTHON_ONLY]
    fields.sort(key=lambda field: field.kw_only is True)
    hints = get_type_hints(builds)
    definitions: dict[str, Any] = {}
    for field in fields:
        described = _SCHEMA_TYPES.get(field.name, hints[field.name])
        is_required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        annotation = _FILE_TYPES.get(field.name, Unchecked[described])  # type: ignore[misc, valid-type]
        definitions[field.name] = (annotation, ... if is_required else None)
    model: type[Entry] = create_model(builds.__name__, __base__=Entry, **definitions)
    model.builds = builds
    model.first_setting = None if fields[0].kw_only else fields[0].name
    return model


_CHECK_MODELS = {kind: _entry_model(check) for kind, check in CHECKS.items()}
_ACTION_MODELS = {kind: _entry_model(action) for kind, action in ACTIONS.items()}


def _entry(written: Any, models: Mapping[str, type[Entry]], what: str) -> Entry:
    names = list(written) if isinstance(written, dict) and written else [written]
    for name in names:
        if kind := key_in(name, models):
            return models[kind].model_validate(written)
    raise unknown(what, names[0], models)


def _action(written: Any) -> Entry:
    return _entry(written, _ACTION_MODELS, "action")


def _check(written: Any) -> Entry:
    if isinstance(written, str) and _is_criterion(written):
        written = {"criterion": written}
    return _entry(written, _CHECK_MODELS, "check")


def _is_criterion(text: str) -> bool:
    """A bare text is a criterion, unless it is a check's name or a slip in writing one."""
    if key_in(text, CHECKS):
        return False
    if kind := key_in(text.partition(":")[0], CHECKS):
        raise ConfigError(f"put a plain space after `{kind}:`, and no quotes around both")
    if re.fullmatch(r"[\w-]+(:\S+)?", text, re.ASCII):  # one word is more likely a misspelt check
        return False
    if _names_checks(text):
        raise ConfigError(
            f"{text[:60]!r} looks like checks run together: start each on a line of its own, "
            "as `- KIND` or `- KIND: setting`; or write `criterion:` before it"
        )
    return True


def _names_checks(text: str) -> bool:
    """YAML reads `no_pii, grounded`, or a line indented too far, as one text, so a rule would be lost."""
    kinds = [key_in(word, CHECKS) for word in re.findall(r"\w+", text)]
    has_kind_that_is_no_word = any(kind and "_" in kind for kind in kinds)
    has_list_item = any(piece in CHECKS for piece in text.split(" - "))
    return all(kinds) or has_kind_that_is_no_word or has_list_item


_BareCriterion = Annotated[str, WithJsonSchema({"type": "string", "pattern": "[^A-Za-z0-9_-]"})]
_ANY_CHECK = functools.reduce(operator.or_, _CHECK_MODELS.values()) | _BareCriterion
_ANY_ACTION = functools.reduce(operator.or_, _ACTION_MODELS.values())

CheckSpec = Annotated[Any, PlainValidator(_check, json_schema_input_type=_ANY_CHECK)]
ActionSpec = Annotated[Any, PlainValidator(_action, json_schema_input_type=_ANY_ACTION)]
