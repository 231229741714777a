"""The warm worker processes behind `isolation="process"`."""

import atexit
import os
import pickle
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import inf
from typing import Any
from weakref import WeakSet

from toolrail._data.context import ProgressListener
from toolrail._data.errors import ToolrailError
from toolrail._data.lost_answers import set_lost_answer
from toolrail._runtime.forks import after_fork
from toolrail._runtime.heartbeat import Heartbeat
from toolrail._runtime.pickling import dump_call
from toolrail._runtime.worker_main import describe
from toolrail._runtime.worker_process import WorkerProcess

STARTUP_SECONDS = 120
"""How long a worker may take to start, and then to import a tool's modules."""
_LONGEST_POLL = 86_400
_CORES = os.cpu_count() or 1


class CallNotSent(ToolrailError):
    """The call did not run: it could not be brought into a worker."""


class ResultNotReturned(ToolrailError):
    """The call ran to its end, but its value or exception could not be brought back."""


class WorkerTimeout(ToolrailError):
    """The call was killed at its deadline, with its children."""


class WorkerLost(ToolrailError):
    """The worker died, or was killed, during the call."""


class Worker:
    """The lease of a process for one call. `run`, `release` and `kill` each end it."""

    def __init__(self, pool: "WorkerPool", process: WorkerProcess) -> None:
        self._pool = pool
        self._process: WorkerProcess | None = process
        self._lock = threading.Lock()
        self._running = False
        self._killed = False

    def run(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        timeout: float | None = None,
        on_progress: ProgressListener | None = None,
    ) -> Any:
        """Return `fn`'s value or raise its exception. The timeout starts when `fn` does."""
        with self._lock:
            process, self._running = self._process, True
        if process is None:
            raise CallNotSent("The call did not run: its worker was killed or released.")
        reusable = False
        try:
            try:
                call, origins = dump_call((fn, args, kwargs))
                request = (process.environment(), call, origins)
            except Exception as error:
                reusable = True
                raise _not_sent(describe(error)) from error
            _start(process, request)
            reply = self._await_reply(process, timeout, on_progress)
            reusable = True
        finally:
            self._end(reusable)
        return _unpack(*reply)

    def kill(self) -> None:
        """End the call from any thread. Does nothing once it is over."""
        with self._lock:
            self._killed, running = True, self._running
            if self._process is not None:
                self._process.kill()
        if not running:
            self._end(reusable=False)

    def release(self) -> None:
        """Return an unused worker to the pool."""
        if not self._running:
            self._end(reusable=True)

    def _await_reply(
        self, process: WorkerProcess, timeout: float | None, on_progress: ProgressListener | None
    ) -> Sequence[Any]:
        deadline = inf if timeout is None else time.monotonic() + timeout
        while True:
            try:
                message = _receive(process, deadline)
            except (EOFError, OSError):
                status = self._end(reusable=False)
                raise WorkerLost(f"The worker process ended during the call, with status {status}.") from None
            if message is not None and message[0] != "progress":
                return message
            if message is None or time.monotonic() > deadline:
                raise WorkerTimeout(f"The call was killed after {timeout:g} seconds.")
            if on_progress is not None:
                on_progress(*message[1:])

    def _end(self, reusable: bool) -> int | None:
        with self._lock:
            process, self._process = self._process, None
        if process is None:
            return None
        if reusable and not self._killed:
            self._pool.give_back(process)
            return None
        return process.stop()


def _start(process: WorkerProcess, request: object) -> None:
    try:
        process.pipe.send(request)
        message = _receive(process, time.monotonic() + STARTUP_SECONDS)
    except (EOFError, OSError):
        raise _not_sent("The worker ended while loading it.") from None
    if message is None:  # It may be starting at this very moment.
        raise WorkerLost(f"The worker was killed after {STARTUP_SECONDS} seconds of loading the call.")
    if message[0] != "started":
        raise _not_sent(message[1])


def _not_sent(reason: str) -> CallNotSent:
    return CallNotSent(
        "The call did not run: its function and arguments, with all that they refer to, must be copied "
        f"to a worker process, and that failed. {reason}"
    )


