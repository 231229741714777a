"""Results kept for `cache_ttl` seconds, and shared by equal calls in flight."""

import copy
import json
import threading
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from cachetools import TLRUCache

from toolrail._core.caller import carries_state, context_entries
from toolrail._core.digests import Canonical, digest
from toolrail._core.failures import logger
from toolrail._core.outcomes import pack_error, pack_result, unpack_error, unpack_result
from toolrail._core.state import CallState, Handler, innermost_hold
from toolrail._core.steps.locking import holding
from toolrail._core.storage import on_store
from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallError, StoreError
from toolrail._runtime import clock
from toolrail._runtime.locks import Demand
from toolrail._tools.spec import ToolSpec
from toolrail.stores import Store

MAX_BYTES = 32 << 20
ENTRY_BYTES = 2048
"""The assumed overhead of an entry, which also bounds the number of entries."""

_SINGLE_FLIGHT = Demand(1, 1, soft=True)


class _Entry(NamedTuple):
    result: ToolResult
    ttl: float


class ResultCache:
    """Keeps Python values in this process, and their JSON in the store if other processes share it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._mutex = threading.Lock()
        self._entries: TLRUCache[str, _Entry] = TLRUCache(MAX_BYTES, _expiry, clock.monotonic, _weight)

    def caching(self, spec: ToolSpec, proceed: Handler) -> Handler:
        ttl = spec.policy.cache_ttl or 0
        code = _code_name(spec) if self._store.shared else None

        async def step(call: CallState) -> ToolResult:
            seen = _what_the_tool_sees(call)
            key = digest(call.name, seen.text.replace(call.id, "") if spec.inject else seen.text)
            if hit := self._recall(call, key):
                return hit
            # Another registry on the same store may use this name for a different function.
            stored_key = digest(key, code, _unseen(spec)) if code and seen.is_data else None
            fill = partial(self._fill, key, stored_key, ttl, proceed, monotonic())
            return await holding(("cache", id(self), key), _SINGLE_FLIGHT, False, fill, call)

        return step

    async def _fill(
        self, key: str, stored_key: str | None, ttl: float, proceed: Handler, arrived: float, call: CallState
    ) -> ToolResult:
        hold = innermost_hold.get()
        assert hold is not None
        if hit := self._recall(call, key):  # filled by the call that this one waited for
            return hit
        if stored_key and (hit := await self._fetch(call, stored_key)):
            return hit
        if hold.lock.memo and hold.lock.memo[0] >= arrived:  # the call that this one waited for failed
            raise unpack_error(hold.lock.memo[1])
        call.renders = True
        try:
            result = await proceed(call)
        except CallError as error:
            if call.started:
                hold.lock.memo = (monotonic(), pack_error(error))
            raise
        if not isinstance(result.output, Iterator | AsyncIterator):
            await self._keep(call, key, stored_key, ttl, result)
        return result

    def _recall(self, call: CallState, key: str) -> ToolResult | None:
        with self._mutex:
            entry = self._entries.get(key)
        if entry is None:
            return None
        return replace(
            entry.result, call=call.request, output=copy.deepcopy(entry.result.output), reused=True
        )

    async def _fetch(self, call: CallState, key: str) -> ToolResult | None:
        try:
            text = await on_store(call.runtime, self._store, self._store.cached, key)
            return unpack_result(call.spec, call.request, json.loads(text)) if text else None
        except (StoreError, ValueError, LookupError) as error:
            logger.warning("The cache was not read for %s: %s", call.name, error)
            return None

    async def _keep(
        self, call: CallState, key: str, stored_key: str | None, ttl: float, result: ToolResult
    ) -> None:
        try:
            # A copy, so that neither the caller nor a guard can change what the next caller gets.
            entry = _Entry(replace(result, output=copy.deepcopy(result.output)), ttl)
            with self._mutex:
                self._entries[key] = entry
            if stored_key:
                text = json.dumps(pack_result(result, call.spec))
                await on_store(call.runtime, self._store, self._store.cache, stored_key, text, ttl)
        except Exception as error:  # a value that is too large or cannot be copied, or a store that is down
            logger.warning("The result of %s was not cached: %s", call.name, type(error).__name__)


def _what_the_tool_sees(call: CallState) -> Canonical:
    """The cache key's content: everything that the tool can see of a call."""
    tenant, user, run_id = call.caller
    state = sorted(context_entries(call.ctx).items()) if tenant is None or call.reads_context else None
    seen = [dict(call.arguments), tenant, user, dict(call.injected), state, call.reads_context and run_id]
    return Canonical(seen, by_identity=True)


def _unseen(spec: ToolSpec) -> str:
    """The tool's fixed values and defaults, which may differ between processes."""
    return Canonical([dict(spec.fixed), [each.default for each in spec.interface.parameters]]).text


def _code_name(spec: ToolSpec) -> list[str] | None:
    """The qualified names of the tool's function and its `result=`. None if one is a lambda or stateful."""
    if spec.result is not None and carries_state(spec.result):
        return None
    functions: list[Any] = [spec.interface.target, *filter(None, [spec.result])]
    names = [
        f"{getattr(fn, '__module__', '')}.{getattr(fn, '__qualname__', type(fn).__name__)}"
        for fn in functions
    ]
    return None if any(name.endswith("<lambda>") for name in names) else names


def _expiry(_key: str, entry: _Entry, now: float) -> float:
    return now + entry.ttl


def _weight(entry: _Entry) -> int:
    return ENTRY_BYTES + 2 * len(entry.result.text) + sum(len(item.data) for item in entry.result.media)
