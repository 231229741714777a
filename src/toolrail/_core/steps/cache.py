"""Results kept for `cache_ttl` seconds, and shared by equal calls in flight."""

import copy
import json
import threading
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeGuard

from cachetools import TLRUCache

from toolrail._core.failures import logger
from toolrail._core.invocation import Handler, Invocation
from toolrail._core.steps.fingerprint import MOST_SETTINGS, Fingerprint, labels_of
from toolrail._core.steps.identity import Identity
from toolrail._core.steps.locking import holding
from toolrail._core.steps.provenance import Provenance
from toolrail._core.steps.storage import pack_error, pack_result, unpack_error, unpack_result
from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError, StoreError
from toolrail._runtime.locks import Demand, innermost_hold
from toolrail._tools.spec import ToolSpec
from toolrail.stores import Store

MAX_BYTES = 32 << 20
ENTRY_BYTES = 2048
"""What an entry is taken to weigh beside its content, which bounds their number too."""

_ONE_FLIGHT = Demand(1, 1, soft=True)


class _Entry(NamedTuple):
    result: ToolResult
    ttl: float


class ResultCache:
    """Keeps Python values in this process, and their JSON in the store if other processes share it."""

    def __init__(self, store: Store, identity: Identity) -> None:
        self._shared = store if store.shared else None
        self._identity = identity
        self._mutex = threading.Lock()
        self._entries: TLRUCache[str, _Entry] = TLRUCache(MAX_BYTES, _expiry, getsizeof=_weight)
        self._warned: set[str] = set()

    def caching(self, ttl: float, proceed: Handler) -> Handler:
        async def step(call: Invocation) -> ToolResult:
            key = self._key(call)
            if key is None:
                return await proceed(call)
            if hit := self._recall(call, key):
                return hit
            fill = partial(self._fill, key, ttl, proceed, time.monotonic())
            return await holding(("cache", id(self), key), _ONE_FLIGHT, False, fill, call)

        return step

    def _key(self, call: Invocation) -> str | None:
        """None when the call cannot be told apart from a different one."""
        caller = self._identity.caller(call)
        key = Fingerprint(call.name, call.arguments, caller.digest, caller.state, _bound_labels(call.spec))
        if not caller.exact:
            self._warn_once(call, "is not cached")
        return key.digest if key.exact and caller.exact else None

    def _key_in_store(self, call: Invocation, key: str) -> str | None:
        """Other registries use the store, and may give the name to another function or another tenant."""
        if self._shared is None:
            return None
        provenance = Provenance(call.spec)
        if provenance.is_complete or self._identity.knows_tenants:
            code = [_outline(call.spec.interface.target), _outline(call.spec.result)]
            return Fingerprint(key, code, provenance.labels, provenance.settings).digest
        self._warn_once(call, "is cached in this executor alone, and not in the store")
        return None

    def _warn_once(self, call: Invocation, consequence: str) -> None:
        if call.name not in self._warned:
            self._warned.add(call.name)
            logger.warning(
                "%s %s: it is given objects that cannot be compared, so one tenant might see "
                "another's result. Name the tenant with Executor(tenant=...).",
                call.name,
                consequence,
            )

    async def _fill(
        self, key: str, ttl: float, proceed: Handler, arrived: float, call: Invocation
    ) -> ToolResult:
        hold = innermost_hold.get()
        assert hold is not None
        if hit := self._recall(call, key):  # from the call that this one waited for
            return hit
        stored_key = self._key_in_store(call, key)
        if hit := await self._fetch(call, stored_key):
            return hit
        if hold.lock.memo and hold.lock.memo[0] >= arrived:  # the call that this one waited for failed
            raise unpack_error(hold.lock.memo[1])
        call.renders = True
        try:
            result = await proceed(call)
        except CallError as error:
            if call.started:
                hold.lock.memo = (time.monotonic(), pack_error(error))
            raise
        if not isinstance(result.output, Iterator | AsyncIterator):
            await self._keep(call, key, stored_key, ttl, result)
        return result

    def _recall(self, call: Invocation, key: str) -> ToolResult | None:
        with self._mutex:
            entry = self._entries.get(key)
        if entry is None:
            return None
        return replace(
            entry.result, call=call.request, output=copy.deepcopy(entry.result.output), reused=True
        )

    async def _fetch(self, call: Invocation, key: str | None) -> ToolResult | None:
        try:
            text = await call.runtime.offload(self._shared.cached, key) if self._shared and key else None
            return unpack_result(call, json.loads(text)) if text else None
        except (StoreError, ValueError, LookupError) as error:
            logger.warning("The cache was not read for %s: %s", call.name, error)
            return None

    async def _keep(
        self, call: Invocation, key: str, stored_key: str | None, ttl: float, result: ToolResult
    ) -> None:
        try:
            # A copy, so that neither the caller nor a guard can change what the next caller gets.
            entry = _Entry(replace(result, output=copy.deepcopy(result.output)), ttl)
            with self._mutex:
                self._entries[key] = entry
            if self._shared and stored_key:
                await call.runtime.offload(
                    self._shared.cache, stored_key, json.dumps(pack_result(result)), ttl
                )
        except Exception as error:  # a value that is too large or cannot be copied, or a store that is down
            logger.warning("The result of %s was not cached: %s", call.name, type(error).__name__)


def _bound_labels(spec: ToolSpec) -> list[Any]:
    """A result may depend on what has changed since the tool was made, such as who has logged in."""
    return [
        labels_of(SimpleNamespace(**{str(k): v for k, v in bound.items()}) if _is_settings(bound) else bound)
        for bound in (spec.owner, *spec.fixed.values())
    ]


def _outline(fn: Any) -> Any:
    """What tells two functions apart, lambdas too. Bytecode would differ between versions of Python."""
    if code := getattr(fn, "__code__", None):
        return [code.co_qualname, set(code.co_names), {each for each in code.co_consts if type(each) is str}]
    if isinstance(fn, attrgetter | itemgetter):
        return repr(fn)
    return getattr(fn, "__qualname__", type(fn).__qualname__)


def _is_settings(value: Any) -> TypeGuard[Mapping[Any, Any]]:
    return isinstance(value, Mapping) and len(value) <= MOST_SETTINGS


def _expiry(_key: str, entry: _Entry, now: float) -> float:
    return now + entry.ttl


def _weight(entry: _Entry) -> int:
    return ENTRY_BYTES + 2 * len(entry.result.text) + sum(len(item.data) for item in entry.result.media)
