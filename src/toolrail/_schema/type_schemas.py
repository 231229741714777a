"""The JSON Schema of one annotation. Plain types never load pydantic."""

from collections.abc import Collection
from dataclasses import dataclass
from math import isfinite
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_origin

from toolrail._schema.json_tree import SCALAR_TYPES, Schema, any_of

_BOUNDS = {
    "Ge": ("ge", "minimum"),
    "Gt": ("gt", "exclusiveMinimum"),
    "Le": ("le", "maximum"),
    "Lt": ("lt", "exclusiveMaximum"),
}
_LIMITS = {
    "integer": _BOUNDS,
    "number": _BOUNDS,
    "string": {"MinLen": ("min_length", "minLength"), "MaxLen": ("max_length", "maxLength")},
    "array": {"MinLen": ("min_length", "minItems"), "MaxLen": ("max_length", "maxItems")},
}


def plain_schema(annotation: Any) -> Schema | None:
    """Return the schema of a type whose values need no conversion from JSON, or None for any other type."""
    if annotation is Any:
        return {}
    if type(annotation) is type and annotation in SCALAR_TYPES:
        return {"type": SCALAR_TYPES[annotation]}
    origin = (
        annotation.__origin__ if type(annotation) is GenericAlias else get_origin(annotation) or annotation
    )
    arguments: Any = () if origin is annotation else getattr(annotation, "__args__", ())
    if origin is Literal:
        return _choices(arguments)
    if origin is Annotated and arguments:
        return _limited(plain_schema(arguments[0]), annotation.__metadata__)
    if origin is list:
        items = plain_schema(arguments[0]) if arguments else {}
        return None if items is None else {"type": "array", "items": items}
    if origin is dict and (not arguments or (len(arguments) == 2 and arguments[0] is str)):
        values = plain_schema(arguments[1]) if arguments else {}
        return None if values is None else {"type": "object", "additionalProperties": values or True}
    if (origin is Union or origin is UnionType) and arguments and not floats_whole_numbers(arguments):
        members = [schema for member in arguments if (schema := plain_schema(member)) is not None]
        return any_of(members) if len(members) == len(arguments) else None
    return None


def floats_whole_numbers(members: Collection[Any]) -> bool:
    """Whether a union would turn 3 into 3.0, which matters to a function that branches on the type."""
    return float in members and int not in members and len(members) - (NoneType in members) > 1


def _limited(schema: Schema | None, metadata: tuple[Any, ...]) -> Schema | None:
    """Add bounds and lengths to the schema. Returns None if pydantic has to read the metadata."""
    for each in metadata:
        if schema is None or isinstance(each, Lenient):
            continue
        keywords = {} if "enum" in schema else _LIMITS.get(schema.get("type", ""), {})
        attribute, keyword = keywords.get(type(each).__name__, ("", ""))
        limit = getattr(each, attribute, None) if type(each).__module__ == "annotated_types" else None
        is_exact = type(limit) is int or (
            type(limit) is float and schema["type"] == "number" and isfinite(limit)
        )
        schema = schema | {keyword: limit} if is_exact else None
    return schema


def _choices(values: tuple[Any, ...]) -> Schema | None:
    kinds = {SCALAR_TYPES.get(type(value)) for value in values}
    if None in kinds or not values:
        return None
    return {"type": kinds.pop(), "enum": list(values)} if len(kinds) == 1 else {"enum": list(values)}


@dataclass(frozen=True)
class Lenient:
    """Marks a guessed type in `Annotated`. A value that fits is converted, and any other is passed on."""

    annotation: Any

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        shown = handler(source)
        keep = plain_schema(self.annotation) is not None
        convert = (lambda value: value) if keep else self._convert
        return core_schema.no_info_plain_validator_function(convert, json_schema_input_schema=shown)

    def _convert(self, value: Any) -> Any:
        from toolrail._schema.adapters import from_json_value

        return from_json_value(self.annotation, value, is_argument=True)


def is_lenient(annotation: Any) -> bool:
    return any(isinstance(each, Lenient) for each in getattr(annotation, "__metadata__", ()))


def lenient(annotation: Any) -> Any:
    return annotation if annotation is Any else Annotated[annotation, Lenient(annotation)]
