"""A cap's slots in a shared store, under load."""

import asyncio
import threading

from tests.probes import eventually
from toolrail import Executor, ToolCall
from toolrail._core.steps import lease
from toolrail._runtime.heartbeat import Heartbeat
from toolrail.stores import MemoryStore


class Shared(MemoryStore):
    shared = True

    def __init__(self):
        super().__init__()
        self.claims = 0
        self.renewed = set()
        self.answers = threading.Event()
        self.answers.set()

    def swap(self, key, old, new, ttl=None):
        self.claims += old is None
        if old == new:
            self.renewed.add(key)
            self.answers.wait()
        return super().swap(key, old, new, ttl)


async def test_waiters_share_the_search_for_a_slot_and_all_get_one(registry):
    store, cap = Shared(), 40
    slots = [f"slot:tool:{number}" for number in range(cap)]
    for slot in slots:
        store.swap(slot, None, "another replica's")
    registry.wrap(lambda: None, name="work", parallel_safe=True)
    executor = Executor(registry, store=store, caps={"tool": cap})
    calls = asyncio.gather(*(executor.call(ToolCall("work")) for _ in range(cap)))
    await asyncio.sleep(1)
    claims = store.claims
    store.swap(slots[17], "another replica's", None)
    assert {result.status for result in await calls} == {"ok"}
    assert claims < 2 * cap * cap  # what two polls would cost, if each waiter tried every slot


def test_a_slow_renewal_holds_up_no_other(monkeypatch):
    monkeypatch.setattr(lease, "_heartbeat", Heartbeat(0.01))
    store = Shared()
    store.answers.clear()
    leases = [lease.Lease(store, key) for key in "abc"]
    for each in leases:
        each.acquire()
        each.keep_alive()
    try:
        eventually(lambda: store.renewed == set("abc"), 10)
    finally:
        store.answers.set()
        for each in leases:
            each.release()


def test_a_heartbeat_outlives_a_member_that_raises():
    heartbeat, beats = Heartbeat(0.01), []

    def member():
        beats.append(1)
        if len(beats) == 1:
            raise RuntimeError("can't start new thread")

    heartbeat.add(member)
    eventually(lambda: len(beats) > 1, 10)
    heartbeat.discard(member)
