"""Builds the validator of a tool's arguments, on its first call."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import CoreConfig, core_schema

from toolrail._arguments.traits import Traits, Validator
from toolrail._data.core_nodes import compile_core_schema
from toolrail._schema.json_tree import Schema
from toolrail._schema.properties import Property

_SCALAR_NODES = {str: "str", int: "int", float: "float", bool: "bool"}


def typed_validator(
    shown: Mapping[str, Property], extras: Property | None, schema: Schema, exposed: tuple[str, ...]
) -> tuple[Validator, Schema, Traits]:
    """Return the validator, the schema that it enforces, and its traits. `schema` is the one shown."""
    config: CoreConfig = {"allow_inf_nan": False}
    whole = _core_schema(shown, extras, config)
    validator = compile_core_schema(whole, config)
    if extras is None and all(
        _is_scalar(each.annotation) and not each.make_default for each in shown.values()
    ):
        return validator, schema, Traits()
    from toolrail._arguments.analysis import analyze_types

    return analyze_types(validator, whole, schema, shown, extras, exposed)


def declared_validator(
    schema: Schema, target: Any, is_open: bool, renamed: Mapping[str, str]
) -> tuple[Validator, Schema, Traits]:
    """The same for a declared JSON Schema. `target` is the tool's function or class.

    `renamed` maps the names that the model sees to the target's own.
    """
    from toolrail._arguments.analysis import analyze_declared
    from toolrail._arguments.raw import RawValidator

    return RawValidator(schema, is_open), schema, analyze_declared(schema, target, is_open, renamed)


def _core_schema(shown: Mapping[str, Property], extras: Property | None, config: CoreConfig) -> Any:
    definitions: dict[str, Any] = {}

    def schema_of(each: Property) -> Any:
        schema: Any = _type_core_schema(each.annotation)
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


def _type_core_schema(annotation: Any) -> Any:
    if _is_scalar(annotation):  # importing pydantic would slow the first call
        return {"type": _SCALAR_NODES[annotation]}
    from toolrail._schema.adapters import adapter_for

    return adapter_for(annotation).core_schema


def _is_scalar(annotation: Any) -> bool:
    return type(annotation) is type and annotation in _SCALAR_NODES
