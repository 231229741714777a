"""Converts any Python value to plain JSON data, within limits on depth and on items."""

import io
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from toolrail._data.media import Media
from toolrail._results.converters import Unsorted, converter_for
from toolrail._results.fields import excluded_fields, is_model
from toolrail._results.models import models_json
from toolrail._results.orm import Detached, query_reader
from toolrail._results.plain import MAX_ITEMS, NoJsonForm, Truncated, encodable, placeholder_of
from toolrail._results.stand_ins import dump_model

MAX_LAZY_ITEMS = 200_000
"""How many items are taken from all the iterators in one result, which may make iterators without end."""
MAX_DEPTH = 150

_LARGEST_INTEGER = 10**4300  # Python refuses to write or read a longer one

logger = logging.getLogger("toolrail")


class Conversion:
    """Converts one value, and collects the images and files in it.

    Only a result hides its `repr=False` fields and runs its lazy queries. Without `excludes`, a pydantic
    model also shows the excluded fields that were set.
    """

    def __init__(self, strict: bool, is_result: bool = True, excludes: bool = True) -> None:
        self.media: list[Media] = []
        self.is_used_up = False
        """Whether the value cannot be read again: it held an iterator, a query or a detached row."""
        self._strict = strict
        self._is_result = is_result
        self._excludes = excludes
        self._logged: set[type] = set()
        self._open: set[int] = set()
        # A value that leads into a cycle is shown once, since a graph can have exponentially many paths.
        self._in_cycles: dict[int, Any] = {}
        self._dead_ends = 0
        self._lazy_items_left = MAX_LAZY_ITEMS
        self._handlers: dict[type, Callable[[Any], Any]] = {
            dict: self._mapping,
            list: self._list,
            Unsorted: self._set,
            Detached: self._detached,
            int: hex,  # only one that is too long for JSON gets here
            Truncated: lambda items: [*self._items(items), _more_left(len(items))],
        }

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
        """Return `handler(value)`, or a placeholder if that would fail or never end."""
        identity, dead_ends = id(value), self._dead_ends
        if identity in self._open or identity in self._in_cycles or len(self._open) >= MAX_DEPTH:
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
                self._in_cycles[identity] = value

    def _handler(self, cls: type) -> Callable[[Any], Any]:
        handler = self._usual_handler(cls)
        if self._excludes or not excluded_fields(cls):
            return handler
        return lambda model: self._with_excluded(model, handler(model), excluded_fields(cls))

    def _with_excluded(self, model: Any, plain: Any, keys: Mapping[str, str]) -> Any:
        """A field that was not set is the developer's own, and may be a secret."""
        names = [name for name in keys if name in getattr(model, "model_fields_set", keys)]
        if not isinstance(plain, dict):  # the model's own serializer chose another form
            return plain
        return plain | {
            keys[name]: self.plain(getattr(model, name)) for name in names if keys[name] not in plain
        }

    def _usual_handler(self, cls: type) -> Callable[[Any], Any]:
        if converter := converter_for(cls, hides=self._is_result):
            return lambda value: self.plain(converter(value))
        if read := query_reader(cls):
            return lambda query: self._query(query, read)
        if issubclass(cls, Media):
            return self._media
        if is_model(cls):
            return self._model
        if issubclass(cls, Iterator | range) and not issubclass(cls, io.IOBase):  # a file may never end
            return self._lazy
        return self._scalar

    def _items(self, items: Iterable[Any]) -> list[Any]:
        return list(map(self.plain, items))

    def _list(self, items: list[Any]) -> Any:
        encoded = models_json(items, self._is_result, self._excludes)
        return from_json(encoded) if encoded else self._items(items)

    def _model(self, model: Any) -> Any:
        if encoded := models_json([model], self._is_result, self._excludes):
            return from_json(encoded)[0]
        return self.plain(dump_model(model, self.plain, self.visit, self._is_result, self._excludes))

    def _set(self, members: Iterable[Any]) -> list[Any]:
        items = self._items(members)
        with suppress(TypeError):
            items = sorted(items)
        return items

    def _detached(self, columns: Detached) -> Any:
        self.is_used_up = True
        return self._mapping(columns)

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

    def _query(self, query: Any, read: Callable[[Any], list[Any]]) -> Any:
        if self._strict or not self._is_result or self._lazy_items_left <= 0:
            return self._placeholder(query, "is a query that was not run")
        self.is_used_up = True
        rows = read(query)
        self._lazy_items_left -= len(rows)
        return self.plain(rows)

    def _lazy(self, items: Iterable[Any]) -> list[Any]:
        self.is_used_up |= not isinstance(items, range)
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

    def _scalar(self, value: Any) -> Any:
        """Dates, decimals, UUIDs, paths, addresses, secrets and whatever else pydantic can write."""
        if not isinstance(value, io.IOBase):
            with suppress(PydanticSerializationError):
                return self.plain(to_jsonable_python(value))
        placeholder = self._placeholder(value, "has no JSON form")
        if self._is_result and (cls := type(value)) not in self._logged:
            self._logged.add(cls)
            logger.warning(
                "A tool's result holds a %s.%s, which has no JSON form, so the model reads a placeholder. "
                "Convert it with result= or register_result_type().",
                cls.__module__,
                cls.__qualname__,
            )
        return placeholder

    def _placeholder(self, value: Any, why: str) -> str:
        name = type(value).__qualname__
        if self._strict:
            raise NoJsonForm(f"A value of type {name} {why}.")
        return f"[{'The tool ran, but this' if self._is_result else 'This'} value of type {name} {why}.]"


def _more_left(count: int) -> str:
    return f"[Stopped after {count:,} items. There are more.]"
