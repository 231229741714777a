"""Cheap tests that let a well-formed call skip the review.

Each test runs only for a tool whose `Traits` call for it. A failed test refuses nothing: the call goes on
to the audit or the review.
"""

import marshal
import re
from collections.abc import Callable, Mapping
from math import isfinite
from operator import attrgetter
from typing import Any

import orjson
from pydantic_core import ValidationError, from_json, to_json

from toolrail._arguments.limits import MAX_DEPTH, MAX_SIZE
from toolrail._arguments.traits import Traits, Validator
from toolrail._results.plain import all_finite
from toolrail._schema.json_tree import branches_of, copy_json, types_of
from toolrail._schema.refs import target_of

_SHORT = 1024
"""Text up to this length is quicker to parse again than to search."""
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
        self,
        validator: Validator,
        schema: Mapping[str, Any],
        traits: Traits,
        passes_audit: Callable[[dict[str, Any], bool], bool],
    ) -> None:
        """`passes_audit` takes the data, and whether an SDK may have rounded its floats."""
        self._validator = validator
        self._traits = traits
        self._audit = passes_audit
        self._may_need_audit = traits.may_need_audit
        self._names_per_item = {
            name: count
            for name, body in schema["properties"].items()
            if (count := _names_per_item(body, schema))
        }

    def passes_text(self, text: str, values: dict[str, Any]) -> bool:
        """Whether `values`, which the validator made from `text`, can be trusted."""
        if "\\" in text and _ESCAPED_SYNTAX.search(text):
            return False
        traits, is_long = self._traits, len(text) > _SHORT
        keeps_names = (is_long or traits.merges_keys) and self._keeps_every_name(text, values)
        try:
            if keeps_names or (is_long and traits.returns_json):
                data = values
                if traits.takes_nan and _may_not_be_finite(text, values):
                    orjson.loads(text)
            else:
                data = orjson.loads(text)  # which refuses NaN, Infinity and 1e999
            if not keeps_names and _may_repeat_a_name(text, data):
                return False
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            return False
        if not self._may_need_audit:
            return True
        encoded = text.encode()
        if traits.takes_decimals and _has_long_number(encoded):
            return False  # only the review reads a number with all its digits
        return self._passes_audit(encoded, None, keeps_names)

    def parse_data(self, data: dict[str, Any], as_text: bool) -> Any:
        """Validate a mapping, as JSON text if `as_text`. Returns None if it needs a review."""
        traits = self._traits
        try:
            try:
                encoded, holds_objects = orjson.dumps(data, None, _KEEP_OBJECTS), False
            except orjson.JSONEncodeError:  # with stand-ins it still raises for a cycle or a lone surrogate
                encoded, holds_objects = orjson.dumps(data, _stand_in, _KEEP_OBJECTS), True
            if len(encoded) > 2 * MAX_DEPTH and traits.takes_any_depth:
                _raise_if_too_deep(data)
        except orjson.JSONEncodeError:
            return None
        if len(encoded) > MAX_SIZE:
            return None
        if traits.takes_nan and _has_null(encoded) and (holds_objects or not all_finite(to_json(data))):
            return None
        values = self._validate_data(data, None if holds_objects else encoded, as_text)
        if not self._may_need_audit:
            return values
        keeps_names = (
            traits.merges_keys and not holds_objects and self._keeps_every_name(encoded.decode(), values)
        )
        return values if self._passes_audit(encoded, data, keeps_names) else None

    def _validate_data(self, data: dict[str, Any], encoded: bytes | None, as_text: bool) -> Any:
        """Strict mode takes a date's text or an enum's value only from JSON, and objects only from Python."""
        if encoded and not as_text:
            try:
                given = copy_json(data) if self._traits.exposes_input else data
                return self._validator.validate_python(given, strict=True)
            except ValidationError:
                pass
        if encoded and _is_same_as_json(data, encoded):
            return self._validator.validate_json(encoded, strict=True)
        return self._validator.validate_python(copy_json(data), strict=True)

    def _passes_audit(self, encoded: bytes, data: dict[str, Any] | None, keeps_names: bool) -> bool:
        """Run the audit only if the JSON text shows something that it could object to."""
        traits = self._traits
        is_suspect = (
            traits.always_audits
            or (traits.takes_true_for_one and (b"true" in encoded or b"false" in encoded))
            or (traits.takes_dates and _QUOTED_NUMBER.search(encoded))
            or (traits.takes_decimals and data is not None and _has_long_number(encoded))
            or (traits.merges_keys and not (keeps_names and encoded.rfind(b'.000"') < 0))  # as in "1.000"
        )
        if not (is_suspect or traits.fits_limits):
            return True
        given = from_json(encoded, cache_strings="keys") if data is None else data
        if not is_suspect and traits.fits_limits and traits.fits_limits(given):
            return True
        return self._audit(given, data is not None)

    def _keeps_every_name(self, text: str, values: dict[str, Any]) -> bool:
        """Whether the values have as many names as the text. Then none was repeated or merged."""
        if self._traits.adds_names:
            return False
        strings = [value for value in values.values() if type(value) is str]
        if _has_at_most(text, '"', 2 * (len(values) + len(strings))):
            return True
        inner_names = text.count(":") - len(values) - sum([string.count(":") for string in strings])
        required = [
            len(items) * count for name, count in self._names_per_item.items() if (items := values.get(name))
        ]
        return inner_names == sum(required) or inner_names == sum(map(_count_names, values.values()))


