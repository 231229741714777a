"""A forked child has none of its parent's threads, so whatever tracks them must start afresh."""

import os
import threading
import weakref
from collections.abc import Callable


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in every child. It is never freed, so short-lived objects use `ForkAware`."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


class ForkAware:
    """Call `watch_forks()` at the end of `__init__`, and override the hooks that it needs."""

    def watch_forks(self) -> None:
        with _lock:
            _watching.add(self)

    def before_fork(self) -> None:
        """Runs in the thread that forks."""

    def after_fork(self, in_child: bool) -> None:
        """Runs in both processes."""


_lock = threading.Lock()
_watching: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_prepared: list[ForkAware] = []


def _before() -> None:
    _lock.acquire()
    for watcher in list(_watching):
        _prepared.append(watcher)
        watcher.before_fork()


def _after(in_child: bool) -> None:
    while _prepared:
        _prepared.pop().after_fork(in_child)
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True)
    )
