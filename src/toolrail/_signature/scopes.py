"""Resolves postponed annotations where they were written."""

import ast
import builtins
import contextlib
import inspect
import sys
from functools import lru_cache
from types import CodeType, FrameType, ModuleType
from typing import Any, ForwardRef

from toolrail._data.context import ToolContext
from toolrail._signature.type_expressions import Unresolved, evaluate

POSTPONED = (str, ForwardRef)


class AnnotationScope:
    """The names that the annotations of one function, class or alias can see."""

    def __init__(self, author: Any = None, module: str | None = None) -> None:
        self.author = author
        name = module or getattr(author, "__module__", None)
        if module is None and inspect.isfunction(author):
            self.globals: dict[str, Any] = author.__globals__
        else:
            self.globals = getattr(sys.modules.get(name), "__dict__", {}) if isinstance(name, str) else {}
        self._local: dict[str, Any] | None = None
        self._resolving: set[str] = set()
        self.can_wait = False
        """Whether a name that is not found now will be looked up again on the tool's first use."""

    @classmethod
    def of_module(cls, module: str) -> "AnnotationScope":
        return cls(module=module)

    def resolve(self, annotation: Any) -> Any:
        """Return the type that a string names, with `Unresolved` for each piece that cannot be found."""
        if isinstance(annotation, ForwardRef):
            module = annotation.__forward_module__
            is_ours = module is None or module == self.globals.get("__name__")
            return (self if is_ours else AnnotationScope(module=module)).resolve(annotation.__forward_arg__)
        if not isinstance(annotation, str):
            return annotation
        try:
            value = eval(_compiled(annotation), self.globals, self)  # type: ignore[arg-type]
        except Exception:
            value = annotation
        return evaluate(ast.Constant(value), self.value_of) if isinstance(value, str) else value

    def value_of(self, node: ast.expr) -> Any:
        try:
            return eval(_compiled(ast.unparse(node)), self.globals, self)  # type: ignore[arg-type]
        except AttributeError:
            if isinstance(node, ast.Attribute) and inspect.ismodule(module := self.value_of(node.value)):
                return self.of_module(module.__name__)[node.attr]  # it may have the name under TYPE_CHECKING
            raise

    def __getitem__(self, name: str) -> Any:
        if self._local is None:
            self._local = _local_names(self.author)
        for names in (self._local, self.globals, builtins.__dict__):
            if name in names:
                return names[name]
        value = self._member_of_class(name)
        if value is Unresolved and name not in self._resolving:
            from toolrail._signature.checker_names import checker_only_value

            self._resolving.add(name)
            try:
                value = checker_only_value(name, self)
            finally:
                self._resolving.discard(name)
        if value is not Unresolved:
            return value
        if name == ToolContext.__name__:  # the model must never be asked for one
            return ToolContext
        raise KeyError(name)

    def _member_of_class(self, name: str) -> Any:
        """Look for a nested class or a type parameter in the class that defines the method."""
        path = getattr(self.author, "__qualname__", "").rpartition("<locals>.")[2].split(".")
        holder = (self._local or {}).get(path[0], self.globals.get(path[0]))
        found = Unresolved
        for step in (*path[1:], ""):
            if isinstance(holder, type):
                found = _type_parameters(holder).get(name) or vars(holder).get(name, found)
                holder = vars(holder).get(step)
        return found


def declaring_class(cls: type, field: str) -> type:
    """Return the class in whose body a field was written, which may be in another module."""
    if not hasattr(cls, "__required_keys__"):
        return next((base for base in cls.__mro__ if field in inspect.get_annotations(base)), cls)
    for base in getattr(cls, "__orig_bases__", ()):  # a TypedDict copies the fields of its bases
        if isinstance(base, type) and getattr(base, "__annotations__", {}).get(
            field
        ) is cls.__annotations__.get(field, cls):
            return declaring_class(base, field)
    return cls


@lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    return compile(text.strip(), "<annotation>", "eval")


def _type_parameters(author: Any) -> dict[str, Any]:
    parameters = getattr(author, "__type_params__", ())
    return {each.__name__: each for each in parameters} if isinstance(parameters, tuple) else {}


def _local_names(author: Any) -> dict[str, Any]:
    """Return the local names of the functions that enclose `author`, from the stack and its closure."""
    names = {author.__name__: author} if isinstance(author, type) else {}
    qualname = getattr(author, "__qualname__", "")
    if "<locals>" in qualname:
        frame: FrameType | None = inspect.currentframe()
        while frame := frame and frame.f_back:
            is_around = qualname.startswith(f"{frame.f_code.co_qualname}.<locals>.")
            if is_around and frame.f_globals.get("__name__") == author.__module__:
                names = {**_without_data(frame.f_locals), **names}
        with contextlib.suppress(TypeError, ValueError):  # not a function, or a cell is still empty
            names |= _without_data(inspect.getclosurevars(author).nonlocals)
    return names | _type_parameters(author)


def _without_data(variables: Any) -> dict[str, Any]:
    """Keep only values that an annotation could use, so that the tool keeps no large object alive."""
    return {
        name: value
        for name, value in variables.items()
        if callable(value)
        or isinstance(value, ModuleType | int | float | str)
        or type(value).__module__ in ("typing", "typing_extensions", "types")
    }
