from decimal import Decimal

import pytest

from toolrail import Registry


class Desk:
    """A few tools, and a log of what really ran."""

    def __init__(self):
        self.ran = []
        self.registry = Registry()
        self.registry.wrap(self.refund, require_approval=True)
        self.registry.wrap(self.pay, require_approval=lambda arguments, _: arguments["amount"] > 100)
        self.registry.wrap(self.close_books, require_approval=True)
        self.registry.wrap(self.delete, fixed={"api_key": "sk-live-0123456789"})

    def refund(self, invoice: str, notify: bool = False) -> str:
        self.ran.append(("refund", invoice, notify) if notify else ("refund", invoice))
        return f"refunded {invoice}"

    def pay(self, amount: Decimal) -> str:
        self.ran.append(("pay", amount))
        return f"paid {amount}"

    def close_books(self) -> str:
        self.ran.append(("close_books",))
        return "closed"

    def delete(self, path: str, api_key: str, dry_run: bool = False) -> dict:
        self.ran.append(("delete", path))
        return {"deleted": path, "dry_run": dry_run}


@pytest.fixture
def desk():
    return Desk()
