"""A forked child has none of its parent's threads, so whatever tracks them must start afresh."""

import os
from collections.abc import Callable


def after_fork(reset: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
