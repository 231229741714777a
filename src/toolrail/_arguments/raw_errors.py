"""Writes the messages for a raw schema's errors. Those of jsonschema-rs repeat the value that was sent."""

import json
from collections.abc import Iterator, Mapping
from decimal import Decimal
from enum import Enum
from functools import cached_property
from itertools import chain, islice
from typing import Any

import jsonschema_rs
from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError

from toolrail._arguments.json_input import Extent, check_limits
from toolrail._arguments.limits import MOST_PROBLEMS
from toolrail._arguments.problems import Path, shortened, unknown_names
from toolrail._schema.inlining import inline_refs
from toolrail._schema.json_tree import Schema, map_subschemas, types_of
from toolrail._schema.normalizing import compile_schema
from toolrail._schema.refs import resolve_pointer

Error = jsonschema_rs.ValidationError
Validator = jsonschema_rs.Validator

NOT_JSON = "is not a JSON value"
_DEEP = 8
_TEXTS = {
    "minimum": "should be at least {}",
    "maximum": "should be at most {}",
    "exclusiveMinimum": "should be greater than {}",
    "exclusiveMaximum": "should be less than {}",
    "multipleOf": "should be a multiple of {}",
    "minLength": "should have at least {} characters",
    "maxLength": "should have at most {} characters",
    "minItems": "should have at least {} items",
    "maxItems": "should have at most {} items",
    "minProperties": "should have at least {} members",
    "maxProperties": "should have at most {} members",
    "minContains": "should have at least {} items of the kind that the schema asks for",
    "maxContains": "should have at most {} items of the kind that the schema asks for",
    "contains": "should have an item of the kind that the schema asks for",
    "unevaluatedItems": "has more items than the schema describes",
    "pattern": "should match the pattern {}",
    "uniqueItems": "should not repeat an item",
    "type": "should be of type {}",
    "enum": "should be one of {}",
    "const": "should be {}",
    "not": "should not match {}",
    "falseSchema": "not allowed",
    "anyOf": "should match one of the forms in the schema",
    "oneOf": "should match exactly one of the forms in the schema",
}


class RawErrors:
    def __init__(
        self, schema: Schema, validator: Validator, names: Schema | None, names_validator: Validator | None
    ) -> None:
        """`names` is the schema from `raw_names`."""
        self._schema = schema
        self._validator = validator
        self._names = names
        self._names_validator = names_validator

    def check(self, data: Any) -> None:
        """Raise unless the data is valid, with subclasses of the JSON types read as those types."""
        extent = check_limits(data)
        try:
            errors = self._details(data, extent)
        except ValueError:
            unreadable: list[Path] = []
            try:
                errors = self._details(_plain(data, (), unreadable), extent)
            except ValueError:
                errors = [_detail(path, NOT_JSON) for path in unreadable or [()]]
        if errors:
            raise ValidationError.from_exception_data("arguments", errors)

    def _details(self, data: Any, extent: Extent) -> list[InitErrorDetails]:
        validator = self._for_deep_data if extent.depth > _DEEP else self._validator
        errors = _errors(validator, data, extent.is_large)
        # When a part of the schema fails, the names that it declares count as unevaluated too.
        errors = [each for each in errors if each.kind.name != "unevaluatedProperties"] or errors
        details = list(islice(chain.from_iterable(map(_details, errors)), MOST_PROBLEMS + 1))
        if self._names and self._names_validator:
            details += _unknown_names(
                _errors(self._names_validator, data, extent.is_large), self._names, bool(details)
            )
        return details

    @cached_property
    def _for_deep_data(self) -> Validator:
        """Listing the errors of every branch of a recursive union takes time exponential in the depth."""
        _, recursive = inline_refs(self._schema)
        return compile_schema(_with_plain_unions(self._schema)) if recursive else self._validator


def _with_plain_unions(schema: Any) -> Any:
    """The schema, with one error for each union that has several branches for objects or arrays."""
    if not isinstance(schema, dict):
        return schema
    schema = map_subschemas(schema, _with_plain_unions)
    for keyword in ("anyOf", "oneOf"):
        types = [types_of(branch) for branch in schema.get(keyword, ()) if isinstance(branch, dict)]
        if sum(not each or "object" in each or "array" in each for each in types) > 1:
            test = {keyword: schema[keyword]}
            # `if` lists no errors, and still counts the names that a branch evaluated.
            schema["allOf"] = [*schema.get("allOf", ()), {"if": test, "else": False}]
            del schema[keyword]
    return schema


