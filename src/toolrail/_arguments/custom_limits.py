"""Enforces what `json_schema_extra` and `WithJsonSchema` add to a schema, which pydantic only shows."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import WithJsonSchema
from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError, from_json

from toolrail._arguments.expected import Expected, kind_of
from toolrail._data.core_nodes import Node
from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.json_tree import HOLD_SCHEMAS, Schema, map_subschemas, subschemas

_CUSTOM = "x-custom-keywords"
"""Lists the keywords of a schema that the developer wrote."""
_VALIDATING = HOLD_SCHEMAS | {
    *("type", "enum", "const", "multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minLength", "maxLength", "pattern", "minItems", "maxItems", "uniqueItems", "minContains"),
    *("maxContains", "minProperties", "maxProperties", "required", "dependentRequired"),
}
_ARRAYS = (list, tuple, set, frozenset)

logger = logging.getLogger("toolrail")


def custom_keywords(node: Node) -> set[str]:
    """The validation keywords that the developer may have written for one node of a core schema."""
    metadata, cls = node.get("metadata", {}), node.get("cls")
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", None) or {}
    hooks = (getattr(each, "__self__", None) for each in metadata.get("pydantic_js_annotation_functions", ()))
    additions = [
        metadata.get("pydantic_js_extra"),
        config.get("json_schema_extra"),
        node["cls"].model_fields["root"].json_schema_extra if node.get("root_model") else None,
        *(
            hook.json_schema
            for hook in hooks
            if isinstance(hook, WithJsonSchema) and hook.mode != "serialization"
        ),
    ]
    # A function can change any keyword.
    named = (each if isinstance(each, dict) else _VALIDATING for each in additions if each)
    return {keyword for keywords in named for keyword in keywords if keyword in _VALIDATING}


def mark_custom(schema: Schema, keywords: set[str]) -> None:
    schema[_CUSTOM] = [*schema.get(_CUSTOM, ()), *sorted(keywords)]


class _Limits:
    """The custom keywords at one place in a schema."""

    def __init__(self, schema: Schema) -> None:
        from toolrail._arguments.raw import RawValidator
        from toolrail._schema.normalizing import normalize_schema

        self._validator = RawValidator(normalize_schema(schema)[0], is_open=True)

    def errors(self, value: Any) -> list[Any]:
        try:
            self._validator.validate_python({"value": list(value) if isinstance(value, _ARRAYS) else value})
        except ValidationError as error:
            from toolrail._arguments.raw_errors import NOT_JSON

            # A Python caller's own objects are left to pydantic.
            return [each for each in error.errors() if each["msg"] != NOT_JSON]
        return []


class LimitChecker:
    """A validator that also checks the keywords that `mark_custom` marked in its schema.

    Whether a value may be null is left to its type.
    """

    def __init__(self, validator: Any, schema: Schema) -> None:
        from toolrail._schema.normalizing import checker_for

        self._validator = validator
        try:
            self._fits_whole = checker_for(_standard(schema))
        except ToolDefinitionError:
            self._fits_whole = lambda value: False
        definitions = _standard({"$defs": schema.get("$defs", {})})
        for _, place in list(subschemas(schema)):
            if own := {keyword: place[keyword] for keyword in place.pop(_CUSTOM, ()) if keyword in place}:
                try:
                    limits = _Limits({"properties": {"value": _standard(own)}, **definitions})
                except ToolDefinitionError as error:
                    logger.warning("A type's custom JSON Schema is not enforced. %s", error)
                else:
                    place[f"x-limits-{id(limits)}"] = limits  # a key of its own survives merging
        self._expected = Expected.of(schema)

    def validate_json(self, text: Any, **options: Any) -> Any:
        return self._checked(self._validator.validate_json(text, **options), from_json(text))

    def validate_python(self, value: Any, **options: Any) -> Any:
        return self._checked(self._validator.validate_python(value, **options), value)

    def _checked(self, values: Any, given: Any) -> Any:
        # The whole schema is much quicker to test, but it also refuses some input that pydantic accepts.
        if not self._fits_whole(given) and (errors := list(_errors(given, self._expected, ()))):
            raise ValidationError.from_exception_data("arguments", errors)
        return values


def _errors(value: Any, expected: Expected, path: tuple[Any, ...]) -> Iterator[InitErrorDetails]:
    is_container = isinstance(value, (*_ARRAYS, Mapping))
    if value is None or not (is_container or kind_of(value)):
        return
    if isinstance(value, Mapping):
        expected = expected.narrowed_to(value)
    by_alternative = [
        [error for held in node.values() if type(held) is _Limits for error in held.errors(value)]
        for node in expected.admitting(value) or expected.alternatives
    ]
    for each in min(by_alternative, key=len, default=[]):
        error = PydanticCustomError("schema", "{text}", {"text": each["msg"]})
        yield {"type": error, "loc": (*path, *each["loc"][1:]), "input": None}
    for key, member, inner in expected.beside(value) if is_container else ():
        yield from _errors(member, inner, (*path, key))


def _standard(schema: Any) -> Any:
    """The schema without the `x-` keywords, some of which hold functions."""
    if not isinstance(schema, dict):
        return schema
    return map_subschemas({key: held for key, held in schema.items() if not key.startswith("x-")}, _standard)
