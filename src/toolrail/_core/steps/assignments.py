"""Tells what an object or a closure was given from what it works with, by where its code assigns each name.

Bytecode is read because source may be missing, and every process must come to the same answer.
"""

import dataclasses
import dis
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_CONSTRUCTORS = ("__init__", "__post_init__", "model_post_init")
_LOOKUPS = ("LOAD_ATTR", "LOAD_METHOD")
_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE", *_LOOKUPS)
_STORES = ("STORE_FAST", "STORE_DEREF", "STORE_ATTR")
_GROWERS = ("append", "appendleft", "add", "extend", "update", "setdefault")
_CHANCE = frozenset(
    {"uuid1", "uuid4", "uuid7", "token_hex", "token_urlsafe", "urandom", "random", "randint", "mkdtemp"}
    | {"mkstemp", "getpid", "gethostname", "clock", "now", "utcnow", "today", "time", "time_ns", "monotonic"}
)

names_token = re.compile(r"authorization|(\w+_)?token", re.IGNORECASE).fullmatch


class Assignments(NamedTuple):
    """Names, without their leading underscores."""

    given: frozenset[str] = frozenset()
    """Its maker's parameters, and whatever is worked out from them."""
    own: frozenset[str] = frozenset()
    """What its maker sets by itself, such as a lock or a random id."""
    changing: frozenset[str] = frozenset()
    """What other code assigns or adds to."""
    fleeting: frozenset[str] = frozenset()
    """What its maker mixes with the time or chance, and the tokens that other code renews."""


@lru_cache(1024)
def of_class(cls: type) -> Assignments:
    # The standard library's threads, pools and loggers have names that differ between processes.
    written = [
        base for base in cls.__mro__ if str(base.__module__).split(".")[0] not in sys.stdlib_module_names
    ]
    members = [(name, member) for base in written for name, member in list(vars(base).items())]
    codes = [(name, code) for name, member in members if (code := _code_of(member))]
    is_dataclass = any("__dataclass_fields__" in vars(base) for base in written)
    makers = [
        code
        for name, code in codes
        if name in _CONSTRUCTORS and not (is_dataclass and code.co_filename == "<string>")
    ]
    others = [(name, code) for name, code in codes if name not in _CONSTRUCTORS]
    helpers = _names_used_by(makers) - _names_used_by(code for _, code in others)
    makers += [code for name, code in others if name in helpers]
    given, optional = _fields_of(cls)
    given += [name for code in makers for name in _parameters(code)[1:]]
    later = [inner for name, code in others if name not in helpers for inner in _within(code)]
    names = _read(given, makers, later, optional)
    attrs = inspect.getattr_static(cls, "__attrs_attrs__", ())
    generated = {field.name.lstrip("_") for field in attrs if hasattr(field.default, "factory")}
    return names._replace(fleeting=names.fleeting | generated)


def of_closure(fn: FunctionType) -> Assignments:
    outermost, *path = fn.__code__.co_qualname.partition(".<locals>")[0].split(".")
    found = fn.__globals__.get(outermost)
    for name in path:
        found = inspect.getattr_static(found, name, None)
    return _of_closure(fn.__code__, _code_of(found))


@lru_cache(1024)
def _of_closure(code: CodeType, outermost: CodeType | None) -> Assignments:
    family = list(_within(outermost)) if outermost else []
    makers = [each for each in family if code.co_qualname.startswith(f"{each.co_qualname}.<locals>")]
    if not makers:
        return _read(code.co_freevars, [], _within(code))
    given = [name for maker in makers for name in _parameters(maker)]
    return _read(given, makers, [each for each in family if each not in makers])


