"""A process-wide counter that tells caches when any tool has changed."""

import threading

_lock = threading.Lock()
_revision = 0


def current_revision() -> int:
    """Moves whenever a registry gains a tool or a tool is described anew."""
    return _revision


def next_revision() -> int:
    """Announce a change. Call it after the change is in place."""
    global _revision
    with _lock:
        _revision += 1
        return _revision
