"""pydantic's adapter and JSON Schema for an annotation, cached."""

from collections.abc import Callable, Collection
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, NewType, TypeVar

from pydantic import ConfigDict, PydanticInvalidForJsonSchema, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticOmit, SchemaError, core_schema, to_json

from toolrail._data.core_nodes import Node, alias_paths, extra_of, fields_of, nodes_in
from toolrail._data.credentials import is_listed
from toolrail._data.errors import ToolDefinitionError
from toolrail._results.fields import declared_fields, hidden_fields
from toolrail._schema.defaults import shown_default
from toolrail._schema.hidden_fields import listed_name
from toolrail._schema.json_tree import MASK, Schema, any_of, is_plain_data, subschemas
from toolrail._schema.properties import OTHER_NAMES
from toolrail._signature.docstrings import parse_docstring
from toolrail._signature.fields import attribute_name, field_docstrings
from toolrail._signature.prose import MAX_DESCRIPTION, MAX_PARAMETER_DESCRIPTION, shorten
from toolrail._signature.type_forms import is_typed_dict

Mode = Literal["validation", "serialization"]
Made = TypeVar("Made")

# Draft 2020-12 without `title`, and the `discriminator` of OpenAPI, which providers' rules read.
_KEYWORDS = frozenset(
    """
    $anchor $comment $defs $dynamicAnchor $dynamicRef $id $ref $schema additionalProperties allOf anyOf const
    contains contentEncoding contentMediaType contentSchema default dependentRequired dependentSchemas
    deprecated description discriminator else enum examples exclusiveMaximum exclusiveMinimum format if items
    maxContains maxItems maxLength maxProperties maximum minContains minItems minLength minProperties minimum
    multipleOf not oneOf pattern patternProperties prefixItems properties propertyNames readOnly required then
    type unevaluatedItems unevaluatedProperties uniqueItems writeOnly
    """.split()  # noqa: SIM905
)
# pydantic writes a limit under its Python name when it is on a union, or follows a validator.
_KEYWORD_OF_LIMIT = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
}


def _cached_by_type(make: Callable[..., Made]) -> Callable[..., Made]:
    """Cache by annotation. `A | B` equals `B | A`, and 1 equals 1.0, so the key has the repr too."""

    @lru_cache(maxsize=1024)
    def cached(text: str, *arguments: Any) -> Made:
        return make(*arguments)

    def lookup(annotation: Any, *arguments: Any) -> Made:
        try:
            hash(annotation)
        except TypeError:
            return make(annotation, *arguments)
        return cached(repr(annotation), annotation, *arguments)

    return lookup


@_cached_by_type
def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    """Return the adapter for a type. pydantic accepts a config for a dataclass only through a NewType."""
    new_type: Any = NewType
    value = new_type("Value", annotation)
    try:
        return TypeAdapter(value, config=ConfigDict(extra="forbid"))
    except SchemaError:  # Rust's regex engine has no look-around, which JSON Schema's patterns allow
        return TypeAdapter(value, config=ConfigDict(extra="forbid", regex_engine="python-re"))


