"""Builds tools from the listed members of an object or a module."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._tools.building import spec_from
from toolrail._tools.callables import read_callable
from toolrail._tools.groups import GroupOptions
from toolrail._tools.spec import ToolSpec
from toolrail._tools.tool_names import naming_errors, near_name_hint

_METHOD_DESCRIPTORS = (staticmethod, classmethod, functools.partialmethod, functools.singledispatchmethod)


def build_object_specs(
    obj: object,
    include: Sequence[str],
    prefix: str,
    overrides: Mapping[str, Mapping[str, Any]],
    options: Mapping[str, Any],
) -> list[ToolSpec]:
    label = obj.__name__ if isinstance(obj, type) or inspect.ismodule(obj) else type(obj).__name__
    with naming_errors(f"{label}.*"):
        if not include or not all(isinstance(member, str) for member in include):
            raise ToolDefinitionError("include= must list the names of the members to expose.")
        group = GroupOptions("method", prefix, overrides, options)
        group.check_members(include)
    interfaces = {}
    for member in include:
        with naming_errors(f"{label}.{member}"):
            interfaces[member] = read_callable(_method(obj, member))
            interfaces[member].owner = obj
    with naming_errors(f"{label}.*"):
        group.check_parameters(interfaces.values())

    specs = []
    for member, interface in interfaces.items():
        with naming_errors(f"{label}.{member}"):
            # A member's own name need not be legal if an override replaces it.
            name = group.overridden.get(member, {}).get("name") or prefix + member
            specs.append(spec_from(interface, group.options_for([member], interface, {"name": name})))
    return specs


def _method(obj: object, name: str) -> Any:
    # `getattr_static` runs no property. It misses members from `__getattr__`, which are found below.
    if _is_computed(inspect.getattr_static(obj, name, None)):
        raise ToolDefinitionError("this is a property, not a method. Wrap a function that reads it.")
    try:
        return getattr(obj, name)
    except AttributeError:
        raise ToolDefinitionError(f"there is no such member.{near_name_hint(name, dir(obj))}") from None


def _is_computed(member: Any) -> bool:
    if isinstance(member, classmethod):
        return _is_computed(member.__func__)
    is_stored = (
        callable(member) or isinstance(member, _METHOD_DESCRIPTORS) or inspect.ismemberdescriptor(member)
    )
    return isinstance(member, property) or (hasattr(type(member), "__get__") and not is_stored)
