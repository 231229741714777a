"""The calls that are under way."""

import asyncio
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from toolrail.extend import logger
from toolrail.mcp._server.exchange import ClientRequest

CLEAN_UP_SECONDS = 5
ORPHAN_SECONDS = 2.5
"""How often a call whose client has left looks for a later call that it may be holding up."""

Task = asyncio.Task[Any]


class RunningCalls:
    def __init__(self) -> None:
        self._runs: dict[Task, Hashable] = {}
        """Each call's run, in the order of arrival. None if it has no run."""

    @contextmanager
    def holding(self, run: Hashable, connection: ClientRequest | None) -> Iterator[None]:
        """The current task is a call until the block ends."""
        task = asyncio.current_task()
        assert task is not None
        self._runs[task] = run
        if connection is not None and run is not None:
            connection.when_closed(lambda: self._give_way(task, connection, set()))
        try:
            yield
        finally:
            del self._runs[task]

    def _give_way(self, orphan: Task, connection: ClientRequest, seen: set[Task]) -> None:
        """A call whose answer nobody can receive runs on, until it keeps its user's next call waiting."""
        runs = self._runs.copy()
        if orphan not in runs:
            return
        tasks = list(runs)
        later = {task for task in tasks[tasks.index(orphan) + 1 :] if runs[task] == runs[orphan]}
        if later & seen:
            logger.warning("A call whose client has left was cancelled, to let its user's next call run.")
            connection.cancel_call()
        else:
            orphan.get_loop().call_later(ORPHAN_SECONDS, self._give_way, orphan, connection, later)

    async def wind_up(self) -> None:
        """Give cancelled calls time to clean up. The end of the event loop would cut that short."""
        loop = asyncio.get_running_loop()
        if calls := [task for task in list(self._runs) if task.get_loop() is loop]:
            await asyncio.wait(calls, timeout=CLEAN_UP_SECONDS)
