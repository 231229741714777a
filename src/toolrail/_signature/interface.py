"""A callable's parameters, types and docs, before any tool option is applied."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from toolrail._signature.scopes import AnnotationScope

Kind = inspect._ParameterKind
EMPTY: Any = inspect.Parameter.empty
UNKNOWN: Any = ...
"""The default of a parameter that is optional, when nothing says what its default is."""
VARIADIC = (Kind.VAR_POSITIONAL, Kind.VAR_KEYWORD)


@dataclass(slots=True)
class Param:
    """One parameter of a callable."""

    name: str
    kind: Kind
    annotation: Any = EMPTY
    default: Any = EMPTY
    marker: str | None = None
    """The marker that says a framework supplies the parameter, such as "fastapi's Depends"."""
    is_context: bool = False
    scope: AnnotationScope | None = None
    """Where the annotation was written, if not beside the callable."""
    postponed: Any = None
    """The annotation's text, if it was written as text."""

    @property
    def is_variadic(self) -> bool:
        return self.kind in VARIADIC

    @property
    def may_be_omitted(self) -> bool:
        return self.is_variadic or (self.default is not EMPTY and not is_field(self.default))


@dataclass(slots=True)
class DocEntry:
    text: str = ""
    type_text: str = ""
    is_keyword: bool = True
    """False for what cannot be passed by this name: an attribute, *args or **kwargs."""


@dataclass(slots=True)
class Docstring:
    description: str = ""
    entries: dict[str, DocEntry] = field(default_factory=dict)
    """By parameter name."""
    remarks: dict[str, str] = field(default_factory=dict)
    """What the prose said of single parameters. It is no longer in the description."""
    call_line: str | None = None
    """What is between the brackets of a leading `name(x, [y])`, as builtins have."""


@dataclass(slots=True)
class Interface:
    fn: Callable[..., Any]
    target: Any
    """The function or class behind `fn`'s partials and decorators."""
    owner: object
    scope: AnnotationScope
    doc: Docstring
    parameters: list[Param] = field(default_factory=list)
    """All but **kwargs, and then the names that **kwargs is known to take."""
    kwargs: Param | None = None
    returns: Any = EMPTY
    bound: dict[str, Any] = field(default_factory=dict)
    """What partials have bound."""
    notes: list[str] = field(default_factory=list)
    schema: dict[str, Any] | None = None
    """The JSON Schema of the arguments, when that declares them instead of annotations."""
    written_schema: dict[str, Any] | None = None
    """`schema` before it was normalised, if it named its dialect as 2020-12 and needed no mending."""
    result_schema: dict[str, Any] | None = None
    undeclared: dict[str, Param] = field(default_factory=dict)
    """The function's own parameters that this schema does not list."""

    def declares(self, name: str) -> bool:
        return any(parameter.name == name for parameter in self.parameters)

    def accepts(self, name: str) -> bool:
        return self.kwargs is not None or name in self.undeclared or self.declares(name)


def is_field(value: Any) -> bool:
    """Whether this came from pydantic's `Field()`. Answers without importing pydantic."""
    return isinstance(value, getattr(sys.modules.get("pydantic.fields"), "FieldInfo", ()))
