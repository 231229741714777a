"""Checks the caller of a record that was migrated from store format 1."""

from toolrail._core.ledger.record import Record
from toolrail._core.state import CallState
from toolrail._data.errors import CallDenied


def check_caller(call: CallState, record: Record) -> None:
    """Raise unless the tenant, user and run are the record's. Nothing is injected yet."""
    raise CallDenied("Nothing was run now: the caller of that call cannot be checked.")


def check_binding(call: CallState, record: Record) -> None:
    """Raise unless the hidden values and the context are those that the record was bound to."""
    raise CallDenied("Nothing was run now: the caller of that call cannot be checked.")
