"""Writes tools as typed Python stubs, for the model to read."""

import dataclasses
import json
import keyword
import re
from collections.abc import Mapping
from textwrap import indent
from typing import Annotated, Any, Literal, get_args, get_origin

from toolrail import Media, ToolSpec
from toolrail._schema.inlining import inline_refs
from toolrail._schema.json_tree import Schema, branches_of, literals_of
from toolrail.sandbox._names import python_names

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_CONSTRAINTS = (
    "format pattern minimum exclusiveMinimum maximum exclusiveMaximum multipleOf minLength maxLength "
    "minItems maxItems uniqueItems"
)
_MEDIA_FIELDS = {field.name for field in dataclasses.fields(Media)}
_TYPING_NAMES = ("Any", "Literal", "NotRequired", "TypedDict")


def write_stubs(tools: Mapping[str, ToolSpec]) -> str:
    """`tools` is keyed by Python name. A record that several of them use is written once."""
    records = _TypedDicts({*tools, *_TYPING_NAMES})
    functions = [_function(name, spec, records) for name, spec in tools.items()]
    return "\n\n".join([*records.written, *functions])


class _TypedDicts:
    """The named types that the stubs of all tools share."""

    def __init__(self, taken: set[str]) -> None:
        self.written: list[str] = []
        self.recursive: dict[tuple[str, ...], str] = {}
        """The names of the types that refer to themselves, by their reference and their keys."""
        self._taken = taken
        self._unwritten: set[str] = set()
        self._by_fields: dict[tuple[tuple[str, str, str], ...], str] = {}

    def declare(self, hint: str) -> str:
        """Reserve a name for a type that is not written yet. Pass it to `name_for` as the hint."""
        name = self._reserve(hint)
        self._unwritten.add(name)
        return name

    def _reserve(self, hint: str) -> str:
        stem = "".join(word[:1].upper() + word[1:] for word in re.findall("[A-Za-z][A-Za-z0-9]*", hint))
        name = stem = stem or "Record"
        number = 1
        while name in self._taken or keyword.iskeyword(name):
            number += 1
            name = f"{stem}{number}"
        self._taken.add(name)
        return name

    def name_for(self, fields: tuple[tuple[str, str, str], ...], hint: str) -> str:
        """`fields` holds each key, its type and its comment."""
        if fields not in self._by_fields:
            name = self._by_fields[fields] = hint if hint in self._unwritten else self._reserve(hint)
            self._unwritten.discard(name)
            if all(key.isidentifier() and not keyword.iskeyword(key) for key, _, _ in fields):
                lines = [f"    {key}: {kind}{comment}" for key, kind, comment in fields]
                self.written.append("\n".join([f"class {name}(TypedDict):", *lines]))
            else:
                lines = [f"    {key!r}: {kind},{comment}" for key, kind, comment in fields]
                self.written.append("\n".join([f"{name} = TypedDict({name!r}, {{", *lines, "})"]))
        return self._by_fields[fields]


class _Types:
    """Writes the nodes of one schema as Python annotations."""

    def __init__(self, schema: Schema, records: _TypedDicts, is_result: bool = False) -> None:
        self.root, self._recursive = inline_refs(schema)
        self._records = records
        self._is_result = is_result

    def of(self, node: Schema | bool, hint: str) -> str:
        if isinstance(node, bool):
            return "Any"
        if "$ref" in node:
            return self._alias(node["$ref"])
        if values := literals_of(node):
            return f"Literal[{', '.join(map(repr, values))}]"
        if (options := branches_of(node)) and "properties" not in node:
            return _union([self.of(option, hint) for option in options])
        kinds = node.get("type") or ("object" if "properties" in node else [])
        return _union(
            [self._of_kind(kind, node, hint) for kind in ([kinds] if isinstance(kinds, str) else kinds)]
        )

    def _of_kind(self, kind: str, node: Schema, hint: str) -> str:
        if kind == "array":
            if "prefixItems" in node:
                return f"tuple[{', '.join(self.of(item, hint) for item in node['prefixItems']) or '()'}]"
            return f"list[{self.of(node.get('items', {}), hint)}]"
        if kind != "object":
            return _SCALARS.get(kind, "Any")
        if not node.get("properties"):
            return f"dict[str, {self.of(node.get('additionalProperties', {}), hint)}]"
        if self._is_result and _is_media(node):
            return "str"  # a program gets only the placeholder text
        fields = []
        for key, member in node["properties"].items():
            annotation, remark = self.of(member, key), _remark(member)
            if key not in node.get("required", ()) and not (self._is_result and _has_default(member)):
                annotation = f"NotRequired[{annotation}]"
            fields.append((key, annotation, remark and f"  # {remark}"))
        return self._records.name_for(tuple(fields), hint)

    def _alias(self, reference: str) -> str:
        records, node = self._records, self._recursive.get(reference)
        if node is None:
            return "Any"
        key = (reference, *node.get("properties", ()))
        if key not in records.recursive:
            name = records.recursive[key] = records.declare(reference)
            if (annotation := self.of(node, name if "properties" in node else f"{name} part")) != name:
                records.written.append(f"{name} = {annotation}")
        return records.recursive[key]


