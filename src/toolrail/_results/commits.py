"""Keeps the column values of the rows that a tool commits, which SQLAlchemy expires at the commit.

Rendering runs no query, and the session is often closed by then. So while a tool runs, events copy the values
at each commit. A session knows only the changes that it flushes itself, so the copies count only if nothing
else in the call has changed their table since the session began.
"""

import re
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

_KEY = "toolrail.committed"
_CHANGES_NO_ROW = re.compile(
    r"\s*(SELECT|SET|SHOW|PRAGMA|BEGIN|SAVEPOINT|RELEASE|INSERT\s+INTO(?!.*\bON\s+(CONFLICT|DUPLICATE)\b))\b",
    re.IGNORECASE | re.DOTALL,
)

_running: ContextVar["_Commits | None"] = ContextVar("toolrail_commits", default=None)


class CommitWatch:
    """A context manager for the time that a tool runs. `sqlalchemy.orm` must be loaded."""

    __slots__ = ("_commits", "_outer")

    def __enter__(self) -> None:
        _listen()
        self._outer = _running.get()
        self._commits = self._outer or _Commits()
        _running.set(self._commits)

    def __exit__(self, *_: object) -> None:
        _running.set(self._outer)  # `reset` would raise if the collector closed an abandoned call.
        if self._outer is None:
            self._commits.leave_on_rows()


def committed_values(state: Any) -> Mapping[str, Any]:
    if (commits := _running.get()) is None:
        return state.info.get(_KEY, {})  # type: ignore[no-any-return]
    state.info.pop(_KEY, None)  # They are from an earlier call, and the row may have changed since.
    return commits.values_of(state)


@dataclass(eq=False, slots=True)
class _SessionUse:
    began: int
    """The number of writes in the call before the session's first transaction."""


class _Commits:
    """What one call has committed and written. A table is its name, or None if a statement names none."""

    def __init__(self) -> None:
        self._sessions: WeakKeyDictionary[Any, _SessionUse] = WeakKeyDictionary()
        self._kept: WeakKeyDictionary[Any, tuple[_SessionUse, dict[str, Any]]] = WeakKeyDictionary()
        self._write_count = 0
        self._last_writes: dict[str | None, dict[_SessionUse | None, int]] = {}
        """By table, the last two writers: a session for its flush, and None for any other statement."""
        self._new_writes: dict[str | None, int] = {}
        """The writes that may yet turn out to be part of a flush."""

    def values_of(self, state: Any) -> dict[str, Any]:
        if (kept := self._kept.get(state)) is None:
            return {}
        use, values = kept
        for table in None, *(each.fullname for each in state.mapper.tables):
            writes = [*self._last_writes.get(table, {}).items(), (None, self._new_writes.get(table, 0))]
            if any(writer is not use and number > use.began for writer, number in writes):
                return {}
        return values

    def leave_on_rows(self) -> None:
        """A result may be rendered after the call, or in another process. `info` is pickled with a row."""
        for state in filter(None, (reference() for reference in self._kept.keyrefs())):
            state.info[_KEY] = self.values_of(state)

    def after_begin(self, session: Any, *_: object) -> None:
        self._sessions.setdefault(session, _SessionUse(self._write_count))

    def after_cursor_execute(
        self, _connection: Any, _cursor: Any, sql: str, _: Any, context: Any, _many: bool
    ) -> None:
        statement = getattr(context, "invoked_statement", None)
        if not (getattr(statement, "is_select", False) or _CHANGES_NO_ROW.match(sql)):
            self._write_count += 1
            self._new_writes[getattr(getattr(statement, "table", None), "fullname", None)] = self._write_count

    def before_flush(self, *_: object) -> None:
        self._assign_writes(None)

    def after_flush(self, session: Any, _context: object) -> None:
        self._assign_writes(self._use_of(session))
        for row in session.dirty:
            self._kept.pop(sys.modules["sqlalchemy"].inspect(row), None)

    def after_commit(self, session: Any) -> None:
        if not session.expire_on_commit or session.in_nested_transaction():
            return
        use = self._use_of(session)
        for state in session.identity_map.all_states():
            loaded = state.dict
            if columns := {name: loaded[name] for name in state.mapper.column_attrs.keys() & loaded.keys()}:
                earlier_use, earlier = self._kept.get(state, (None, {}))
                self._kept[state] = use, (earlier | columns if earlier_use is use else columns)

    def _use_of(self, session: Any) -> _SessionUse:
        return self._sessions.setdefault(session, _SessionUse(began=0))  # It began before the call.

    def _assign_writes(self, writer: _SessionUse | None) -> None:
        writes, self._new_writes = self._new_writes, {}
        for table, number in writes.items():
            others = [each for each in self._last_writes.get(table, {}).items() if each[0] is not writer]
            self._last_writes[table] = dict([*others[-1:], (writer, number)])


@cache
def _listen() -> None:
    sqlalchemy = sys.modules["sqlalchemy"]
    for method in _Commits.after_begin, _Commits.before_flush, _Commits.after_flush, _Commits.after_commit:
        sqlalchemy.event.listen(sqlalchemy.orm.Session, method.__name__, _within_call(method))
    on_statement = _within_call(_Commits.after_cursor_execute)
    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "after_cursor_execute", on_statement)


def _within_call(method: Callable[..., None]) -> Callable[..., None]:
    def listener(*args: Any) -> None:
        if commits := _running.get():
            method(commits, *args)

    return listener
