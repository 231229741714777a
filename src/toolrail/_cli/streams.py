"""Standard input and output, kept apart from whatever the user's code prints."""

import os
import sys
from typing import BinaryIO


def reserve_stdout() -> BinaryIO:
    """Give the real standard output, and send everyone else's to standard error from now on.

    It is done to the descriptor, so it holds for C code and child processes. It is never undone,
    since a thread or an exit handler may still print after the command has ended.
    """
    sys.stdout.flush()
    reserved = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return reserved
