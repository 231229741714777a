"""A `tools/call` request, whichever transport and revision brought it, and the calls that are running."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from mcp import MCPError
from mcp.types import INTERNAL_ERROR, ElicitResult

from toolrail.extend import logger
from toolrail.mcp._server.callers import Caller
from toolrail.mcp._server.notifications import Report

T = TypeVar("T")
Task = asyncio.Task[Any]

DISCONNECTED = "toolrail.disconnected"
"""The ASGI scope key of a future that completes when a handshake client disconnects."""
CLEAN_UP_SECONDS = 5
ORPHAN_SECONDS = 2.5
"""How often a call whose client has disconnected checks whether it is blocking a later call."""


@dataclass(slots=True)
class CallRequest:
    name: str
    arguments: Mapping[str, Any]
    caller: Caller
    protocol_version: str
    meta: Mapping[str, Any]
    report: Report | None = None
    """Sends progress, if the client asked for it."""
    shows_forms: bool = False
    """Whether the client can put a question to its user."""
    elicit: Callable[[str, dict[str, Any]], Awaitable[ElicitResult]] | None = None
    """Asks the client in mid-call. Only handshake revisions can."""
    state: str | None = None
    """With `responses`, set when a stateless client repeats a call to answer a question."""
    responses: Mapping[str, Any] | None = None

    @property
    def disconnected(self) -> asyncio.Future[None] | None:
        http = self.caller.request
        return None if http is None else http.scope.get(DISCONNECTED)


def declares_forms(elicitation: Mapping[str, Any] | None) -> bool:
    """Read a client's elicitation capability. If it names no mode, it means forms."""
    return elicitation is not None and (elicitation.get("form") is not None or elicitation.get("url") is None)


def cancelled_error() -> MCPError:
    return MCPError(INTERNAL_ERROR, "The call was cancelled. It may have run.")


class RunningCalls:
    """In handshake revisions a disconnect does not cancel a call. If such an orphan hung, it would hold its
    run's lock forever. So it is cancelled once it keeps a later call of that run waiting."""

    def __init__(self) -> None:
        self._runs: dict[Task, Hashable] = {}
        """Each call's run, in order of arrival."""

    async def track(self, work: Awaitable[T], run: Hashable, disconnected: asyncio.Future[None] | None) -> T:
        task = asyncio.current_task()
        assert task is not None
        self._runs[task] = run
        try:
            if run is None or disconnected is None:
                return await work
            async with asyncio.timeout(None) as scope:
                disconnected.add_done_callback(lambda _: self._check_orphan(task, scope, set()))
                return await work
        except TimeoutError:
            raise cancelled_error() from None
        finally:
            del self._runs[task]

    def _check_orphan(self, orphan: Task, scope: asyncio.Timeout, waited: set[Task]) -> None:
        runs = self._runs.copy()
        if orphan not in runs:
            return
        tasks = list(runs)
        later = {task for task in tasks[tasks.index(orphan) + 1 :] if runs[task] == runs[orphan]}
        if later & waited:
            logger.warning("A call whose client has left was cancelled, to let its user's next call run.")
            scope.reschedule(0)
        else:
            orphan.get_loop().call_later(ORPHAN_SECONDS, self._check_orphan, orphan, scope, later)

    async def wait_for_clean_up(self) -> None:
        """Give cancelled calls time to clean up before the event loop closes."""
        loop = asyncio.get_running_loop()
        if calls := [task for task in list(self._runs) if task.get_loop() is loop]:
            await asyncio.wait(calls, timeout=CLEAN_UP_SECONDS)
