"""A person at a real pseudo-terminal."""

import os
import subprocess
from contextlib import suppress

import pytest

needs_terminal = pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")


def at_terminal(toolrail, *arguments, typing=(), piped=None, code=0):
    """What the terminal shows. `typing` holds pairs of a prompt to wait for and the keys to press."""
    import fcntl
    import signal
    import termios

    def take_terminal():
        fcntl.ioctl(2, termios.TIOCSCTTY)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background has it ignored

    ours, theirs = os.openpty()
    stdin = theirs if piped is None else subprocess.PIPE
    options = {"stdout": theirs, "stderr": theirs, "start_new_session": True, "preexec_fn": take_terminal}
    process = toolrail.start(*arguments, stdin=stdin, **options)
    os.close(theirs)
    if piped is not None:
        with process.stdin:
            process.stdin.write(piped.encode())
    shown, seen, steps = b"", 0, list(typing)
    with process, open(ours, "r+b", buffering=0) as screen:
        with suppress(OSError):  # Linux's way to say that the other end has closed
            while chunk := screen.read(4096):
                shown += chunk
                if steps and steps[0][0].encode() in shown[seen:]:
                    screen.write(steps.pop(0)[1].encode())
                    seen = len(shown)
        process.wait()
    assert (process.returncode, steps) == (code, []), shown
    assert b"Traceback" not in shown
    return shown.decode()
