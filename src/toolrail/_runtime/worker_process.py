"""Starts and ends one worker process, with its children."""

import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe, current_process
from typing import Any

from toolrail._runtime.worker_main import Environment, serve

# Not `multiprocessing`'s spawn, which would run the user's script again.
_BOOTSTRAP = (
    "import sys; handles = map(int, sys.argv[1:3]); sys.path[:] = sys.argv[3:]; del sys.argv[1:]; "
    "from toolrail._runtime.worker_main import serve; serve(*handles)"
)
_STDERR = 2


class WorkerProcess:
    """The process ends when its lifeline pipe closes, so it outlives neither this object nor its parent."""

    def __init__(self) -> None:
        self.pipe, their_pipe = Pipe()
        if sys.platform != "win32":  # gevent's sockets only pretend to block.
            os.set_blocking(self.pipe.fileno(), True)
            os.set_blocking(their_pipe.fileno(), True)
        their_lifeline, self._lifeline = Pipe(duplex=False)
        self._environ: object = None
        self.idle_since = 0.0
        with their_pipe, their_lifeline:
            self._process = self._launch([their_pipe.fileno(), their_lifeline.fileno()])

    def _launch(self, handles: list[int]) -> "subprocess.Popen[bytes] | _Fork":
        return subprocess.Popen(
            [sys.executable, "-u", "-c", _BOOTSTRAP, *map(str, [*handles, *sys.path])],
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,  # The parent's own stdout may carry a protocol, as in an MCP server.
            **_own_group_with(handles),
        )

    def environment(self) -> Environment | None:
        """The settings to send with the next call."""
        # `os.environ.copy()` decodes every entry, which would take a fifth of a short call's time.
        encoded = getattr(os.environ, "_data", os.environ)
        cwd, known, self._environ = None, self._environ, dict(encoded)
        with suppress(FileNotFoundError):
            cwd = os.getcwd()
        return Environment(sys.path, cwd, None if self._environ == known else os.environ.copy())

    def kill(self) -> None:
        """Safe from any thread. Whoever is using the pipe then finds it closed, and calls `stop`."""
        if self._process.returncode is not None:  # Its id may be another process's by now.
            return
        with suppress(OSError):
            if sys.platform == "win32":
                os.kill(self._process.pid, signal.SIGTERM)  # There, this cannot be caught.
            else:
                os.killpg(self._process.pid, signal.SIGKILL)

    def stop(self) -> int:
        """Kill the process, close its pipes, and return its exit status."""
        self.kill()
        self._close()
        return self._process.wait()

    def disown(self) -> None:
        """In a forked child, close this copy of the pipes and leave the parent's worker running."""
        self._process.returncode = 0
        self._close()

    def _close(self) -> None:
        self.pipe.close()
        self._lifeline.close()


class ForkedWorkerProcess(WorkerProcess):
    """A copy of this process, with all that it has loaded. `prepare` runs in the copy. Not for Windows."""

    def __init__(self, prepare: Callable[[], object]) -> None:
        self._prepare = prepare
        super().__init__()

    def environment(self) -> None:
        """A forked child inherits its settings, and keeps any changes that `prepare` made."""

    def _launch(self, handles: list[int]) -> "_Fork":
        if pid := os.fork():
            return _Fork(pid)
        try:
            os.setsid()
            self._close()
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
                signal.signal(number, signal.SIG_DFL)
            current_process().daemon = False  # Or `multiprocessing` would refuse a tool its children.
            self._prepare()
            serve(*handles)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)  # It must never return into the code that forked it.


class _Fork:
    """The part of `Popen` that a forked child needs."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self.returncode


def _own_group_with(handles: list[int]) -> dict[str, Any]:
    if sys.platform == "win32":
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        return {
            "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
            "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP,
        }
    else:
        return {"pass_fds": handles, "start_new_session": True}
