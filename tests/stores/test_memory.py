import multiprocessing
import time
import tracemalloc

import pytest

from toolrail.stores import Charge, MemoryStore


def spend(store, runs, **options):
    return sum(store.charge([Charge(f"run:{run}", 1, 2, **options)]) is None for run in runs)


def test_budgets_stay_exact_for_any_number_of_runs():
    store = MemoryStore()
    assert [spend(store, range(12_000)) for _ in range(3)] == [12_000, 12_000, 0]


def test_idle_counters_expire_wherever_they_are():
    store = MemoryStore()
    store.charge([Charge("kept", 1, 1)])
    spend(store, [*range(6000)] * 2, idle_ttl=0.3)
    time.sleep(0.35)
    assert spend(store, range(100), idle_ttl=60) == 100
    assert store.prune() > 0
    assert store.charge([Charge("kept", 1, 1)]) == 0


@pytest.mark.parametrize(
    "write",
    [
        lambda store, key: store.charge([Charge(key, 1, 5, idle_ttl=0.001)]),
        lambda store, key: store.charge([Charge(key, 1, 5, window=0.001)]),
        lambda store, key: store.charge([Charge(key, 9, 5, window=60)]),
        lambda store, key: store.swap(key, None, "text", ttl=0.001),
    ],
    ids=["counters", "windows", "refusals", "records"],
)
def test_memory_stays_flat(write):
    store = MemoryStore()
    for number in range(5000):
        write(store, f"warm:{number}")
    tracemalloc.start()
    for number in range(30_000):
        write(store, f"run:{number}")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 2_000_000


def test_a_forked_child_has_counters_of_its_own():
    def child():
        assert [spend(store, runs), spend(store, runs)] == [len(runs), 0]

    store, runs = MemoryStore(), range(20_000)
    spend(store, runs)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    child()
