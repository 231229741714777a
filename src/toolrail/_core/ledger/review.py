"""The operations for people: list, decide, settle and prune. Every method blocks on the store."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, get_args

from toolrail._core.caller import as_name
from toolrail._core.ledger.decisions import EditCheck, assigned, decided, settled
from toolrail._core.ledger.ledger import Ledger
from toolrail._core.ledger.record import Record, approval_of, call_record_of
from toolrail._data.approvers import Decision
from toolrail._data.errors import ApprovalError
from toolrail._data.records import (
    Approval,
    ApprovalStatus,
    CallRecord,
    Filters,
    RecordStatus,
)
from toolrail._runtime import clock
from toolrail.stores import ANY, CallQuery
from toolrail.stores._base import column

HISTORY_PAGE = 100


class Review:
    """With a `tenant`, other tenants' records are treated as missing."""

    def __init__(
        self,
        ledger: Ledger,
        tenant: str | None,
        check_edits: EditCheck,
        on_decision: Callable[[Record], None],
    ) -> None:
        self._ledger = ledger
        self._tenant = tenant
        self._check_edits = check_edits
        self._on_decision = on_decision

    def history(self, status: RecordStatus | None, filters: Filters) -> list[CallRecord]:
        _check_status(status, get_args(RecordStatus))
        query = CallQuery(status=status or ANY, newest_first=True, limit=HISTORY_PAGE)
        return [call_record_of(record) for record in self._select(query, filters)]

    def approvals(self, status: ApprovalStatus | None, filters: Filters) -> list[Approval]:
        _check_status(status, get_args(ApprovalStatus))
        return [approval_of(record) for record in self._select(CallQuery(approval=status or ANY), filters)]

    def call_record(self, record_id: str) -> CallRecord:
        return call_record_of(self.record(record_id))

    def approval(self, record_id: str) -> Approval:
        return approval_of(self.record(record_id))

    def record(self, record_id: str) -> Record:
        self._ledger.writer.flush()
        record = self._ledger.resolve(record_id)[1]
        if record is None or self._tenant not in (None, record.listed_under):
            raise ApprovalError(f"There is no approval {record_id!r} in the store.")
        return record

    def decide(self, record_id: str, decision: Decision, version: int | None = None) -> Approval:
        before = self.record(record_id)
        # format 1 approved a program's call by the program's id
        if before.format_1 is not None and before.state == "paused":
            before = self.record(before.waits_for or "")
        after = self._ledger.update(before, lambda now: decided(now, decision, version, self._check_edits))
        if after.state != before.state:
            self._on_decision(after)
        return approval_of(after)

    def settle(self, record_id: str, ran: bool, output: Any, by: str | None, attempt: int | None) -> Approval:
        return approval_of(
            self._ledger.update(self.record(record_id), lambda now: settled(now, ran, output, by, attempt))
        )

    def assign(self, record_id: str, tenant: str | None, by: str | None) -> Approval:
        if not tenant or self._tenant not in (None, tenant):
            raise ApprovalError("assign() takes a tenant's name, and an executor of one tenant only its own.")
        record = self._ledger.update(self.record(record_id), lambda now: assigned(now, tenant, by))
        if record.parent is not None:
            self.assign(record.parent, tenant, by)
        return approval_of(record)

    def prune(self, older_than: float) -> int:
        self._ledger.catch_up()
        store = self._ledger.store
        deleted = store.delete_calls(clock.now() - older_than, column(self._tenant))
        for key, text in list(store.scan("turn:")):  # a turn holds its calls' arguments
            with suppress(ValueError, LookupError):
                if not any(map(self._ledger.read, json.loads(text)["calls"])):
                    store.swap(key, text, None)
        return deleted + store.prune()

    def _select(self, query: CallQuery, filters: Filters) -> list[Record]:
        if unknown := filters.keys() - Filters.__annotations__.keys():
            raise TypeError(
                f"There is no filter {min(unknown)!r}. Choose from {', '.join(Filters.__annotations__)}."
            )
        names = {
            name: as_name(filters.get(name), f"{name}=") for name in ("tool", "tenant", "user", "run_id")
        }
        if self._tenant is not None:
            if names["tenant"] not in (None, self._tenant):
                return []
            names["tenant"] = self._tenant
        columns: dict[str, Any] = {name: column(value) for name, value in names.items()}
        query = query._replace(
            **columns, since=_seconds(filters.get("since")), until=_seconds(filters.get("until"))
        )
        if (limit := filters.get("limit")) is not None:
            if type(limit) is not int or limit < 1:
                raise ApprovalError(f"limit= takes a whole number above 0, not {limit!r}.")
            query = query._replace(limit=limit)
        self._ledger.catch_up()
        if (after := filters.get("after")) is not None:
            last = self.record(after)
            query = query._replace(after=(last.created, last.id))
        return self._ledger.query(query)


def _check_status(status: str | None, known: tuple[str, ...]) -> None:
    if status is not None and status not in known:
        raise ApprovalError(f"There is no status {status!r}. Choose from {known}.")


def _seconds(moment: datetime | float | None) -> float | None:
    if isinstance(moment, datetime):
        return moment.timestamp()
    if not isinstance(moment, int | float | None):
        raise ApprovalError(f"since= and until= take a datetime or seconds since the epoch, not {moment!r}.")
    return moment
