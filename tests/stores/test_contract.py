"""What every store must do."""

import math
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from toolrail import ToolDefinitionError
from toolrail.stores import Charge, RedisStore

AWKWARD = ["", "=", "bytes", "naïve 工具 🎉", "a\0b", "\udcff", "100%_", "a*[b]?\\", "'; --\r\n", "0012"]


def test_swap_sets_a_record_only_from_the_expected_text(store):
    assert store.get("k") is None
    assert not store.swap("k", "a", "b")
    assert store.swap("k", None, "a")
    assert not store.swap("k", None, "b")
    assert not store.swap("k", "A", "b")
    assert store.swap("k", "a", "")
    assert not store.swap("k", None, "b")
    assert store.get("k") == ""
    assert store.swap("k", "", None)
    assert store.get("k") is None
    assert store.swap("k", None, None)


def test_any_text_is_a_key_and_a_value(store):
    for text in AWKWARD:
        assert store.swap(text, None, text)
        assert store.charge([Charge(text, 1, 1), Charge(text, 1, 1, window=60)]) is None
        store.cache(text, text + "!", 60)
    for text in AWKWARD:
        assert (store.get(text), store.cached(text)) == (text, text + "!")
        assert dict(store.scan(text)) == {key: key for key in AWKWARD if key.startswith(text)}


def test_a_large_text_comes_back_whole(store):
    text = "é" * 2_000_000
    store.swap("k", None, text)
    store.cache("k", text, math.inf)
    assert store.get("k") == store.cached("k") == text


def timed(write):
    before = time.monotonic()
    assert write()
    return before, time.monotonic()


def assert_lasts(seconds, written, holds):
    """Bounded by the times around each step, so that a stalled machine cannot fail it."""
    while (asked := time.monotonic()) and holds():
        assert asked < written[1] + seconds + 0.01
        time.sleep(0.01)
    assert time.monotonic() > written[0] + seconds - 0.01


def test_what_has_expired_is_absent(store):
    store.cache("brief", "a", 0.05)
    store.cache("lasting", "a", 60)
    store.swap("renewed", None, "a", ttl=0.1)
    assert store.swap("renewed", "a", "b") or store.swap("renewed", None, "b")
    assert_lasts(0.15, timed(lambda: store.swap("brief", None, "a", ttl=0.15)), lambda: store.get("brief"))
    assert store.get("brief") is store.cached("brief") is None
    assert list(store.scan("")) == [("renewed", "b")]
    assert not store.swap("brief", "a", "b")
    assert store.swap("brief", None, "b")
    assert store.cached("lasting") == "a"


def test_scan_gives_each_record_once_and_allows_writes_meanwhile(store):
    count = 1200 if isinstance(store, RedisStore) else 20  # Redis gives them in pages of about 1,000.
    for number in range(count):
        store.swap(f"{'ab'[number % 2]}:{number}", None, str(number))
    seen = [int(text) for key, text in store.scan("a:") if store.swap(key, text, None)]
    assert sorted(seen) == list(range(0, count, 2))


def test_charges_apply_together_or_not_at_all(store):
    assert store.charge([]) is None
    assert store.charge([Charge("a", 2, 3), Charge("w", 2, 3, window=60), Charge("b", 2, 1)]) == 2
    assert store.charge([Charge("a", 3, 3), Charge("w", 3, 3, window=60)]) is None
    assert store.charge([Charge("b", 1, 1), Charge("w", 1, 3, window=60), Charge("a", 1, 3)]) == 1
    assert store.charge([Charge("b", 1, 1), Charge("a", 0, 3)]) is None


@pytest.mark.parametrize("window", [None, 60])
def test_two_charges_on_one_key_add_up(store, window):
    assert store.charge([Charge("k", 2, 3, window)] * 2) == 1
    assert store.charge([Charge("k", 1, 3, window)] * 3) is None
    assert store.charge([Charge("k", 1, 3, window)]) == 0


@pytest.mark.parametrize("window", [None, 60])
@pytest.mark.parametrize("limit", [2**53 + 1, 10**18, 2**63 - 1])
def test_amounts_are_exact_to_64_bits(store, limit, window):
    assert store.charge([Charge("k", limit - 1, limit, window)]) is None
    assert store.charge([Charge("k", 2, limit, window)]) == 0
    assert store.charge([Charge("k", 10**30, limit, window)]) == 0
    assert store.charge([Charge("k", 1, limit, window)]) is None
    assert store.charge([Charge("k", 1, limit, window)]) == 0


def test_a_window_slides(store):
    def fits(amount, limit=2**60 + 2):
        return store.charge([Charge("k", amount, limit, window=0.4)]) is None

    first = timed(lambda: fits(2**60 + 1))
    time.sleep(0.2)
    second = timed(lambda: fits(1))
    assert_lasts(0.4, first, lambda: not fits(0, limit=1))
    assert_lasts(0.4, second, lambda: not fits(0, limit=0))


def test_a_counter_is_forgotten_only_when_idle(store):
    def fits(limit):
        return store.charge([Charge("k", 1, limit, idle_ttl=0.3)]) is None

    assert fits(2)
    time.sleep(0.15)
    assert_lasts(0.3, timed(lambda: fits(2)), lambda: not fits(1))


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


def test_prune_frees_only_what_has_expired(store):
    store.swap("k", None, "kept")
    store.charge([Charge("k", 1, 1), Charge("k", 1, 1, window=60)])
    store.cache("k", "kept", 60)
    store.cache("brief", "gone", 0.01)
    time.sleep(0.05)
    assert (store.prune(), store.prune()) == (1, 0)
    assert store.get("k") == store.cached("k") == "kept"
    assert store.charge([Charge("k", 1, 1)]) == store.charge([Charge("k", 1, 1, window=60)]) == 0


def test_racing_threads_get_exactly_what_there_is(store):
    def race(number):
        charged = store.charge([Charge("total", 1, 150), Charge("rate", 1, 100, window=600)]) is None
        return charged, store.swap(str(number // 8), None, "mine")

    with ThreadPoolExecutor(8) as threads:
        charged, claimed = zip(*threads.map(race, range(400)), strict=True)
    assert (sum(charged), sum(claimed)) == (100, 50)


def test_the_epoch_holds_while_nothing_is_lost(store):
    epoch = store.epoch()
    store.swap("k", None, "a")
    store.prune()
    assert store.epoch() == epoch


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
