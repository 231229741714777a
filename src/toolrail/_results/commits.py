"""Keeps the column values of the rows that a tool commits, which SQLAlchemy expires at the commit.

Rendering runs no query, and the session is often closed by then. So while a tool runs, session events copy
the values into each row's `InstanceState.info`, and drop them when a later write may have changed the row.
"""

import sys
import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any

_KEY = "toolrail.committed"

# Weak references to the states of the rows that the running tool has committed. None outside a tool.
_committed: ContextVar[set[Any] | None] = ContextVar("toolrail_committed", default=None)


class CommitWatch:
    """A context manager for the time that a tool runs. `sqlalchemy.orm` must be loaded."""

    __slots__ = ("_outer",)

    def __enter__(self) -> None:
        _listen()
        self._outer = _committed.get()
        _committed.set(set() if self._outer is None else self._outer)

    def __exit__(self, *_: object) -> None:
        _committed.set(self._outer)  # `reset` would raise if the collector closed an abandoned call.


def committed_values(state: Any) -> Mapping[str, Any]:
    states = _committed.get()
    if states is not None and weakref.ref(state) not in states:
        state.info.pop(_KEY, None)  # They are from an earlier call, and the row may have changed since.
    return state.info.get(_KEY, {})  # type: ignore[no-any-return]


@cache
def _listen() -> None:
    listen, session = sys.modules["sqlalchemy.event"].listen, sys.modules["sqlalchemy.orm"].Session
    listen(session, "after_commit", _after_commit)
    listen(session, "after_flush", _after_flush)
    listen(session, "do_orm_execute", _before_statement)


def _after_commit(session: Any) -> None:
    states = _committed.get()
    if states is None or not session.expire_on_commit or session.in_nested_transaction():
        return
    for state in session.identity_map.all_states():
        loaded = state.dict
        if columns := {name: loaded[name] for name in state.mapper.column_attrs.keys() & loaded.keys()}:
            state.info[_KEY] = {**committed_values(state), **columns}
            states.add(weakref.ref(state))


def _after_flush(session: Any, _context: object) -> None:
    if _committed.get():
        for row in session.dirty:
            sys.modules["sqlalchemy"].inspect(row).info.pop(_KEY, None)


def _before_statement(execution: Any) -> None:
    if (states := _committed.get()) and not execution.is_select:
        for state in filter(None, (reference() for reference in states.copy())):
            state.info.pop(_KEY, None)
        states.clear()
