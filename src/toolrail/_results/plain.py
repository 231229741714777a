"""Converts any Python value to plain JSON data, keeping what it says."""

import base64
import dataclasses
import inspect
import io
import logging
import math
import types
from collections import UserString
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MappingView, Sequence, Set
from contextlib import suppress
from enum import Enum
from itertools import islice
from pathlib import PurePath
from typing import Any

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from toolrail._data.errors import ToolrailError
from toolrail._data.media import Media
from toolrail._results.model_dump import dump_model
from toolrail._results.result_types import converter_for

MAX_ITEMS = 10_000
"""How many items are taken from one iterator."""
MAX_LAZY_ITEMS = 200_000
"""How many are taken from all the iterators in one result, which may make iterators without end."""
MAX_DEPTH = 150

_LARGEST_INTEGER = 10**4300  # Python refuses to write or read a longer one

logger = logging.getLogger("toolrail")


class NoJsonForm(ToolrailError):
    """A value cannot be written as JSON."""


class Truncated(list[Any]):
    """The first items of an iterator that had more."""


def encodable(text: str) -> str:
    """The text with each lone surrogate spelled out, since no request can carry one."""
    return text.encode(errors="backslashreplace").decode()


def placeholder_of(media: Media, number: int) -> str:
    name = f" {media.name}," if media.name else ""
    return encodable(f"[attachment {number}:{name} {media.mime_type}, {len(media.data):,} bytes]")


