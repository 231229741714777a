"""What pydantic makes of an annotation, cached."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal, NewType, TypeVar

from pydantic import ConfigDict, PydanticInvalidForJsonSchema, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticOmit, core_schema, to_json

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.defaults import shown_default
from toolrail._schema.docstrings import parse_docstring
from toolrail._schema.json_tree import is_plain_data, subschemas
from toolrail._schema.prose import MAX_DESCRIPTION, MAX_PARAMETER_DESCRIPTION, shorten
from toolrail._schema.type_schemas import Schema, any_of

Mode = Literal["validation", "serialization"]
Made = TypeVar("Made")


def _cached_by_type(make: Callable[..., Made]) -> Callable[..., Made]:
    """Two orders of a union compare equal, as do limits of 1 and 1.0, so the repr is part of the key."""

    @lru_cache(maxsize=1024)
    def cached(text: str, *arguments: Any) -> Made:
        return make(*arguments)

    def lookup(annotation: Any, *arguments: Any) -> Made:
        try:
            hash(annotation)
        except TypeError:
            return make(annotation, *arguments)
        return cached(repr(annotation), annotation, *arguments)

    return lookup


@_cached_by_type
def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    """The config reaches dataclasses that have none. pydantic takes it for one only behind a NewType."""
    disguise: Any = NewType
    return TypeAdapter(disguise("Value", annotation), config=ConfigDict(extra="forbid"))


class _Generator(GenerateJsonSchema):
    def emit_warning(self, kind: Any, detail: str) -> None:
        pass

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        """Leave out an optional field that JSON cannot express, rather than refuse its whole model."""
        try:
            return super().default_schema(schema)
        except PydanticInvalidForJsonSchema:
            raise PydanticOmit from None


@_cached_by_type
def rich_schema(annotation: Any, mode: Mode) -> Schema:
    """The schema, with its `$defs`. Raises ToolDefinitionError when pydantic cannot make one."""
    try:
        return _tidy(adapter_for(annotation).json_schema(mode=mode, schema_generator=_Generator))
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise ToolDefinitionError(f"its type has no JSON Schema ({reason})") from error


@_cached_by_type
def has_json_form(annotation: Any) -> bool:
    try:
        rich_schema(annotation, "validation")
    except ToolDefinitionError:
        return False
    return True


def joint_schemas(annotations: Sequence[Any]) -> tuple[list[Schema], Schema]:
    """The schemas of several types and their shared `$defs`, in which classes of one name stay apart."""
    inputs: list[tuple[int, Mode, TypeAdapter[Any]]] = [
        (index, "validation", adapter_for(annotation)) for index, annotation in enumerate(annotations)
    ]
    schemas, shared = TypeAdapter.json_schemas(inputs, schema_generator=_Generator)
    return [_tidy(schemas[index, mode]) for index, mode, _ in inputs], _tidy(shared).get("$defs", {})


def from_json_value(annotation: Any, value: Any) -> Any:
    """`value` as the type, when it is that type's JSON form. Otherwise `value` itself."""
    try:
        if not is_plain_data(value):
            return value
        converted = adapter_for(annotation).validate_json(to_json(value), strict=True)
    except Exception:
        return value
    return value if is_plain_data(converted) else converted  # 3 must not turn into 3.0


def _tidy(root: Schema) -> Schema:
    for name, schema in subschemas(root):
        schema.pop("title", None)
        if schema.get("default") is not None and shown_default(name, schema["default"]) is None:
            del schema["default"]
        if "anyOf" in schema:
            schema.update(any_of(schema.pop("anyOf")) | schema)
        if "description" in schema and ("properties" in schema or "enum" in schema):
            _clean_class_docstring(schema)
    return root


def _clean_class_docstring(schema: Schema) -> None:
    """Move what a class's docstring says of its attributes to their own schemas."""
    doc = parse_docstring(schema.pop("description"))
    if doc.description:
        schema["description"] = shorten(doc.description, MAX_DESCRIPTION)
    for name, field in schema.get("properties", {}).items():
        if name in doc.entries and doc.entries[name].text and isinstance(field, dict):
            field.setdefault("description", shorten(doc.entries[name].text, MAX_PARAMETER_DESCRIPTION))
