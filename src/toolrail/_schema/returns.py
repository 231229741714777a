"""Reads a return annotation: the schema of a tool's results, and how to load a stored one."""

from collections import abc
from functools import cached_property
from types import NoneType
from typing import Any, get_args, get_origin

from toolrail._data.errors import ToolDefinitionError
from toolrail._results.conversion import Conversion
from toolrail._schema.adapters import from_json_value, has_json_form, whole_schema
from toolrail._schema.json_tree import Schema
from toolrail._schema.narrowing import Narrower
from toolrail._schema.records import holds_hidden_field, holds_table
from toolrail._schema.type_schemas import plain_schema
from toolrail._signature.interface import EMPTY, Interface
from toolrail._signature.type_forms import NO_FORM

_DRAINED = (abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)


class ReturnType:
    def __init__(self, interface: Interface) -> None:
        self._declared = interface.result_schema
        self._annotation: Any = NO_FORM
        self._is_whole = False
        self._scope = interface.scope
        if interface.returns is not EMPTY:
            narrower = Narrower(interface.scope, is_input=False)
            self._annotation = narrower.narrow(_as_delivered(interface.scope.resolve(interface.returns)))
            self._is_whole = not (narrower.dropped or narrower.unresolved or narrower.opened)

    @cached_property
    def schema(self) -> Schema | None:
        """The schema of the result, or None if some results might not match it."""
        if self._declared is not None:
            return self._declared
        if not self._is_whole or self._annotation in (NO_FORM, NoneType, Any):
            return None
        try:
            return plain_schema(self._annotation) or whole_schema(self._annotation, "serialization")
        except ToolDefinitionError:
            return None

    @cached_property
    def _loaded_as(self) -> Any:
        """The type to load with. A SQLModel table converts nothing, so it is rebuilt as for an argument."""
        is_unchecked = has_json_form(self._annotation) and holds_table(self._annotation)
        return Narrower(self._scope).narrow(self._annotation) if is_unchecked else self._annotation

    @cached_property
    def _has_hidden_fields(self) -> bool:
        if self._annotation is NO_FORM or plain_schema(self._annotation) is not None:
            return False
        return has_json_form(self._annotation) and holds_hidden_field(self._annotation)

    def dump(self, output: Any) -> Any:
        """The output with its `repr=False` fields, if the type has any and can be rebuilt with them."""
        if not self._has_hidden_fields:
            return None
        whole = Conversion(strict=False, is_result=False).plain(output)
        return None if self.load(whole) is whole else whole

    def load(self, value: Any) -> Any:
        if self._annotation is NO_FORM or plain_schema(self._annotation) is not None:
            return value
        rebuilt = from_json_value(self._loaded_as, value)
        # The type's validators have run a second time. Use their result only if it is still the same data,
        # and so has no default in the place of a hidden field that was not stored.
        conversion = Conversion(strict=False, is_result=False)
        return rebuilt if conversion.plain(rebuilt) == value and not conversion.is_used_up else value


def _as_delivered(annotation: Any) -> Any:
    """Return the result's type after the executor has awaited it, or collected its items into a list."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation) or (Any,)
    if origin in (abc.Awaitable, abc.Coroutine):
        return _as_delivered(arguments[-1])
    return list[arguments[0]] if origin in _DRAINED else annotation  # type: ignore[valid-type]
