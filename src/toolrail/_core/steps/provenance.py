"""Whose a tool is, read from what it is bound to: its object, its fixed values, its partials and closures.

Registries that were each made for one tenant differ in these. So does one registry before and after a
restart, but in its working state, which is therefore left out.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, timedelta
from enum import Enum
from functools import lru_cache, partial
from inspect import getattr_static
from numbers import Number
from pathlib import PurePath
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from toolrail._core.steps.assignments import Assignments, names_token, of_class, of_closure
from toolrail._core.steps.fingerprint import MOST_SETTINGS, attributes_of, is_secret, members_of
from toolrail._tools.spec import ToolSpec

MAX_DEPTH = 5
"""How many objects and containers deep a label can lie."""
NEAR = 2
"""Deeper than this lie the insides of libraries, where only a name that says so makes a label."""

_TENANT = r"(x-|current_)?(tenant|org|organi[sz]ation|workspace)"
_CREDENTIAL = r"(x-)?(api[-_]?key|auth|authorization)|(\w+_)?token"
_OWNER = r"id|account|customer|company|merchant|shop|project|owner|user"
_ADDRESS = r"(base_?)?url|dsn|host|region|db|database|schema|bucket"
_SUFFIX = r"([-_]?(id|name|key|slug|code))?"
_names_tenant = re.compile(f"{_TENANT}{_SUFFIX}", re.IGNORECASE).fullmatch
_names_credential = re.compile(_CREDENTIAL, re.IGNORECASE).fullmatch
_names_owner = re.compile(f"({_TENANT}|{_OWNER}|{_ADDRESS}|{_CREDENTIAL}){_SUFFIX}", re.IGNORECASE).fullmatch
_names_number = re.compile(r"(.*_)?(id|no|number)").fullmatch
_names_moment = re.compile(
    r"(last|latest|previous|recent|next|platform|python|started)(_.*)?|.*(version|_at)|pid"
    r"|(request|trace|correlation|session|run|worker|process|instance|boot)_id"
    r"|(.*_)?(logs?|audit|trace|tmp|temp|scratch)_?(file|path|dir|directory|folder|log)(_?(name|path))?"
).fullmatch

_TEXTS = (str, bytes, UUID, Enum, PurePath)
_QUANTITIES = (Number, date, timedelta)
_CONTAINERS = (Mapping, list, tuple, set, frozenset)
_MACHINERY = ("toolrail._core", "toolrail._tools", "toolrail.sandbox", "toolrail.stores")
_URL_LIBRARIES = ("pydantic", "httpx", "httpcore", "yarl", "starlette", "sqlalchemy", "urllib3", "furl")
_UNREAD = Assignments()


class Provenance:
    def __init__(self, spec: ToolSpec) -> None:
        self.labels: dict[str, list[Any]] = {}
        """The text and ids that the tool was given, by name."""
        self.settings: list[Any] = []
        """The other plain values that it was given. They name nobody, but a result may depend on them."""
        self.is_complete = True
        """False when it holds something more, which might be all that tells two tenants apart."""
        self.holds_objects = False
        self._seen: dict[int, Any] = {}
        interface, hide = spec.interface, spec.options.get("hide", ())
        names = of_closure(interface.target) if type(interface.target) is FunctionType else _UNREAD
        self._tool_changes, self._renewed = names.changing, names.fleeting
        hidden = {each.name: each.default for each in interface.parameters if each.name in hide}
        for name, value in [
            ("self", spec.owner),
            *sorted({**hidden, **spec.fixed}.items()),
            ("argument", (spec.fn, spec.result)),
        ]:
            self._take(name, value, 0)
        if any(map(_names_tenant, self.labels)):  # then its keys are free to rotate
            self.settings += [self.labels.pop(name) for name in list(self.labels) if _names_credential(name)]

    def _take(self, name: str, value: Any, depth: int) -> None:
        try:
            self._read(name, value, depth)
        except Exception:  # one odd object must not stop every call of the tool
            self.is_complete = False

    def _read(self, name: str, value: Any, depth: int) -> None:
        kind: Any = type(value)
        if is_secret(kind):
            self._take(name, value.get_secret_value(), depth)
        elif issubclass(kind, _TEXTS + _QUANTITIES):
            plain = value if issubclass(kind, str | Enum) else str(value)
            is_id = issubclass(kind, _TEXTS) or (
                type(value) is int and (_names_number(name) or _names_owner(name))
            )
            if is_id and (depth <= NEAR or _names_owner(name)):
                self.labels.setdefault(name, []).append(plain)
            else:
                self.settings.append([name, plain])
        elif issubclass(kind, tuple) and len(value) <= MOST_SETTINGS:
            for item in value:
                self._take(name, item, depth)
        elif depth >= MAX_DEPTH:
            self.is_complete = False
        elif value is not None and id(value) not in self._seen:
            self._seen[id(value)] = value
            self._open(name, value, depth)

    def _open(self, name: str, value: Any, depth: int) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._open_closure(value, depth)
        elif kind is MethodType or kind is BuiltinMethodType:
            self._take(name, (value.__self__, getattr(value, "__func__", None)), depth)
        elif issubclass(kind, partial):
            for part, bound in [(name, (value.func, value.args)), *sorted(value.keywords.items())]:
                self._take(part, bound, depth)
        elif (entries := _entries_of(name, value)) is not None:
            named = {
                key: entry for key, entry in entries.items() if isinstance(key, str) and _names_owner(key)
            }
            self.is_complete &= len(named) == len(entries)
            self._sift(named, _UNREAD, depth + 1)
        elif kind.__name__.lower().endswith("url") and kind.__module__.startswith(_URL_LIBRARIES):
            self._take(name, str(value), depth)
        elif issubclass(kind, _CONTAINERS):
            self.is_complete &= kind in (list, set) and not value
        elif not issubclass(kind, ModuleType) and not str(kind.__module__).startswith(_MACHINERY):
            self._open_object(value, depth)

    def _open_closure(self, fn: FunctionType, depth: int) -> None:
        variables = {}
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                variables[name] = cell.cell_contents
        if variables:
            # What the enclosing function built may itself have been given a tenant.
            built = {name.lstrip("_") for name, value in variables.items() if _has_members(value)}
            names = of_closure(fn)
            self._sift(variables, names._replace(given=names.given | built), depth)

    def _open_object(self, value: Any, depth: int) -> None:
        is_class = issubclass(type(value), type)
        cls: type = value if is_class else type(value)
        self.holds_objects |= not is_class
        self.is_complete &= _has_members(value)  # a connection has none
        members = {each: getattr_static(cls, each) for each in _owner_names_in(cls)}
        members |= {} if is_class else attributes_of(value)
        names = of_class(cls)
        if depth == 0:  # it may keep its token in a client that it holds
            self._renewed |= names.fleeting
        names = names._replace(changing=names.changing | self._tool_changes)
        self._sift(members, names, depth + 1)

    def _sift(self, members: Mapping[str, Any], names: Assignments, depth: int) -> None:
        for written in sorted(members):
            name, value = written.lstrip("_"), members[written]
            is_own = name in names.own and name not in names.changing
            kind: type = type(value)
            if issubclass(kind, _TEXTS) and self._is_fleeting(name, names):
                self.is_complete &= is_own
            elif _is_bound(name, names):
                self._take(name, value, depth)
            elif is_own and _has_members(value) and of_class(kind) != _UNREAD:
                self._take(name, value, max(depth, NEAR))  # a client may be handed its key afterwards
            elif entries := _entries_of(name, value):
                self._sift(tenant_entries(entries), _UNREAD, depth + 1)
                self.is_complete &= not any(isinstance(entry, str) for entry in entries.values())
            elif not is_own:
                self.is_complete &= value is None or issubclass(kind, _QUANTITIES + _CONTAINERS)

    def _is_fleeting(self, name: str, names: Assignments) -> bool:
        if names_token(name):
            return name in names.fleeting or name in self._renewed
        return name in names.fleeting and not _names_owner(name)


def tenant_entries(entries: Mapping[Any, Any]) -> dict[str, Any]:
    return {
        key: entry
        for key, entry in entries.items()
        if isinstance(key, str) and _names_tenant(key.lstrip("."))
    }


def _is_bound(name: str, names: Assignments) -> bool:
    if name == "headers" or _names_tenant(name) or (name == "name" and name in names.given):
        return True
    if _names_owner(name):
        return name in names.given or not (name in names.changing or name in names.own)
    return name in names.given and name not in names.changing and not _names_moment(name)


def _entries_of(name: str, value: Any) -> dict[Any, Any] | None:
    """None for data, and for a mapping that might read a database."""
    if issubclass(type(value), dict):  # past whatever a subclass does on each read
        return dict(dict.items(value)) if dict.__len__(value) <= MOST_SETTINGS else None
    is_in_memory = issubclass(type(value), Mapping if name == "headers" else MappingProxyType)
    return dict(value) if is_in_memory and len(value) <= MOST_SETTINGS else None


def _has_members(value: Any) -> bool:
    kind = type(value)
    is_open = kind.__dictoffset__ or getattr_static(kind, "__slots__", None) is not None or kind is MethodType
    return bool(is_open) and not issubclass(kind, _TEXTS + _QUANTITIES + _CONTAINERS)


@lru_cache(1024)
def _owner_names_in(cls: type) -> list[str]:
    """A class may be made for each tenant too."""
    plain = [name for name, value in members_of(cls).items() if issubclass(type(value), (*_TEXTS, int))]
    return [name for name in plain if _names_owner(name.lstrip("_"))]
