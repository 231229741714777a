"""Fits a tool's JSON Schema to a provider's rules."""

import re
from dataclasses import dataclass, field
from typing import Any

from toolrail._schema.inlining import inline_refs, takes_null
from toolrail._schema.json_tree import (
    ONE_SCHEMA,
    SCHEMA_LISTS,
    SCHEMA_MAPS,
    Schema,
    branches_of,
    literals_of,
    types_of,
)
from toolrail.providers._rules import NotStrict, SchemaRules
from toolrail.providers._schemas.keywords import rewrite_keywords
from toolrail.providers._schemas.nulls import is_ambiguous, omittable
from toolrail.providers._schemas.strict import SchemaSize, check_closable
from toolrail.providers._wire import json_text

_STRUCTURE = frozenset({"properties", "required"})
_MAX_UNROLLED_DEPTH = 24


@dataclass(slots=True)
class Fitted:
    """A schema that follows one set of rules."""

    schema: Schema
    remark: str
    """The top-level constraints that the API does not allow, for the tool's description."""
    moved: tuple[str, ...]
    """The constraints that moved into descriptions, as "path: keyword"."""
    size: SchemaSize = field(repr=False)


def fit_schema(schema: Schema, rules: SchemaRules, is_function: bool = False) -> Fitted:
    """Raises `NotStrict` if closed rules cannot express the schema.

    `is_function` says that sending a top-level property's default is the same as omitting the property.
    """
    root, definitions = inline_refs(schema)
    return _Fitter(definitions, rules, is_function).run(root)


