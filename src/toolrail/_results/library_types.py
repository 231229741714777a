"""Converters for other libraries' values: HTTP responses, images, BSON, protobuf and more.

A converter imports only from the library that its value came from, which is therefore loaded already.
"""

import io
import json
from contextlib import suppress
from importlib import import_module
from typing import Any

from toolrail._data.libraries import LibraryName
from toolrail._data.media import Media
from toolrail._results.orm import by_name
from toolrail._results.result_types import Converter

_UNREAD = "[The body is a stream that was not read.]"
_BSON_UUID = 4


def _response(status: int, content_type: str | None, body: bytes | None, encoding: str | None) -> Any:
    """The URL and the headers are left out, since they carry keys and cookies."""
    mime_type = (content_type or "").partition(";")[0].strip().lower()
    return {"status": status, "body": _UNREAD if body is None else _body(body, mime_type, encoding)}


def _body(body: bytes, mime_type: str, encoding: str | None) -> Any:
    if mime_type.endswith(("/json", "+json")):
        with suppress(ValueError, RecursionError):
            return json.loads(body)
    if mime_type != "application/pdf":
        with suppress(UnicodeError, LookupError):
            return body.decode(encoding or "utf-8", "replace" if mime_type.startswith("text/") else "strict")
    return Media(body, mime_type or "application/octet-stream")


def _httpx_response(response: Any) -> Any:
    try:
        body = response.content
    except RuntimeError:  # httpx.ResponseNotRead
        body = None
    return _response(
        response.status_code, response.headers.get("content-type"), body, response.charset_encoding
    )


def _requests_response(response: Any) -> Any:
    content_type = response.headers.get("content-type", "")
    body = None if response._content is False else response.content or b""  # `content` would read a stream
    return _response(
        response.status_code, content_type, body, response.encoding if "charset" in content_type else None
    )


def _server_response(response: Any) -> Any:
    """What a Starlette endpoint or a Django view returns. A streaming one has no body yet."""
    body = getattr(response, "body", getattr(response, "content", None))
    content_type = response.headers.get("content-type")
    return _response(
        response.status_code, content_type, None if body is None else bytes(body), response.charset
    )


def _image(image: Any) -> Media:
    kind = "JPEG" if image.format == "JPEG" and image.mode in ("L", "RGB") else "PNG"
    # Saving drops the EXIF data, and with it the tag that says which way is up.
    image = import_module("PIL.ImageOps").exif_transpose(image)
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        image = image.convert("RGBA" if "A" in image.mode.upper() and image.mode != "LAB" else "RGB")
    image.save(buffer := io.BytesIO(), kind, quality=90)
    return Media(buffer.getvalue(), f"image/{kind.lower()}")


def _protobuf(message: Any) -> Any:
    return import_module("google.protobuf.json_format").MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )


def _lists(multi_dict: Any) -> Any:
    return by_name((name, value) for name, values in multi_dict.lists() for value in values)


def _struct(struct: Any) -> Any:
    fields = ((name, getattr(struct, name)) for name in struct.__struct_fields__)
    return {name: value for name, value in fields if type(value).__name__ != "UnsetType"}


MAKE_MEDIA = frozenset({_image, _httpx_response, _requests_response, _server_response})

CONVERTERS: dict[LibraryName, Converter] = {
    ("PIL", "Image"): _image,
    ("requests", "Response"): _requests_response,
    ("starlette", "Response"): _server_response,
    ("django", "HttpResponseBase"): _server_response,
    **{(package, "Response"): _httpx_response for package in ("httpx", "httpx2")},
    **{(package, "URL"): lambda url: str(url.copy_with(userinfo=b"")) for package in ("httpx", "httpx2")},
    # As mappings, these show only one of a name's values.
    **{
        (package, "QueryParams"): lambda query: by_name(query.multi_items())
        for package in ("httpx", "httpx2")
    },
    ("starlette", "ImmutableMultiDict"): lambda query: by_name(query.multi_items()),
    ("django", "MultiValueDict"): _lists,
    ("werkzeug", "MultiDict"): _lists,
    ("bson", "ObjectId"): str,
    ("bson", "Decimal128"): str,
    ("bson", "Binary"): lambda data: data.as_uuid() if data.subtype == _BSON_UUID else bytes(data),
    ("bson", "DBRef"): lambda reference: reference.as_doc(),
    ("bson", "Regex"): lambda regex: regex.pattern,
    ("bson", "Timestamp"): lambda stamp: {"time": stamp.as_datetime(), "increment": stamp.inc},
    ("google", "Message"): _protobuf,
    ("proto", "Message"): lambda message: type(message).pb(message),  # proto-plus, in Google Cloud's clients
    ("pydantic", "SecretField"): str,  # the secrets of pydantic 1
    ("django", "Promise"): str,
    ("stripe", "StripeObject"): lambda resource: resource.to_dict(),
    ("msgspec", "Struct"): _struct,
    ("arrow", "Arrow"): lambda moment: moment.datetime,
    ("sympy", "Integer"): int,
    ("sympy", "Basic"): str,
    ("datetime", "timezone"): str,
    ("zoneinfo", "ZoneInfo"): lambda zone: zone.key,
}
