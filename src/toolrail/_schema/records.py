"""Reads the classes that pydantic cannot validate itself, so that they can be rebuilt as TypedDicts.

pydantic refuses a whole class for one field that it cannot resolve or express. On Python 3.11 it refuses
`typing.TypedDict`. It does not read pydantic 1 models, and it lets any value into a SQLModel table.
"""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from toolrail._data.core_nodes import nodes_in
from toolrail._data.credentials import is_listed
from toolrail._data.libraries import inherits, is_v1_model
from toolrail._results.fields import hidden_fields
from toolrail._schema.adapters import adapter_for
from toolrail._schema.defaults import shown_default
from toolrail._signature.fields import RecordField, record_fields
from toolrail._signature.scopes import AnnotationScope
from toolrail._signature.type_expressions import union_of
from toolrail._signature.type_forms import is_typed_dict

# The attributes of pydantic 1's constrained types, and their names in pydantic 2's `Field()`.
_V1_LIMITS = {
    **{name: name for name in ("gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places")},
    **{"min_length": "min_length", "max_length": "max_length", "regex": "pattern"},
    **{"min_items": "min_length", "max_items": "max_length"},
}


def empty_typed_dict(cls: Any, is_input: bool) -> Any:
    """Return a TypedDict to stand in for `cls`. pydantic reads its fields later, so the caller adds them."""
    make: Any = TypedDict
    record = make(cls.__name__, {}, total=False)
    record.__module__, record.__doc__, record.__original__ = cls.__module__, _own_docstring(cls), cls
    extra = {"extra": "forbid"} if is_input else {}
    record.__pydantic_config__ = extra | getattr(cls, "__pydantic_config__", {})
    return record


def fields_and_constructor(cls: Any) -> tuple[Iterator[RecordField], Callable[[Any], Any] | None]:
    if is_typed_dict(cls):
        return record_fields(cls), None
    if is_v1_model(cls):
        return _v1_fields(cls), cls.parse_obj
    if hasattr(cls, "model_validate"):
        return _model_fields(cls), cls.model_validate
    return record_fields(cls), lambda values: cls(**values)


def _own_docstring(cls: type) -> str | None:
    """Ignore the docstring that `dataclass` generates, which is only the signature."""
    return None if (cls.__doc__ or "").startswith(f"{cls.__name__}(") else cls.__doc__


def is_table(cls: Any) -> bool:
    """Whether this is a SQLModel table, whose constructor validates nothing."""
    return inherits(cls, "sqlmodel", "SQLModel") and bool(cls.model_config.get("table"))


def holds_table(annotation: Any) -> bool:
    """Whether a type that pydantic reads has a SQLModel table at any depth."""
    return any(map(is_table, _classes_in(annotation)))


def holds_hidden_field(annotation: Any) -> bool:
    """Whether a type that pydantic reads has a `repr=False` field at any depth."""
    return any(hidden_fields(cls) for cls in _classes_in(annotation) if isinstance(cls, type))


def must_be_rebuilt(annotation: Any) -> bool:
    """Whether pydantic's own reading of an argument's type would let in too much.

    It shows a named tuple as an array, from which a field on the credential list cannot be left out.
    """
    return any(
        is_table(cls) or any(map(is_listed, getattr(cls, "_field_defaults", ())))
        for cls in _classes_in(annotation)
    )


def _classes_in(annotation: Any) -> Iterator[type]:
    for node in nodes_in(adapter_for(annotation).core_schema):
        if isinstance(cls := node.get("cls") or node.get("function"), type):
            yield cls


def _model_fields(model: Any) -> Iterator[RecordField]:
    for name, field in model.model_fields.items():
        # Leave out validators. The model runs them afterwards, and they must not run twice.
        limits = [each for each in field.metadata if not hasattr(each, "func")]
        alias = field.validation_alias if isinstance(field.validation_alias, str) else field.alias
        details = _details(name, field.description, field.default, discriminator=field.discriminator)
        annotation = Annotated[field.annotation, *limits, details]  # type: ignore[name-defined]
        yield RecordField(alias or name, annotation, field.is_required(), AnnotationScope(model))


def _v1_fields(model: Any) -> Iterator[RecordField]:
    for name, field in model.__fields__.items():
        written = union_of((field.outer_type_, None)) if field.allow_none else field.outer_type_
        annotation = Annotated[written, _details(name, field.field_info.description, field.default)]  # type: ignore[valid-type]
        yield RecordField(field.alias, annotation, field.required is True, AnnotationScope(model))


def _details(name: str, description: str | None, default: Any, **more: Any) -> Any:
    """Show a default without filling it in, so that `model_fields_set` stays correct."""
    shown = shown_default(name, default)
    return Field(
        description=description, json_schema_extra=None if shown is None else {"default": shown}, **more
    )


def read_v1_type(cls: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Return an annotation and a constructor for a pydantic 1 type such as `conint(gt=0)` or `HttpUrl`."""
    from pydantic.v1 import parse_obj_as

    base: Any = next(
        (each for each in (int, float, Decimal, list, set, frozenset) if issubclass(cls, each)), str
    )
    if hasattr(cls, "item_type"):
        base = base[cls.item_type]
    elif base is str and not issubclass(cls, str):
        declared: dict[str, Any] = {}
        cls.__modify_schema__(declared)
        base = bool if declared.get("type") == "boolean" else str
    limits = {new: value for old, new in _V1_LIMITS.items() if (value := getattr(cls, old, None)) is not None}
    if isinstance(limits.get("pattern"), re.Pattern):
        limits["pattern"] = limits["pattern"].pattern
    if base is str:  # a date is sent as a string, to which its bounds such as `gt` do not apply
        limits = {name: limits[name] for name in limits.keys() & {"min_length", "max_length", "pattern"}}
    return Annotated[base, Field(**limits)], lambda value: parse_obj_as(cls, value)
