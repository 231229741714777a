"""Validates arguments against a JSON Schema that the developer wrote."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import jsonschema
import referencing
from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError, from_json
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from toolrail._arguments.problems import shortened, spelled
from toolrail._data.errors import ToolDefinitionError

_MOST_ERRORS = 10_000
_BOUNDS = {
    "minimum": "should be at least {}",
    "maximum": "should be at most {}",
    "exclusiveMinimum": "should be greater than {}",
    "exclusiveMaximum": "should be less than {}",
    "multipleOf": "should be a multiple of {}",
    "minLength": "should have at least {} characters",
    "maxLength": "should have at most {} characters",
    "minItems": "should have at least {} items",
    "maxItems": "should have at most {} items",
    "pattern": "should match the pattern {}",
    "uniqueItems": "should not repeat an item",
    "type": "should be of type {}",
    "enum": "should be one of {}",
    "const": "should be {}",
}


class RawValidator:
    """A JSON Schema behind the interface of `pydantic_core.SchemaValidator`. It converts nothing."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        schema = _checked(parameters)
        # An empty registry has no way to retrieve, where the default one fetches any URL in a `$ref`.
        self._validator = _dialect(schema)(schema, registry=referencing.Registry())

    def validate_json(self, text: str | bytes, /, *, strict: bool | None = None) -> Any:
        try:
            data = from_json(text)
        except (ValueError, TypeError) as error:
            invalid: InitErrorDetails = {"type": "json_invalid", "input": None, "ctx": {"error": str(error)}}
            raise ValidationError.from_exception_data("arguments", [invalid]) from None
        return self.validate_python(data)

    def validate_python(self, data: Any, /, *, strict: bool | None = None) -> Any:
        if not isinstance(data, dict):
            raise ValidationError.from_exception_data("arguments", [{"type": "dict_type", "input": None}])
        errors = islice(self._validator.iter_errors(data), _MOST_ERRORS)
        if details := [detail for error in errors for detail in _details(error)]:
            raise ValidationError.from_exception_data("arguments", details)
        return dict(data)


def _dialect(schema: dict[str, Any]) -> Any:
    return jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)


def _checked(parameters: Mapping[str, Any]) -> dict[str, Any]:
    try:
        schema: dict[str, Any] = json.loads(json.dumps(dict(parameters), allow_nan=False))
        _dialect(schema).check_schema(schema)
        resource = referencing.Resource.from_contents(schema, default_specification=DRAFT202012)
        _resolve_references(resource, referencing.Registry().resolver_with_root(resource))
    except jsonschema.SchemaError as error:
        place = spelled(("parameters", *error.absolute_path))
        raise ToolDefinitionError(
            f"Not a valid JSON Schema at {place}: {shortened(error.message, 300)}"
        ) from None
    except Unresolvable as error:
        raise ToolDefinitionError(
            f"The schema's $ref {error.ref!r} points to nothing inside it, and nothing is ever fetched. "
            "Copy the target under $defs."
        ) from None
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolDefinitionError(
            f"The parameters must be a JSON Schema made of JSON values: {error}"
        ) from None
    if schema.get("type", "object") != "object":
        raise ToolDefinitionError('The parameters must be a JSON Schema with "type": "object".')
    return schema


def _resolve_references(resource: referencing.Resource[Any], resolver: Any) -> None:
    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, dict) and keyword in resource.contents:
            resolver.lookup(resource.contents[keyword])
    for inner in resource.subresources():
        _resolve_references(inner, resolver.in_subresource(inner))


def _details(error: Any) -> Iterator[InitErrorDetails]:
    """jsonschema's own messages repeat the value, so these are made from the schema alone."""
    path, keyword, rule = tuple(error.absolute_path), error.validator, error.validator_value
    if keyword == "required":
        for name in rule:
            if name not in error.instance:
                yield {"type": "missing", "loc": (*path, name), "input": None}
    elif keyword == "additionalProperties" and "patternProperties" not in error.schema:
        for name in error.instance:
            if name not in error.schema.get("properties", ()):
                yield {"type": "extra_forbidden", "loc": (*path, name), "input": None}
    elif error.context and (nearest := jsonschema.exceptions.best_match([error])) is not error:
        yield from _details(nearest)
    else:
        shown = shortened(json.dumps(rule, ensure_ascii=False), 200)
        text = _BOUNDS.get(keyword, f"should satisfy {keyword or 'the schema'} {{}}").format(shown)
        yield {"type": PydanticCustomError("schema", "{text}", {"text": text}), "loc": path, "input": None}
