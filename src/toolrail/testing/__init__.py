"""Helpers for testing code that uses toolrail, and stores that it can use."""

from typing import TYPE_CHECKING, Any

from toolrail.testing._clock import Clock
from toolrail.testing._scripted import ScriptedModel
from toolrail.testing._stub import stub

if TYPE_CHECKING:
    from toolrail.testing._store_contract import StoreContract

__all__ = ["Clock", "ScriptedModel", "StoreContract", "stub"]


def __getattr__(name: str) -> Any:
    if name != "StoreContract":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import pytest  # only the contract needs it

    pytest.register_assert_rewrite(f"{__name__}._store_contract")
    from toolrail.testing._store_contract import StoreContract

    return StoreContract
