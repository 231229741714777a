"""Repairs the unambiguous mistakes in a schema. The meta-schema then rejects any others."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jsonschema_rs

from toolrail._schema.json_tree import JSON_TYPES, ONE_SCHEMA, SCHEMA_LISTS, SCHEMA_MAPS, Schema

_DROP: Any = object()
_TYPES = frozenset(JSON_TYPES.values())
_TYPE_NAMES = {
    **{name: name for name in _TYPES},
    **dict.fromkeys(("str", "text"), "string"),
    **dict.fromkeys(("int", "long", "int32", "int64"), "integer"),
    **dict.fromkeys(("float", "double"), "number"),
    **dict.fromkeys(("list", "tuple"), "array"),
    **dict.fromkeys(("dict", "map"), "object"),
    "bool": "boolean",
    "none": "null",
}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?")
_REGEX_LITERAL = re.compile(r"/(\^.*|.*[^\\]\$)/([gimsu]*)", re.S)
_REGEX_TOKEN = re.compile(r"\\[pPu]\{[^}]*\}|\\.|\[(?:\\.|[^]\\])*\]|\{\d+(?:,\d*)?\}|.", re.S)
_CLASS_TOKEN = re.compile(r"\\[pP]\{[^}]*\}|\\.|.", re.S)
_PLAIN_TOKENS = {"{": r"\{", "}": r"\}", "]": r"\]", r"\A": "^", r"\Z": "$", r"\z": "$"}


def mended(node: Schema, notes: list[str]) -> Schema:
    """Return `node` if it needs no repair, and otherwise a copy. Each repair is added to `notes`."""
    changes = {}
    for keyword, value in node.items():
        if (mend := _MENDERS.get(keyword)) and (new := _DROP if value is None else mend(value)) is not value:
            changes[keyword] = new
            outcome = "is ignored" if new is _DROP else f"is read as {_brief(new)}"
            notes.append(f'in its schema, "{keyword}": {_brief(value)} {outcome}')
    if changes:
        node = {keyword: value for keyword, value in (node | changes).items() if value is not _DROP}
    if isinstance(node.get("properties"), dict):
        node = _with_required_listed(node, notes)
    if "enum" in node and node.get("type") == "array":
        node = _with_enum_on_items(node, notes)
    return node


def as_schema(value: Any, notes: list[str]) -> Any:
    """Return the schema that is meant by a bare type name, or by the `[]` that PHP writes for `{}`."""
    is_type = isinstance(value, str) and value.lower() in _TYPE_NAMES
    if not is_type and value != []:
        return value
    schema = {"type": _TYPE_NAMES[value.lower()]} if is_type else {}
    notes.append(f"in its schema, {_brief(value)} is read as {_brief(schema)}")
    return schema


@lru_cache(maxsize=4096)
def readable_pattern(pattern: str) -> str | None:
    """Return the pattern in the validator's syntax, or None if it is not a regular expression."""
    if literal := _REGEX_LITERAL.fullmatch(pattern):  # with its slashes it could never match
        flags = "".join(flag for flag in "ims" if flag in literal[2])
        pattern = (f"(?{flags})" if flags else "") + literal[1]
    if _compiles(pattern):
        return pattern
    # Browsers and Python read a stray brace, or a hyphen beside `\w`, as a literal character.
    escaped = "".join(map(_escaped, _REGEX_TOKEN.findall(pattern)))
    return escaped if _compiles(escaped) else None


def _compiles(pattern: str) -> bool:
    try:
        jsonschema_rs.Draft202012Validator({"pattern": pattern}, offline=True)
    except ValueError:
        return False
    return True


def _escaped(token: str) -> str:
    if not token.startswith("["):
        return _PLAIN_TOKENS.get(token, token)
    parts = _CLASS_TOKEN.findall(token)
    beside_a_set = {
        index + step
        for index, part in enumerate(parts)
        if re.match(r"\\[dDsSwWpP]", part)
        for step in (-1, 1)
    }
    return "".join(r"\-" if part == "-" and i in beside_a_set else part for i, part in enumerate(parts))


def _with_required_listed(node: Schema, notes: list[str]) -> Schema:
    """Draft 3 marks a property as required on the property itself."""
    flags = {
        name: child["required"]
        for name, child in node["properties"].items()
        if type(child) is dict and type(child.get("required")) is bool
    }
    listed = node.get("required", [])
    if not flags or not isinstance(listed, list):
        return node
    notes.append('in its schema, "required": true or false on a property is read into the list of names')
    properties = {
        name: {k: v for k, v in child.items() if k != "required"} if name in flags else child
        for name, child in node["properties"].items()
    }
    required = [*listed, *(name for name, flag in flags.items() if flag and name not in listed)]
    return node | {"properties": properties} | ({"required": required} if required else {})


def _with_enum_on_items(node: Schema, notes: list[str]) -> Schema:
    choices, items = node["enum"], node.get("items", {})
    if not (choices and isinstance(choices, list) and isinstance(items, dict)):
        return node
    if any(isinstance(choice, list) for choice in choices) or items.get("enum", choices) != choices:
        return node
    notes.append('in its schema, the "enum" of an array is read as that of its items')
    return {k: v for k, v in node.items() if k != "enum"} | {"items": items | {"enum": choices}}


def _type(value: Any) -> Any:
    if type(value) is str and value in _TYPES:
        return value
    names = [str(name).lower() for name in (value if isinstance(value, list) else [value])]
    if "any" in names or not names:
        return _DROP
    if not all(name in _TYPE_NAMES for name in names):
        return value
    types = list(dict.fromkeys(_TYPE_NAMES[name] for name in names))
    return value if types == value else types if isinstance(value, list) else types[0]


def _required(value: Any) -> Any:
    if isinstance(value, bool) or value == {}:
        return _DROP
    if isinstance(value, str):
        return [value]
    is_names = isinstance(value, list) and all(isinstance(name, str) for name in value)
    return list(dict.fromkeys(value)) if is_names and len(set(value)) < len(value) else value


def _pattern(value: Any) -> Any:
    readable = readable_pattern(value) if isinstance(value, str) else None
    return value if readable in (None, value) else readable


def _patterns(value: Any) -> Any:
    if not isinstance(value, dict):
        return _unless_empty(value)
    readable = {_pattern(pattern): child for pattern, child in value.items()}
    return value if readable.keys() == value.keys() else readable


def _number(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value


def _flag(value: Any) -> Any:
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value


def _unless_empty(value: Any) -> Any:
    return _DROP if value == [] else value


def _annotation(kind: type) -> Callable[[Any], Any]:
    """An annotation constrains nothing, so it is safe to drop one of the wrong type."""
    return lambda value: value if isinstance(value, kind) else _DROP


def _brief(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else text[:57] + "..."


_MENDERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys((*SCHEMA_MAPS, *SCHEMA_LISTS), _unless_empty),
    **dict.fromkeys((*ONE_SCHEMA, "uniqueItems", "nullable"), _flag),
    **dict.fromkeys(("minimum", "maximum", "multipleOf", "minContains", "maxContains"), _number),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _number),
    **dict.fromkeys(("minProperties", "maxProperties"), _number),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), lambda value: _flag(_number(value))),
    **dict.fromkeys(("title", "description", "format", "$comment"), _annotation(str)),
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), _annotation(bool)),
    "examples": _annotation(list),
    "enum": lambda value: value,
    "type": _type,
    "required": _required,
    "pattern": _pattern,
    "patternProperties": _patterns,
}
"""The repair for each keyword. A repair returns the same object if nothing is wrong."""
