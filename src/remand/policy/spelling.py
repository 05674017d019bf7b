"""The parts that the grammar is built from: keys in any spelling, and one value in place of a list."""

from __future__ import annotations

import re
from collections.abc import Iterable
from types import UnionType
from typing import Annotated, Any, ClassVar, TypeVar, Union, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SkipValidation,
    model_validator,
)

from remand.errors import ConfigError, unknown
from remand.policy.document import key_in

T = TypeVar("T")

_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(\.[0-9]+)?")
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class WrongKey(ConfigError):
    """A mistake in a mapping, to be reported on the line of this key."""

    def __init__(self, key: str, reason: object) -> None:
        super().__init__(str(reason))
        self.key = key


def with_proper_keys(mapping: dict[str, Any], valid: Iterable[str], what: str) -> dict[str, Any]:
    """The mapping with each key in its documented spelling."""
    proper: dict[str, Any] = {}
    for key, value in mapping.items():
        name = key_in(key, valid)
        if name is None:
            raise WrongKey(key, unknown(what, key, valid))
        if name in proper:
            raise WrongKey(key, f"{name} is given twice")
        proper[name] = value
    return proper


def unquoted(value: Any, annotation: Any) -> Any:
    """A number or a switch that is written as text, as templates and forms do, where the type wants one."""
    wanted = _plain_types(annotation)
    if isinstance(value, list) and (
        item := next((get_args(t) for t in wanted if get_origin(t) is list), None)
    ):
        return [unquoted(each, item[0]) for each in value]
    if not isinstance(value, str):
        return value
    if bool in wanted and value.strip().lower() in _SWITCHES:
        return _SWITCHES[value.strip().lower()]
    if str not in wanted and (int in wanted or float in wanted) and _NUMBER.fullmatch(value.strip()):
        return float(value) if "." in value else int(value)
    return value


def _plain_types(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _plain_types(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [each for member in get_args(annotation) for each in _plain_types(member)]
    return [annotation]


class Spec(BaseModel):
    """A mapping in a policy file."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    key_noun: ClassVar[str] = "setting"  # what an error calls its keys

    @model_validator(mode="before")
    @classmethod
    def _read_as_written(cls, written: Any) -> Any:
        types = {name: field.annotation for name, field in cls.model_fields.items()}
        return {name: unquoted(value, types.get(name)) for name, value in cls.long_form(written).items()}

    @classmethod
    def long_form(cls, written: Any) -> dict[str, Any]:
        """What a file says, as a mapping from the names of the fields."""
        return with_proper_keys(written, cls.keys(), cls.key_noun)

    @classmethod
    def keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @property
    def given(self) -> dict[str, Any]:
        """The fields that the file sets."""
        return {name: value for name, value in self if name in self.model_fields_set}


def of_type(value: Any, kind: type, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise ConfigError(f"expected {wanted}, not {value!r}")
    return value


def expecting(kind: type, wanted: str, described_as: Any = None) -> PlainValidator:
    """A field of exactly this type, with an error in the user's words."""
    return PlainValidator(
        lambda value: of_type(value, kind, wanted), json_schema_input_type=described_as or kind
    )


def _as_list(written: Any) -> Any:
    return written if isinstance(written, list) else [written]


def one_or_more(item: Any) -> Any:
    """The type of a list that may be written as its only item."""
    return Annotated[list[item], BeforeValidator(_as_list, json_schema_input_type=item | list[item])]


AsList = BeforeValidator(_as_list)

# A value whose type is only told to editors. The class that is built from it checks it, so that a mistake
# has the same message in Python and in a file.
Unchecked = Annotated[T, SkipValidation, PlainSerializer(lambda value: value)]
