"""Finds the keys and items that pydantic silently drops when it builds a dict, a set or a class.

The keys "1" and "01" become one integer and the last value wins. A set takes `true` for 1. A field
that is given under two of its aliases takes the first.
"""

import datetime
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic_core import SchemaValidator, core_schema, to_json

from toolrail._arguments.json_input import BARE_NUMBER, THOUSANDS_OR_FRACTION
from toolrail._data.core_nodes import Node, nodes_in

Losses = Iterator[tuple[Any, str]]

_TEXT_SETTINGS = ("str_strip_whitespace", "str_to_lower", "str_to_upper")
_NOT_FINITE = frozenset({"nan", "inf", "-inf", "NaN", "Infinity", "-Infinity"})


def may_lose(whole: Any) -> bool:
    """Whether a core schema may have a node for which `loses_data` holds."""
    nodes = list(nodes_in(whole))
    config: Any = {
        name: True for node in nodes for name in _TEXT_SETTINGS if node.get("config", {}).get(name)
    }
    return any(loses_data(node, config) for node in nodes)


def only_merges_keys(whole: Any) -> bool:
    """Whether every loss leaves a dict with fewer keys, apart from "1.000" for an integer."""
    nodes = list(nodes_in(whole))
    keys = {each["type"] for node in nodes if "keys_schema" in node for each in nodes_in(node["keys_schema"])}
    has_sets = any(node["type"] in ("set", "frozenset") for node in nodes)
    return not has_sets and keys <= {"int", "str", "any", "bool", "uuid", "enum", "literal"}


def loses_data(node: Node, config: Mapping[str, Any]) -> bool:
    """Whether this is a set or a dict that can lose an item. `config` is that of the class that it is in."""
    if node["type"] in ("set", "frozenset"):
        kinds = {each["type"] for each in nodes_in(node.get("items_schema", {"type": "any"}))}
        return "any" in kinds or {"union", "bool"} <= kinds
    if "keys_schema" not in node:
        return False
    return node["keys_schema"] not in ({"type": "any"}, {"type": "str"}) or any(
        map(config.get, _TEXT_SETTINGS)
    )


def loss_finder(
    node: Node, lazy_validator: Callable[[Any], Callable[[], SchemaValidator]]
) -> Callable[[Any], Losses]:
    """The check for a node for which `loses_data` holds."""
    if "keys_schema" not in node:
        return _merged_items
    reader = lazy_validator(core_schema.list_schema(node["keys_schema"]))
    return lambda value: _lost_keys(value, reader())


def repeated_fields(aliases: list[list[str]], members: Any) -> Losses:
    """`aliases` has the names of each field that has several."""
    for names in aliases if isinstance(members, Mapping) else ():
        given = [name for name in names if name in members]
        yield from ((name, f"the same field as {given[0]}; give it once") for name in given[1:])


def _merged_items(items: Any) -> Losses:
    if isinstance(items, list | tuple) and bool in set(map(type, items)):
        numbers = {item for item in items if type(item) in (int, float)}
        for index, item in enumerate(items):
            if type(item) is bool and item in numbers:
                yield index, "a set cannot hold both true and 1, or false and 0"


def _lost_keys(members: Any, reader: SchemaValidator) -> Losses:
    if not isinstance(members, dict | Mapping) or _are_canonical(list(members), reader):
        return
    first_spellings: dict[Any, Any] = {}
    for written in members:
        try:
            [key] = reader.validate_python([written], strict=False)
            first = first_spellings.setdefault(key, written)
        except Exception:  # it is for another member of a union, or its validator needs the whole model
            continue
        if first is not written:
            from toolrail._arguments.problems import format_path

            yield written, f"the same key as {format_path((str(first),))}; give it once"
        elif isinstance(written, str) and (problem := _misreading(written, key)):
            yield written, problem


def _are_canonical(spellings: list[Any], reader: SchemaValidator) -> bool:
    """A quick test of all the keys at once: they differ, and each is written as pydantic would write it."""
    try:
        keys = reader.validate_python(spellings, strict=False)
        written = to_json(dict.fromkeys(keys))
        return written == to_json(dict.fromkeys(spellings)) and _NOT_FINITE.isdisjoint(spellings)
    except Exception:
        return False


def _misreading(written: str, key: Any) -> str:
    if isinstance(key, int) and THOUSANDS_OR_FRACTION.fullmatch(written):
        return "the key should be an integer, in digits alone"
    if isinstance(key, datetime.date) and BARE_NUMBER.fullmatch(written):
        return "the key should be a date like 2031-03-09"
    return "the key should be a finite number" if isinstance(key, float) and not math.isfinite(key) else ""
