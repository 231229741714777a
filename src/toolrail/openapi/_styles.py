"""Writes values in the specification's parameter styles. Escaping keeps each in its own parameter."""

import json
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import quote

from pydantic_core import to_jsonable_python

from toolrail._data.errors import ToolError
from toolrail._tools.grants import revealed

Escape = Callable[[str], str]
Pairs = list[tuple[str, str]]

STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
"""The styles for each location. The first is the default."""

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_UNRESERVED = re.compile(r"[A-Za-z0-9_.~-]*")
_ENDS_IN_ZERO = re.compile(r"\.0\b")
_SEPARATORS = str.maketrans("-. ", "___")
_MAX_BRACKETS = 8
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class Unsendable(ToolError):
    """An argument is valid for its schema, but cannot be sent safely in the request."""

    def __str__(self) -> str:
        return f"The call was not run: {self.args[0]}"


class ApiParameter(NamedTuple):
    name: str
    place: str
    style: str
    explode: bool
    is_json: bool = False
    """Whether the whole value is written as JSON, in no style."""
    allows_reserved: bool = False

    @classmethod
    def read(cls, name: str, place: str, written: Mapping[str, Any], is_json: bool = False) -> "ApiParameter":
        style = written.get("style")
        style = style if style in (*STYLES[place], *_DELIMITERS) else STYLES[place][0]
        explode = written.get("explode")
        explode = explode if isinstance(explode, bool) else style == "form"
        return cls(name, place, str(style), explode, is_json, written.get("allowReserved") is True)


def folded(name: str) -> str:
    """Many servers ignore a name's case, and read `-`, `.` and a space in it as `_`."""
    return name.strip().casefold().translate(_SEPARATORS)


def refuse_taken(holder: str, names: Iterable[str], taken: Container[str]) -> None:
    """Refuse a member that a server could read as one of the `taken` names, as `a[b]` is read as `a`."""
    for name in names:
        starts = accumulate(name.split("[", _MAX_BRACKETS), "{}[{}".format)
        if any(folded(start) in taken for start in starts if start != holder):
            raise Unsendable(f"{holder!r} cannot have a member named {name!r}.")


def percent_encoded(text: str) -> str:
    return text if _UNRESERVED.fullmatch(text) else quote(text, safe="")


def _keeping_reserved(text: str) -> str:
    return quote(text, safe=":/?@!$'()*,")  # the others would end the value


def as_json(value: Any) -> str:
    text = _ENCODER.encode(value)
    return _ENCODER.encode(_whole_numbers(value)) if _ENDS_IN_ZERO.search(text) else text


def _plain(value: Any) -> Any:
    """A fixed or injected value may be a UUID, a date or a secret."""
    return to_jsonable_python(revealed(value))


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=_plain)


def _whole_numbers(value: Any) -> Any:
    """5.0 is a valid integer in JSON Schema, but not to a server's parser."""
    if isinstance(value, dict):
        return {name: _whole_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 1e16 else value


def as_text(value: Any) -> str:
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    plain = value if isinstance(value, dict | list) else _plain(value)
    return plain if isinstance(plain, str) else as_json(plain)


def _texts(parameter: ApiParameter, value: Any, escape: Escape) -> list[str]:
    """Returns an array's items, or an object's keys and values alternately, as escaped text."""
    if parameter.is_json:
        return [escape(as_json(value))]
    if isinstance(value, dict):
        value = [part for member in value.items() if member[1] is not None for part in member]
    elif not isinstance(value, list | tuple):
        return [escape(as_text(value))]
    texts = [as_text(item) for item in value if item is not None]
    delimiter = _DELIMITERS.get(parameter.style)
    if delimiter and not parameter.explode and any(delimiter in text for text in texts):
        raise Unsendable(f"an item of {parameter.name!r} cannot contain {delimiter!r}, which separates them.")
    return [escape(text) for text in texts]


def _joined(parameter: ApiParameter, texts: list[str], escape: Escape) -> str:
    delimiter = _DELIMITERS.get(parameter.style)
    return (escape(delimiter) if delimiter else ",").join(texts)


def _spreads_members(parameter: ApiParameter, value: Any) -> bool:
    return parameter.explode and isinstance(value, dict) and not parameter.is_json


def pairs(parameter: ApiParameter, value: Any, taken: Container[str], encoded: bool = True) -> Pairs:
    """Returns the pairs for a query, a form or cookies. An object's keys may not be in `taken`."""
    escape_name: Escape = percent_encoded if encoded else str
    escape = _keeping_reserved if encoded and parameter.allows_reserved else escape_name
    if parameter.style == "deepObject" and not parameter.is_json:
        written = list(_bracketed(parameter.name, value))
        refuse_taken(parameter.name, (name for name, _ in written), taken)
        return [(escape_name(name), escape(text)) for name, text in written]
    if _spreads_members(parameter, value):
        refuse_taken(parameter.name, value, taken)
        members = [(key, item if isinstance(item, list) else [item]) for key, item in value.items()]
        return [
            (escape_name(key), escape(as_text(item)))
            for key, items in members
            for item in items
            if item is not None
        ]
    name, texts = escape_name(parameter.name), _texts(parameter, value, escape)
    if parameter.explode or not texts:
        return [(name, text) for text in texts]
    return [(name, _joined(parameter, texts, escape))]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """The specification stops at one level. Deeper ones are written as Rails, PHP and Stripe read them."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if "[" in str(key) or "]" in str(key):
                raise Unsendable(f"the names inside {name!r} cannot contain brackets.")
            yield from _bracketed(f"{name}[{key}]", item)
    elif value is not None:
        yield name, as_text(value)


def _expansion(parameter: ApiParameter, value: Any, escape: Escape) -> str:
    """The simple, label and matrix styles of RFC 6570."""
    texts = _texts(parameter, value, escape)
    has_names = _spreads_members(parameter, value)
    if has_names:
        texts = [f"{name}={text}" for name, text in zip(texts[::2], texts[1::2], strict=True)]
    elif not parameter.explode:
        texts = [_joined(parameter, texts, escape)]
    if parameter.style == "label":
        return "." + ".".join(texts)
    if parameter.style == "matrix":
        name = escape(parameter.name)
        return "".join([f";{text}" if has_names else f";{name}={text}".removesuffix("=") for text in texts])
    return ",".join(texts)


def path_text(parameter: ApiParameter, value: Any, allows_slashes: bool) -> str:
    text = "" if value is None else _expansion(parameter, value, percent_encoded)
    if not text:
        raise Unsendable(f"{parameter.name!r} cannot be empty.")
    if "%" in text and len(segments := re.split("%2F|%5C", text)) > 1:
        # Many servers decode the path before they route it, so an encoded slash is still a slash.
        if not allows_slashes:
            raise Unsendable(f"{parameter.name!r} is one segment of a path, and cannot contain a slash.")
        if {".", ".."} & set(segments):
            raise Unsendable(f'{parameter.name!r} cannot have "." or ".." as a segment.')
    return text


def header_text(parameter: ApiParameter, value: Any) -> str:
    text = _expansion(parameter, value, str)
    if not fits_header(text):
        raise Unsendable(f"{parameter.name!r} cannot contain a line break or another control character.")
    return text.strip(" \t")


def fits_header(text: str) -> bool:
    return _CONTROL.search(text) is None
