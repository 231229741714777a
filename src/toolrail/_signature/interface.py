"""A callable's parameters, types and docs, before any tool option is applied."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolrail._signature.scopes import AnnotationScope

Kind = inspect._ParameterKind
EMPTY: Any = inspect.Parameter.empty
UNKNOWN: Any = ...
"""The default of an optional parameter whose real default is not known."""
VARIADIC = (Kind.VAR_POSITIONAL, Kind.VAR_KEYWORD)


@dataclass(slots=True)
class Param:
    """One parameter of a callable."""

    name: str
    kind: Kind
    annotation: Any = EMPTY
    default: Any = EMPTY
    marker: str | None = None
    """Set if a framework supplies the parameter, to a text such as "fastapi's Depends"."""
    is_context: bool = False
    scope: "AnnotationScope | None" = None
    """Where the annotation was written, if that differs from the callable's scope."""
    postponed: Any = None
    """The annotation's text, if it was written as a string."""

    @property
    def is_variadic(self) -> bool:
        return self.kind in VARIADIC

    @property
    def may_be_omitted(self) -> bool:
        return self.is_variadic or (self.default is not EMPTY and not is_field(self.default))


@dataclass(slots=True)
class DocEntry:
    """A docstring's entry for one parameter."""

    text: str = ""
    type_text: str = ""
    is_keyword: bool = True
    """False if the name cannot be passed as a keyword: an attribute, *args or **kwargs."""


@dataclass(slots=True)
class Docstring:
    description: str = ""
    entries: dict[str, DocEntry] = field(default_factory=dict)
    """By parameter name."""
    remarks: dict[str, str] = field(default_factory=dict)
    """Sentences about single parameters, which were moved out of the description."""
    call_line: str | None = None
    """The text between the brackets of a leading `name(x, [y])`, which builtins have."""


@dataclass(slots=True)
class Interface:
    fn: Callable[..., Any]
    target: Any
    """The function or class behind `fn`'s partials and decorators."""
    owner: object = None
    """The object that `fn` is a method of."""
    _scope: "AnnotationScope | None" = None
    doc: Docstring = field(default_factory=Docstring)
    parameters: list[Param] = field(default_factory=list)
    """All parameters but **kwargs, followed by the names that **kwargs is known to take."""
    kwargs: Param | None = None
    returns: Any = EMPTY
    bound: dict[str, Any] = field(default_factory=dict)
    """The values that partials have bound, by parameter name."""
    notes: list[str] = field(default_factory=list)
    schema: dict[str, Any] | None = None
    """The JSON Schema of the arguments, for a tool that is declared by one instead of by annotations."""
    written_schema: dict[str, Any] | None = None
    """`schema` before it was normalised, if it named its dialect as 2020-12 and needed no repair."""
    result_schema: dict[str, Any] | None = None
    undeclared: dict[str, Param] = field(default_factory=dict)
    """The function's own parameters that `schema` does not list."""

    @property
    def scope(self) -> "AnnotationScope":
        """Resolves the annotations that are strings. By default it is the scope of `target`."""
        if self._scope is None:
            from toolrail._signature.scopes import AnnotationScope

            self._scope = AnnotationScope(self.target)
        return self._scope

    def declares(self, name: str) -> bool:
        return any(parameter.name == name for parameter in self.parameters)

    def accepts(self, name: str) -> bool:
        return self.kwargs is not None or name in self.undeclared or self.declares(name)


def is_field(value: Any) -> bool:
    """Whether this came from pydantic's `Field()`. Answers without importing pydantic."""
    return isinstance(value, getattr(sys.modules.get("pydantic.fields"), "FieldInfo", ()))


def name_of(fn: Any) -> str | None:
    """Return a callable's own name, looking through partials. A lambda has none."""
    while isinstance(fn, functools.partial) and not hasattr(fn, "__name__"):
        fn = fn.func
    name = getattr(fn, "__name__", None)
    return name if isinstance(name, str) and name != "<lambda>" else None
