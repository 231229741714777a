"""Keeps everything but protocol messages off the process's standard input and output."""

import io
import os
import sys
from functools import cache
from typing import BinaryIO


@cache
def claim_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Give private copies of stdin and stdout. For all other code, stdin is empty and stdout is stderr.

    The descriptors themselves move, so this holds for C code and child processes too. They never move
    back: a thread or an exit handler may print after the server has stopped.
    """
    source, sink = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # this also sends what is still buffered to stderr
    return open(source, "rb", closefd=False), open(sink, "wb", closefd=False)
