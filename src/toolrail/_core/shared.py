"""What an executor shares with the copies that `replace()` makes of it."""

from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from toolrail._core.gate.switches import Switches
    from toolrail._core.ledger.ledger import Ledger
    from toolrail.stores import Store

T = TypeVar("T")


class SharedState:
    """A plain call needs only `watched`, so the rest is made on first use."""

    def __init__(self, store: "Store | None") -> None:
        self.watched: set[str] = set()
        """With no store: the tools that had an unknown outcome or were disabled. Others skip the ledger."""
        self._has_store = store is not None
        if store is not None:
            self.store = store

    @cached_property
    def store(self) -> "Store":
        """The executor's store, or one in memory if it has none."""
        from toolrail.stores import MemoryStore

        return self._first("store", MemoryStore())

    @cached_property
    def ledger(self) -> "Ledger":
        from toolrail._core.ledger.ledger import Ledger

        return self._first("ledger", Ledger(self.store, self._has_store, self.watched))

    @cached_property
    def switches(self) -> "Switches":
        from toolrail._core.gate.switches import Switches

        return self._first("switches", Switches(self.ledger, self._has_store))

    def _first(self, name: str, made: T) -> T:
        """Threads that race must all get one object, which `cached_property` alone does not promise."""
        part: T = vars(self).setdefault(name, made)
        return part
