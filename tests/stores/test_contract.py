"""What every store must do, and what the built-in ones add."""

import math
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest

from toolrail import ToolDefinitionError
from toolrail.stores import Charge
from toolrail.testing import StoreContract


class TestContract(StoreContract):
    pass


def test_the_cache_is_bounded_in_entries(make_store):
    store = make_store(cache_entries=5)
    for number in range(20):
        store.cache(str(number), "text", 60 + number)
    assert [number for number in range(20) if store.cached(str(number))] == [15, 16, 17, 18, 19]


def test_the_cache_is_bounded_in_bytes(make_store):
    store = make_store(cache_bytes=10_000)
    for number in [*range(10), *[9] * 10]:
        store.cache(str(number), "x" * 3000, 60 + number)
    assert [number for number in range(10) if store.cached(str(number))] == [7, 8, 9]
    store.cache("9", "x" * 20_000, 60)
    assert store.cached("9") is None
    assert store.cached("8")


@pytest.mark.parametrize("bad", [0, -1, None, "10", math.nan])
def test_a_bound_that_makes_no_sense_is_refused(make_store, bad):
    for option in ("cache_entries", "cache_bytes"):
        with pytest.raises(ToolDefinitionError, match=option):
            make_store(**{option: bad})


def test_a_fork_while_other_threads_use_the_store_leaves_the_child_free(store):
    def keep_busy():
        while busy:
            store.charge([Charge("k", 1, 10**9)])

    def child():
        assert store.charge([Charge("k", 1, 10**9)]) is None

    busy = True
    with ThreadPoolExecutor(40) as threads:
        others = [threads.submit(keep_busy) for _ in range(40)]
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        busy = False
        process.join()
    assert (process.exitcode, [other.result() for other in others]) == (0, [None] * 40)


def test_a_forked_child_can_use_the_store(store):
    def child():
        assert store.swap("k", "parent", "child")

    store.swap("k", None, "parent")
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert store.get("k") == ("child" if store.shared else "parent")
