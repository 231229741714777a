"""The part of a `ToolContext` that a worker gets.

A context often holds tokens that one tool has no use for, and what travels is written to Redis. So only
what the tool names travels, and reading anything else raises rather than pass for absent.
"""

from collections.abc import Collection, Iterator, Mapping, MutableMapping
from functools import lru_cache, partial
from types import CodeType
from typing import Any, NoReturn, cast

from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolrailError
from toolrail.remote._values import Refusal, class_names, first_named, portable, restored


class Withheld(ToolrailError):
    """Code on a worker read a part of the context that stayed with the caller."""


def write_context(ctx: ToolContext, readers: list[Any], chosen: Collection[str] | None) -> dict[str, Any]:
    """`chosen` names what travels. Without it, that is what the code of the `readers` spells out."""
    codes = [code for reader in readers for code in _code_of(reader)]
    keys = {text for code in codes for text in _texts(code.co_consts)} if chosen is None else set(chosen)
    names = keys.union(*(code.co_names for code in codes)) if chosen is None else keys
    attributes = _attributes(ctx)
    if len(portable({"run_id": ctx.run_id, "user": ctx.user})) < 2:
        raise Refusal("ctx.user and ctx.run_id must be text, numbers or UUIDs to go to a worker.")
    return {
        "classes": class_names(type(ctx).__mro__),
        "state": _split(attributes.pop("state"), keys) if isinstance(ctx.state, Mapping) else None,
        "attributes": _split(attributes, {"run_id", "user", *names}),
    }


def read_context(written: Mapping[str, Any]) -> ToolContext:
    sent, withheld = written["attributes"]
    attributes = restored(sent)
    if written["state"] is not None:
        entries, missing = written["state"]
        attributes["state"] = _PartialState(restored(entries), missing) if missing else restored(entries)
    # A subclass that only the caller has loaded gives way to its nearest base.
    base = first_named(written["classes"], _family(ToolContext))
    ctx: ToolContext = object.__new__(_withholding(base, tuple(withheld)))
    for name, value in attributes.items():
        object.__setattr__(ctx, name, value)
    return ctx


def _attributes(ctx: ToolContext) -> dict[str, Any]:
    in_dict, in_slots = cast(Any, object.__getstate__(ctx))
    return {name: value for name, value in (in_slots | (in_dict or {})).items() if name != "_hold"}


def _split(values: Mapping[Any, Any], wanted: Collection[str]) -> tuple[dict[str, Any], list[str]]:
    """What travels, and the names of the rest."""
    sent = portable({key: value for key, value in values.items() if key in wanted})
    return sent, [_label(key) for key in values if key not in sent]


def _label(key: object) -> str:
    return key if isinstance(key, str) else repr(key)


def _code_of(fn: Any) -> Iterator[CodeType]:
    """The code of a callable and of what it wraps, with that of their inner functions."""
    while fn is not None:
        code = getattr(fn, "__code__", None) or getattr(type(fn).__call__, "__code__", None)
        pending = [code] if isinstance(code, CodeType) else []
        while pending:
            yield (code := pending.pop())
            pending += (constant for constant in code.co_consts if isinstance(constant, CodeType))
        fn = fn.func if isinstance(fn, partial) else getattr(fn, "__wrapped__", None)


def _texts(constants: Collection[Any]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _texts(constant)


def _family(cls: type) -> list[type]:
    """Newest first, since `dataclass(slots=True)` leaves an earlier class of the same name behind."""
    children: list[type] = cls.__subclasses__()
    return [*(each for child in reversed(children) for each in _family(child)), cls]


@lru_cache(maxsize=256)
def _withholding(base: type, names: tuple[str, ...]) -> Any:
    """A subclass on which these attributes raise, whatever their defaults. It can hold any others."""
    traps = {name: property(partial(_stayed_behind, f"ctx.{name}")) for name in names}
    return type(base.__name__, (base,), {**traps, "__qualname__": f"{base.__qualname__} on a worker"})


def _stayed_behind(what: str, _ctx: object = None) -> NoReturn:
    raise Withheld(f"{what} stayed with the caller. It must be JSON, and named in CeleryRemote(state=...).")


class _PartialState(MutableMapping[Any, Any]):
    def __init__(self, sent: dict[Any, Any], withheld: list[str]) -> None:
        self._entries = sent | dict.fromkeys(withheld, Withheld)

    def __getitem__(self, key: Any) -> Any:
        if self._entries.get(key, self._entries.get(_label(key))) is Withheld:
            _stayed_behind(f"ctx.state[{key!r}]")
        return self._entries[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._entries[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._entries[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
