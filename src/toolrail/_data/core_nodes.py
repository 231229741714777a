"""What a pydantic core schema says about how its validator treats input."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Node = dict[str, Any]

_EXPOSING_TYPES = ("any", "function-before", "function-plain", "function-wrap", "generator", "is-instance")
_NOT_SCHEMAS = ("default", "metadata", "serialization", "json_schema_input_schema")


@dataclass(frozen=True)
class Traits:
    """What a validator may do to its input. The defaults fit one that converts nothing."""

    exposes_input: bool = True
    """User code may receive the caller's own objects, and could change them."""
    adds_values: bool = False
    """Its output may hold names or items that the input did not."""
    drops_names: bool = False
    """It may pass over an unknown name in silence."""
    may_recurse: bool = True
    is_repeatable: bool = True
    """The same input always gives equal values."""


def traits_of(schema: Any, has_defaults: bool, drops_names: bool) -> Traits:
    nodes = list(nodes_in(schema))
    return Traits(
        exposes_input=any(map(_exposes_input, nodes)),
        adds_values=has_defaults or any(map(_runs_code, nodes)),
        drops_names=drops_names,
        may_recurse=any(node["type"] == "definition-ref" for node in nodes),
        is_repeatable=not any(_runs_code(node) or _generates(node) for node in nodes),
    )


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


def extra_of(node: Node) -> str | None:
    """The `extra` setting of a class, if it has one."""
    extra: str | None = node.get("config", {}).get("extra_fields_behavior")
    return extra


def _exposes_input(node: Node) -> bool:
    keeps_extras = "allow" in (node.get("extra_behavior"), extra_of(node))
    return keeps_extras or node.get("custom_init") is True or node["type"] in _EXPOSING_TYPES


def _runs_code(node: Node) -> bool:
    return node["type"].startswith("function-") or bool(node.get("custom_init") or node.get("post_init"))


def _generates(node: Node) -> bool:
    return node.get("default_factory", list) not in (list, dict, set, tuple)
