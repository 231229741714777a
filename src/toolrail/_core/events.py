"""Reports each call to `on_event`. Events hold no arguments, results or hidden values."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from toolrail._core.failures import logger
from toolrail._core.state import CallState, Handler
from toolrail._data.calls import ToolResult
from toolrail._data.context import hearing_progress
from toolrail._data.notification import Event

if TYPE_CHECKING:
    from toolrail._core.ledger.record import Record


class Events:
    """Sends events to the application's hook. A hook that fails is logged, and never fails the call."""

    def __init__(
        self, hook: Callable[[Event], object] | None, on_approval: Callable[[], object] | None
    ) -> None:
        self._hook = hook
        self._on_approval = on_approval

    def approval(self, record: "Record") -> None:
        status = record.approval_status
        if self._on_approval is not None:
            self._on_approval()
        logger.info("Approval %s of %s is %s", record.id, record.tool, status)
        about = (record.tool, record.call_id, record.run_id, record.user)
        self._emit(Event("approval", *about, status=status, approval_id=record.id))

    def reporting(self, execute: Handler) -> Handler:
        async def step(call: CallState) -> ToolResult:
            request, began = call.request, time.perf_counter()
            event = partial(
                Event, tool=request.name, call_id=request.id, run_id=call.run_id, user=call.ctx.user
            )

            def on_progress(done: float, total: float | None, message: str | None) -> None:
                self._emit(event("progress", done=done, total=total, message=message))

            self._emit(event("start"))
            end = partial(event, "end", status="cancelled")
            try:
                with hearing_progress(on_progress):
                    result = await execute(call)
                end = partial(
                    end, status=result.status, error_type=error_type(result), approval_id=result.approval_id
                )
                return result
            finally:
                self._emit(end(seconds=time.perf_counter() - began))

        return step

    def _emit(self, event: Event) -> None:
        if self._hook is not None:
            try:
                self._hook(event)
            except Exception:
                logger.exception("The event hook failed on %r", event.type)


def error_type(result: ToolResult) -> str | None:
    return None if result.error is None else type(result.error).__name__
