"""Reduces any annotation to the part of it that JSON can express."""

import collections
import dataclasses
import enum
import json
import numbers
import os
import re
import typing
from collections import abc
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, ForwardRef, Literal, NewType, TypeVar, get_args, get_origin

from toolrail._data.context import ToolContext
from toolrail._data.libraries import is_mapped, is_v1_model
from toolrail._schema.json_tree import SCALAR_TYPES
from toolrail._schema.metadata import as_limits
from toolrail._schema.type_schemas import floats_whole_numbers, lenient, plain_schema
from toolrail._signature.markers import marker_in
from toolrail._signature.scopes import AnnotationScope
from toolrail._signature.type_expressions import Unresolved, union_of
from toolrail._signature.type_forms import (
    NO_FORM,
    alias_value,
    is_alias,
    is_qualified,
    is_sentinel,
    is_typed_dict,
    is_union,
    is_unpacked,
    label_of,
    types_with,
)

_STAND_INS: dict[Any, Any] = {
    None: NoneType,
    object: Any,
    typing.LiteralString: str,
    typing.SupportsIndex: int,
    typing.SupportsInt: int,
    numbers.Integral: int,
    **dict.fromkeys((typing.SupportsFloat, numbers.Real, numbers.Number), int | float),
    abc.Hashable: str | int | float | bool,
    abc.Sized: str | list[Any] | dict[str, Any],
    os.PathLike: Path,
}
# Abstract collections become lists, since pydantic checks an Iterable only while the tool reads it.
_LISTS = (
    *(list, abc.Iterable, abc.Collection, abc.Container, abc.Reversible),
    *(abc.Sequence, abc.MutableSequence),
)
_COLLECTIONS: dict[Any, Any] = {
    **dict.fromkeys(_LISTS, list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    frozenset: frozenset,
    collections.deque: collections.deque,
}
_MAPPINGS: dict[Any, Any] = {
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping), dict),
    collections.OrderedDict: collections.OrderedDict,
}
# Dataclasses, attrs classes, named tuples and msgspec structs.
_RECORD_MARKS = ("__dataclass_fields__", "__attrs_attrs__", "_field_defaults", "__struct_fields__")
_ALSO_TEXT = (bytes, Path, re.Pattern)
_NEVER_JSON = (type, abc.Callable, abc.Awaitable, abc.Coroutine, abc.AsyncIterable, abc.AsyncIterator)


