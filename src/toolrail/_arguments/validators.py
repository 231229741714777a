"""Builds the validator of a tool's arguments, on its first call."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, get_args

from pydantic_core import (
    CoreConfig,
    SchemaError,
    SchemaValidator,
    core_schema,
)

from toolrail._arguments.traits import KEEPS_DIGITS, Traits, declared_traits, typed_traits
from toolrail._data.core_nodes import Node, is_record, nodes_in
from toolrail._schema.json_tree import Schema
from toolrail._schema.properties import Property
from toolrail._signature.type_forms import is_union, without_metadata

_SCALAR_NODES = {str: "str", int: "int", float: "float", bool: "bool"}


def typed_validator(
    shown: Mapping[str, Property], extras: Property | None, schema: Schema, exposed: tuple[str, ...]
) -> tuple[Any, Schema, Traits]:
    """Returns the validator, the schema that it enforces, and its traits. `schema` is the one shown."""
    config: CoreConfig = {"allow_inf_nan": False}
    try:
        whole = _core_schema(shown, extras, config)
        validator: Any = SchemaValidator(whole, config)
    except SchemaError:  # as in adapter_for
        config["regex_engine"] = "python-re"
        whole = _core_schema(shown, extras, config)
        validator = SchemaValidator(whole, config)
    nodes = list(nodes_in(whole))
    drops_names, is_lossy = False, _may_lose(whole)
    is_customised = _is_customised(nodes)
    if is_lossy or is_customised or any(is_record(node) or node["type"] == "decimal" for node in nodes):
        from toolrail._arguments.record_names import AcceptedSchema, Forbidding

        writer = AcceptedSchema(whole, exposed)
        schema = writer.generate(whole)
        drops_names = not (writer.forbids_all and writer.shows_all)
        validator = Forbidding(validator) if writer.forbids_all else validator
    guessed = {name: _taking_anything(each) for name, each in shown.items() if each.is_guessed}
    schema = schema | {"properties": schema["properties"] | guessed}
    has_defaults = any(each.make_default for each in shown.values())
    traits = typed_traits(whole, schema, has_defaults, drops_names, bool(guessed))
    if is_lossy:
        from toolrail._arguments.loss_checker import LossChecker
        from toolrail._arguments.losses import only_merges_keys

        validator = LossChecker(validator, schema, only_merges_keys(whole) and not traits.adds_names)
    if is_customised:
        from toolrail._arguments.custom_limits import LimitChecker

        validator = LimitChecker(validator, schema)
    return validator, schema, traits


def declared_validator(schema: Schema, target: Any, is_open: bool) -> tuple[Any, Schema, Traits]:
    """For a declared schema. A pydantic model that is itself the tool converts its input later."""
    from toolrail._arguments.raw import RawValidator

    validator: Any = RawValidator(schema, is_open)
    whole = getattr(target, "__pydantic_core_schema__", None) if isinstance(target, type) else None
    if whole is not None and _may_lose(whole):
        from toolrail._arguments.loss_checker import LossChecker
        from toolrail._arguments.record_names import AcceptedSchema

        validator = LossChecker(validator, AcceptedSchema(whole).generate(whole))
    return validator, schema, declared_traits(schema)


def _may_lose(whole: Any) -> bool:
    if not any("keys_schema" in node or node["type"] in ("set", "frozenset") for node in nodes_in(whole)):
        return False
    from toolrail._arguments.losses import may_lose

    return may_lose(whole)


def _is_customised(nodes: list[Node]) -> bool:
    if not any("metadata" in node or "cls" in node for node in nodes):
        return False
    from toolrail._arguments.custom_limits import custom_keywords

    return any(map(custom_keywords, nodes))


def _taking_anything(guessed: Property) -> Schema:
    guess = without_metadata(guessed.annotation)
    members = (without_metadata(each) for each in (get_args(guess) if is_union(guess) else (guess,)))
    return {KEEPS_DIGITS: True} if Decimal in members else {}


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
    """A tool that takes only scalars does not import pydantic, which would slow its first call."""
    if type(annotation) is type and annotation in _SCALAR_NODES:
        return {"type": _SCALAR_NODES[annotation]}
    from toolrail._schema.adapters import adapter_for

    return adapter_for(annotation).core_schema
