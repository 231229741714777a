"""Traces values back to the expressions that make them, through variables and collections."""

import ast
from collections import defaultdict

_COLLECTIONS = (ast.List, ast.ListComp, ast.Dict, ast.DictComp)

_Stored = dict[str, list[ast.expr]]


def origins(expressions: list[ast.expr], nodes: list[ast.AST]) -> set[ast.expr]:
    """The expressions whose values end up in these, and are not looked at on the way.

    A variable that is read anywhere else is not followed: `if paid:` would take a future for True.
    """
    if not expressions:
        return set()
    stored, blind = _stored_by_name(nodes), _blind_reads(nodes)
    reads = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    while True:
        reached = _reached(list(expressions), dict(stored))
        followed = stored.keys() & {node.id for node in reached if isinstance(node, ast.Name)}
        looked_at = followed & {read.id for read in reads if read not in reached and read not in blind}
        if not looked_at:
            return reached
        stored = {name: values for name, values in stored.items() if name not in looked_at}


def _stored_by_name(nodes: list[ast.AST]) -> _Stored:
    stored: _Stored = defaultdict(list)
    for node in nodes:
        match node:
            case (
                ast.Assign(targets=[ast.Name(id=name) | ast.Subscript(value=ast.Name(id=name))], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                | ast.AugAssign(target=ast.Name(id=name), value=value)
                | ast.Call(
                    func=ast.Attribute(value=ast.Name(id=name), attr="append" | "extend"), args=[value]
                )
            ):
                stored[name].append(value)
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                for target, value in zip(targets, values, strict=False):
                    if isinstance(target, ast.Name):
                        stored[target.id].append(value)
    return stored


def _blind_reads(nodes: list[ast.AST]) -> set[ast.expr]:
    """The uses of a variable that work alike whether it holds results or futures."""
    blind: set[ast.expr] = set()
    of_collections: list[ast.Name] = []
    others: set[str] = set()
    for node in nodes:
        match node:
            case ast.Await(value=value):
                blind.add(value)
            case (
                ast.Attribute(value=ast.Name() as read, attr="append" | "extend" | "keys" | "clear")
                | ast.Subscript(value=ast.Name() as read, ctx=ast.Store())
                | ast.Call(func=ast.Name(id="len"), args=[ast.Name() as read])
                | ast.If(test=ast.Name() as read)
                | ast.IfExp(test=ast.Name() as read)
                | ast.UnaryOp(op=ast.Not(), operand=ast.Name() as read)
            ):
                of_collections.append(read)
            case ast.Assign(targets=[ast.Tuple(elts=targets)]):
                others.update(target.id for target in targets if isinstance(target, ast.Name))
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ) if not isinstance(value, _COLLECTIONS):
                others.add(name)
    return blind | {read for read in of_collections if read.id not in others}


def _reached(expressions: list[ast.expr], stored: _Stored) -> set[ast.expr]:
    """Uses up both of its arguments."""
    reached = set()
    while expressions:
        reached.add(expression := expressions.pop())
        match expression:
            case ast.Name(id=name):
                expressions += stored.pop(name, ())
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items) | ast.Dict(values=items):
                expressions += items
            case ast.IfExp(body=one, orelse=other) | ast.BinOp(left=one, op=ast.Add(), right=other):
                expressions += [one, other]
            case (
                ast.Starred(value=inner)
                | ast.ListComp(elt=inner)
                | ast.GeneratorExp(elt=inner)
                | ast.DictComp(value=inner)
                | ast.Subscript(value=inner, slice=ast.Slice())
                | ast.Call(func=ast.Attribute(value=inner, attr="values"))
                | ast.Call(func=ast.Name(id="list" | "tuple"), args=[inner])
            ):
                expressions.append(inner)
    return reached
