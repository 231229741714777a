"""The call rows of a `MemoryStore`. The caller holds its lock."""

from collections import OrderedDict
from collections.abc import Iterable
from heapq import nlargest, nsmallest

from toolrail._runtime import clock
from toolrail.stores._base import ANY, CallQuery, CallRow, CallWrite

MOST_CLOSED = 10_000
MOST_CLOSED_BYTES = 32 << 20
MOST_OPEN = 100_000
"""Of the rows that still keep a call from running twice. Past each bound, the oldest go."""


class MemoryCalls:
    def __init__(self) -> None:
        self._closed: OrderedDict[str, CallRow] = OrderedDict()
        self._open: OrderedDict[str, CallRow] = OrderedDict()
        self._closed_bytes = 0
        self._by_match: dict[str, set[str]] = {}
        self._by_once: dict[str, str] = {}

    def get(self, id: str | None) -> CallRow | None:
        row = None if id is None else self._open.get(id) or self._closed.get(id)
        if row and row.keep_until is not None and row.keep_until <= clock.now():
            self._remove(row)
            return None
        return row

    def find(self, query: CallQuery) -> list[CallRow]:
        if query.match is not None:
            ids: Iterable[str | None] = self._by_match.get(query.match, ())
        elif query.once is not None:
            ids = [self._by_once.get(query.once)]
        else:
            is_open = query.due_by is not None or query.notify_by is not None
            ids = [*self._open, *(() if is_open else self._closed)]
        rows = [row for row in map(self.get, list(ids)) if row and _fits(row, query)]
        pick = nlargest if query.newest_first else nsmallest
        return pick(
            len(rows) if query.limit is None else query.limit, rows, key=lambda row: (row.created, row.id)
        )

    def write(self, write: CallWrite) -> bool:
        row = write.row
        old = self.get(row.id)
        if (old.version if old else 0) != row.version - 1:
            return False
        if row.once is not None and (holder := self.get(self._by_once.get(row.once))) and holder.id != row.id:
            return False
        if write.check_match and row.match in self._by_match:
            blockers = self.find(CallQuery(match=row.match))
            if any(other.id != row.id and other.id not in write.ignore for other in blockers):
                return False
        if old:
            self._remove(old)
        self._add(row)
        return True

    def renew(self, id: str, version: int, due: float) -> bool:
        row = self.get(id)
        if row is None or row.version != version:
            return False
        self._remove(row)
        self._add(row._replace(due=due))
        return True

    def delete(self, before: float, tenant: str | None) -> int:
        now = clock.now()
        rows = self.find(CallQuery(tenant=tenant, until=before))
        gone = [row for row in rows if row.keep_until is not None and (row.pinned_until or 0) <= now]
        for row in gone:
            self._remove(row)
        return len(gone)

    def prune(self) -> int:
        return sum(self.get(id) is None for id in [*self._open, *self._closed])

    def _add(self, row: CallRow) -> None:
        if row.match is not None:
            self._by_match.setdefault(row.match, set()).add(row.id)
        if row.once is not None:
            self._by_once[row.once] = row.id
        if row.keep_until is None or row.match or row.once or row.pinned_until:
            self._open[row.id] = row
            if len(self._open) > MOST_OPEN:
                self._remove(next(iter(self._open.values())))
            return
        self._closed[row.id] = row
        self._closed_bytes += len(row.body)
        while len(self._closed) > MOST_CLOSED or (
            self._closed_bytes > MOST_CLOSED_BYTES and len(self._closed) > 1
        ):
            self._remove(next(iter(self._closed.values())))

    def _remove(self, row: CallRow) -> None:
        if self._open.pop(row.id, None) is None:
            self._closed_bytes -= len(self._closed.pop(row.id).body)
        if row.match is not None:
            (ids := self._by_match[row.match]).discard(row.id)
            if not ids:
                del self._by_match[row.match]
        if row.once is not None:
            del self._by_once[row.once]


def _fits(row: CallRow, query: CallQuery) -> bool:
    for name in ("tool", "tenant", "user", "run_id", "status", "approval", "once"):
        wanted, value = getattr(query, name), getattr(row, name)
        is_any = wanted == ANY and name in ("status", "approval")
        if wanted is not None and (value is None if is_any else value != wanted):
            return False
    if query.match is not None and row.overlaps and (row.due is None or row.due > clock.now()):
        return False
    for latest, at in (query.due_by, row.due), (query.notify_by, row.notify_at):
        if latest is not None and (at is None or at > latest):
            return False
    if query.after is not None:
        place = (row.created, row.id)
        if place >= query.after if query.newest_first else place <= query.after:
            return False
    return (query.since is None or row.created >= query.since) and (
        query.until is None or row.created < query.until
    )