def _may_repeat_a_name(text: str, data: dict[str, Any]) -> bool:
    """No fast parser reports a repeated name. But a round trip drops it, and its colon too."""
    colons = text.count(":")
    return colons != len(data) and colons != orjson.dumps(data).count(b":")


def _names_per_item(schema: Any, root: Mapping[str, Any]) -> int:
    """How many names each item has at least, if the schema is for a list of objects or for null."""
    try:
        [array] = [each for each in branches_of(schema) or [schema] if each.get("type") != "null"]
        item = target_of(array["items"], root)
        is_list = types_of(array) in (["array"], ["array", "null"]) and "prefixItems" not in array
        return len(set(item["required"])) if is_list and item["type"] == "object" else 0
    except (AttributeError, LookupError, TypeError, ValueError):  # it has another shape
        return 0


def _count_names(value: Any) -> int:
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


def _has_long_number(encoded: bytes) -> bool:
    return _MORE_DIGITS_THAN_A_FLOAT in encoded.translate(_ZEROED)


def _has_null(encoded: bytes) -> bool:
    """orjson writes NaN as null too."""
    return encoded.rfind(b"null") >= 0


def _may_not_be_finite(text: str, values: dict[str, Any]) -> bool:
    if all(
        type(each) in (str, int, bool) or (type(each) is float and isfinite(each)) for each in values.values()
    ):
        return False
    encoded = text.encode()
    zeroed = bytearray(encoded).translate(_ZEROED)  # quicker than that of bytes, even with the copy
    # Amid so many zeros, `rfind` is three times as quick as `in`.
    return not all_finite(encoded) or zeroed.rfind(b"0e000") >= 0 or b"0" * 200 in zeroed


def _is_same_as_json(data: dict[str, Any], encoded: bytes) -> bool:
    """Whether orjson wrote the data without converting any of it."""
    try:
        marshal.dumps(data)
    except ValueError:  # it holds an enum, a date or a UUID
        return False
    may_differ = b"[" in encoded or _has_null(encoded)  # for a tuple or NaN
    return not may_differ or bool(orjson.loads(encoded) == data)


def _stand_in(value: Any) -> int:
    if isinstance(value, (list, tuple, set, frozenset, Mapping, str, float)):
        raise TypeError  # its contents need the review
    return 0


def _raise_if_too_deep(data: dict[str, Any]) -> None:
    if any(type(value) in (dict, list, tuple) for value in data.values()):
        deepened: Any = data
        for _ in range(_ORJSON_DEPTH - MAX_DEPTH):
            deepened = [deepened]
        orjson.dumps(deepened, _stand_in, _KEEP_OBJECTS)  # raises past its own limit, and so past ours
