"""Writes the JSON Schema of what a tool accepts, which says more than the one that a model is shown.

It lists every alias of a field, and carries the keywords of our own that `Audit` reads.
"""

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial, reduce
from operator import getitem
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, core_schema

from toolrail._arguments.custom_limits import custom_keywords, mark_custom
from toolrail._arguments.keywords import (
    FIND_DROPPED,
    FIND_LOSS,
    HIDDEN_NAMES,
    KEEPS_DIGITS,
    PARSES_JSON,
    UNION_MEMBER,
)
from toolrail._arguments.losses import Losses, loses_data, loss_finder, repeated_fields
from toolrail._data.core_nodes import Node, alias_paths, compile_core_schema, fields_of, is_record, nodes_in
from toolrail._schema.adapters import ShownSchema
from toolrail._schema.json_tree import Schema

_HOLDING_NAMES = ("model-fields", "dataclass-args", "typed-dict", "definition-ref")


class AcceptedSchema(ShownSchema):
    def __init__(self, whole: Any, exposed: tuple[str, ...] | None = None) -> None:
        """`whole` is the core schema that will be passed to `generate`."""
        super().__init__(exposed)
        self._definitions = whole.get("definitions", [])
        self._class_config: Any = {}
        rewriting = [node for node in nodes_in(whole) if _rewrites_names(node)]
        self._wrapped = {_class_under(node) for node in rewriting if node["type"] == "function-wrap"}
        self.can_forbid_extra = not rewriting
        """After `generate`: whether pydantic's `extra="forbid"` suits every class."""
        self.hides_fields = False
        """After `generate`: whether a field is left out of the schema. pydantic alone would accept it."""

    def generate_inner(self, schema: Any) -> Schema:
        outer = self._class_config
        self._class_config = schema.get("config", outer)
        try:
            written = super().generate_inner(
                self._numbered(schema) if is_union_of_classes(schema) else schema
            )
        finally:
            self._class_config = outer
        if loses_data(schema, outer):
            self.resolve_ref_schema(written)[FIND_LOSS] = loss_finder(schema, self._lazy_validator)
        if keywords := custom_keywords(schema):
            mark_custom(self.resolve_ref_schema(written) if "ref" in schema else written, keywords)
        mark: Schema = schema.get("metadata", {}).get(UNION_MEMBER, {})
        return written | mark

    def decimal_schema(self, schema: Any) -> Schema:
        written = super().decimal_schema(schema)
        for form in written.get("anyOf", ()):
            form[KEEPS_DIGITS] = True
        return written

    def json_schema(self, schema: Any) -> Schema:
        return super().json_schema(schema) | {PARSES_JSON: True}

    def record_schema(self, record: Any, schema: Schema) -> Schema:
        schema = super().record_schema(record, schema)
        if "properties" not in schema:
            return schema
        shown = schema["properties"]
        schema["properties"], aliases, hidden = {}, [], []
        for name, field in fields_of(record).items():
            paths = alias_paths(name, field, record.get("config", {}))
            key = next((key for key in (*(path[0] for path in paths), name) if key in shown), None)
            if key is None:  # left out of the schema, so no call may set it
                hidden += paths
                continue
            schema["properties"] |= {path[0]: shown[key] if len(path) == 1 else {} for path in paths}
            if paths != [[key]] and key in schema.get("required", ()):
                schema["required"].remove(key)
            if len(names := [*dict.fromkeys(path[0] for path in paths if len(path) == 1)]) > 1:
                aliases.append(names)

        if hidden:
            schema[HIDDEN_NAMES], self.hides_fields = [path[0] for path in hidden], True
        if inner := [path for path in hidden if len(path) > 1]:
            schema[f"{FIND_LOSS}-hidden"] = partial(_set_by_path, inner)
        if aliases:
            schema[FIND_LOSS] = partial(repeated_fields, aliases)
        if record.get("custom_init"):  # `extra=` does not apply inside a custom `__init__`
            keywords = [name for name in _keywords_of(record["cls"]) if name not in self.hidden]
            schema["properties"] = {name: {} for name in keywords} | schema["properties"]
        elif self._rewrites_input(record) and HIDDEN_NAMES not in schema:
            schema[FIND_DROPPED] = partial(_dropped_names, record["cls"])
            schema.pop("required", None)
        is_closed = schema.get("additionalProperties") is False
        self.can_forbid_extra &= is_closed and not record.get("custom_init")
        return schema

    def _rewrites_input(self, record: Any) -> bool:
        cls = record.get("cls")
        has_own = record.get("schema", {}).get("type") == "function-before" or cls in self._wrapped
        return has_own and hasattr(cls, "__pydantic_validator__")

    def _numbered(self, union: Node) -> Node:
        """A copy of the union whose members are marked, so that `Audit` can ask which one pydantic picks."""

        def marked(number: int, member: Any) -> Any:
            mark = {f"{UNION_MEMBER}{id(union)}": (picker, number)}
            return _returning(number, member) | {"metadata": {UNION_MEMBER: mark}}

        if union["type"] == "union":
            members = [each[0] if isinstance(each, tuple) else each for each in union["choices"]]
            picker = self._lazy_validator(
                union | {"choices": [*map(_returning, range(len(members)), members)]}
            )
            return union | {"choices": [marked(number, member) for number, member in enumerate(members)]}
        tagged = union["choices"].items()  # here the tag alone decides, and several tags may share a member
        by_tag = {tag: _returning(id(member), core_schema.any_schema()) for tag, member in tagged}
        picker = self._lazy_validator(union | {"choices": by_tag})
        return union | {"choices": {tag: marked(id(member), member) for tag, member in tagged}}

    def _lazy_validator(self, node: Any) -> Callable[[], SchemaValidator]:
        """A function that compiles one part of the schema, with the config of the class that it is in."""
        part: Any = {key: held for key, held in node.items() if key != "ref"}
        schema, config = core_schema.definitions_schema(part, self._definitions), self._class_config.copy()
        return cache(lambda: compile_core_schema(schema, config))


