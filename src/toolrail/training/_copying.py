"""Rebinds closures, partials and tools to a component's deep copy. `copy.deepcopy` would share them."""

import copy
import functools
import types
from typing import Any

from toolrail._tools.building import spec_from
from toolrail._tools.spec import ToolSpec
from toolrail.training._descriptions import descriptions_of
from toolrail.training._parameter import Parameter, put_texts

Memo = dict[int, Any]


class Copyable:
    """Marks the objects that `rebound` copies. `Component` subclasses it, as it imports this module."""


def rebound(value: Any, memo: Memo, within: tuple[Any, ...] = ()) -> Any:
    """A callable that uses the copies of the components and parameters that `value` is bound to.

    Other objects are shared, since a copy of a client or a database would get calls meant for the original.
    """
    if isinstance(value, Copyable | Parameter) or (
        isinstance(value, types.MethodType) and isinstance(value.__self__, Copyable)
    ):
        return copy.deepcopy(value, memo)
    if isinstance(value, ToolSpec):
        clone = spec_from(value.interface, {**value.options, "name": value.name})
        copy_texts(value, clone)
        return clone
    if isinstance(value, functools.partial):
        return _partial(value, memo, within)
    if isinstance(value, types.FunctionType) and value not in within:
        return _closure(value, memo, (*within, value))
    return value


def copy_texts(source: ToolSpec, target: ToolSpec) -> None:
    pairs = list(zip(descriptions_of(source), descriptions_of(target), strict=True))
    put_texts({new: old.data for old, new in pairs})
    for old, new in pairs:
        new.trainable, new.role = old.trainable, old.role


def _partial(fn: "functools.partial[Any]", memo: Memo, within: tuple[Any, ...]) -> Any:
    parts = [fn.func, *fn.args, *fn.keywords.values()]
    copies = [rebound(part, memo, within) for part in parts]
    if all(new is old for new, old in zip(copies, parts, strict=True)):
        return fn
    count = 1 + len(fn.args)
    clone = functools.partial(
        copies[0], *copies[1:count], **dict(zip(fn.keywords, copies[count:], strict=True))
    )
    vars(clone).update(vars(fn))
    return clone


def _closure(fn: types.FunctionType, memo: Memo, within: tuple[Any, ...]) -> Any:
    old_cells = fn.__closure__ or ()
    cells = tuple(_cell(cell, memo, within) for cell in old_cells)
    if all(new is old for new, old in zip(cells, old_cells, strict=True)):
        return fn
    clone = types.FunctionType(fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, cells)
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__kwdefaults__"):
        setattr(clone, name, getattr(fn, name))
    vars(clone).update(vars(fn))
    return clone


def _cell(cell: types.CellType, memo: Memo, within: tuple[Any, ...]) -> types.CellType:
    try:
        held = cell.cell_contents
    except ValueError:  # the variable has no value yet
        return cell
    clone = rebound(held, memo, within)
    return cell if clone is held else types.CellType(clone)
