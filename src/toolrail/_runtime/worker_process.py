"""Starts and ends one worker process, with its children."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

# Not `multiprocessing`'s spawn, which would run the user's script again.
_BOOTSTRAP = (
    "import sys; handles = map(int, sys.argv[1:3]); sys.path[:] = sys.argv[3:]; del sys.argv[1:]; "
    "from toolrail._runtime.worker_main import serve; serve(*handles)"
)
_STDERR = 2


class WorkerProcess:
    """It dies when its lifeline closes, so it outlives neither this object nor this process."""

    def __init__(self) -> None:
        self.pipe, their_pipe = Pipe()
        their_lifeline, self._lifeline = Pipe(duplex=False)
        self.environ: dict[str, str] = {}
        self.idle_since = 0.0
        with their_pipe, their_lifeline:
            handles = [their_pipe.fileno(), their_lifeline.fileno()]
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOTSTRAP, *map(str, [*handles, *sys.path])],
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,  # The parent's own stdout may carry a protocol, as in an MCP server.
                **_own_group_with(handles),
            )

    def kill(self) -> None:
        """Safe from any thread. Whoever is using the pipe then finds it closed, and calls `stop`."""
        if self._process.returncode is not None:  # Its id may be another process's by now.
            return
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)

    def stop(self) -> int:
        """Kill it if it lives, free what it holds, and give its exit status."""
        self.kill()
        self._close()
        return self._process.wait()

    def disown(self) -> None:
        """In a forked child, let go of the parent's worker without harming it."""
        self._process.returncode = 0
        self._close()

    def _close(self) -> None:
        self.pipe.close()
        self._lifeline.close()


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
