"""Works out a tool's `Traits` from its types or its declared schema."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, get_args

from pydantic_core import SchemaValidator

from toolrail._arguments.keywords import KEEPS_DIGITS
from toolrail._arguments.traits import Traits, Validator
from toolrail._data.core_nodes import Node, extra_of, is_record, nodes_in
from toolrail._schema.json_tree import Schema, branches_of, literals_of, subschemas, types_of
from toolrail._schema.properties import Property
from toolrail._schema.refs import resolved
from toolrail._signature.type_forms import is_union, without_metadata

_EXPOSING_TYPES = ("any", "function-before", "function-plain", "function-wrap", "generator", "is-instance")
_RICH_TYPES = ("decimal", "json", "set", "frozenset")
_ONLY_FROM_TEXT = frozenset({"format", "prefixItems", "uniqueItems", "propertyNames"})
_CONVERTED_TYPES = ("string", "array", "object")


def analyze_types(
    validator: SchemaValidator,
    whole: Any,
    schema: Schema,
    shown: Mapping[str, Property],
    extras: Property | None,
    exposed: tuple[str, ...],
) -> tuple[Validator, Schema, Traits]:
    """`validator` is compiled from the core schema `whole`. `schema` is the JSON Schema that is shown."""
    nodes = list(nodes_in(whole))
    types = {node["type"] for node in nodes}
    checked: Validator = validator
    traits = Traits()
    if not all(map(_is_plain, nodes)):
        checked, schema, traits = _analyze_rich_types(validator, whole, schema, exposed)
    guessed = {name: _any_value(each) for name, each in shown.items() if each.is_guessed}
    schema = schema | {"properties": schema["properties"] | guessed}
    if extras and extras.is_guessed:
        schema["additionalProperties"] = True

    parts = [part for _, part in subschemas(schema)]
    choices = [choice for part in parts for choice in literals_of(part)]
    exposes_input, runs_code = any(map(_exposes_input, nodes)), any(map(_runs_code, nodes))
    has_classes = any("cls" in node for node in nodes)
    adds_names = (
        runs_code or any(map(_adds_names, nodes)) or any(each.make_default for each in shown.values())
    )
    # The arguments' own config refuses NaN, but a class has a config of its own.
    has_own_floats = "float" in types and any("config" in node and "cls" in node for node in nodes)
    allows_nan = has_own_floats or any(node.get("allow_inf_nan") for node in nodes)
    traits = traits._replace(
        takes_dates=any(map(_is_date, parts)),
        takes_decimals=any(KEEPS_DIGITS in part for part in parts),
        takes_true_for_one=(has_classes and exposes_input)
        or bool(types & {"function-before", "function-wrap"})
        or any(type(choice) in (int, float) and choice in (0, 1) for choice in choices),
        # pydantic takes 1 for `Literal[True]`.
        always_audits=traits.always_audits or any(type(choice) is bool for choice in choices),
        takes_nan=exposes_input or traits.drops_names or allows_nan or bool(types & {"complex", "decimal"}),
        takes_any_depth=exposes_input or traits.drops_names or "definition-ref" in types,
        adds_names=adds_names,
        exposes_input=exposes_input,
        prefers_text=any(map(_reads_better_as_text, parts)),
        has_guesses=bool(guessed),
        is_repeatable=not (runs_code or any(map(_generates_default, nodes))),
    )
    return checked, schema, traits


def _analyze_rich_types(
    validator: SchemaValidator, whole: Any, schema: Schema, exposed: tuple[str, ...]
) -> tuple[Validator, Schema, Traits]:
    """The part of the analysis that a tool of plain JSON types does not need, and so does not import."""
    from toolrail._arguments.accepted_schema import AcceptedSchema
    from toolrail._arguments.custom_limits import attach_limits, custom_keywords
    from toolrail._arguments.losses import may_lose, only_merges_keys

    nodes = list(nodes_in(whole))
    types = {node["type"] for node in nodes}
    is_lossy, has_limits = may_lose(whole), any(map(custom_keywords, nodes))
    if not (is_lossy or has_limits or any(map(is_record, nodes)) or types & {"decimal", "json"}):
        return validator, schema, Traits()
    writer = AcceptedSchema(whole, exposed)
    schema = writer.generate(whole)
    drops_names = writer.hides_fields or not writer.can_forbid_extra
    traits = Traits(
        merges_keys=is_lossy,
        drops_names=drops_names,
        extra="forbid" if writer.can_forbid_extra else None,
        always_audits=drops_names or "json" in types or (is_lossy and not only_merges_keys(whole)),
        fits_limits=attach_limits(schema) if has_limits else None,
    )
    return _ForbidExtra(validator) if traits.extra else validator, schema, traits


def analyze_declared(schema: Schema, target: Any, is_open: bool, renamed: Mapping[str, str]) -> Traits:
    parts = [part for _, part in subschemas(schema)]
    traits = Traits(
        takes_dates=any(map(_is_date, parts)),
        takes_decimals=any(map(_may_be_decimal, parts)),
        takes_nan=True,
        takes_any_depth=True,
        returns_json=True,
        exposes_input=True,
    )
    # A pydantic model that is itself the tool converts its input later, and may lose some of it then.
    whole = getattr(target, "__pydantic_core_schema__", None) if isinstance(target, type) else None
    if whole is None:
        return traits
    from toolrail._arguments.accepted_schema import AcceptedSchema, is_union_of_classes
    from toolrail._arguments.losses import may_lose

    nodes = nodes_in(whole)
    if may_lose(whole) or any(node["type"] == "json" or is_union_of_classes(node) for node in nodes):
        accepted = AcceptedSchema(whole).generate(whole)
        audited = resolved(accepted, accepted)
        fields = audited.get("properties", {})
        audited["properties"] = fields | {new: fields.get(old, {}) for new, old in renamed.items()}
        return traits._replace(audited=audited, always_audits=True, drops_names=not is_open)
    return traits


class _ForbidExtra:
    """A validator that refuses an unknown name in any class."""

    def __init__(self, validator: SchemaValidator) -> None:
        self._validator = validator

    def validate_json(self, text: Any, *, strict: bool | None = None) -> Any:
        return self._validator.validate_json(text, strict=strict, extra="forbid")

    def validate_python(self, value: Any, *, strict: bool | None = None) -> Any:
        return self._validator.validate_python(value, strict=strict, extra="forbid")


def _any_value(guessed: Property) -> Schema:
    """The enforced schema of a parameter whose type is a guess."""
    guess = without_metadata(guessed.annotation)
    members = (without_metadata(each) for each in (get_args(guess) if is_union(guess) else (guess,)))
    return {KEEPS_DIGITS: True} if Decimal in members else {}


def _is_plain(node: Node) -> bool:
    has_typed_keys = node.get("keys_schema") not in (None, {"type": "str"}, {"type": "any"})
    return not (has_typed_keys or "cls" in node or "metadata" in node or node["type"] in _RICH_TYPES)


def _is_date(schema: Mapping[str, Any]) -> bool:
    return schema.get("format") in ("date", "date-time")


def _may_be_decimal(schema: Mapping[str, Any]) -> bool:
    """Whether this is how pydantic shows a Decimal: a number or text."""
    forms = [each for each in (schema, *branches_of(schema)) if isinstance(each, dict)]
    return {"number", "string"} <= {name for form in forms for name in types_of(form)}


def _reads_better_as_text(schema: Mapping[str, Any]) -> bool:
    """Strict mode needs JSON text for dates, tuples, sets, typed keys, and unions within one JSON type."""
    branches = [branch for branch in branches_of(schema) if isinstance(branch, dict)]
    types = [name for branch in branches for name in types_of(branch) or _CONVERTED_TYPES]
    return not _ONLY_FROM_TEXT.isdisjoint(schema) or any(types.count(name) > 1 for name in _CONVERTED_TYPES)


def _exposes_input(node: Node) -> bool:
    keeps_extras = "allow" in (node.get("extra_behavior"), extra_of(node))
    return keeps_extras or node.get("custom_init") is True or node["type"] in _EXPOSING_TYPES


def _adds_names(node: Node) -> bool:
    """Whether the output can gain keys: from TypedDict defaults, a RootModel, an `AliasPath` or `Json`."""
    fields = node["fields"].values() if node["type"] == "typed-dict" and is_record(node) else ()
    has_defaults = any(field["schema"]["type"] == "default" for field in fields)
    is_nested = node.get("root_model") or isinstance(node.get("validation_alias"), list)
    return has_defaults or bool(is_nested) or node["type"] == "json"


def _runs_code(node: Node) -> bool:
    return node["type"].startswith("function-") or bool(node.get("custom_init") or node.get("post_init"))


def _generates_default(node: Node) -> bool:
    return node.get("default_factory", list) not in (list, dict, set, tuple)
