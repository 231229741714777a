"""What a tool's validator can miss. This is computed once, and decides which checks each call runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from toolrail._data.core_nodes import Node, extra_of, is_record, nodes_in
from toolrail._schema.json_tree import branches_of, literals_of, subschemas, types_of

# Keywords of our own in the schema that a validator enforces. No model sees them.
LEFT_UNREAD = "x-left-unread"
"""A function that returns the keys of an object that are still unknown after its class's validators run."""
FIND_LOSS = "x-find-loss"
"""A function of an object or array, which yields (key, problem) for what conversion would lose."""
KEEPS_DIGITS = "x-keeps-digits"
"""Marks a number that becomes a Decimal."""

_EXPOSING_TYPES = ("any", "function-before", "function-plain", "function-wrap", "generator", "is-instance")
_ONLY_FROM_TEXT = frozenset({"format", "prefixItems", "uniqueItems"})
_CONVERTED_TYPES = ("string", "array", "object")


class Validator(Protocol):
    """The part of `pydantic_core.SchemaValidator` that a parser uses. Both raise `ValidationError`."""

    def validate_json(self, text: str | bytes, /, *, strict: bool | None = None) -> Any: ...

    def validate_python(self, data: Any, /, *, strict: bool | None = None) -> Any: ...


class Traits(NamedTuple):
    """The defaults are those of a validator that converts nothing."""

    takes_dates: bool
    """pydantic reads bare digits as seconds since 1970."""
    takes_decimals: bool
    """A JSON parser rounds a long number before it becomes a Decimal."""
    takes_true_for_one: bool = False
    takes_one_for_true: bool = False
    takes_nan: bool = True
    takes_any_depth: bool = True
    converts: bool = False
    """Its output may be other than the parsed JSON."""
    drops_names: bool = False
    """It may silently ignore an unknown name."""
    adds_names: bool = False
    """Its output may hold names or items that the input did not."""
    exposes_input: bool = True
    """User code may get the very objects that were given, to coerce or to change."""
    prefers_text: bool = False
    """Strict mode treats JSON text and equal Python data differently."""
    has_guesses: bool = False
    """It takes any value for some arguments, whose type in the shown schema is a guess."""
    is_repeatable: bool = True
    """The same input always gives equal values."""


def declared_traits(schema: Mapping[str, Any]) -> Traits:
    parts = [part for _, part in subschemas(schema)]
    return Traits(any(map(_is_date, parts)), any(map(_may_be_decimal, parts)))


def typed_traits(
    core_schema: Any, enforced: Mapping[str, Any], has_defaults: bool, drops_names: bool, has_guesses: bool
) -> Traits:
    nodes, parts = list(nodes_in(core_schema)), [part for _, part in subschemas(enforced)]
    types = {node["type"] for node in nodes}
    choices = [choice for part in parts for choice in literals_of(part)]
    has_classes, exposes_input = any("cls" in node for node in nodes), any(map(_exposes_input, nodes))
    # The arguments' own config refuses NaN, but a class has a config of its own.
    has_own_floats = "float" in types and any("config" in node and "cls" in node for node in nodes)
    allows_nan = has_own_floats or "complex" in types or any(node.get("allow_inf_nan") for node in nodes)
    return Traits(
        takes_dates=any(map(_is_date, parts)),
        takes_decimals=any(KEEPS_DIGITS in part for part in parts),
        takes_true_for_one=(has_classes and exposes_input)
        or any(type(choice) in (int, float) and choice in (0, 1) for choice in choices),
        takes_one_for_true=any(type(choice) is bool for choice in choices),
        takes_nan=exposes_input or drops_names or allows_nan or not types.isdisjoint({"json", "decimal"}),
        takes_any_depth=exposes_input or drops_names or "definition-ref" in types,
        converts=True,
        drops_names=drops_names,
        adds_names=has_defaults or any(_runs_code(node) or _adds_names(node) for node in nodes),
        exposes_input=exposes_input,
        prefers_text=any(map(_reads_better_as_text, parts)),
        has_guesses=has_guesses,
        is_repeatable=not any(_runs_code(node) or _generates(node) for node in nodes),
    )


def _is_date(schema: Mapping[str, Any]) -> bool:
    return schema.get("format") in ("date", "date-time")


def _may_be_decimal(schema: Mapping[str, Any]) -> bool:
    """Whether this is how pydantic shows a Decimal: a number or text."""
    forms = [each for each in (schema, *branches_of(schema)) if isinstance(each, dict)]
    return {"number", "string"} <= {name for form in forms for name in types_of(form)}


def _reads_better_as_text(schema: Mapping[str, Any]) -> bool:
    """Strict mode needs JSON text for dates, tuples, sets, and unions with two members of one JSON type."""
    branches = [branch for branch in branches_of(schema) if isinstance(branch, dict)]
    types = [name for branch in branches for name in types_of(branch) or _CONVERTED_TYPES]
    return not _ONLY_FROM_TEXT.isdisjoint(schema) or any(types.count(name) > 1 for name in _CONVERTED_TYPES)


def _exposes_input(node: Node) -> bool:
    keeps_extras = "allow" in (node.get("extra_behavior"), extra_of(node))
    return keeps_extras or node.get("custom_init") is True or node["type"] in _EXPOSING_TYPES


def _adds_names(node: Node) -> bool:
    """Whether the output can gain keys: from TypedDict defaults, a RootModel's `root` or an `AliasPath`."""
    fields = node["fields"].values() if node["type"] == "typed-dict" and is_record(node) else ()
    has_defaults = any(field["schema"]["type"] == "default" for field in fields)
    return has_defaults or bool(node.get("root_model")) or isinstance(node.get("validation_alias"), list)


def _runs_code(node: Node) -> bool:
    return node["type"].startswith("function-") or bool(node.get("custom_init") or node.get("post_init"))


def _generates(node: Node) -> bool:
    return node.get("default_factory", list) not in (list, dict, set, tuple)
