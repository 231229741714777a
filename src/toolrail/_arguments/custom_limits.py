"""Enforces what `json_schema_extra` and `WithJsonSchema` add to a schema, which pydantic only shows."""

import logging
from collections.abc import Callable
from typing import Any

from pydantic import WithJsonSchema
from pydantic_core import ValidationError

from toolrail._arguments.keywords import CUSTOM_LIMITS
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


def attach_limits(schema: Schema) -> Callable[[Any], bool]:
    """Replace each mark of `mark_custom` with a `CUSTOM_LIMITS` function, and return a test of them all.

    That test is much quicker than the functions, but also fails for some input that pydantic accepts.
    """
    from toolrail._schema.normalizing import checker_for

    definitions = _standard({"$defs": schema.get("$defs", {})})
    for _, place in list(subschemas(schema)):
        if own := {keyword: place[keyword] for keyword in place.pop(_CUSTOM, ()) if keyword in place}:
            try:
                check = _limits_check({"properties": {"value": _standard(own)}, **definitions})
            except ToolDefinitionError as error:
                logger.warning("A type's custom JSON Schema is not enforced. %s", error)
            else:
                place[f"{CUSTOM_LIMITS}{id(check)}"] = check
    try:
        return checker_for(_standard(schema))
    except ToolDefinitionError:
        return lambda value: False


def _limits_check(schema: Schema) -> Callable[[Any], list[tuple[Any, str]]]:
    from toolrail._arguments.raw import RawValidator
    from toolrail._arguments.raw_errors import NOT_JSON
    from toolrail._schema.normalizing import normalize_schema

    validator = RawValidator(normalize_schema(schema)[0], is_open=True)

    def check(value: Any) -> list[tuple[Any, str]]:
        try:
            validator.validate_python({"value": list(value) if isinstance(value, set | frozenset) else value})
        except ValidationError as error:
            # A Python caller's own objects are left to pydantic.
            return [(each["loc"][1:], each["msg"]) for each in error.errors() if each["msg"] != NOT_JSON]
        return []

    return check


def _standard(schema: Any) -> Any:
    """The schema without the `x-` keywords, some of which hold functions."""
    if not isinstance(schema, dict):
        return schema
    return map_subschemas({key: held for key, held in schema.items() if not key.startswith("x-")}, _standard)
