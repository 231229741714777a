"""Builds tools from the listed members of an object or a module."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._signature.callables import read_callable
from toolrail._signature.interface import Interface
from toolrail._tools.building import spec_from
from toolrail._tools.option_checks import check_options, naming_errors, near_name_hint, overlay
from toolrail._tools.spec import ToolSpec

_METHOD_DESCRIPTORS = (staticmethod, classmethod, functools.partialmethod, functools.singledispatchmethod)
_SUPPLYING = ("fixed", "inject")
_BY_PARAMETER = (*_SUPPLYING, "hide", "rename")


def build_object_specs(
    obj: object,
    include: Sequence[str],
    prefix: str,
    overrides: Mapping[str, Mapping[str, Any]],
    options: Mapping[str, Any],
) -> list[ToolSpec]:
    label = obj.__name__ if isinstance(obj, type) or inspect.ismodule(obj) else type(obj).__name__
    with naming_errors(f"{label}.*"):
        _check_listing(include, prefix, overrides, options)
        shared = check_options(options)
    interfaces = {}
    for member in include:
        with naming_errors(f"{label}.{member}"):
            interfaces[member] = read_callable(_method(obj, member))
            interfaces[member].owner = obj
    with naming_errors(f"{label}.*"):
        _check_all_apply(shared, list(interfaces.values()))

    specs = []
    for member, interface in interfaces.items():
        with naming_errors(f"{label}.{member}"):
            own = check_options({"name": prefix + member, **overrides.get(member, {})})
            specs.append(spec_from(interface, overlay(_applicable(shared, interface, own), own)))
    return specs


def _check_listing(include: Sequence[Any], prefix: Any, overrides: Any, options: Mapping[str, Any]) -> None:
    if not include or not all(isinstance(member, str) for member in include):
        raise ToolDefinitionError("include= must list the names of the members to expose.")
    if not isinstance(prefix, str):
        raise ToolDefinitionError(f"prefix= must be a string, not {prefix!r}.")
    if not isinstance(overrides, Mapping) or not all(isinstance(own, Mapping) for own in overrides.values()):
        raise ToolDefinitionError("overrides= must map each method's name to a dict of options.")
    for member in overrides:
        if member not in include:
            hint = near_name_hint(str(member), include)
            raise ToolDefinitionError(f"overrides= names {member!r}, which include= does not list.{hint}")
    for option in options.keys() & {"name", "description"}:
        raise ToolDefinitionError(f"{option}= cannot be shared. Give it for one method in overrides=.")


def _method(obj: object, name: str) -> Any:
    # What is not there statically may still come from __getattr__, as on a proxy or a lazy module.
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


def _applies(option: str, name: str, interface: Interface) -> bool:
    """A supplied value goes to **kwargs too: a method must not run without the tenant that it was given."""
    return interface.declares(name) if option == "rename" else interface.accepts(name)


def _check_all_apply(shared: Mapping[str, Any], interfaces: list[Interface]) -> None:
    known = {parameter.name for each in interfaces for parameter in each.parameters}
    for option in _BY_PARAMETER:
        for name in set(shared.get(option, ())) - known:
            # One method's **kwargs would take a typo, and leave the real parameter of another exposed.
            hint = near_name_hint(name, known)
            if hint or not any(_applies(option, name, interface) for interface in interfaces):
                raise ToolDefinitionError(f"{option}= names {name!r}, which no listed method has.{hint}")


def _applicable(shared: Mapping[str, Any], interface: Interface, own: Mapping[str, Any]) -> dict[str, Any]:
    """The shared options, less the parameters that this method lacks or that its own options withhold."""
    settled = {name for option in (*_SUPPLYING, "hide") for name in own.get(option, ())}
    options = dict(shared)
    for option in shared.keys() & _BY_PARAMETER:
        names = [name for name in shared[option] if name not in settled and _applies(option, name, interface)]
        options[option] = tuple(names) if option == "hide" else {name: shared[option][name] for name in names}
    return options
