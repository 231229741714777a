"""Widens a function's parameters to the Python objects that JSON cannot express, for Python callers."""

import dataclasses
import typing
from typing import Annotated, Any, get_args, get_origin

from toolrail._schema.narrowing import Narrower
from toolrail._schema.type_schemas import plain_schema
from toolrail._signature.interface import EMPTY, Interface, Param
from toolrail._signature.scopes import AnnotationScope
from toolrail._signature.type_expressions import union_of
from toolrail._signature.type_forms import (
    NO_FORM,
    alias_value,
    is_alias,
    is_typed_dict,
    is_union,
    label_of,
    without_metadata,
)

# Instances of these modules' classes are or hold JSON values, which must not skip validation.
_MODULES_OF_DATA = ("builtins", "collections", "collections.abc", "numbers", "typing")
_FILES = (typing.IO, typing.TextIO, typing.BinaryIO)


@dataclasses.dataclass(frozen=True)
class PythonObject:
    """Annotated metadata that lets instances of one class through as they are."""

    annotation: Any

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(self._checked)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        description = f"A Python {label_of(self.annotation)}, which JSON cannot express."
        return {"type": ["object", "array"], "description": description}

    def _checked(self, value: Any) -> Any:
        if not _fits(value, self.annotation):
            raise ValueError(f"it must be a Python {label_of(self.annotation)}")
        return value


def widened(interface: Interface) -> Interface | None:
    """The interface for Python callers, or None if it is the same as the model's."""
    if interface.schema is not None:
        return None
    parameters = [_widened(each, each.scope or interface.scope) for each in interface.parameters]
    if all(new is old for new, old in zip(parameters, interface.parameters, strict=True)):
        return None
    return dataclasses.replace(interface, parameters=parameters)


def _widened(parameter: Param, scope: AnnotationScope) -> Param:
    if (
        parameter.is_context
        or parameter.annotation is EMPTY
        or plain_schema(parameter.annotation) is not None
    ):
        return parameter
    written = scope.resolve(parameter.annotation)
    narrow = Narrower(scope).narrow
    bare, *metadata = get_args(written) if get_origin(written) is Annotated else (written,)
    if metadata and narrow(bare) is NO_FORM and narrow(written) is not NO_FORM:
        return parameter  # its metadata says how to validate it
    members, kept = _members(bare, scope), _members(narrow(bare), scope)
    lost = [each for each in members if each not in kept and each is not type(None)]
    objects = [each for each in lost if narrow(each) is NO_FORM or _is_opaque(each)]
    if not objects:
        return parameter
    as_json = [each for each in members if narrow(each) is not NO_FORM]
    union = union_of([*as_json, *(Annotated[Any, PythonObject(each)] for each in objects)])
    return dataclasses.replace(parameter, annotation=Annotated[union, *metadata] if metadata else union)


def _members(annotation: Any, scope: AnnotationScope) -> list[Any]:
    annotation = scope.resolve(annotation)
    if is_alias(annotation):
        annotation = alias_value(annotation)
    if isinstance(annotation, typing.TypeVar) and annotation.__bound__:
        annotation = scope.resolve(annotation.__bound__)
    elif isinstance(annotation, typing.NewType):
        annotation = annotation.__supertype__
    return [scope.resolve(each) for each in get_args(annotation)] if is_union(annotation) else [annotation]


def _is_opaque(annotation: Any) -> bool:
    cls = get_origin(annotation) or annotation
    if cls is bytes:
        return True
    return isinstance(cls, type) and cls.__module__ not in _MODULES_OF_DATA and not is_typed_dict(cls)


def _fits(value: Any, annotation: Any) -> bool:
    """`isinstance` for an annotation, with the items of a list, set or dict."""
    annotation = without_metadata(annotation)
    cls, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if is_union(annotation):
        return any(_fits(value, member) for member in arguments)
    if not _is_instance(value, cls):
        return False
    if type(value) is dict and len(arguments) == 2:
        return all(_fits(key, arguments[0]) and _fits(item, arguments[1]) for key, item in value.items())
    if type(value) in (list, set, frozenset, tuple) and (len(arguments) == 1 or ... in arguments):
        return all(_fits(item, arguments[0]) for item in value)
    return True


def _is_instance(value: Any, cls: Any) -> bool:
    if cls in _FILES:
        return hasattr(value, "read") or hasattr(value, "write")
    if cls is Any or not isinstance(cls, type):  # nothing to check against, as for a TypeVar
        return True
    if typing.Protocol in cls.__bases__:
        from typing_extensions import get_protocol_members

        return all(hasattr(value, member) for member in get_protocol_members(cls))
    return isinstance(value, dict if is_typed_dict(cls) else (int, float) if cls is float else cls)
