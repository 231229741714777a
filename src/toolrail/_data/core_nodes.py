"""Reads and compiles pydantic core schemas."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import CoreConfig, SchemaError, SchemaValidator

Node = dict[str, Any]

_NOT_SCHEMAS = ("default", "metadata", "serialization", "json_schema_input_schema")


def compile_core_schema(schema: Any, config: CoreConfig) -> SchemaValidator:
    """The quicker regex engine has no look-around. If a pattern needs that, `config` is changed to say so."""
    try:
        return SchemaValidator(schema, config)
    except SchemaError:
        config["regex_engine"] = "python-re"
        return SchemaValidator(schema, config)


def nodes_in(schema: Any) -> Iterator[Node]:
    """Each validation schema in a core schema, once. References are not followed."""
    pending, seen = [schema], set()
    while pending:
        part = pending.pop()
        if not isinstance(part, dict | list | tuple) or id(part) in seen:
            continue
        seen.add(id(part))
        if not isinstance(part, dict):
            pending += part
        elif isinstance(part.get("type"), str):
            yield part
            pending += [inner for key, inner in part.items() if key not in _NOT_SCHEMAS]
        else:  # a table of fields, which may have any names
            pending += part.values()


def is_record(node: Node) -> bool:
    """Whether this is a model, a dataclass or a TypedDict."""
    has_fields = node["type"] in ("model", "dataclass", "typed-dict") and not node.get("root_model")
    return has_fields and "cls" in node


def fields_of(record: Node) -> dict[str, Node]:
    while record["type"] not in ("model-fields", "dataclass-args", "typed-dict") and "schema" in record:
        record = record["schema"]
    fields = record.get("fields", {})
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def alias_paths(name: str, field: Node, config: Node) -> list[list[Any]]:
    """Each path at which pydantic looks for a field. `config` is that of its class."""
    alias = field.get("validation_alias") if config.get("validate_by_alias", True) else None
    if alias is None:
        return [[name]]
    paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    return [*paths, [name]] if config.get("validate_by_name") and [name] not in paths else paths


def extra_of(node: Node) -> str | None:
    """The `extra` setting of a class, if it has one."""
    extra: str | None = node.get("config", {}).get("extra_fields_behavior")
    return extra
