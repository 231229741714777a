"""Runs a script in a pydantic-monty session in a worker process."""

import atexit
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from toolrail._runtime.forks import after_fork
from toolrail._runtime.threads import start_job
from toolrail.extend import Job, needs_extra
from toolrail.sandbox._limits import SandboxLimits
from toolrail.sandbox._steps import (
    Answer,
    Blocked,
    Calling,
    Failed,
    Finished,
    Printed,
    Script,
    Sleeping,
    Step,
    raising,
)
from toolrail.sandbox._values import Untransferable, are_small, as_data

with needs_extra("sandbox"):
    import pydantic_monty as monty

VERSION = monty.__version__
MAX_WORKERS = 64
_MAX_SUSPENSIONS = 1 << 31  # off, since Monty's count includes more than calls and restarts after a pause
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)


class _Pool:
    """The workers of this process, started on first use."""

    def __init__(self) -> None:
        self._monty: monty.Monty | None = None
        self._starting = threading.Lock()
        self.sessions: set[MontyInterpreter] = set()
        self.inherited = False
        """True in a fork of a process that has used Monty. The fork lacks Monty's threads."""

    def checkout(self, limits: SandboxLimits) -> monty.MontySession:
        with self._starting:
            if self._monty is None:
                self._monty = monty.Monty(max_processes=MAX_WORKERS).__enter__()
        return self._monty.checkout(
            limits={
                "max_feed_duration_secs": limits.compute,
                "max_memory": limits.memory,
                "max_suspensions": _MAX_SUSPENSIONS,
            },
            os_policy={"sleep": "call_host"},
        ).__enter__()

    def disown(self) -> None:
        if self._monty is not None or self._starting.locked():
            import ctypes

            self.inherited = True
            # Freeing these objects, as the fork's exit would, kills the parent's workers.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._monty, self.sessions)))
            self._monty, self.sessions = None, set()

    def close(self) -> None:
        for session in list(self.sessions):
            session.kill()
            session.release()
        if self._monty is not None:
            self._monty.__exit__(None, None, None)
            self._monty = None


pool = _Pool()
after_fork(pool.disown)
atexit.register(pool.close)


class MontyInterpreter:
    def __init__(self, limits: SandboxLimits, printed: Printed) -> None:
        self._limits = limits
        self._print = printed.write
        self._session: monty.MontySession | None = None
        self._snapshot: Any = None
        self._busy = threading.RLock()
        self._killing = threading.Lock()
        self._pid: int | None = None
        self._aborted = False

    def start(self, script: Script) -> Step:
        def feed() -> Any:
            session = self._checkout()
            if script.prelude:
                session.feed_run(script.prelude)
            inputs = {name: _function_named(name) for name in script.functions} | script.variables
            return session.feed_start(script.source, inputs=inputs, print_callback=self._print)

        return self._advance(feed)

    def restore(self, snapshot: bytes) -> Step:
        return self._advance(lambda: self._checkout().load_snapshot(snapshot, print_callback=self._print))

    def resume(self, answer: Answer) -> Step:
        return self._advance(self._snapshot.resume, answer)

    def suspend(self) -> bytes | Failed:
        with self._busy:
            try:
                snapshot: bytes = self._snapshot.dump()
            except monty.MontyError as error:
                return self._failure(error)
            finally:
                self.release()
            return snapshot

    def abort(self) -> None:
        self.kill()
        if self._session is not None:
            start_job(Job(self.release))

    def kill(self) -> None:
        with self._killing:
            self._aborted = True
            if self._pid is not None:
                with suppress(OSError):
                    os.kill(self._pid, _KILL)
                self._pid = None

    def release(self) -> None:
        with self._busy:
            with self._killing:  # from here on the worker may serve another program
                session, self._session, self._pid = self._session, None, None
            if session is not None:
                session.__exit__(None, None, None)
                pool.sessions.discard(self)

    def _checkout(self) -> monty.MontySession:
        session = pool.checkout(self._limits)
        with self._killing:
            self._session, self._pid = session, session.worker_pid
            pool.sessions.add(self)
            if self._aborted:
                raise InterruptedError
        return session

    def _advance(self, move: Callable[..., Any], *args: Any) -> Step:
        with self._busy:
            try:
                step = self._next_step(move(*args))
            except monty.MontyError as error:
                step = self._failure(error)
            except BaseException:
                self.release()
                raise
            if type(step) is Finished or type(step) is Failed:
                self.release()
            return step

    def _next_step(self, snapshot: Any) -> Step:
        """Run until the program needs the host. Any operating system call is refused."""
        while True:
            self._snapshot, kind = snapshot, type(snapshot)
            if kind is monty.FunctionSnapshot and not snapshot.is_os_function:
                args, kwargs, size = snapshot.args, snapshot.kwargs, 0
                try:
                    if not are_small((*args, *kwargs.values())):
                        (args, kwargs), size = as_data((args, kwargs), _data_of)
                except Untransferable as problem:
                    snapshot = snapshot.resume(raising("ValueError", f"An argument {problem}."))
                    continue
                return Calling(
                    snapshot.call_id, snapshot.function_name, args, kwargs, size, snapshot.allow_eager_await
                )
            if kind is monty.FutureSnapshot:
                return Blocked(sorted(snapshot.pending_call_ids))
            if kind is monty.MontyComplete:
                return _finished(snapshot.output)
            if kind is monty.NameLookupSnapshot:
                snapshot = snapshot.resume()
            elif (name := snapshot.function_name) in ("time.sleep", "asyncio.sleep"):
                return Sleeping(snapshot.call_id, snapshot.args[0], name == "asyncio.sleep")
            else:
                snapshot = snapshot.resume_not_handled()

    def _failure(self, error: monty.MontyError) -> Failed:
        out_of_time = Failed(
            f"The program was stopped after {self._limits.compute:g} s of computing.", out_of_time=True
        )
        if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
            if isinstance(error, monty.MontyCrashedError) and error.timed_out:
                return out_of_time
            return Failed("The program was stopped, because its interpreter failed.")
        message = error.display("type-msg")
        if message.startswith(("TimeoutError: feed time limit", "MemoryError")):
            self.kill()  # it was stopped in mid-operation, so its worker is not used again
            megabytes = self._limits.memory / (1 << 20)
            out_of_memory = Failed(f"MemoryError: the program needs more than its {megabytes:g} MB.")
            return out_of_memory if message.startswith("MemoryError") else out_of_time
        frames = error.traceback()
        prelude = {frame.filename for frame in frames if (frame.function_name or "").startswith("_tr_")}
        frames = [frame for frame in frames if frame.filename not in prelude]
        return Failed(message, [frame.line for frame in frames if frame.filename == frames[0].filename])


def _function_named(name: str) -> Callable[[], None]:
    """A placeholder for a tool, which shadows a builtin of that name and can be passed as a value."""

    def function() -> None: ...

    function.__name__ = name
    return function


def _finished(output: Any) -> Finished | Failed:
    try:
        return Finished(as_data(output, _data_of)[0])
    except Untransferable as problem:
        return Failed(f"The program ran to its end, but its value {problem}.")


def _data_of(value: Any) -> Any:
    """Convert an object that the program made to plain data."""
    if isinstance(value, monty.MontyClassProxy):
        return value.attributes
    if isinstance(value, tuple):
        return tuple(value)
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    return str(value) if isinstance(value, PurePath) else repr(value)