@dataclasses.dataclass
class Narrower:
    """Narrows the annotations of one scope, and records the parts that it leaves out."""

    scope: AnnotationScope
    is_input: bool = True
    """False for a return annotation."""
    opened: list[str] = dataclasses.field(default_factory=list)
    """The unions that hold `object`, and so take any value."""
    dropped: list[str] = dataclasses.field(default_factory=list)
    unresolved: list[Any] = dataclasses.field(default_factory=list)
    records: dict[Any, Any] = dataclasses.field(default_factory=dict)
    """The TypedDicts that were built so far, which may refer to each other."""
    variables: dict[Any, Any] = dataclasses.field(default_factory=dict)
    expanding: tuple[Any, ...] = ()

    def inside(self, generic: Any, arguments: tuple[Any, ...]) -> "Narrower":
        """Return a narrower for the body of a class or an alias, with its type variables bound."""
        variables = getattr(generic, "__type_params__", ()) or getattr(generic, "__parameters__", ())
        bound = dict(zip(variables, map(self.narrow, arguments), strict=False))
        return dataclasses.replace(self, scope=AnnotationScope(generic), variables=bound)

    def narrow(self, annotation: Any) -> Any:
        """Return an annotation that pydantic can validate from JSON, or NO_FORM."""
        if isinstance(annotation, str | ForwardRef):
            return self._reference(annotation)
        if annotation is Unresolved:
            self.unresolved.append(annotation)
            return Any
        if is_union(annotation):
            return self._union(annotation)
        if plain_schema(annotation) is not None:
            return annotation
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if origin is Annotated and arguments:
            return self._annotated(annotation)
        if origin is Literal:
            return _literal(arguments)
        if is_qualified(annotation):
            return self.narrow(arguments[0])
        if is_alias(origin):
            return self._alias(annotation, origin, arguments)
        if isinstance(origin, type):
            return self._class(annotation, origin, arguments)
        return self._special_form(annotation)

    def known(self, metadata: list[Any]) -> list[Any]:
        """Return the metadata of an `Annotated`, without the items that could not be resolved."""
        known = [each for each in metadata if each is not Unresolved]
        self.unresolved += [Unresolved] * (len(metadata) - len(known))
        return known

    def _special_form(self, annotation: Any) -> Any:
        if isinstance(annotation, TypeVar):
            if annotation in self.variables:
                return self.variables[annotation]
            limit = annotation.__bound__ or union_of(annotation.__constraints__ or (Any,))
            return self._within(annotation, limit)
        if isinstance(annotation, NewType):
            return self.narrow(annotation.__supertype__)
        if isinstance(annotation, dataclasses.InitVar):
            return self.narrow(annotation.type)
        if annotation is None or annotation is typing.LiteralString:
            return _STAND_INS[annotation]
        if annotation is typing.Self or annotation is typing.Never or annotation is typing.NoReturn:
            return NO_FORM
        if isinstance(annotation, typing.ParamSpecArgs | typing.ParamSpecKwargs):
            return Any
        return self.narrow(Unresolved)

    def _within(self, key: Any, annotation: Any) -> Any:
        """Narrow the annotation that `key` names. A recursive reference to `key` becomes `Any`."""
        if key in self.expanding:
            return Any
        return dataclasses.replace(self, expanding=(*self.expanding, key)).narrow(annotation)

    def _reference(self, reference: str | ForwardRef) -> Any:
        return self._within(getattr(reference, "__forward_arg__", reference), self.scope.resolve(reference))

    def _alias(self, annotation: Any, alias: Any, arguments: tuple[Any, ...]) -> Any:
        value = alias_value(alias)
        is_recursive = alias.__name__ in repr(value)
        if is_recursive and _as_pydantic_reads_it(annotation) is not NO_FORM:
            return annotation
        return self.inside(alias, arguments)._within(alias, value)

    def _union(self, annotation: Any) -> Any:
        members: list[Any] = []
        is_open = False
        for member in get_args(annotation):
            if is_sentinel(member):
                continue
            narrowed = self.narrow(member)
            if narrowed is NO_FORM:
                self.dropped.append(label_of(self.scope.resolve(member)))
            elif narrowed is Any and self.scope.resolve(member) in (Unresolved, object):
                is_open = True  # SDKs write `object` for the sentinel that means "not given"
            else:
                members += get_args(narrowed) if is_union(narrowed) else (narrowed,)
        real = [member for member in members if member is not NoneType]
        if Any in real or not real:
            return Any if real or is_open else NO_FORM
        if str in real:  # text always matches str first
            members = [member for member in members if (get_origin(member) or member) not in _ALSO_TEXT]
        if complex in real:
            members.insert(members.index(complex), float)
        if floats_whole_numbers(members):
            members.insert(members.index(float), int)
        if len(choices := [member for member in members if get_origin(member) is Literal]) > 1:
            members = [Literal[tuple(choices)], *(member for member in members if member not in choices)]
        if object in get_args(annotation):
            self.opened.append(label_of(annotation))
        return lenient(union_of(members)) if is_open else union_of(members)

    def _annotated(self, annotation: Any) -> Any:
        original, *metadata = get_args(annotation)
        inner = self.narrow(original)
        if inner is NO_FORM:  # its metadata may teach pydantic the type
            return _as_pydantic_reads_it(annotation)
        kept = [limit for each in self.known(metadata) for limit in as_limits(each)]
        return Annotated[inner, *kept] if kept else inner

    def _class(self, annotation: Any, cls: type, arguments: tuple[Any, ...]) -> Any:
        if cls in _STAND_INS:
            return _STAND_INS[cls]
        if cls in _COLLECTIONS:
            return _generic(_COLLECTIONS[cls], self.narrow(arguments[0] if arguments else Any))
        if cls in _MAPPINGS:
            key, value = map(self.narrow, arguments if len(arguments) == 2 else (str, Any))
            return _generic(_MAPPINGS[cls], self._key(key), value)
        if cls is tuple and any(map(is_unpacked, arguments)):  # pydantic would misread it as a nested tuple
            return tuple[self.narrow(Unresolved), ...]  # type: ignore[misc]
        if cls is tuple:
            return _generic(
                tuple, *(... if each is ... else self.narrow(each) for each in arguments or (Any, ...))
            )
        if cls in (abc.Iterator, abc.Generator):
            return converted(self.narrow(list[arguments[0] if arguments else Any]), iter)  # type: ignore[misc]
        if cls in _NEVER_JSON or ToolContext in cls.__mro__:
            return NO_FORM
        return self._own_class(annotation, cls, arguments)

    def _key(self, key: Any) -> Any:
        """Return the type of a mapping's keys, which JSON writes as text."""
        if key is Any or (is_union(key) and str in get_args(key)):
            return str
        origin = get_origin(key) if self.is_input else None
        if origin is Literal and not all(isinstance(each, str) for each in get_args(key)):
            meaning = {each if isinstance(each, str) else json.dumps(each): each for each in get_args(key)}
            return converted(_literal((*meaning, *meaning.values())), lambda each: meaning.get(each, each))
        return NO_FORM if origin in (tuple, frozenset) else key

    def _own_class(self, annotation: Any, cls: type, arguments: tuple[Any, ...]) -> Any:
        from toolrail._schema.records import must_be_rebuilt, read_v1_type

        if is_mapped(cls) and not (self.is_input or hasattr(cls, "model_fields")):
            return NO_FORM  # a SQLAlchemy row is shown as its loaded columns, whatever its fields are
        if is_v1_model(cls) and "__root__" in (fields := getattr(cls, "__fields__", {})):
            return converted(self._within(cls, fields["__root__"].outer_type_), cls.parse_obj)  # type: ignore[attr-defined]
        if is_typed_dict(cls) or is_v1_model(cls):
            return self._record(cls, arguments)
        if hasattr(cls, "__modify_schema__") and any(
            each.__module__.startswith("pydantic.v1") for each in cls.__mro__
        ):
            written, construct = read_v1_type(cls)
            return converted(self.narrow(written), construct)
        if (
            self.is_input
            and issubclass(cls, enum.Enum)
            and any(type(m.value) not in SCALAR_TYPES for m in cls)
        ):
            return converted(_literal(tuple(cls.__members__)), cls.__members__.__getitem__)
        if typing.Protocol in cls.__bases__:
            from typing_extensions import get_protocol_members

            fitting = types_with(get_protocol_members(cls))
            return NO_FORM if fitting is None else self.narrow(fitting)
        if _as_pydantic_reads_it(annotation) is not NO_FORM:
            return (
                self._record(cls, arguments) if self.is_input and must_be_rebuilt(annotation) else annotation
            )
        if any(hasattr(cls, mark) for mark in _RECORD_MARKS):
            return self._record(cls, arguments)
        base = next((base for base in (str, int, float) if issubclass(cls, base)), NO_FORM)
        return converted(base, cls)

    def _record(self, cls: Any, arguments: tuple[Any, ...]) -> Any:
        """Rebuild a class as a TypedDict of its narrowed fields."""
        from toolrail._schema.records import empty_typed_dict, fields_and_constructor

        key = (cls, repr(arguments))
        if key in self.records:
            return self.records[key]
        record = empty_typed_dict(cls, self.is_input)
        fields, construct = fields_and_constructor(cls)
        self.records[key] = record if construct is None else converted(record, construct)
        inner = self.inside(cls, arguments)
        for name, annotation, is_required, scope in fields:
            is_supplied = self.is_input and marker_in(annotation, scope)
            narrowed = NO_FORM if is_supplied else dataclasses.replace(inner, scope=scope).narrow(annotation)
            if narrowed is NO_FORM and is_required:
                self.records[key] = NO_FORM
            elif narrowed is NO_FORM:
                self.dropped.append(f"{cls.__name__}.{name}")
            else:
                record.__annotations__[name] = typing.Required[narrowed] if is_required else narrowed
        return self.records[key]


def converted(annotation: Any, convert: abc.Callable[[Any], Any]) -> Any:
    """Return a type that is validated as `annotation` and then passed through `convert`."""
    if annotation is NO_FORM:
        return NO_FORM
    from pydantic import AfterValidator

    return Annotated[annotation, AfterValidator(lambda value: convert(value))]


def _generic(origin: Any, *arguments: Any) -> Any:
    return NO_FORM if any(each is NO_FORM for each in arguments) else origin[arguments]


def _literal(values: tuple[Any, ...]) -> Any:
    pairs = [(value.value if isinstance(value, enum.Enum) else value, value) for value in values]
    meaning = {plain: value for plain, value in pairs if type(plain) in SCALAR_TYPES}
    if not meaning:
        return NO_FORM
    choices = Literal[tuple(meaning)]  # type: ignore[valid-type]
    has_members = any(isinstance(value, enum.Enum) for value in values)
    return converted(choices, meaning.__getitem__) if has_members else choices


def _as_pydantic_reads_it(annotation: Any) -> Any:
    from toolrail._schema.adapters import has_json_form

    return annotation if has_json_form(annotation) else NO_FORM