def _errors(validator: Validator, value: Any, only_first: bool) -> list[Error]:
    """`iter_errors` builds every error before it yields one, which is too slow for a large input."""
    if not only_first:
        return list(validator.iter_errors(value))
    try:
        validator.validate(value)
    except Error as error:
        return [error]
    return []


def _details(error: Error) -> Iterator[InitErrorDetails]:
    path, keyword = tuple(error.instance_path), error.kind.name
    match error.kind:
        case jsonschema_rs.ValidationErrorKind.Required(name):
            yield {"type": "missing", "loc": (*path, name), "input": None}
        case jsonschema_rs.ValidationErrorKind.PropertyNames(inner):
            yield _detail(path, f"each name {_text(inner)}")
        case _ if keyword in ("additionalProperties", "unevaluatedProperties"):
            for name in error.kind.as_dict()["unexpected"]:
                yield {"type": "extra_forbidden", "loc": (*path, name), "input": None}
        case _ if keyword in ("anyOf", "oneOf") and (nearest := _nearest_branch(error)):
            for each in nearest:
                yield from _details(each)
        case _:
            yield _detail(path, _text(error))


def _nearest_branch(union: Error) -> list[Error]:
    """The errors of the branch that the value was meant for. Empty if several match, or none has its type."""
    depth = len(union.instance_path)

    def distance(errors: list[Error]) -> tuple[int, int]:
        wrong_tags = [
            e for e in errors if e.kind.name in ("const", "enum") and len(e.instance_path) <= depth + 1
        ]
        return len(wrong_tags), len(errors)

    branches: list[list[Error]] = [
        errors
        for errors in union.kind.as_dict()["context"]
        if not any(e.kind.name == "type" and len(e.instance_path) == depth for e in errors)
    ]
    return min(branches, key=distance, default=[])


def _text(error: Error) -> str:
    if error.kind.name == "falseSchema" and error.schema_path[-1:] == ["else"]:
        return _TEXTS["anyOf"]
    if error.kind.name not in _TEXTS:
        return f"should satisfy the schema's {error.schema_path[-1]}"
    rule = next(iter(error.kind.as_dict().values()), None) if "{}" in _TEXTS[error.kind.name] else None
    if error.kind.name == "type" and isinstance(rule, list) and len(rule) == 1:
        rule = rule[0]
    return _TEXTS[error.kind.name].format(shortened(json.dumps(rule, ensure_ascii=False, default=float), 200))


def _unknown_names(errors: list[Error], names: Schema, is_invalid: bool) -> list[InitErrorDetails]:
    found: dict[Path, str] = {}
    of_other_branch: dict[Path, list[Any]] = {}
    for error in errors[:MOST_PROBLEMS]:
        path = tuple(error.instance_path)
        if error.kind.name == "additionalProperties":
            place = resolve_pointer(names, "/".join(["#", *map(str, error.schema_path[:-1])]))
            found[path] = unknown_names(error.kind.as_dict()["unexpected"], list(place["properties"]))
        elif not is_invalid:  # or the branch that was meant may have failed for another reason
            of_other_branch.setdefault(path, []).append(error.schema_path[-2])
    for path, strays in of_other_branch.items():
        found.setdefault(path, f"{unknown_names(strays, None)} for this form of the object")
    return [_detail(path, text, "unknown_names") for path, text in found.items()]


def _detail(path: Path, text: str, kind: Any = "schema") -> InitErrorDetails:
    return {"type": PydanticCustomError(kind, "{text}", {"text": text}), "loc": path, "input": None}


def _plain(value: Any, path: Path, unreadable: list[Path]) -> Any:
    """The value with JSON types in place of their subclasses. Other values' paths go to `unreadable`."""
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            unreadable.append(path)
        return {key: _plain(member, (*path, key), unreadable) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, (*path, index), unreadable) for index, item in enumerate(value)]
    if value is None or isinstance(value, bool | Decimal | Enum):
        return value
    for kind, convert in ((str, str.__str__), (int, int), (float, float)):
        if isinstance(value, kind):
            return convert(value)
    unreadable.append(path)
    return value
