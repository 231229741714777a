"""The time by which approvals, leases, budgets and cached results expire. Tests can move it."""

import time

offset = 0.0
"""Seconds added to the real time. Only `toolrail.testing.Clock` changes it."""


def now() -> float:
    """Seconds since the epoch."""
    return time.time() + offset


def monotonic() -> float:
    return time.monotonic() + offset
