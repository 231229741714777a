"""A form made from a tool's schema, and the arguments that a filled-in form stands for."""

import copy
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from toolrail._schema.json_tree import SCALAR_TYPES
from toolrail._schema.refs import resolved
from toolrail.console._requests import parse_json
from toolrail.console._text import label_of, readable_json
from toolrail.extend import MASK, is_visible

Kind = Literal["text", "lines", "number", "decimal", "choice", "json"]
Schema = Mapping[str, Any]

_ABSENT: Any = object()
_MAX_DEPTH = 3
_MAX_LINE_CHARS = 32


class FormError(Exception):
    def __init__(self, field: "FormField", problem: str) -> None:
        super().__init__(f"{field.label}: {problem}")
        self.name = field.name


@dataclass(frozen=True)
class FormField:
    path: tuple[str, ...]
    label: str
    kind: Kind
    text: str
    """The control's initial text."""
    description: str
    type: str
    choices: Mapping[str, str]
    """The label of each choice, by its JSON."""
    default: str
    is_required: bool
    is_nullable: bool
    is_secret: bool

    @property
    def name(self) -> str:
        return json.dumps(self.path)

    def parse(self, text: str) -> Any:
        if self.kind not in ("text", "lines"):
            text = text.strip()
        if not text and self.is_nullable:
            return None
        if self.kind in ("text", "lines") or (text and self.kind == "decimal"):
            return text
        if not text:
            raise FormError(self, "give a value.")
        try:
            return parse_json(text)
        except ValueError as error:
            problem = "write a plain number, such as 1250 or 12.5." if self.kind == "number" else None
            raise FormError(self, problem or f"this is not JSON: {error}.") from None


def fields_of(schema: Schema, arguments: Mapping[str, Any] | None = None) -> list[FormField]:
    """The fields that edit `arguments`, or with None the empty ones of a new call."""
    return list(_fields(schema, schema, _ABSENT if arguments is None else arguments, (), ""))


def read_changes(
    fields: list[FormField], form: Mapping[str, str], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Return only the arguments in which a field was changed, so that the others keep their exact values."""
    changes: dict[str, Any] = {}
    for field in fields:
        text = form.get(field.name, field.text)
        if text == field.text:
            continue
        top, *_ = *parents, last = field.path
        if parents and top not in changes:
            changes[top] = copy.deepcopy(arguments.get(top, {}))
        holder = changes
        for name in parents:
            holder = holder.setdefault(name, {})
        holder[last] = field.parse(text)
    for field in fields:
        if _holds_mask(_at(changes, field.path)):
            raise FormError(field, "type the secret again, as the argument that holds it is sent whole.")
    return changes


def field_error(fields: list[FormField], message: str) -> FormError | None:
    """Find the first field at fault in a validation error, whose lines read "- path: problem"."""
    for field in fields:
        if found := re.search(rf"^- {re.escape('.'.join(field.path))}: (.+?)\.?$", message, re.MULTILINE):
            return FormError(field, f"{found[1]}.")
    return None


def without_null(schema: Any, root: Schema) -> tuple[Schema, bool]:
    """Return a schema with its `$ref` resolved and its null branch removed, and whether it allows null."""
    own = resolved(schema, root)
    branches = [branch for branch in own.get("anyOf", ()) if branch != {"type": "null"}]
    is_nullable = len(branches) < len(own.get("anyOf", ())) or "null" in _listed(own.get("type"))
    if len(branches) == 1:
        del own["anyOf"]
        own = resolved(branches[0], root) | own
    # The title of a referenced type would be a wrong label for this field.
    return own | {"title": schema.get("title") if isinstance(schema, Mapping) else None}, is_nullable


def _fields(
    root: Schema, schema: Schema, values: Any, path: tuple[str, ...], prefix: str
) -> Iterator[FormField]:
    properties = schema.get("properties", {})
    for name in {**properties, **({} if values is _ABSENT else values)}:
        own, is_nullable = without_null(properties.get(name), root)
        value = _at(values, (name,))
        label = prefix + label_of(name, own if name in properties else None)
        is_required = name in schema.get("required", ())
        is_group = isinstance(value, dict) or (value is _ABSENT and is_required)
        if is_group and own.get("properties") and len(path) < _MAX_DEPTH:
            yield from _fields(root, own, value, (*path, name), f"{label} / ")
            continue
        types = _types(own) or {SCALAR_TYPES.get(type(value), "null")} - {"null"}
        is_secret = value == MASK or own.get("format") == "password"
        value = _ABSENT if is_secret else value
        options = own.get("enum") or ([True, False] if types == {"boolean"} else [])
        if options:
            options = [*options, *[None] * is_nullable, *[value] * (value is not _ABSENT)]
        kind = "choice" if options else _kind(types, value)
        yield FormField(
            path=(*path, name),
            label=label,
            kind=kind,
            text=_text(kind, value),
            description=own.get("description") or "",
            type="decimal" if kind == "decimal" else own.get("format") or " or ".join(sorted(types)) or "any",
            choices={json.dumps(option): _choice_label(option) for option in options},
            default="" if own.get("default") is None or is_secret else _choice_label(own["default"]),
            is_required=is_required,
            is_nullable=is_nullable,
            is_secret=is_secret,
        )


def _types(schema: Schema) -> set[str]:
    branches = [schema, *(branch for branch in schema.get("anyOf", ()) if isinstance(branch, Mapping))]
    named = {name for branch in branches for name in _listed(branch.get("type"))}
    return (named | {"object" for branch in branches if "$ref" in branch}) - {"null"}


def _listed(type: str | list[str] | None) -> list[str]:
    return [type] if isinstance(type, str) else type or []


def _kind(types: set[str], value: Any) -> Kind:
    text = value if isinstance(value, str) else ""
    # A text box would hide an invisible character, or drop it. In JSON it is spelt out.
    if isinstance(value, dict | list) or not is_visible(text.replace("\n", "")):
        return "json"
    if types == {"string"} or "\n" in text:
        return "lines" if "\n" in text or len(text) > _MAX_LINE_CHARS else "text"
    if types == {"number", "string"}:
        return "decimal"
    return "number" if types and types <= {"integer", "number"} else "json"


def _text(kind: Kind, value: Any) -> str:
    if kind == "choice" and value is not _ABSENT:
        return json.dumps(value)
    if value is _ABSENT or value is None:
        return ""
    return value if isinstance(value, str) and kind != "json" else readable_json(value)


def _choice_label(value: Any) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return "None" if value is None else value if isinstance(value, str) else json.dumps(value)


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = value.get(name, _ABSENT) if isinstance(value, Mapping) else _ABSENT
    return value


def _holds_mask(value: Any) -> bool:
    return value is not _ABSENT and json.dumps(MASK) in json.dumps(value)
