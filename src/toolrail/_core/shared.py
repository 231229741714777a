"""What an executor shares with the copies that `replace()` makes of it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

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
        self._parts: dict[str, Any] = {} if store is None else {"store": store}

    @property
    def store(self) -> "Store":
        """The executor's store, or one in memory if it has none."""
        from toolrail.stores import MemoryStore

        return self._only("store", MemoryStore)

    @property
    def ledger(self) -> "Ledger":
        from toolrail._core.ledger.ledger import Ledger

        return self._only("ledger", lambda: Ledger(self.store, self._has_store, self.watched))

    @property
    def switches(self) -> "Switches":
        from toolrail._core.gate.switches import Switches

        return self._only("switches", lambda: Switches(self.ledger, self._has_store))

    def _only(self, name: str, make: Callable[[], T]) -> T:
        """Cache a part. Unlike `cached_property`, this returns one object to threads that race."""
        part: T = self._parts[name] if name in self._parts else self._parts.setdefault(name, make())
        return part