class ShownSchema(GenerateJsonSchema):
    """Writes the schema that a model is shown."""

    def __init__(self, exposed: Collection[str] | None = None) -> None:
        """Optional fields on the credential list are left out, unless `exposed` names them or is None."""
        super().__init__()
        self._exposed = exposed
        self.hidden: dict[str, None] = {}
        """The listed names that were left out, in order."""
        self.hidden_by_class: dict[Any, list[str]] = {}
        """The attribute names of the fields that were left out."""

    def emit_warning(self, kind: Any, detail: str) -> None:
        pass

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        """Leave out an optional field that JSON cannot express, rather than refuse its whole model."""
        try:
            return super().default_schema(schema)
        except PydanticInvalidForJsonSchema:
            raise PydanticOmit from None

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        written = super().model_schema(schema)
        return written if schema.get("root_model") else self.record_schema(schema, written)

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> Schema:
        return self.record_schema(schema, super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> Schema:
        written = super().typed_dict_schema(schema)
        cls = getattr(schema.get("cls"), "__original__", schema.get("cls"))
        for name, text in field_docstrings(cls).items() if is_typed_dict(cls) else ():  # type: ignore[arg-type]
            if name in written["properties"]:
                written["properties"][name].setdefault(
                    "description", shorten(text, MAX_PARAMETER_DESCRIPTION)
                )
        return self.record_schema(schema, written)

    def record_schema(self, record: Any, schema: Schema) -> Schema:
        """An argument takes only the names that its class declares, and a result lacks its hidden fields."""
        if self.mode == "serialization" and "properties" in schema and "cls" in record:
            _drop_hidden_fields(record["cls"], schema)
        if self.mode == "validation" and "properties" in schema:
            if extra_of(record) in (None, "forbid"):
                schema.setdefault("additionalProperties", False)
            original = getattr(record.get("cls"), "__original__", None)  # a rebuilt class has aliases as keys
            for key, field in fields_of(record).items():
                name = attribute_name(original, key)
                aliases = [path[0] for path in alias_paths(key, field, {}) if len(path) == 1]
                if self._hide_if_listed([*dict.fromkeys([*aliases, key, name])], field, schema):
                    self.hidden_by_class.setdefault(original or record.get("cls"), []).append(name)
        return schema

    def _hide_if_listed(self, spellings: list[str], field: Node, schema: Schema) -> bool:
        properties = schema["properties"]
        key = next((key for key in spellings if key in properties), None)
        if key is None or key in schema.get("required", ()) or not any(map(is_listed, spellings)):
            return False
        if self._exposed is None:
            properties[key] = properties[key] | ({OTHER_NAMES: spellings} if spellings != [key] else {})
            return False
        is_enforced = all(node["type"] != "function-plain" for node in nodes_in(field))
        root = {"$defs": self.definitions}
        if name := listed_name(spellings, self._exposed, properties[key], root, is_enforced):
            self.hidden[name] = None
            del properties[key]
            schema["additionalProperties"] = False  # or a call could still set the field
        return name is not None

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> Schema:
        """pydantic needs the tag to choose a member, even where the member has a default for it."""
        written = super().tagged_union_schema(schema)
        tag = written.get("discriminator", {}).get("propertyName")
        for reference in written.get("oneOf", ()) if self.mode == "validation" else ():
            with suppress(RuntimeError):  # the member contains this union, so its schema is not ready
                member = self.resolve_ref_schema(reference)
                if tag in member.get("properties", ()) and tag not in member.get("required", ()):
                    member["required"] = [tag, *member.get("required", ())]
        return written

    def dict_schema(self, schema: core_schema.DictSchema) -> Schema:
        """Describe integer and enum keys as the strings that they are in JSON. pydantic does not."""
        written = super().dict_schema(schema)
        if self.mode == "validation" and schema.get("keys_schema", {}).get("type") == "int":
            written["propertyNames"] = {"pattern": "^(0|-?[1-9][0-9]*)$"}
        with suppress(RuntimeError):  # the key type's schema is not ready
            choices = self.resolve_ref_schema(written.get("propertyNames", {})).get("enum", ())
            if any(not isinstance(choice, str) for choice in choices):
                written["propertyNames"] = {"enum": [str(choice) for choice in choices]}
        return written

    def field_is_present(self, field: Any) -> bool:
        is_settable = self.mode == "serialization" or field.get("init", True)
        return is_settable and super().field_is_present(field)

    def enum_schema(self, schema: core_schema.EnumSchema) -> Schema:
        """Bare numbers tell a model nothing, so their names go in the description."""
        written = super().enum_schema(schema)
        if written.get("type") == "integer":
            meanings = ", ".join(f"{member.value} = {member.name}" for member in schema["members"])
            written["description"] = f"{meanings}. {written.get('description', '')}".rstrip()
        return written


@_cached_by_type
def argument_schema(annotation: Any, exposed: tuple[str, ...]) -> tuple[Schema, tuple[str, ...], Any]:
    """Return a parameter's schema, the listed names that it leaves out, and those fields by class."""
    writer = ShownSchema(exposed)
    schema = _generate(writer, annotation, "validation")
    return schema, tuple(writer.hidden), tuple(writer.hidden_by_class.items())


@_cached_by_type
def whole_schema(annotation: Any, mode: Mode) -> Schema:
    """Return a type's schema with all of its fields. `HiddenFields` applies the credential list to it."""
    return _generate(ShownSchema(), annotation, mode)


def _generate(writer: ShownSchema, annotation: Any, mode: Mode) -> Schema:
    try:
        return _tidy(writer.generate(adapter_for(annotation).core_schema, mode))
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise ToolDefinitionError(f"its type has no JSON Schema ({reason})") from error


@_cached_by_type
def has_json_form(annotation: Any) -> bool:
    try:
        argument_schema(annotation, ())
    except ToolDefinitionError:
        return False
    return True


def from_json_value(annotation: Any, value: Any, is_argument: bool = False) -> Any:
    """Convert `value` to the type if it is that type's JSON form. Otherwise return it unchanged."""
    try:
        if is_argument and isinstance(value, float) and type(value) is not float:  # it has its exact digits
            return adapter_for(annotation).validate_python(Decimal(str(value)), strict=True)
        if not is_plain_data(value):
            return value
        extra: Any = "forbid" if is_argument and not _sets_extra(annotation) else None
        converted = adapter_for(annotation).validate_json(to_json(value), strict=True, extra=extra)
    except Exception:
        return value
    is_json = is_plain_data(converted)  # 3 must not turn into 3.0
    return value if is_json or _merges_keys(value, converted) else converted


def _merges_keys(value: Any, converted: Any) -> bool:
    if isinstance(value, dict) and isinstance(converted, dict):
        return len(converted) < len(value) or any(map(_merges_keys, value.values(), converted.values()))
    is_array = isinstance(value, list) and isinstance(converted, list | tuple)
    return is_array and any(map(_merges_keys, value, converted))


@_cached_by_type
def _sets_extra(annotation: Any) -> bool:
    return any(
        extra_of(node) in ("allow", "ignore") for node in nodes_in(adapter_for(annotation).core_schema)
    )


def _drop_hidden_fields(cls: type, schema: Schema) -> None:
    for name in hidden_fields(cls):
        field = declared_fields(cls)[name]
        alias = getattr(field, "serialization_alias", None) or getattr(field, "alias", None) or name
        schema["properties"].pop(alias, None)
        if alias in schema.get("required", ()):
            schema["required"].remove(alias)


def _tidy(root: Schema) -> Schema:
    for name, schema in subschemas(root):
        _keep_only_keywords(schema)
        default = schema.get("default")
        if default is not None and (default == MASK or shown_default(name, default) is None):
            del schema["default"]
        if not is_plain_data(schema.get("examples")):
            del schema["examples"]
        if "anyOf" in schema:
            schema.update(any_of(schema.pop("anyOf")) | schema)
        if "description" in schema and ("properties" in schema or "enum" in schema):
            _clean_class_docstring(schema)
    return root


def _keep_only_keywords(schema: Schema) -> None:
    for name in [name for name in schema if name not in _KEYWORDS and not name.startswith("x-")]:
        value = schema.pop(name)
        if name == "example":
            schema.setdefault("examples", [value])
        elif name in _KEYWORD_OF_LIMIT and type(value) in (int, float):
            for form in schema.get("anyOf", [schema]):
                if form.get("type", "number") in ("integer", "number"):
                    form[_KEYWORD_OF_LIMIT[name]] = value


def _clean_class_docstring(schema: Schema) -> None:
    """Move the attribute descriptions in a class's docstring to the schemas of those fields."""
    doc = parse_docstring(schema.pop("description"))
    if doc.description:
        schema["description"] = shorten(doc.description, MAX_DESCRIPTION)
    for name, field in schema.get("properties", {}).items():
        if name in doc.entries and doc.entries[name].text and isinstance(field, dict):
            field.setdefault("description", shorten(doc.entries[name].text, MAX_PARAMETER_DESCRIPTION))
