"""The parameters of a boto3 client's methods, from botocore's service model."""

import html
import re
from typing import Any

from toolrail._schema.json_tree import Schema
from toolrail._signature.prose import MAX_PARAMETER_DESCRIPTION, shorten

_MAX_NESTED_DESCRIPTION = 160
_SCALARS: dict[str, Schema] = {
    **{name: {"type": "integer"} for name in ("integer", "long")},
    **{name: {"type": "number"} for name in ("float", "double")},
    **{name: {"type": "string"} for name in ("string", "character", "blob")},
    "boolean": {"type": "boolean"},
    "timestamp": {"type": "string", "format": "date-time"},
}


def operation_schema(method: Any) -> Schema | None:
    """Returns None for a method that is not an operation, such as `upload_file`."""
    meta = method.__self__.meta
    if (name := meta.method_to_api_mapping.get(method.__name__)) is None:
        return None
    operation = meta.service_model.operation_model(name)
    definitions: Schema = {}
    schema: Schema = {"type": "object", "properties": {}}
    if operation.input_shape is not None:
        schema = _structure(operation.input_shape, definitions, MAX_PARAMETER_DESCRIPTION)
    schema["description"] = _plain_text(operation.documentation)
    return schema | ({"$defs": definitions} if definitions else {})


def _structure(shape: Any, definitions: Schema, text_limit: int) -> Schema:
    properties = {}
    for name, member in shape.members.items():
        text = shorten(_plain_text(member.documentation), text_limit)
        properties[name] = _schema(member, definitions) | ({"description": text} if text else {})
    # botocore fills in an idempotency token when the caller passes none.
    required = [n for n in shape.required_members if not shape.members[n].metadata.get("idempotencyToken")]
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return {key: value for key, value in schema.items() if value != []}


def _schema(shape: Any, definitions: Schema) -> Schema:
    if getattr(shape, "is_document_type", False) or shape.serialization.get("jsonvalue"):
        return {}
    if shape.type_name == "structure":
        if shape.name not in definitions:
            definitions[shape.name] = {}  # a structure may contain itself
            definitions[shape.name] = _structure(shape, definitions, _MAX_NESTED_DESCRIPTION)
        return {"$ref": f"#/$defs/{shape.name}"}
    if shape.type_name == "list":
        return {"type": "array", "items": _schema(shape.member, definitions)}
    if shape.type_name == "map":
        return {"type": "object", "additionalProperties": _schema(shape.value, definitions)}
    choices = getattr(shape, "enum", None)
    return _SCALARS.get(shape.type_name, {}) | ({"enum": list(choices)} if choices else {})


def _plain_text(markup: str) -> str:
    """Convert the service model's HTML to one line, without the notes that precede the summary."""
    text = re.sub(r"(?s)^(\s*<(note|important)>.*?</\2>)+(?=\s*<p>)", "", markup)
    text = re.sub(r"<[^>]+>", "", re.sub(r"</(p|li|dt|dd)>", " ", text))
    return " ".join(html.unescape(text).split())
