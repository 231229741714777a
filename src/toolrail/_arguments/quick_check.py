"""Cheap tests for the few inputs that strict validation accepts and should not.

Each test runs only for a tool whose `Traits` call for it. A failed test refuses nothing: it sends the call to
the full review.
"""

import re
from collections.abc import Callable, Mapping
from math import isfinite
from operator import attrgetter
from typing import Any

import orjson
from pydantic_core import to_json

from toolrail._arguments.limits import MAX_DEPTH, MAX_SIZE
from toolrail._arguments.traits import Traits
from toolrail._results.plain import all_finite
from toolrail._schema.json_tree import branches_of, types_of
from toolrail._schema.refs import resolve_pointer

_SHORT = 1024
"""Text up to this length is quicker to parse again than to search."""
_PLAINLY_SMALL = MAX_SIZE // 2
_FIELDS_SET = attrgetter("__pydantic_fields_set__")
_ZEROED = bytes.maketrans(b"0123456789+.E", b"0" * 12 + b"e")
_MORE_DIGITS_THAN_A_FLOAT = b"0" * 17
_ESCAPED_SYNTAX = re.compile(r"\\u00(?:2[2bBdDeE]|3[0-9aA])")
"""A quote, a colon or part of a number, written so that a search of the text would miss it."""
_QUOTED_NUMBER = re.compile(rb'"[-+]?[0-9.]++(?:"|[eE])')
_KEEP_OBJECTS = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_SUBCLASS
_ORJSON_DEPTH = 255


class QuickCheck:
    def __init__(
        self, schema: Mapping[str, Any], traits: Traits, misread: Callable[[dict[str, Any]], list[str]]
    ) -> None:
        """`misread` gives the arguments that strict mode would misread. It is slower than the tests here."""
        self._traits = traits
        self._misread = misread
        self._takes_nan = traits.takes_nan
        self._always_doubts = traits.takes_one_for_true or traits.drops_names
        self.checks_values = (
            self._always_doubts or traits.takes_dates or traits.takes_decimals or traits.takes_true_for_one
        )
        self.checks_only_names = not (self.checks_values or traits.takes_nan or traits.adds_names)
        self._names_per_item = {
            name: count
            for name, body in schema["properties"].items()
            if (count := _names_per_item(body, schema))
        }

    def passes_text(self, text: str, values: dict[str, Any]) -> bool:
        """Whether `values`, which the validator made from `text`, can be trusted."""
        if "\\" in text and _ESCAPED_SYNTAX.search(text):
            return False
        try:
            if len(text) > _SHORT and not self._traits.adds_names and self._keeps_every_name(text, values):
                return self._passes_unparsed(text, values)
            is_parsed = len(text) > _SHORT and not self._traits.converts
            data = values if is_parsed else orjson.loads(text)  # which refuses NaN, Infinity and 1e999
            # No fast parser reports a repeated name. But a round trip drops it, and its colon too.
            colons = text.count(":")
            if colons != len(data) and colons != orjson.dumps(data).count(b":"):
                return False
            if is_parsed:
                return self._passes_unparsed(text, values)
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            return False
        return not self.checks_values or self._passes_values(text.encode(), data)

    def passed_data(self, data: dict[str, Any]) -> bytes | None:
        """The data as JSON, b"" if it holds other Python objects, or None if it needs the slow path."""
        try:
            try:
                encoded, holds_objects = orjson.dumps(data, None, _KEEP_OBJECTS), False
            except orjson.JSONEncodeError:  # with stand-ins it still raises for a cycle or a lone surrogate
                encoded, holds_objects = orjson.dumps(data, _stand_in, _KEEP_OBJECTS), True
            if len(encoded) > 2 * MAX_DEPTH and self._traits.takes_any_depth:
                _raise_if_too_deep(data)
        except orjson.JSONEncodeError:
            return None
        if len(encoded) > MAX_SIZE:
            return None
        may_hold_nan = self._takes_nan and encoded.find(b"null") >= 0  # which is how orjson writes it
        if may_hold_nan and (holds_objects or not all_finite(to_json(data))):
            return None
        is_doubtful = self.checks_values and (self._has_long_number(encoded) or self._may_be_misread(encoded))
        if is_doubtful and self._misread(data):
            return None
        return b"" if holds_objects else encoded

    def _keeps_every_name(self, text: str, values: dict[str, Any]) -> bool:
        """Whether the values have as many names as the text. Then none was given twice."""
        strings = [value for value in values.values() if type(value) is str]
        if _has_at_most(text, '"', 2 * (len(values) + len(strings))):
            return True
        inner_names = text.count(":") - len(values) - sum([string.count(":") for string in strings])
        required = [
            len(items) * count for name, count in self._names_per_item.items() if (items := values.get(name))
        ]
        return inner_names == sum(required) or inner_names == sum(map(count_names, values.values()))

    def _passes_unparsed(self, text: str, values: dict[str, Any]) -> bool:
        if not self.checks_values and (not self._takes_nan or all(map(_is_finite_scalar, values.values()))):
            return True
        encoded = text.encode()
        if self._takes_nan and _may_not_be_finite(encoded):
            orjson.loads(encoded)
        return not self.checks_values or self._passes_values(encoded)

    def _passes_values(self, encoded: bytes, data: dict[str, Any] | None = None) -> bool:
        if self._has_long_number(encoded):
            return False
        return not (self._may_be_misread(encoded) and self._misread(data or orjson.loads(encoded)))

    def _has_long_number(self, encoded: bytes) -> bool:
        return self._traits.takes_decimals and _MORE_DIGITS_THAN_A_FLOAT in encoded.translate(_ZEROED)

    def _may_be_misread(self, encoded: bytes) -> bool:
        if self._always_doubts:
            return True
        if self._traits.takes_true_for_one and (b"true" in encoded or b"false" in encoded):
            return True
        return self._traits.takes_dates and _QUOTED_NUMBER.search(encoded) is not None


