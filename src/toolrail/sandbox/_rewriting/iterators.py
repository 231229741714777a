"""Makes a program's iterators behave as in Python.

In Monty, generator expressions, `zip`, `enumerate`, `reversed` and `re.finditer` return lists, which are
computed eagerly and restart in each loop. They are rebuilt on `map`, which is lazy but cannot call
a tool.
"""

import ast

from toolrail.sandbox._rewriting.source import ProgramSource, UnsupportedCode, name_called

TO_DATA = "_tr_data"

_GENERATOR = """
def _tr_generator(items_for, items, map=map, iter=iter):
    return _tr_itertools.chain.from_iterable(map(items_for, iter(items)))
"""
_BUILTINS = {
    "enumerate": """
def enumerate(iterable, start=0, _map=map):
    return _map(lambda item, n: (n, item), iterable, _tr_itertools.count(start))
""",
    "zip": """
def zip(*iterables, strict=False, _map=map, _iter=iter):
    missing = []
    def checked(row):
        if [item for item in row if item is missing]:
            raise ValueError("zip() arguments have different lengths")
        return row
    if strict or not iterables:
        return _map(checked, _tr_itertools.zip_longest(*iterables, fillvalue=missing))
    return _map(lambda *row: row, *iterables)
""",
    "reversed": """
def reversed(items, _builtins=(reversed, iter, map, len, range, list, isinstance)):
    reversed, iter, map, len, range, list, isinstance = _builtins
    if not isinstance(items, list):
        return iter(reversed(items))
    places = _tr_itertools.takewhile(lambda n: n < len(items), range(len(items) - 1, -1, -1))
    return map(lambda n: items[n], places)
""",
}
# Monty would send a view or an iterator to the host as its repr.
_TO_DATA = """
def _tr_data(value, type=type, isinstance=isinstance, dict=dict, tuple=tuple, iter=iter):
    kind = type(value).__name__
    if kind in ("str", "int", "float", "bool", "NoneType"):
        return value
    if isinstance(value, dict):
        return {key: _tr_data(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple([_tr_data(item) for item in value])
    try:
        is_sequence = kind in ("list", "deque", "range") or kind.startswith("dict_") or iter(value) is value
    except TypeError:
        return value
    return [_tr_data(item) for item in value] if is_sequence else value
"""
_RETURN_ITERATORS = ("keys", "values", "items", "range", "map", "filter", "iter", "finditer", *_BUILTINS)
_ITERATOR_MODULES = ("itertools", "csv")
_READ_TO_THE_END = (
    *("sum", "min", "max", "sorted", "list", "tuple", "set", "frozenset", "dict", "join"),
    *("Counter", "deque", "fsum", "prod", "mean", "fmean", "median"),
)


class Iterators:
    """Raises `UnsupportedCode` for a generator that can be neither computed at once nor made lazy."""

    def __init__(self, source: ProgramSource) -> None:
        self._source = source
        read_whole = _read_whole(source)
        sent = {arg for call in source.calls if name_called(call) in source.tools for arg in call.args}
        generators = [node for node in source.nodes if isinstance(node, ast.GeneratorExp)]
        for generator in generators:
            if any(isinstance(node, ast.Await) for node in _evaluated_lazily(generator)):
                raise UnsupportedCode(
                    generator, "a generator cannot await. Write a for loop, or a list comprehension."
                )
        self._lazy = dict.fromkeys(node for node in generators if node not in read_whole and node not in sent)
        self._defined = {
            n.name for n in source.nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)
        }
        self_extending = _self_extending(source)
        for generator in self._lazy:
            if generator in self_extending or not self._can_be_lazy(generator):
                raise UnsupportedCode(
                    generator,
                    "this generator would be computed at once, and could not stop early. "
                    "Write a for loop, or a list comprehension.",
                )
        looped = {node.iter for node in source.nodes if isinstance(node, ast.For | ast.comprehension)}
        made = {*self._lazy, *(call for call in source.calls if name_called(call) in _RETURN_ITERATORS)}
        self.may_leave = bool(made - looped - read_whole) or any(map(source.imports, _ITERATOR_MODULES))
        """Whether an iterator might be sent to a tool, or be the program's value."""

    def adapt(self) -> str:
        """Edit the program, after all other edits, and return the definitions that it needs."""
        source = self._source
        for node in reversed(source.nodes):  # inner ones first
            if isinstance(node, ast.Call) and name_called(node) == "finditer":
                source.wrap(node, "_tr_iter(", ")")
            elif isinstance(node, ast.GeneratorExp) and node in self._lazy:
                loop = node.generators[0]
                items = source.take(loop.iter)
                source.replace(loop.iter, "[_tr_item]")
                body = source.take(node)[1:-1]
                source.replace(node, f"(_tr_generator(lambda _tr_item: [{body}], ({items})))")
        if source.last and self.may_leave:
            source.wrap(source.last, f"{TO_DATA}((", "))")
        names = {node.id for node in source.nodes if isinstance(node, ast.Name)}
        needed = [text for name, text in _BUILTINS.items() if name in names]
        needed += [_GENERATOR] * bool(self._lazy) + [_TO_DATA] * self.may_leave
        needed += ["_tr_iter = iter\n"] * any(name_called(call) == "finditer" for call in source.calls)
        return "".join(["import itertools as _tr_itertools\n", *needed]) if needed else ""

    def _can_be_lazy(self, generator: ast.GeneratorExp) -> bool:
        """It has one `for`, and calls only built-in and library functions, which cannot reach a tool."""
        source = self._source
        for node in _evaluated_lazily(generator):
            match node:
                case ast.NamedExpr():
                    return False
                case ast.Call(func=ast.Attribute(attr=name)) if name not in self._defined:
                    pass
                case ast.Call(func=ast.Name(id=name)) if (
                    name not in source.bound and name not in source.tools
                ):
                    pass
                case ast.Call() if source.tools:
                    return False
        return len(generator.generators) == 1


def _evaluated_lazily(generator: ast.GeneratorExp) -> set[ast.AST]:
    """Python evaluates only the outermost iterable at once."""
    return {*ast.walk(generator)} - {*ast.walk(generator.generators[0].iter)}


def _read_whole(source: ProgramSource) -> set[ast.expr]:
    """The expressions that are consumed whole and at once, so that a list can replace the iterator."""
    found: set[ast.expr] = set()
    for node in source.nodes:
        match node:
            case ast.Call(args=[first, *_]) if name_called(node) in _READ_TO_THE_END:
                if name_called(node) not in source.bound:
                    found.add(first)
            case ast.Starred(value=value) | ast.Assign(targets=[ast.Tuple() | ast.List()], value=value):
                found.add(value)
    return found


def _self_extending(source: ProgramSource) -> set[ast.expr]:
    """As in `seen.extend(x for x in xs if x not in seen)`. Monty reads every item before adding any."""
    found = set()
    for node in source.nodes:
        match node:
            case (
                ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="extend" | "update"), args=[items])
                | ast.AugAssign(target=ast.Name(id=name), value=items)
            ) if any(isinstance(part, ast.Name) and part.id == name for part in ast.walk(items)):
                found.add(items)
    return found
