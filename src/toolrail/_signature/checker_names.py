"""Finds the names that a module defines only under `if TYPE_CHECKING:`."""

import ast
import importlib
import importlib.util
import linecache
import sys
import types
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

from toolrail._signature.type_expressions import Unresolved, evaluate
from toolrail._signature.type_forms import is_typed_dict

Definition = tuple[ast.stmt, ast.alias | None]


class Names(Protocol):
    """The part of `AnnotationScope` that this module uses."""

    globals: dict[str, Any]
    can_wait: bool

    @classmethod
    def of_module(cls, module: str) -> "Names": ...

    def value_of(self, node: ast.expr) -> Any: ...

    def __getitem__(self, name: str) -> Any: ...


def checker_only_value(name: str, scope: Names) -> Any:
    """Run only the import, alias or TypedDict that defines `name`. Returns `Unresolved` if that fails."""
    path = scope.globals.get("__file__")
    source = "".join(linecache.getlines(path, scope.globals)) if isinstance(path, str) else ""
    for definition in _definitions(source).get(name, ()):
        try:
            return _value(*definition, scope)
        except (Exception, SystemExit):
            continue
    return Unresolved


def _value(statement: ast.stmt, alias: ast.alias | None, scope: Names) -> Any:
    if isinstance(statement, ast.ClassDef):
        return _typed_dict(statement, scope.globals["__name__"], scope.of_module)
    if alias is None:
        return evaluate(statement.value, scope.value_of)  # type: ignore[attr-defined]
    if not isinstance(statement, ast.ImportFrom):
        _refuse_early_import(alias.name, scope)
        module = importlib.import_module(alias.name)
        return module if alias.asname else importlib.import_module(alias.name.partition(".")[0])
    relative = "." * statement.level + (statement.module or "")
    origin = importlib.util.resolve_name(relative, scope.globals.get("__package__"))
    if origin.startswith("_typeshed"):
        from toolrail._signature.stub_types import stub_type

        return stub_type(origin, alias.name)
    is_package = hasattr(sys.modules.get(origin), "__path__") and not hasattr(sys.modules[origin], alias.name)
    _refuse_early_import(f"{origin}.{alias.name}" if is_package else origin, scope)
    module = __import__(origin, fromlist=[alias.name])
    if hasattr(module, alias.name):
        return getattr(module, alias.name)
    return scope.of_module(origin)[alias.name]


@lru_cache(maxsize=256)
def _typed_dict(statement: ast.ClassDef, module: str, scope_of: Callable[[str], Names]) -> Any:
    """Cached, so that the class can refer to itself. No other class is built, since that would run code."""
    scope = scope_of(module)
    bases = tuple(map(scope.value_of, statement.bases))
    if not any(is_typed_dict(base) or getattr(base, "__name__", "") == "TypedDict" for base in bases):
        return Unresolved
    fields = [each for each in statement.body if isinstance(each, ast.AnnAssign)]
    body = {
        "__module__": module,
        "__doc__": ast.get_docstring(statement),
        "__annotations__": {ast.unparse(each.target): ast.unparse(each.annotation) for each in fields},
    }
    keywords: Any = {each.arg: ast.literal_eval(each.value) for each in statement.keywords}
    return types.new_class(statement.name, bases, keywords, lambda names: names.update(body))


def _refuse_early_import(module: str, scope: Names) -> None:
    """Put off importing a module of the same program, which may import one that is still loading."""
    if not scope.can_wait or module in sys.modules:
        return
    package = module.partition(".")[0]
    beside = Path(scope.globals["__file__"]).with_name(package)
    is_own = package == scope.globals["__name__"].partition(".")[0]
    if is_own or beside.is_dir() or beside.with_suffix(".py").is_file():
        raise ImportError(module)


@lru_cache(maxsize=32)
def _definitions(source: str) -> dict[str, list[Definition]]:
    found: dict[str, list[Definition]] = {}
    try:
        statements = ast.parse(source).body if "TYPE_CHECKING" in source else []
    except SyntaxError:  # the file has changed since it was imported
        return found
    for statement in _guarded(statements, is_guarded=False):
        match statement:
            case ast.Import(names) | ast.ImportFrom(names=names):
                for alias in names:
                    found.setdefault(alias.asname or alias.name.partition(".")[0], []).append(
                        (statement, alias)
                    )
            case (
                ast.Assign(targets=[ast.Name(name)])
                | ast.AnnAssign(ast.Name(name), value=ast.expr())
                | ast.ClassDef(name)
            ):
                found.setdefault(name, []).append((statement, None))
            case ast.stmt() if type(statement).__name__ == "TypeAlias":
                found.setdefault(statement.name.id, []).append((statement, None))  # type: ignore[attr-defined]
    return found


def _guarded(statements: list[ast.stmt], is_guarded: bool) -> Iterator[ast.stmt]:
    for statement in statements:
        if isinstance(statement, ast.If):
            yield from _guarded(statement.body, is_guarded or "TYPE_CHECKING" in ast.unparse(statement.test))
            yield from _guarded(statement.orelse, is_guarded)
        elif isinstance(statement, ast.Try):
            yield from _guarded(statement.body, is_guarded)
        elif is_guarded:
            yield statement
