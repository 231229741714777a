"""Says quickly whether a value fits a JSON Schema.

jsonschema takes many times as long as everything else in a call, so the keywords that nearly every
output schema is made of are checked here. It still judges any part that uses another keyword.
"""

from collections.abc import Callable
from functools import cache
from types import NoneType
from typing import Any

import jsonschema
import referencing

from toolrail._schema.type_schemas import Schema

Check = Callable[[Any], bool]

_CLASSES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (NoneType,),
    "array": (list,),
    "object": (dict,),
}
_CHECKED = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "$ref"}
_ANNOTATIONS = {"title", "description", "default", "examples", "format", "deprecated", "readOnly", "$defs"}
_KNOWN = _CHECKED | _ANNOTATIONS


def checker_of(root: Schema) -> Check:
    """A test of values that a JSON parser made."""
    dialect = jsonschema.validators.validator_for(root, default=jsonschema.Draft202012Validator)
    thorough = dialect(root, registry=referencing.Registry())  # an empty registry fetches no `$ref`
    definitions = {f"#/$defs/{name}": schema for name, schema in root.get("$defs", {}).items()}

    @cache
    def defined(reference: str) -> Check:
        return compiled(definitions[reference])

    def compiled(schema: Any) -> Check:
        if isinstance(schema, bool):
            return lambda _: schema
        if not schema.keys() <= _KNOWN or ("$ref" in schema and schema["$ref"] not in definitions):
            return thorough.evolve(schema=schema).is_valid
        checks = [_shape_check(schema, compiled)]
        if "anyOf" in schema:
            options = [compiled(option) for option in schema["anyOf"]]
            checks.append(lambda value: any(option(value) for option in options))
        if "$ref" in schema:
            checks.append(lambda value: defined(schema["$ref"])(value))  # late, as it may refer to itself
        return checks[0] if len(checks) == 1 else lambda value: all(check(value) for check in checks)

    return compiled(root)


def _shape_check(schema: Schema, compiled: Callable[[Any], Check]) -> Check:
    named = schema.get("type", list(_CLASSES))
    classes = {cls for name in ([named] if isinstance(named, str) else named) for cls in _CLASSES[name]}
    required = frozenset(schema.get("required", ()))
    properties = {name: compiled(inner) for name, inner in schema.get("properties", {}).items()}
    others = compiled(schema.get("additionalProperties", True))
    item = compiled(schema["items"]) if "items" in schema else None
    has_members = bool(properties) or schema.get("additionalProperties", True) is not True

    def fits(value: Any) -> bool:
        kind = type(value)
        if kind not in classes:
            return kind is float and int in classes and value.is_integer()
        if kind is list:
            return item is None or all(map(item, value))
        if kind is dict:
            for name, member in value.items() if has_members else ():
                if not properties.get(name, others)(member):
                    return False
            return not required or value.keys() >= required
        return True

    return fits
