"""The main loop of a worker process.

The parent sends a call. The worker answers "not sent", or else "started", any number of "progress",
and then one of "value", "error" and "not returned".
"""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing import connection
from typing import Any, NamedTuple

from toolrail._data.context import hearing_progress
from toolrail._data.lost_answers import is_lost_answer
from toolrail._runtime.django import close_connections
from toolrail._runtime.forks import after_fork
from toolrail._runtime.pickling import Classes, OriginFinder, dump_outcome, load_call

if sys.platform == "win32":
    Pipe = connection.PipeConnection
else:
    Pipe = connection.Connection


class Environment(NamedTuple):
    """The settings that a worker copies from its parent before each call."""

    path: list[str]
    cwd: str | None
    """None when it has been deleted, as an old release's folder is."""
    environ: dict[str, str] | None
    """None when it is the same as last time."""

    def adopt(self) -> None:
        if self.environ is not None:
            os.environ.clear()
            os.environ.update(self.environ)
        sys.path[:] = self.path
        if self.cwd is not None:
            os.chdir(self.cwd)


def describe(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def serve(pipe_handle: int, lifeline_handle: int) -> None:
    pipe, lifeline = Pipe(pipe_handle), Pipe(lifeline_handle, writable=False)
    _die_with_parent(lifeline)
    if sys.platform != "win32":
        # A tool's child that held the pipe would hide this process's death from the parent.
        os.set_inheritable(pipe_handle, False)
        after_fork(pipe.close)
    finder = OriginFinder()
    sys.meta_path.append(finder)
    pipe.send(("ready",))
    with suppress(EOFError, OSError):
        while True:
            _answer(pipe, finder)


def _die_with_parent(lifeline: Any) -> None:
    """End this process and its children when the lifeline closes, as that pipe does when the parent ends."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=watch, name="toolrail-lifeline", daemon=True).start()
    if sys.platform == "linux":
        import fcntl

        # That thread cannot run while C code holds the GIL, so the kernel is asked to send the signal too.
        with suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _answer(pipe: Any, finder: OriginFinder) -> None:
    environment, call, origins = pipe.recv()
    try:
        if environment is not None:
            environment.adopt()
        finder.origins.update(origins)
        (fn, args, kwargs), classes = load_call(call)
    except BaseException as error:
        pipe.send(("not sent", describe(error)))
        return
    pipe.send(("started",))
    relay = _ProgressRelay(pipe)
    close_connections()
    try:
        with hearing_progress(relay.send):
            reply = _reply("value", fn(*args, **kwargs), "", classes)
    except BaseException as error:
        lost_answer = is_lost_answer(error)  # Before pickling, which clears part of a psycopg error.
        reply = (*_reply("error", error, traceback.format_exc(), classes), lost_answer)
        with suppress(Exception):  # Pickled separately, so that a bad cause does not lose the error.
            reply += (dump_outcome(error.__cause__, classes),)
    close_connections()
    relay.close()
    pipe.send(reply)


def _reply(kind: str, outcome: object, trace: str, classes: Classes) -> tuple[Any, ...]:
    try:
        return kind, dump_outcome(outcome, classes), trace
    except Exception as error:
        return "not returned", describe(error), trace


class _ProgressRelay:
    """Sends one call's progress from any of its threads, and drops reports after the call has ended."""

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()

    def send(self, done: float, total: float | None, message: str | None) -> None:
        with self._lock:
            if self._pipe is not None:
                self._pipe.send(("progress", done, total, message))

    def close(self) -> None:
        with self._lock:
            self._pipe = None
