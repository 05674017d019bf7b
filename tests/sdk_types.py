"""Requests and replies built from the vendors' own types, with one text field at a time set to a mark."""

import collections.abc
import types
import typing
from dataclasses import dataclass
from functools import cache
from typing import NotRequired, Required

import botocore.session
import pydantic
from typing_extensions import get_type_hints, is_typeddict

TEXT, BYTES, ANYTHING = "text", "bytes", "anything"


@dataclass(frozen=True)
class Fixed:
    values: tuple


@dataclass(frozen=True)
class Either:
    options: tuple


@dataclass(frozen=True)
class Many:
    item: object


@dataclass(frozen=True)
class Record:
    """`fields()` gives `{name: (is_required, shape)}`. It is a function, since types refer to themselves."""

    name: str
    fields: object
    has_one_field: bool = False


@cache
def of_type(kind):
    """The shape of a TypedDict, a pydantic model or an annotation in one."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if hasattr(kind, "__value__"):  # an alias that may refer to itself
        return of_type(kind.__value__)
    if origin in (typing.Annotated, Required, NotRequired):
        return of_type(arguments[0])
    if origin is typing.Literal:
        return Fixed(arguments)
    if origin in (typing.Union, types.UnionType):
        return Either(tuple(of_type(each) for each in arguments if each is not type(None)))
    if origin in (dict, collections.abc.Mapping):
        return Record(str(kind), lambda: {"key": (False, of_type(arguments[1]))})
    if origin is not None and arguments:
        return Many(of_type(arguments[0]))
    if is_typeddict(kind) or (isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)):
        return Record(f"{kind.__module__}.{kind.__name__}", cache(lambda: _fields_of(kind)))
    return TEXT if kind is str else ANYTHING if kind is object else Fixed((1,))


def _fields_of(kind):
    if not is_typeddict(kind):
        kind.model_rebuild()
        declared = kind.model_fields.items()
        return {
            field.alias or name: (field.is_required(), of_type(field.annotation)) for name, field in declared
        }
    hints = get_type_hints(kind, include_extras=True)
    return {name: (typing.get_origin(hint) is Required, of_type(hint)) for name, hint in hints.items()}


def of_operation(name, direction):
    """The shape of the input or the output of an operation of Bedrock's runtime."""
    service = botocore.session.Session().get_service_model("bedrock-runtime")
    return _of_shape(getattr(service.operation_model(name), f"{direction}_shape"))


def _of_shape(shape):
    match shape.type_name:
        case "structure" if shape.is_document_type:
            return ANYTHING
        case "structure":
            members = shape.members.items()

            def fields():
                return {name: (name in shape.required_members, _of_shape(each)) for name, each in members}

            return Record(shape.name, cache(fields), shape.is_tagged_union)
        case "map":
            return Record(shape.name, lambda: {"key": (False, _of_shape(shape.value))})
        case "list":
            return Many(_of_shape(shape.member))
        case "string":
            return Fixed(tuple(shape.enum)) if shape.enum else TEXT
        case "blob":
            return BYTES
    return Fixed((True,) if shape.type_name == "boolean" else (1,))


def smallest(shape, draw):
    """A value with only the required fields. `draw` is a seeded `random.Random`."""
    match shape:
        case Fixed(values):
            return draw.choice(values)
        case Either(options):
            return smallest(options[0], draw)
        case Many():
            return []
        case Record():
            fields = list(shape.fields().items())
            needed = fields[:1] if shape.has_one_field else [each for each in fields if each[1][0]]
            return {name: smallest(inner, draw) for name, (_, inner) in needed}
    return {TEXT: "filler", BYTES: b"filler", ANYTHING: {}}[shape]


def plantings(shape, mark, draw, path=(), seen=None):
    """Each text field's path, with a value that has the mark there. Each record gets a new field too."""
    seen = set() if seen is None else seen
    match shape:
        case Either(options):
            for option in options:
                yield from plantings(option, mark, draw, path, seen)
        case Many(item):
            yield from ((at, [value]) for at, value in plantings(item, mark, draw, path, seen))
        case Record() if (key := (shape.name, path[:1], path[-1:])) not in seen:
            seen.add(key)
            for name, (_, inner) in shape.fields().items():
                for at, value in plantings(inner, mark, draw, (*path, name), seen):
                    yield at, ({} if shape.has_one_field else smallest(shape, draw)) | {name: value}
            if "." in shape.name and not shape.name.startswith(("typing.", "dict")):  # botocore drops these
                yield (*path, "new_field"), smallest(shape, draw) | {"new_field": mark}
        case str():
            yield path, {TEXT: mark, BYTES: mark.encode(), ANYTHING: {"note": mark}}[shape]