class Conversion:
    """One value's way to plain data. It collects the images and files that it passes."""

    def __init__(self, strict: bool, is_result: bool = True) -> None:
        self._lead_in = "The tool ran, but this" if is_result else "This"
        self.media: list[Media] = []
        self.used_up_iterator = False
        self._strict = strict
        self._open: set[int] = set()
        # Whatever leads into a cycle is shown once: there may be countless paths through a linked graph.
        self._tangled: dict[int, Any] = {}
        self._dead_ends = 0
        self._lazy_items_left = MAX_LAZY_ITEMS
        self._handlers: dict[type, Callable[[Any], Any]] = {dict: self._mapping, list: self._items}

    def plain(self, value: Any) -> Any:
        cls = type(value)
        if cls is str:
            return value if value.isascii() else encodable(value)
        if value is None or cls is bool or (cls is int and abs(value) < _LARGEST_INTEGER):
            return value
        if cls is float:
            return value if math.isfinite(value) else to_json(value).decode()
        handler = self._handlers.get(cls) or self._handlers.setdefault(cls, self._handler(cls))
        return self.visit(value, handler)

    def visit(self, value: Any, handler: Callable[[Any], Any]) -> Any:
        """Give `handler(value)`, or a placeholder if that would fail or never end."""
        identity, dead_ends = id(value), self._dead_ends
        if identity in self._open or identity in self._tangled or len(self._open) >= MAX_DEPTH:
            self._dead_ends += 1
            too_deep = len(self._open) >= MAX_DEPTH
            return self._placeholder(value, "is nested too deeply" if too_deep else "is circular; see above")
        self._open.add(identity)
        try:
            return handler(value)
        except NoJsonForm:
            raise
        except Exception:
            logger.exception("Converting a tool's result of type %s raised", type(value).__qualname__)
            return self._placeholder(value, "could not be read")
        finally:
            self._open.discard(identity)
            if self._dead_ends > dead_ends:
                self._tangled[identity] = value

    def _handler(self, cls: type) -> Callable[[Any], Any]:
        if converter := converter_for(cls):
            return lambda value: self.plain(converter(value))
        if issubclass(cls, Media):
            return self._media
        if hasattr(cls, "__pydantic_serializer__"):
            return lambda model: self.plain(dump_model(model, self.plain, self.visit))
        if hasattr(cls, "__post_root_validators__"):  # a pydantic 1 model
            return lambda model: self.plain((data := model.dict(by_alias=True)).get("__root__", data))
        if dataclasses.is_dataclass(cls):
            return lambda value: self._fields(value, (field.name for field in dataclasses.fields(value)))
        if hasattr(cls, "__attrs_attrs__"):
            return lambda value: self._fields(value, (field.name for field in value.__attrs_attrs__))
        if issubclass(cls, tuple) and (names := getattr(cls, "_fields", ())):
            return lambda value: self._mapping(dict(zip(names, value, strict=True)))
        if issubclass(cls, tuple) and hasattr(cls, "n_fields"):  # written in C, as os.stat gives
            members = [name for name, member in vars(cls).items() if inspect.ismemberdescriptor(member)]
            return lambda value: self._fields(value, members)
        return next((handler for base, handler in self._by_base() if issubclass(cls, base)), self._scalar)

    def _by_base(self) -> list[tuple[Any, Callable[[Any], Any]]]:
        return [
            (Enum, lambda member: self.plain(member.value)),
            (str, lambda text: encodable(str.__str__(text))),
            (int, self._integer),
            (float, lambda number: self.plain(float(number))),
            (bytes | bytearray | memoryview, lambda data: _bytes(bytes(data))),
            (io.StringIO | io.BytesIO, lambda buffer: self.plain(buffer.getvalue())),
            (io.IOBase, self._placeholder),  # reading a file or a socket may never end
            (PurePath, lambda path: encodable(str(path))),
            (types.SimpleNamespace, lambda space: self._mapping(vars(space))),
            (Truncated, lambda items: [*self._items(items), _more_left(len(items))]),
            (Mapping, self._mapping),
            (UserString, lambda text: self.plain(text.data)),
            (Iterator | range, self._lazy),
            (MappingView | Sequence, self._items),
            (Set, self._set),
        ]

    def _items(self, items: Iterable[Any]) -> list[Any]:
        return list(map(self.plain, items))

    def _set(self, members: Collection[Any]) -> list[Any]:
        items = self._items(members)
        with suppress(TypeError):
            items = sorted(items)  # the same set then always reads the same
        return items

    def _mapping(self, mapping: Mapping[Any, Any]) -> Any:
        plain = self.plain
        converted: dict[str, Any] = {}
        members = iter(mapping.items())
        for key, value in members:
            name = key if type(key) is str and key.isascii() else self._key(key)
            if name in converted:  # as for 1 and "1". No value is read twice, since it may be an iterator.
                earlier = zip(mapping.items(), converted.values(), strict=False)
                pairs = [[plain(written), done] for (written, _), done in earlier]
                return pairs + [self._items(pair) for pair in ((key, value), *members)]
            converted[name] = plain(value)
        return converted

    def _key(self, key: Any) -> str:
        plain = self.plain(key)
        return plain if isinstance(plain, str) else to_json(plain).decode()

    def _fields(self, value: Any, names: Iterable[str]) -> Any:
        return self._mapping({name: getattr(value, name) for name in names if hasattr(value, name)})

    def _lazy(self, items: Iterable[Any]) -> list[Any]:
        self.used_up_iterator |= not isinstance(items, range)
        most = min(MAX_ITEMS, self._lazy_items_left)
        taken: list[Any] = []
        try:
            for item in islice(items, most + 1):
                if len(taken) == most or self._lazy_items_left <= 0:
                    return [*taken, _more_left(len(taken))]
                self._lazy_items_left -= 1
                taken.append(self.plain(item))
        except NoJsonForm:
            raise
        except Exception:
            logger.exception("An iterator in a tool's result raised")
            taken.append(self._placeholder(items, f"failed after {len(taken):,} items"))
        return taken

    def _media(self, media: Media) -> str:
        if self._strict:
            raise NoJsonForm("Media has no JSON form.")
        self.media.append(media)
        return placeholder_of(media, len(self.media))

    def _integer(self, number: int) -> Any:
        return int.__int__(number) if abs(number) < _LARGEST_INTEGER else hex(number)

    def _scalar(self, value: Any) -> Any:
        """Dates, decimals, UUIDs, paths, addresses, secrets and whatever else pydantic can write."""
        try:
            return self.plain(to_jsonable_python(value))
        except PydanticSerializationError:
            return self._placeholder(value)

    def _placeholder(self, value: Any, why: str = "has no JSON form") -> str:
        name = type(value).__qualname__
        if self._strict:
            raise NoJsonForm(f"A value of type {name} {why}.")
        return f"[{self._lead_in} value of type {name} {why}.]"


def _bytes(data: bytes) -> Any:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def _more_left(count: int) -> str:
    return f"[Stopped after {count:,} items. There are more.]"
