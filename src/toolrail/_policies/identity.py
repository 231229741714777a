"""Digests that say when two calls, or two callers, are the same, in any process."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from toolrail._data.context import ToolContext
from toolrail._policies.invocation import Invocation
from toolrail._schema.results import NoJsonForm, to_plain

TenantOf = Callable[[ToolContext], Any]

MAX_DEPTH = 40
_SCALARS = frozenset({str, int, float, bool, type(None)})


class Fingerprint:
    """A digest of values. Secrets count by their content, and none can be read back from it."""

    def __init__(self, *values: Any) -> None:
        self.exact = True
        """False when some object could be told apart only by its type and its labels."""
        self.digest = hashlib.sha256(json.dumps(self._reduce(values, MAX_DEPTH)).encode()).hexdigest()

    def _reduce(self, value: Any, depth: int) -> Any:
        if type(value) in _SCALARS:
            return value
        if depth and (parts := self._parts(value, depth - 1)) is not None:
            return parts
        if depth and not isinstance(value, Iterator) and not callable(value):
            try:
                return ["value", to_plain(value, strict=True)]
            except NoJsonForm:
                pass
        self.exact = False
        return labels_of(value)

    def _parts(self, value: Any, depth: int) -> list[Any] | None:
        if isinstance(value, list | tuple):
            return ["list", *(self._reduce(item, depth) for item in value)]
        if isinstance(value, Mapping):
            pairs = ([self._reduce(k, depth), self._reduce(v, depth)] for k, v in value.items())
            return ["map", *sorted(pairs, key=lambda pair: str(pair[0]))]
        if isinstance(value, set | frozenset):
            return ["set", *sorted((self._reduce(item, depth) for item in value), key=str)]
        if hasattr(type(value), "get_secret_value"):
            return ["secret", self._reduce(value.get_secret_value(), depth)]
        if isinstance(value, BaseModel):
            fields = dict(value)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        else:
            return None
        return [type(value).__qualname__, self._reduce(fields, depth)]


def labels_of(value: object) -> list[Any]:
    """An object's type, and those attributes that name it rather than count something: text and ids."""
    labels = {
        name: str(attribute)
        for name, attribute in getattr(value, "__dict__", {}).items()
        if isinstance(attribute, str | UUID) or (isinstance(attribute, int) and f"_{name}".endswith("_id"))
    }
    return [type(value).__qualname__, sorted(labels.items())]


class Identity:
    """Works out who a call is for: its user, and every value that is set behind the model's back."""

    def __init__(self, tenant_of: TenantOf | None) -> None:
        self._tenant_of = tenant_of

    @property
    def knows_tenants(self) -> bool:
        return self._tenant_of is not None

    def tenant(self, ctx: ToolContext) -> Any:
        return self._tenant_of(ctx) if self._tenant_of else None

    def caller(self, call: Invocation) -> Fingerprint:
        ctx = call.ctx
        fixed = _constants(call.spec.fixed)
        if self._tenant_of is not None:
            injected = {name: value for name, value in call.injected.items() if type(value) in _SCALARS}
            return Fingerprint(ctx.user, fixed, injected, self._tenant_of(ctx))
        caller = Fingerprint(ctx.user, fixed, call.injected)
        if call.spec.takes_context or not caller.exact:
            # The tool reads the context itself, or gets an object made from it, so any of it may matter.
            return Fingerprint(ctx.user, fixed, call.injected, ctx.state, _subclass_fields(ctx))
        return caller


def _constants(fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Fixed containers and objects are often the tool's working state, so only plain values count."""
    return {name: value for name, value in fixed.items() if isinstance(value, str | int | UUID | Enum)}


def _subclass_fields(ctx: ToolContext) -> dict[str, Any]:
    own = {field.name for field in dataclasses.fields(ToolContext)}
    declared = {field.name: getattr(ctx, field.name) for field in dataclasses.fields(ctx)}
    return {k: v for k, v in (declared | getattr(ctx, "__dict__", {})).items() if k not in own}