def holds_plain_scalars(data: dict[str, Any]) -> bool:
    """Whether no value needs a check. This avoids serializing the data, which is slow for a long string."""
    size = 0
    for value in data.values():
        kind = type(value)
        if kind is str and (value.isascii() or value.isprintable()):  # so it has no surrogate
            size += len(value)
        elif kind is int or kind is float:
            if not -(2**63) < value < 2**63:  # NaN fails too
                return False
        elif kind is not bool and value is not None:
            return False
    return size < _PLAINLY_SMALL


def takes_only_scalars(schema: Mapping[str, Any]) -> bool:
    bodies = [body if isinstance(body, dict) else {} for body in schema["properties"].values()]
    forms = [form for body in bodies for form in branches_of(body) or [body]]
    return all(
        isinstance(form, dict) and {"array", "object"}.isdisjoint(types_of(form) or ["object"])
        for form in forms
    )


def _names_per_item(schema: Any, root: Mapping[str, Any]) -> int:
    """How many names each item has at least, if the schema is for a list of objects or for null."""
    try:
        [array] = [each for each in branches_of(schema) or [schema] if each.get("type") != "null"]
        item = resolve_pointer(root, array["items"]["$ref"]) if "$ref" in array["items"] else array["items"]
        is_list = types_of(array) in (["array"], ["array", "null"]) and "prefixItems" not in array
        return len(set(item["required"])) if is_list and item["type"] == "object" else 0
    except (AttributeError, LookupError, TypeError, ValueError):  # it has another shape
        return 0


def count_names(value: Any) -> int:
    """The names in a dict, and in the dicts or models that a dict or a list holds. It may be too few."""
    if type(value) not in (dict, list) or not value:
        return 0
    own, members = (len(value), value.values()) if type(value) is dict else (0, value)
    try:
        is_dict = type(next(iter(members))) is dict
        return own + sum(map(dict.__len__, members) if is_dict else map(len, map(_FIELDS_SET, members)))
    except (AttributeError, TypeError):
        return own


def _has_at_most(text: str, character: str, most: int) -> bool:
    """On a long text `find` is ten times as quick as `count`."""
    position = -1
    for _ in range(most + 1):
        position = text.find(character, position + 1)
        if position < 0:
            return True
    return False


def _is_finite_scalar(value: Any) -> bool:
    return type(value) in (str, int, bool) or (type(value) is float and isfinite(value))


def _may_not_be_finite(encoded: bytes) -> bool:
    zeroed = bytearray(encoded).translate(_ZEROED)  # quicker than that of bytes, even with the copy
    # Amid so many zeros, `rfind` is three times as quick as `in`.
    return not all_finite(encoded) or zeroed.rfind(b"0e000") >= 0 or b"0" * 200 in zeroed


def _stand_in(value: Any) -> int:
    if isinstance(value, (list, tuple, set, frozenset, Mapping, str, float)):
        raise TypeError  # its contents need the slow path
    return 0


def _raise_if_too_deep(data: dict[str, Any]) -> None:
    if any(type(value) in (dict, list, tuple) for value in data.values()):
        deepened: Any = data
        for _ in range(_ORJSON_DEPTH - MAX_DEPTH):
            deepened = [deepened]
        orjson.dumps(deepened, _stand_in, _KEEP_OBJECTS)  # raises past its own limit, and so past ours
