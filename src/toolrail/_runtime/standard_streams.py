"""Takes the process's standard input and output away from the user's code.

The descriptors themselves move, so this holds for C code and child processes too. They never move back:
a thread or an exit handler may print after a command has ended.
"""

import os
import sys
from functools import cache
from typing import BinaryIO


@cache
def reserve_stdout() -> BinaryIO:
    """Return the real standard output, and send everyone else's to standard error."""
    reserved = os.dup(1)
    os.dup2(2, 1)
    sys.stdout.flush()  # only now, so that what it still holds goes to standard error too
    sys.stdout = sys.stderr
    return open(reserved, "wb", closefd=False)


def discard_stdout() -> None:
    """Redirect the real standard output to the null device, since its reader has gone."""
    real = reserve_stdout().fileno() if reserve_stdout.cache_info().currsize else 1
    os.dup2(os.open(os.devnull, os.O_WRONLY), real)


@cache
def reserve_stdin() -> BinaryIO:
    """Return the real standard input, and leave everyone else an empty one."""
    reserved = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return open(reserved, "rb", closefd=False)