def _function(name: str, spec: ToolSpec, records: _TypedDicts) -> str:
    schema = spec.json_schema()
    types = _Types(schema, records)
    properties: dict[str, Schema] = types.root.get("properties", {})
    positional, variadic = spec.positions
    names, required = python_names(properties), types.root.get("required", ())
    parameters, by_position, had_default = [], True, False
    for key in dict.fromkeys([*positional, *properties]):
        node = properties[key]
        if key == variadic and by_position:
            parameters.append(f"*{names[key]}: {types.of(node.get('items', {}), key)}")
            by_position = False
            continue
        if by_position and (key not in positional or (had_default and key in required)):
            parameters.append("*")
            by_position = False
        default = "" if key in required else f" = {node['default']!r}" if "default" in node else " = ..."
        had_default = had_default or bool(default)
        hint = _class_in(spec.annotation_of(key)) if key in schema["properties"] else None  # else in `allOf`
        parameters.append(f"{names[key]}: {types.of(node, hint or key)}{default}")
    if types.root.get("additionalProperties", False) is not False:
        parameters.append(f"**others: {types.of(types.root['additionalProperties'], 'others')}")
    remarks = [f"{names[key]}: {text}" for key, node in properties.items() if (text := _remark(node))]
    return f"def {name}({', '.join(parameters)}) -> {_returns(name, spec, records)}:{_body(spec, remarks)}"


def _returns(name: str, spec: ToolSpec, records: _TypedDicts) -> str:
    schema = spec.result_schema()
    if schema is None:
        return (
            "None" if spec.result is None and spec.interface.returns in (None, type(None), "None") else "Any"
        )
    types = _Types(schema, records, is_result=True)
    return types.of(types.root, _class_in(spec.interface.returns) or f"{name} result")


def _has_default(node: Schema | bool) -> bool:
    return isinstance(node, dict) and "default" in node


def _is_media(node: Schema) -> bool:
    properties = node["properties"]
    return bool(properties.keys() == _MEDIA_FIELDS and properties["data"].get("format") == "binary")


def _class_in(annotation: Any) -> str | None:
    """The name of the developer's own class in an annotation, since schemas carry no titles."""
    if isinstance(annotation, str):
        return annotation if annotation.isidentifier() and annotation[0].isupper() else None
    if (origin := get_origin(annotation)) is not None:
        members = get_args(annotation)[: {Literal: 0, Annotated: 1}.get(origin)]
        return next(filter(None, map(_class_in, members)), None)
    is_record = isinstance(annotation, type) and getattr(annotation, "__annotations__", None)
    return annotation.__name__ if is_record else None


def _body(spec: ToolSpec, remarks: list[str]) -> str:
    if spec.policy.require_approval:
        remarks = [*remarks, "May need a person's approval."]
    text = "\n".join(filter(None, [spec.description, *remarks])).replace('"""', "'''").replace("\\", "\\\\")
    ending = "\n" if "\n" in text or text.endswith('"') else ""
    return "\n" + indent(f'"""{text}{ending}"""', "    ") if text else " ..."


def _remark(node: Schema) -> str:
    """A value's description and constraints, on one line."""
    found: dict[str, Any] = {}
    for option in [*node.get("anyOf", ()), node]:
        found |= {key: option[key] for key in _CONSTRAINTS.split() if key in option}
    constraints = ", ".join(f"{key} {json.dumps(value, ensure_ascii=False)}" for key, value in found.items())
    return " ".join([*node.get("description", "").split(), *([f"({constraints})"] if found else [])])


def _union(options: list[str]) -> str:
    return "Any" if not options or "Any" in options else " | ".join(dict.fromkeys(options))
