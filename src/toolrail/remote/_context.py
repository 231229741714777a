"""The part of a `ToolContext` that a worker gets.

A context often holds tokens, and what is sent is written to Redis. So only what `CeleryRemote(state=)` names
is sent. Reading anything else raises, so that it is not mistaken for absent.
"""

from collections.abc import Collection, Iterator, Mapping, MutableMapping
from functools import lru_cache, partial
from typing import Any, NoReturn, cast

from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolrailError
from toolrail.remote._values import CallRefused, class_names, first_named, portable, restored

_LOCAL = ("_hold", "_key", "trusted")


class NotSent(ToolrailError):
    """Code on a worker read a part of the context that stayed with the caller."""


def write_context(ctx: ToolContext, keys: Collection[str]) -> dict[str, Any]:
    """`keys` names the entries of the state, and the fields of a subclass, to send."""
    attributes = _attributes(ctx)
    if len(portable({"run_id": ctx.run_id, "user": ctx.user})) < 2:
        raise CallRefused("ctx.user and ctx.run_id must be text, numbers or UUIDs to go to a worker.")
    return {
        "classes": class_names(type(ctx).__mro__),
        "state": _split(attributes.pop("state"), keys) if isinstance(ctx.state, Mapping) else None,
        "attributes": _split(attributes, {"run_id", "user", *keys}),
    }


def read_context(written: Mapping[str, Any]) -> ToolContext:
    sent, unsent = written["attributes"]
    attributes = restored(sent) | {"trusted": ()}
    if written["state"] is not None:
        entries, missing = written["state"]
        attributes["state"] = _PartialState(restored(entries), missing) if missing else restored(entries)
    # A subclass that only the caller has loaded is replaced by its nearest base.
    base = first_named(written["classes"], _subclasses(ToolContext))
    return _new_context(_partial_class(base, tuple(attributes), tuple(unsent)), attributes)


def _new_context(cls: Any, attributes: Mapping[str, Any]) -> ToolContext:
    ctx: ToolContext = object.__new__(cls)
    for name, value in attributes.items():
        object.__setattr__(ctx, name, value)
    return ctx


def _attributes(ctx: ToolContext) -> dict[str, Any]:
    in_dict, in_slots = cast(Any, object.__getstate__(ctx))
    return {name: value for name, value in (in_slots | (in_dict or {})).items() if name not in _LOCAL}


def _split(values: Mapping[Any, Any], wanted: Collection[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the values to send, and the names of the others."""
    sent = portable({key: value for key, value in values.items() if key in wanted})
    return sent, [_label(key) for key in values if key not in sent]


def _label(key: object) -> str:
    return key if isinstance(key, str) else repr(key)


def _subclasses(cls: type) -> list[type]:
    """Newest first, since `dataclass(slots=True)` leaves an earlier class of the same name behind."""
    children: list[type] = cls.__subclasses__()
    return [*(each for child in reversed(children) for each in _subclasses(child)), cls]


@lru_cache(maxsize=256)
def _partial_class(base: type, sent: tuple[str, ...], unsent: tuple[str, ...]) -> Any:
    """A subclass on which the `unsent` attributes raise, whatever their defaults."""

    def copy(ctx: ToolContext) -> ToolContext:  # the default way would read every attribute
        return _new_context(type(ctx), {name: getattr(ctx, name) for name in sent})

    members: dict[str, Any] = {name: property(partial(_raise_not_sent, f"ctx.{name}")) for name in unsent}
    members |= {"__copy__": copy, "__qualname__": f"{base.__qualname__} on a worker"}
    return type(base.__name__, (base,), members)


def _raise_not_sent(what: str, _ctx: object = None) -> NoReturn:
    raise NotSent(f"{what} stayed with the caller. It must be JSON, and named in CeleryRemote(state=...).")


class _PartialState(MutableMapping[Any, Any]):
    def __init__(self, sent: dict[Any, Any], unsent: list[str]) -> None:
        self._entries = sent | dict.fromkeys(unsent, NotSent)

    def __getitem__(self, key: Any) -> Any:
        if self._entries.get(key, self._entries.get(_label(key))) is NotSent:
            _raise_not_sent(f"ctx.state[{key!r}]")
        return self._entries[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._entries[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._entries[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
