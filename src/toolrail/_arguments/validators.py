"""Builds the validator of a tool's arguments, on its first call."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, get_args

from pydantic_core import (
    CoreConfig,
    InitErrorDetails,
    SchemaError,
    SchemaValidator,
    ValidationError,
    core_schema,
)

from toolrail._arguments.expected import KEEPS_DIGITS
from toolrail._arguments.losses import LossChecker, may_lose
from toolrail._arguments.record_names import AcceptedSchema, Forbidding
from toolrail._data.core_nodes import Traits, is_record, nodes_in, traits_of
from toolrail._schema.adapters import adapter_for
from toolrail._schema.properties import Property
from toolrail._schema.type_forms import is_union, without_metadata
from toolrail._schema.type_schemas import Schema


def typed_validator(
    shown: Mapping[str, Property], extras: Property | None, schema: Schema
) -> tuple[Any, Schema, Traits]:
    """The validator, the schema that it enforces where `schema` is shown, and its traits."""
    try:
        whole = _core_schema(shown, extras, None)
        validator: Any = SchemaValidator(whole)
    except SchemaError:  # as in adapter_for
        whole = _core_schema(shown, extras, {"regex_engine": "python-re"})
        validator = SchemaValidator(whole)
    drops_names, is_lossy = False, may_lose(whole)
    if is_lossy or any(is_record(node) or node["type"] == "decimal" for node in nodes_in(whole)):
        writer = AcceptedSchema(whole)
        schema = writer.generate(whole)
        drops_names = not writer.forbids_all
        validator = validator if drops_names else Forbidding(validator)
    guessed = {name: _taking_anything(each) for name, each in shown.items() if each.is_guessed}
    schema = schema | {"properties": schema["properties"] | guessed}
    traits = traits_of(whole, any(each.make_default for each in shown.values()), drops_names)
    return LossChecker(validator, schema) if is_lossy else validator, schema, traits


def declared_validator(schema: Schema, target: Any, is_open: bool) -> Any:
    """For a declared schema. A pydantic model that is itself the tool converts its input later."""
    from toolrail._arguments.raw import RawValidator

    whole = getattr(target, "__pydantic_core_schema__", None) if isinstance(target, type) else None
    if whole is None or not may_lose(whole):
        return RawValidator(schema, is_open)
    return LossChecker(RawValidator(schema, is_open), AcceptedSchema(whole).generate(whole))


def _taking_anything(guessed: Property) -> Schema:
    guess = without_metadata(guessed.annotation)
    members = (without_metadata(each) for each in (get_args(guess) if is_union(guess) else (guess,)))
    return {KEEPS_DIGITS: True} if Decimal in members else {}


def _core_schema(shown: Mapping[str, Property], extras: Property | None, config: CoreConfig | None) -> Any:
    definitions: dict[str, Any] = {}

    def schema_of(each: Property) -> Any:
        schema: Any = adapter_for(each.annotation).core_schema
        if schema["type"] == "definitions":  # two parameters may bring the same one
            definitions.update({definition["ref"]: definition for definition in schema["definitions"]})
            schema = schema["schema"]
        if each.make_default:
            return core_schema.with_default_schema(schema, default_factory=each.make_default)
        return schema

    arguments = core_schema.typed_dict_schema(
        {
            name: core_schema.typed_dict_field(schema_of(each), required=each.is_required)
            for name, each in shown.items()
        },
        extra_behavior="allow" if extras else "forbid",
        extras_schema=schema_of(extras) if extras else None,
        config=config,
    )
    return core_schema.definitions_schema(arguments, list(definitions.values())) if definitions else arguments


class NameChecker:
    """Adds to a validator the rules on which names may occur.

    `reserved` names are refused even where undeclared ones are admitted. Each key of `prerequisites` is
    required as soon as one of its values is given.
    """

    def __init__(
        self, validator: Any, reserved: frozenset[str], prerequisites: Mapping[str, list[str]]
    ) -> None:
        self._validator = validator
        self._reserved = reserved
        self._prerequisites = prerequisites

    def validate_json(self, text: Any, **options: Any) -> Any:
        return self._checked(self._validator.validate_json(text, **options))

    def validate_python(self, value: Any, **options: Any) -> Any:
        return self._checked(self._validator.validate_python(value, **options))

    def _checked(self, arguments: dict[str, Any]) -> dict[str, Any]:
        errors = [
            InitErrorDetails(type="extra_forbidden", loc=(name,), input=None)
            for name in sorted(self._reserved.intersection(arguments))
        ]
        errors += [
            InitErrorDetails(type="missing", loc=(name,), input=None)
            for name, later in self._prerequisites.items()
            if name not in arguments and not arguments.keys().isdisjoint(later)
        ]
        if errors:
            raise ValidationError.from_exception_data("arguments", errors)
        return arguments
