"""The off switches of all tools. They are one store entry, which each process caches for half a second."""

import json
from contextlib import suppress

from toolrail._core.ledger.ledger import Ledger
from toolrail._core.ledger.record import Record
from toolrail._core.state import CallState, Handler
from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallDenied, StoreError
from toolrail._runtime import clock

FRESH_SECONDS = 0.5

_KEY = "ledger:disabled"

Switch = tuple[str | None, str]
"""A tenant, or None for all tenants, and a tool's name."""


class Switches:
    def __init__(self, ledger: Ledger, has_store: bool) -> None:
        self._has_store = has_store
        """With no store, only `set` changes a switch, so there is nothing to read."""
        self._ledger = ledger
        self._off: frozenset[Switch] = frozenset()
        self._read_at = float("-inf")

    @property
    def is_stale(self) -> bool:
        return self._has_store and not 0 <= clock.monotonic() - self._read_at < FRESH_SECONDS

    def is_off(self, call: CallState) -> bool:
        off = self._off
        return bool(off) and ((None, call.name) in off or (call.caller.tenant, call.name) in off)

    async def is_off_now(self, call: CallState) -> bool:
        if self.is_stale:
            await self._ledger.offload(call.runtime, self.refresh)
        return self.is_off(call)

    def unless_off(self, proceed: Handler) -> Handler:
        async def step(call: CallState) -> ToolResult:
            if await self.is_off_now(call):
                raise switched_off(call)
            return await proceed(call)

        return step

    def refresh(self) -> None:
        """Reread the switches. Blocks. While the store is down, the last reading stands."""
        if self.is_stale:
            with suppress(StoreError):
                self.read()
            self._read_at = clock.monotonic()

    def read(self) -> frozenset[Switch]:
        """Blocks."""
        self._off = _parsed(self._ledger.store.get(_KEY))
        return self._off

    def set(self, draft: Record, off: bool, by: str | None) -> None:
        """Disable or enable the tool in `draft` for its tenant, and record who did. Blocks."""
        store, switch = self._ledger.store, (draft.tenant, draft.tool)
        self._ledger.watched.add(draft.tool)
        while True:
            before = _parsed(text := store.get(_KEY))
            after = before | {switch} if off else before - {switch}
            if store.swap(_KEY, text, json.dumps(list(after))):
                break
        self._off = after
        action = "disabled" if off else "enabled"
        self._ledger.add(draft.moved(action, "done", by, status=action))


def switched_off(call: CallState) -> CallDenied:
    return CallDenied(f"{call.name} was not run: it has been switched off.")


def _parsed(text: str | None) -> frozenset[Switch]:
    return frozenset((tenant, tool) for tenant, tool in json.loads(text or "[]"))