def _receive(process: WorkerProcess, deadline: float) -> Sequence[Any] | None:
    """Return the worker's next message, or None at the deadline. Polling lets other greenlets run."""
    while not process.pipe.poll(min(deadline - time.monotonic(), _LONGEST_POLL)):
        if time.monotonic() >= deadline:
            return None
    message: Sequence[Any] = process.pipe.recv()
    return message


def _unpack(kind: str, data: Any, trace: str, lost_answer: bool = False, cause: bytes = b"") -> Any:
    outcome: Any
    if kind == "not returned":
        outcome = _not_returned(data, trace)
    else:
        try:
            outcome = pickle.loads(data)
            if kind == "value":
                return outcome
        except Exception as error:
            outcome = _not_returned(describe(error), trace)
    if isinstance(outcome, KeyboardInterrupt):  # Raised here, it would stop the caller's whole process.
        raise WorkerLost("The worker process was interrupted during the call.")
    with suppress(Exception):
        outcome.__cause__ = pickle.loads(cause)
    set_lost_answer(outcome, lost_answer)
    if trace:
        with suppress(AttributeError):  # An exception may be frozen.
            outcome.add_note(f"In the worker process:\n{trace.rstrip()}")
    raise outcome


def _not_returned(reason: str, trace: str) -> ResultNotReturned:
    what = "exception" if trace else "result"
    return ResultNotReturned(f"The call ran, but its {what} could not be copied from the worker. {reason}")


class WorkerPool:
    """Keeps at most `most_idle` workers between calls, each for `idle_seconds`. Busy ones have no cap."""

    def __init__(
        self,
        launch: Callable[[], WorkerProcess] = WorkerProcess,
        most_idle: int = max(8, _CORES),
        idle_seconds: float = 300,
    ) -> None:
        self._launch = launch
        self._most_idle = most_idle
        self._idle_seconds = idle_seconds
        self._heartbeat = Heartbeat(idle_seconds / 4)
        self._alive: WeakSet[WorkerProcess] = WeakSet()
        self._reset()
        after_fork(self._reset)
        atexit.register(self._kill_all)

    def _reset(self) -> None:
        for process in self._alive:
            process.disown()
        self._alive.clear()
        self._idle: list[WorkerProcess] = []
        self._starting = 0
        self._changed = threading.Condition()

    def lease(self) -> Worker:
        """Return an idle worker, or else start one and wait until it is ready."""
        with self._changed:
            # Starting only a few at a time lets a burst of short calls share the first that are ready.
            while self._idle or self._starting >= _CORES:
                if not self._idle:
                    self._changed.wait()
                elif (process := self._idle.pop()).pipe.poll():  # Only a dead worker's pipe is readable.
                    process.stop()
                else:
                    return Worker(self, process)
            self._starting += 1
        try:
            return Worker(self, self._start())
        finally:
            with self._changed:
                self._starting -= 1
                self._changed.notify_all()

    def _start(self) -> WorkerProcess:
        try:
            with self._changed:
                process = self._launch()
                self._alive.add(process)
        except OSError as error:
            raise CallNotSent(f"The call did not run: no worker process could start. {error}") from error
        ready = None
        try:
            with suppress(EOFError, OSError):
                ready = _receive(process, time.monotonic() + STARTUP_SECONDS)
        finally:
            status = None if ready else process.stop()
        if not ready:
            raise CallNotSent(f"The call did not run: its worker ended at start-up, with status {status}.")
        return process

    def give_back(self, process: WorkerProcess) -> None:
        with self._changed:
            if len(self._idle) < self._most_idle:
                process.idle_since = time.monotonic()
                self._idle.append(process)
                self._heartbeat.add(self._retire)
                self._changed.notify()
                return
        process.stop()

    def _retire(self) -> None:
        with self._changed:
            while self._idle and time.monotonic() - self._idle[0].idle_since > self._idle_seconds:
                self._idle.pop(0).stop()
            if not self._idle:
                self._heartbeat.discard(self._retire)

    def _kill_all(self) -> None:
        with self._changed:
            for process in self._alive:
                process.kill()
            while self._idle:
                self._idle.pop().stop()


workers = WorkerPool()