def is_union_of_classes(node: Node) -> bool:
    return node["type"] in ("union", "tagged-union") and _holds_names(node)


def _rewrites_names(node: Node) -> bool:
    return node["type"] in ("function-before", "function-wrap") and _holds_names(node)


def _holds_names(node: Node) -> bool:
    return any(each["type"] in _HOLDING_NAMES for each in nodes_in(node))


def _returning(number: int, node: Any) -> Any:
    return core_schema.no_info_after_validator_function(lambda _: number, node)


def _class_under(node: Node) -> Any:
    while node["type"].startswith("function-") and "schema" in node:
        node = node["schema"]
    return node["cls"] if is_record(node) else None


def _set_by_path(paths: list[list[Any]], members: Any) -> Losses:
    """Find the hidden fields that an `AliasPath` would read from inside another member."""
    for path in paths:
        with suppress(LookupError, TypeError):
            reduce(getitem, path, members)
            yield path[0], f"unknown name {path[-1]}"


def _keywords_of(cls: Any) -> list[str]:
    _, *parameters = inspect.signature(cls.__init__).parameters.values()
    return [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def _dropped_names(cls: Any, value: Mapping[Any, Any], undeclared: list[Any]) -> list[Any]:
    """The undeclared names that the class's own validators do not turn into fields."""
    extra = _extra_paths(cls, value) or set()
    dropped = [name for name in undeclared if (name,) in extra]
    if dropped or not extra:
        return dropped
    # The validators renamed or added something. The input is to blame if that goes away with these names.
    remaining = _extra_paths(cls, {name: value[name] for name in value.keys() - undeclared})
    return undeclared if remaining is not None and extra - remaining else []


def _extra_paths(cls: Any, value: Mapping[Any, Any]) -> set[Any] | None:
    """Where pydantic finds unknown names after the class's validators have run. None if those raise."""
    from toolrail._arguments.problems import is_unknown

    try:
        cls.__pydantic_validator__.validate_python(copy.deepcopy(dict(value)), extra="forbid")
    except ValidationError as error:
        errors = error.errors()
        return {each["loc"] for each in errors if is_unknown(each)} if errors[0]["loc"] else None
    except Exception:
        return None
    return set()