class _Fitter:
    def __init__(self, definitions: dict[str, Schema], rules: SchemaRules, is_function: bool) -> None:
        self._definitions = definitions
        self._rules = rules
        self._is_function = is_function
        self._keywords = rules.keywords
        self._size = SchemaSize()
        self._moved: list[str] = []
        self._references = 0
        self._unrolled: list[str] = []

    def run(self, root: Schema) -> Fitted:
        schema = self._node(self._without_root_union(root), "", 1, is_root=True)
        remark = schema.pop("description", "")
        if self._definitions and self._rules.refs != "none":
            schema["$defs"] = {name: self._node(node, name, 1) for name, node in self._definitions.items()}
        self._size.check(self._rules)
        return Fitted(schema, remark, tuple(self._moved), self._size)

    def _without_root_union(self, root: Schema) -> Schema:
        """No API accepts a union at the top level, so list the properties of every alternative."""
        alternatives: dict[str, list[Schema]] = {}
        for branch in [*branches_of(root), *root.get("allOf", ())]:
            branch = self._definitions[branch["$ref"]] if "$ref" in branch else branch
            for name, child in branch.get("properties", {}).items():
                if child not in alternatives.setdefault(name, []):
                    alternatives[name].append(child)
        properties = {name: {"anyOf": one} if len(one) > 1 else one[0] for name, one in alternatives.items()}
        return {**root, "type": "object", "properties": {**properties, **root.get("properties", {})}}

    def _node(self, node: Schema, path: str, depth: int, is_root: bool = False) -> Schema:
        if "$ref" in node:
            return self._reference(node, path, depth)
        if self._rules.closed:
            check_closable(node, self._rules, path, is_root)
        if self._rules.all_required and branches_of(node) and is_ambiguous(node, self._definitions):
            raise NotStrict(f"{path} is a union of objects that no required key or tag tells apart")
        if not is_root:
            node = rewrite_keywords(node, self._keywords)
        out: Schema = {}
        dropped: Schema = {}
        for key, value in node.items():
            if key == "description":
                continue
            if not self._allows(key, value, is_root):
                may_hold_refs = self._definitions and not self._rules.closed
                dropped[key] = self._unrestricted(key, value, path, depth) if may_hold_refs else value
            elif key == "items" and self._rules.any_items:
                out[key] = self._unrestricted(key, value, path, depth)
            elif key not in _STRUCTURE:
                out[key] = self._keyword(key, value, path, depth)
        if self._allows("properties", None, is_root):
            out.update(self._structure(node, path, depth, is_root))
        self._size.add_literals(literals_of(out))
        return self._describe(out, node.get("description", ""), dropped, path)

    def _allows(self, key: str, value: Any, is_root: bool = False) -> bool:
        rules = self._rules
        if is_root:
            return key in rules.root_keywords
        if self._keywords is not None and key not in self._keywords:
            return False
        if key == "format":
            return rules.formats is None or value in rules.formats
        if key == "enum":
            return rules.enum_types is None or rules.enum_types.issuperset(types_of({"enum": value}))
        if key == "pattern":
            return rules.refused_patterns is None or not re.search(rules.refused_patterns, value)
        return key != "minItems" or bool(value <= rules.max_min_items)

    def _keyword(self, key: str, value: Any, path: str, depth: int) -> Any:
        if key in SCHEMA_LISTS:
            return [self._node(child, path, depth) for child in value]
        if key in SCHEMA_MAPS:
            return {name: self._node(child, path, depth + 1) for name, child in value.items()}
        if key not in ONE_SCHEMA or isinstance(value, bool):
            return value
        return self._node(value, f"{path}[]", depth + 1)

    def _unrestricted(self, key: str, value: Any, path: str, depth: int) -> Any:
        """Fits only the references inside a keyword's value, and keeps every other keyword."""
        keywords, self._keywords = self._keywords, None
        fitted = self._keyword(key, value, path, depth)
        self._keywords = keywords
        return fitted

    def _structure(self, node: Schema, path: str, depth: int, is_root: bool) -> Schema:
        """Returns an object's `properties`, `required` and, in a closed mode, `additionalProperties`."""
        rules = self._rules
        closes = rules.closed and "object" in types_of(node)
        if not closes and "properties" not in node:
            return {"required": node["required"]} if node.get("required") else {}
        required = dict.fromkeys(node.get("required", ()))
        needs_null = set(omittable(node)) if rules.all_required else ()
        properties = {}
        for name, child in node.get("properties", {}).items():
            where = f"{path}.{name}" if path else name
            references = self._references
            fitted = self._node(child, where, depth + 1)
            self._size.add_property(name, fitted, name in required, depth)
            if name in needs_null:
                if not takes_null(child, self._definitions):
                    fitted = _or_null(fitted)
                elif not (is_root and self._is_function and "default" in child):
                    raise NotStrict(
                        f"{where} may be null or left out, and strict mode cannot tell the two apart"
                    )
            elif (
                rules.refs == "optional"
                and self._references > references
                and name in required
                and not is_root
            ):
                del required[name]
                fitted = self._describe(fitted, fitted.get("description", ""), {"required": True}, where)
            properties[name] = fitted
        out: Schema = {"properties": properties}
        if required or rules.all_required:
            out["required"] = list(properties if rules.all_required else required)
        if closes:
            out["additionalProperties"] = False
        return out

    def _reference(self, node: Schema, path: str, depth: int) -> Schema:
        name = node["$ref"]
        beside = {key: value for key, value in node.items() if key != "$ref"}
        if self._rules.refs == "none":
            return self._unroll(name, beside, path, depth)
        self._references += 1
        reference = {"$ref": f"#/$defs/{name}"}
        if self._rules.closed and beside.keys() & _STRUCTURE:
            raise NotStrict(f"{path} extends a recursive type")
        wrapper = self._describe({}, beside.pop("description", ""), beside, path)
        # Several APIs refuse any keyword beside a reference.
        return {"anyOf": [reference], **wrapper} if wrapper else reference

    def _unroll(self, name: str, beside: Schema, path: str, depth: int) -> Schema:
        """Inline a definition where it is first used, and refer to it by name after that."""
        if self._rules.closed:
            raise NotStrict(f"{path} is recursive, or too large to inline")
        target = self._definitions[name]
        if name in self._unrolled or depth > _MAX_UNROLLED_DEPTH:
            shown, remark = {key: target[key] for key in ("type",) if key in target}, f"Same shape as {name}."
            self._moved.append(f"{path}: $ref")
        else:
            self._unrolled.append(name)
            shown, remark = target, f"{name}."
        node = {**shown, **beside}
        node["description"] = f"{remark} {node.get('description', '')}".rstrip()
        return self._node(node, path, depth)

    def _describe(self, out: Schema, description: str, dropped: Schema, path: str) -> Schema:
        """Move the keywords that the API rejects into the description. The executor still enforces them."""
        described = {key: value for key, value in dropped.items() if _is_informative(key, value)}
        self._moved += (
            f"{path or 'arguments'}: {key}" for key in described if key not in ("default", "examples")
        )
        if described:
            facts = ", ".join(f"{key}: {json_text(value)}" for key, value in described.items())
            description = f"{description} ({facts})".lstrip()
        if description:
            out["description"] = description
        return out


def _or_null(schema: Schema) -> Schema:
    description = {"description": schema.pop("description")} if "description" in schema else {}
    if "type" in schema and not literals_of(schema) and not {"array", "object"} & set(types_of(schema)):
        return {**schema, "type": [*types_of(schema), "null"], **description}
    return {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}], **description}


def _is_informative(key: str, value: Any) -> bool:
    if key == "additionalProperties":
        return value is not False
    return not (key == "default" and value is None) and not key.startswith("x-")
