"""Writes the body of a request: JSON, a form, multipart, text or bytes."""

import base64
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx2

from toolrail._data.media import Media
from toolrail.openapi._media_types import BINARY, FORM, JSON, MULTIPART, TEXT, concrete, kind_of
from toolrail.openapi._styles import ApiParameter, Pairs, Unsendable, as_json, as_text, fits_header, pairs

FILE_SCHEMA = {
    "anyOf": [
        {"type": "string"},
        {
            "type": "object",
            "properties": {
                "text": {"type": "string"},
                "base64": {"type": "string"},
                "filename": {"type": "string"},
                "content_type": {"type": "string"},
            },
            "additionalProperties": False,
        },
    ]
}
FILE_HINT = "The file's text, or an object with its content as text or base64."


@dataclass(slots=True)
class Body:
    media_type: str
    is_required: bool
    encoding: Mapping[str, Mapping[str, Any]]
    """How each field of a form is written."""
    files: Container[str] = ()
    """The fields of a multipart form that are files."""
    kind: str = field(init=False)

    def __post_init__(self) -> None:
        self.kind = kind_of(self.media_type)
        self.media_type = concrete(self.media_type)

    def write(self, value: Any, taken: Container[str]) -> tuple[str, bytes]:
        """Returns the content type and the content. `taken` holds the reserved names, as for `pairs`."""
        if self.kind == JSON:
            return self.media_type, as_json(value).encode()
        if self.kind == BINARY:
            return self.media_type, _file("body", value).data
        if self.kind == TEXT or (self.kind == FORM and isinstance(value, str)):
            charset = "" if self.kind == FORM or ";" in self.media_type else "; charset=utf-8"
            return self.media_type + charset, as_text(value).encode()
        if not isinstance(value, dict):
            raise Unsendable("'body' must be an object of the form's fields.")
        given = {name: item for name, item in value.items() if item is not None}
        if self.kind == MULTIPART:
            return self._multipart(given, taken)
        written = [pair for name, item in given.items() for pair in self._form_pairs(name, item, taken)]
        return self.media_type, "&".join([f"{name}={text}" for name, text in written]).encode()

    def _is_styled(self, name: str) -> bool:
        return bool(self.encoding.get(name, {}).keys() & {"style", "explode", "allowReserved"})

    def _is_one_json(self, name: str, value: Any) -> bool:
        """Whether a field with no style is sent as one JSON text. Otherwise an array repeats the field."""
        declared = self.encoding.get(name, {}).get("contentType")
        return isinstance(value, dict) or (
            isinstance(value, list) and isinstance(declared, str) and kind_of(declared) == JSON
        )

    def _form_pairs(self, name: str, value: Any, taken: Container[str], encoded: bool = True) -> Pairs:
        is_json = not self._is_styled(name) and self._is_one_json(name, value)
        parameter = ApiParameter.read(name, "query", self.encoding.get(name, {}), is_json)
        return pairs(parameter, value, taken, encoded)

    def _multipart(self, fields: Mapping[str, Any], taken: Container[str]) -> tuple[str, bytes]:
        parts: list[tuple[str, tuple[str | None, bytes, str | None]]] = []
        for name, value in fields.items():
            declared = self.encoding.get(name, {}).get("contentType")
            media_type = concrete(declared) if isinstance(declared, str) else ""
            items = [item for item in value if item is not None] if isinstance(value, list) else [value]
            if name in self.files:
                files = [_file(name, item, media_type) for item in items]
                parts += [(name, (file.name or name, file.data, file.mime_type)) for file in files]
            elif self._is_styled(name):
                written = self._form_pairs(name, value, taken, encoded=False)
                parts += [(key, (None, text.encode(), None)) for key, text in written]
            else:
                for item in [value] if self._is_one_json(name, value) else items:
                    implied = JSON if isinstance(item, dict | list) else None
                    parts.append((name, (None, as_text(item).encode(), media_type or implied)))
        if not parts:  # httpx2 would send no body at all
            return f"{MULTIPART}; boundary=empty", b"--empty--\r\n"
        encoded = httpx2.Request("POST", "/", files=parts)
        return encoded.headers["content-type"], encoded.read()


def _file(name: str, value: Any, media_type: str = "") -> Media:
    """The model sends a file's content, never a path to read. A fixed value may be bytes or `Media`."""
    media_type = media_type or BINARY
    if isinstance(value, Media):
        file = value
    elif not isinstance(value, dict):
        file = Media(value if isinstance(value, bytes) else as_text(value).encode(), media_type)
    elif ("text" in value) == ("base64" in value):
        raise Unsendable(f"{name!r} needs its content, as either text or base64.")
    else:
        try:
            data = value["text"].encode() if "text" in value else _decoded(value["base64"])
        except ValueError:
            raise Unsendable(f"the content of {name!r} is not valid base64.") from None
        file = Media(data, value.get("content_type") or media_type, value.get("filename"))
    if not fits_header(file.mime_type):
        raise Unsendable(f"the content type of {name!r} cannot contain a control character.")
    return file


def _decoded(text: str) -> bytes:
    return base64.b64decode("".join(text.split()), validate=True)
