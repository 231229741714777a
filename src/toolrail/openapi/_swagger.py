"""Rewrites the parameters of a Swagger 2.0 operation in OpenAPI 3 form."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolrail.openapi._media_types import FORM, JSON, MULTIPART, kind_of

_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}


def upgrade(
    parameters: Sequence[Mapping[str, Any]], consumes: Sequence[str]
) -> tuple[list[Mapping[str, Any]], Mapping[str, Any]]:
    """Returns the parameters, and a request body made of those in `body` or `formData`."""
    remaining: list[Mapping[str, Any]] = []
    fields, body = [], {}
    for parameter in parameters:
        if parameter["in"] == "body":
            not_forms = [each for each in consumes if kind_of(each) not in (FORM, MULTIPART)]
            types = not_forms or consumes or [JSON]
            body = {**parameter, "content": {each: {"schema": parameter.get("schema")} for each in types}}
        elif parameter["in"] == "formData":
            fields.append(parameter)
        else:
            remaining.append({"schema": _schema(parameter), **parameter, **_style(parameter)})
    return remaining, _form(fields, consumes) if fields else body


def _schema(parameter: Mapping[str, Any]) -> dict[str, Any]:
    return {key: held for key, held in parameter.items() if key != "required"}


def _style(parameter: Mapping[str, Any]) -> dict[str, Any]:
    written = parameter.get("collectionFormat")
    return {"style": _STYLES.get(str(written)), "explode": written == "multi"}


def _form(fields: Sequence[Mapping[str, Any]], consumes: Sequence[str]) -> dict[str, Any]:
    kinds = set(map(kind_of, consumes))
    has_file = any(field.get("type") == "file" for field in fields)
    required = [field["name"] for field in fields if field.get("required") is True]
    media = {
        "schema": {
            "type": "object",
            "properties": {field["name"]: _schema(field) for field in fields},
            "required": required,
        },
        "encoding": {field["name"]: _style(field) for field in fields if field.get("type") == "array"},
    }
    is_multipart = has_file or (MULTIPART in kinds and FORM not in kinds)
    return {"required": bool(required), "content": {MULTIPART if is_multipart else FORM: media}}
