"""Reads YAML as OpenAPI defines it: version 1.2, with only JSON's values and with text for keys.

PyYAML's own loaders follow 1.1, where `on`, `NO`, `12:30` and `2024-01-01` are not text.
"""

import re
from typing import Any

from toolrail._data.extras import needs_extra

with needs_extra("openapi"):
    import yaml

MAX_DEPTH = 200
MAX_ALIASED_VALUES = 5_000_000

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<whole>[-+]?(0|[1-9][0-9]*)|0x[0-9a-fA-F]+|0o[0-7]+)|[-+]?([0-9]*\.[0-9]+|[0-9]+\.|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?"
)


def read_yaml(data: bytes) -> Any:
    """Raises ValueError, with the line."""
    try:
        documents = [each for each in _Reader(data).documents() if each is not None]
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).replace('in "<byte string>",', "at").split())) from None
    if len(documents) > 1:
        raise ValueError(f"it holds {len(documents)} documents, not one.")
    return documents[0] if documents else None


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._events = yaml.parse(data, yaml.CBaseLoader)
        self._anchors: dict[str, tuple[Any, int]] = {}
        """Each anchor's value, and how many values are in it."""
        self._written = self._aliased = 0

    def documents(self) -> list[Any]:
        starts = (event for event in self._events if type(event) is yaml.DocumentStartEvent)
        return [self._value(next(self._events), 0) for _ in starts]

    def _value(self, event: Any, depth: int, is_key: bool = False) -> Any:
        kind, before = type(event), self._written + self._aliased
        self._written += 1
        value: Any
        if kind is yaml.ScalarEvent:
            is_text = is_key or event.style or (event.tag or "").endswith(("!", ":str"))
            value = event.value if is_text else _plain(event.value)
        elif kind is yaml.AliasEvent:
            return self._alias(event)
        elif is_key or depth > MAX_DEPTH:
            raise _error_at(event, "a key is not text" if is_key else "it is nested too deeply")
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := next(self._events)) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = (value, self._written + self._aliased - before)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        while type(event := next(self._events)) is not yaml.MappingEndEvent:
            key = str(self._value(event, depth, is_key=True))
            value = self._value(next(self._events), depth)
            if key != "<<":
                members[key] = value
                continue
            for merged in value if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise _error_at(event, "<< must name a mapping")
                members = merged | members
        return members

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _error_at(event, f"*{event.anchor} names no anchor that ends before it")
        value, size = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise _error_at(event, f"its aliases stand for more than {MAX_ALIASED_VALUES:,} values")
        return value


def _plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.fullmatch(text):
        return int(text, 0) if number["whole"] else float(text)
    return text


def _error_at(event: Any, what: str) -> ValueError:
    return ValueError(f"{what}, at line {event.start_mark.line + 1}.")
