"""Builds the validator of a tool's arguments, on its first call."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import InitErrorDetails, SchemaValidator, ValidationError, core_schema

from toolrail._schema.adapters import adapter_for
from toolrail._schema.properties import Property
from toolrail._schema.type_schemas import Schema


def typed_validator(shown: Mapping[str, Property], extras: Property | None, reserved: frozenset[str]) -> Any:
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
    )
    whole = (
        core_schema.definitions_schema(arguments, list(definitions.values())) if definitions else arguments
    )
    validator = SchemaValidator(whole)
    return ReservingValidator(validator, reserved) if extras else validator


def schema_validator(schema: Schema, reserved: frozenset[str]) -> Any:
    from toolrail._schema.raw import RawValidator

    return ReservingValidator(RawValidator(schema), reserved) if reserved else RawValidator(schema)


class ReservingValidator:
    """Refuses the names of withheld parameters, where a validator admits undeclared ones."""

    def __init__(self, validator: Any, reserved: frozenset[str]) -> None:
        self._validator = validator
        self._reserved = reserved

    def validate_json(self, text: Any, **options: Any) -> Any:
        return self._checked(self._validator.validate_json(text, **options))

    def validate_python(self, value: Any, **options: Any) -> Any:
        return self._checked(self._validator.validate_python(value, **options))

    def _checked(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._reserved.isdisjoint(arguments):
            return arguments
        errors = [
            InitErrorDetails(type="extra_forbidden", loc=(name,), input=value)
            for name, value in arguments.items()
            if name in self._reserved
        ]
        raise ValidationError.from_exception_data("arguments", errors)
