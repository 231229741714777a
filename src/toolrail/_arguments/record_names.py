"""Which names the models, dataclasses and TypedDicts in a tool's arguments take.

pydantic drops an unknown name unless a class forbids it. Here it is refused, unless the class sets `extra`.
"""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from pydantic_core import ValidationError

from toolrail._arguments.custom_limits import custom_keywords, mark_custom
from toolrail._arguments.losses import loss_finder
from toolrail._arguments.traits import FIND_LOSS, KEEPS_DIGITS, LEFT_UNREAD
from toolrail._data.core_nodes import Node, fields_of, is_record, nodes_in
from toolrail._schema.adapters import ShownSchema
from toolrail._schema.json_tree import Schema

_REWRITING = ("function-before", "function-wrap")
_HOLDING_NAMES = ("model-fields", "dataclass-args", "typed-dict", "definition-ref")


class AcceptedSchema(ShownSchema):
    """Writes the schema with every spelling that a class accepts, where a model is shown only one."""

    def __init__(self, whole: Any, exposed: tuple[str, ...] | None = None) -> None:
        super().__init__(exposed)
        self._whole = whole
        self._class_config: Any = {}
        rewriting = [node for node in nodes_in(whole) if _rewrites_names(node)]
        self._wrapped = {_class_under(node) for node in rewriting if node["type"] == "function-wrap"}
        self.forbids_all = not rewriting
        """After `generate`: whether it is safe to apply pydantic's `extra="forbid"` to every class."""
        self.shows_all = True
        """After `generate`: whether every field is shown. pydantic alone would accept one that is not."""

    def generate_inner(self, schema: Any) -> Schema:
        outer = self._class_config
        self._class_config = schema.get("config", outer)
        try:
            written = super().generate_inner(schema)
        finally:
            self._class_config = outer
        if finder := loss_finder(schema, outer, self._whole):
            target = self.resolve_ref_schema(written)
            target[FIND_LOSS] = finder
        if keywords := custom_keywords(schema):
            mark_custom(self.resolve_ref_schema(written) if "ref" in schema else written, keywords)
        return written

    def decimal_schema(self, schema: Any) -> Schema:
        written = super().decimal_schema(schema)
        for form in written.get("anyOf", ()):
            form[KEEPS_DIGITS] = True
        return written

    def record_schema(self, record: Any, schema: Schema) -> Schema:
        schema = super().record_schema(record, schema)
        if "properties" not in schema:
            return schema
        shown = schema["properties"]
        schema["properties"], is_whole = {}, True
        for name, field in fields_of(record).items():
            paths = _spellings(name, field, record.get("config", {}))
            key = next((key for key in (*(path[0] for path in paths), name) if key in shown), None)
            if key is None:  # left out of the schema, so no call may set it
                is_whole = self.shows_all = False
                continue
            schema["properties"] |= {path[0]: shown[key] if len(path) == 1 else {} for path in paths}
            if paths != [[key]] and key in schema.get("required", ()):
                schema["required"].remove(key)

        if record.get("custom_init"):  # `extra=` does not apply inside a custom `__init__`
            keywords = [name for name in _keywords_of(record["cls"]) if name not in self.hidden]
            schema["properties"] = {name: {} for name in keywords} | schema["properties"]
        elif is_whole and self._rewrites_input(record):
            schema[LEFT_UNREAD] = lambda value: _left_unread(record["cls"], value)
            schema.pop("required", None)
        is_closed = schema.get("additionalProperties") is False
        self.forbids_all &= is_closed and not record.get("custom_init")
        return schema

    def _rewrites_input(self, record: Any) -> bool:
        cls = record.get("cls")
        has_own = record.get("schema", {}).get("type") == "function-before" or cls in self._wrapped
        return has_own and hasattr(cls, "__pydantic_validator__")


class Forbidding:
    """A validator that refuses an unknown name in any class."""

    def __init__(self, validator: Any) -> None:
        self._validator = validator

    def validate_json(self, text: Any, *, strict: bool | None = None) -> Any:
        return self._validator.validate_json(text, strict=strict, extra="forbid")

    def validate_python(self, value: Any, *, strict: bool | None = None) -> Any:
        return self._validator.validate_python(value, strict=strict, extra="forbid")


def _rewrites_names(node: Node) -> bool:
    return node["type"] in _REWRITING and any(each["type"] in _HOLDING_NAMES for each in nodes_in(node))


def _class_under(node: Node) -> Any:
    while node["type"].startswith("function-") and "schema" in node:
        node = node["schema"]
    return node["cls"] if is_record(node) else None


def _spellings(name: str, field: Node, config: Mapping[str, Any]) -> list[list[Any]]:
    """Each path at which pydantic looks for a field."""
    alias = field.get("validation_alias") if config.get("validate_by_alias", True) else None
    if alias is None:
        return [[name]]
    paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    return [*paths, [name]] if config.get("validate_by_name") and [name] not in paths else paths


def _keywords_of(cls: Any) -> list[str]:
    _, *parameters = inspect.signature(cls.__init__).parameters.values()
    return [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def _left_unread(cls: Any, value: Mapping[Any, Any]) -> set[Any]:
    """The keys that are still unknown after the class's own validators have run."""
    from toolrail._arguments.problems import is_unknown

    try:
        cls.__pydantic_validator__.validate_python(copy.deepcopy(dict(value)), extra="forbid")
    except ValidationError as error:
        return {each["loc"][0] for each in error.errors() if is_unknown(each) and len(each["loc"]) == 1}
    return set()