def _read(
    parameters: Iterable[str],
    makers: list[CodeType],
    others: Iterable[CodeType],
    optional: Iterable[str] = (),
) -> Assignments:
    handed = {name.lstrip("_") for name in parameters}
    given, assigned, fleeting = set(handed), set(), set[str]()
    for code in makers:
        read_at, chance_at, mixed = (0, 0), (0, 0), set[str]()
        for step in dis.get_instructions(code):
            (loaded, stored), place = _names_in(step), step.positions or dis.Positions()
            line, column = place.lineno or 0, place.col_offset or 0
            assigned |= stored
            # A value is worked out before its target and written after it, except in `with ... as name`.
            target_at = (line, column if step.opname == "STORE_ATTR" else 0)
            if read_at >= target_at:
                given |= stored
            if stored and chance_at >= target_at:
                mixed |= stored  # `a, b = ...` does not show which of them it was
                fleeting = fleeting | (mixed - handed) if len(mixed) == 1 else fleeting - mixed
            if not given.isdisjoint(loaded):
                read_at = (line, column)
            called = {step.argval} if step.opname == "LOAD_GLOBAL" else loaded - {"id"}
            if called & _CHANCE or "id" in called or loaded & fleeting:
                chance_at, mixed = (line, column), set()
    changing = {name.lstrip("_") for name in optional}
    for code in others:
        fleeting |= _renewed_by(code)
        for step, following in pairwise(dis.get_instructions(code)):
            is_shared = step.opname.endswith("ATTR") or (
                step.opname.endswith("DEREF") and step.argval in code.co_freevars
            )
            grows = following.opname in _LOOKUPS and following.argval in _GROWERS
            if is_shared and (step.opname in _STORES or grows):
                changing.add(step.argval.lstrip("_"))
    return Assignments(*map(frozenset, (given, assigned - given, changing, fleeting)))


def _renewed_by(code: CodeType) -> set[str]:
    """The tokens that it fetches anew. A setter is handed one, and a logout only clears it."""
    if any("token" in name for name in _parameters(code)):
        return set()
    renewed, own = set(), {*code.co_varnames[:1], *code.co_freevars}
    for (value, _), (holder, step) in pairwise(pairwise(dis.get_instructions(code))):
        is_own = not holder.opname.startswith("LOAD_FAST") or bool(own & _names_in(holder)[0])
        in_attribute = step.opname == "STORE_ATTR" and is_own and value.opname != "LOAD_CONST"
        in_variable = step.opname == "STORE_DEREF" and step.argval in own and holder.opname != "LOAD_CONST"
        if in_attribute or in_variable:
            renewed.add(step.argval.lstrip("_"))
        elif step.opname == "STORE_SUBSCR" and holder.argval == "Authorization":
            renewed.add(holder.argval)
    return set(filter(names_token, renewed))


def _names_in(step: dis.Instruction) -> tuple[set[str], set[str]]:
    """What it loads and what it stores. From Python 3.13, one instruction can do two of these."""
    if not step.opname.startswith(_LOADS + _STORES):
        return set(), set()
    names = [name.lstrip("_") for name in (step.argval if type(step.argval) is tuple else [step.argval])]
    stores = step.opname.count("STORE")
    return set(names[stores:]), set(names[:stores])


def _fields_of(cls: Any) -> tuple[list[str], list[str]]:
    """The fields that are not generated, and those of them that start empty for any code to fill in."""
    if options := inspect.getattr_static(cls, "__dataclass_params__", None):
        fields = {field.name: field for field in dataclasses.fields(cls) if field.init}
        is_frozen = options.frozen
    else:
        fields = inspect.getattr_static(cls, "__pydantic_fields__", {})
        is_frozen = fields and cls.model_config.get("frozen")
    defaults = {k: f.default for k, f in fields.items() if f.default_factory in (None, dataclasses.MISSING)}
    empty = [k for k, v in defaults.items() if v is None or (type(v) in (str, int, float, bool) and not v)]
    return list(defaults), [] if is_frozen else empty


def _code_of(member: Any) -> CodeType | None:
    member = member.fget if type(member) is property else member  # a setter is read where it is used
    if (inner := inspect.getattr_static(member, "__wrapped__", None)) is not None:
        return _code_of(member.__func__ if type(member) in (classmethod, staticmethod) else inner)
    return member.__code__ if type(member) is FunctionType else None


def _names_used_by(codes: Iterable[CodeType]) -> set[str]:
    return {name for code in codes for inner in _within(code) for name in inner.co_names}


def _parameters(code: CodeType) -> tuple[str, ...]:
    variadic = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + variadic]


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)
