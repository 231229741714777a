"""Tests for the kinds of annotation: unions, aliases, TypedDicts and so on."""

import enum
from collections.abc import Iterable
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from toolrail._signature.type_expressions import Unresolved, union_of

NO_FORM: Any = object()
"""Marks a type that JSON cannot express."""

_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")


def is_alias(annotation: Any) -> bool:
    return type(annotation).__name__ == "TypeAliasType"


def alias_value(alias: Any) -> Any:
    try:
        return alias.__value__
    except NameError:  # the value is evaluated lazily, and may use an import under TYPE_CHECKING
        return Unresolved


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType)


def is_typed_dict(annotation: Any) -> bool:
    return isinstance(annotation, type) and hasattr(annotation, "__required_keys__")


def is_qualified(annotation: Any) -> bool:
    origin = get_origin(annotation)
    return not isinstance(origin, type) and getattr(origin, "_name", None) in _QUALIFIERS


def is_unpacked(annotation: Any) -> bool:
    is_starred = getattr(annotation, "__unpacked__", False) is True
    return is_starred or getattr(get_origin(annotation), "_name", None) == "Unpack"


def is_sentinel(annotation: Any) -> bool:
    """Whether this is a private enum with one member, which libraries use to mean "not given"."""
    cls = type(get_args(annotation)[0]) if get_origin(annotation) is Literal else annotation
    return isinstance(cls, enum.EnumType) and len(cls.__members__) == 1 and cls.__name__.startswith("_")


def without_metadata(annotation: Any) -> Any:
    while is_qualified(annotation) or get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    return annotation


def text_in(metadata: Any) -> str | None:
    """Return the text of a string or a `Doc` in `Annotated`, or None for other metadata."""
    text = getattr(metadata, "documentation", metadata)
    return text if isinstance(text, str) else None


def label_of(annotation: Any) -> str:
    """Return a short name for the type, for use in a message."""
    if is_union(annotation):
        return " | ".join(map(label_of, get_args(annotation)))
    bare = without_metadata(annotation)
    name = str(getattr(bare, "__name__", None) or getattr(bare, "__forward_arg__", bare))
    arguments = get_args(annotation) if get_origin(annotation) in (list, set, dict) else ()
    return f"{name}[{', '.join(map(label_of, arguments))}]" if arguments else name.replace("NoneType", "None")


def types_with(members: Iterable[str]) -> Any:
    """Return the union of the JSON types that have every member of a protocol, or None."""
    needed = set(members) - {"__slots__"}
    fitting = [cls for cls in (str, int, float, list, dict) if needed.issubset(dir(cls))]
    return Any if len(fitting) == 5 else union_of(fitting) if fitting else None
