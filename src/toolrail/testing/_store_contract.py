"""The tests that every store must pass."""

import math
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from toolrail._runtime import clock
from toolrail.stores import ANY, CallQuery, CallRow, CallWrite, Charge, Store

_AWKWARD = ["", "=", "bytes", "naïve 工具 🎉", "a\0b", "\udcff", "100%_", "a*[b]?\\", "'; --\r\n", "0012"]
_COLUMN_TEXTS = [
    "",
    "*",
    "a",
    "A",
    "a ",
    "a:b",
    '"',
    "null",
    "12",
    "012",
    "naïve 工具 🎉",
    "'; --\r\n",
    "é" * 300,
]
_HOUR = 3600.0


def _row(id: str, version: int = 1, **columns: Any) -> CallRow:
    return CallRow(id, version, **{"created": 1000.0, "tool": "pay", "body": "{}", **columns})


def _put(store: Store, row: CallRow, **options: Any) -> bool:
    [accepted] = store.write_calls([CallWrite(row, **options)])
    return accepted


def _put_all(store: Store, rows: list[CallRow]) -> None:
    assert store.write_calls([CallWrite(row) for row in rows]) == [True] * len(rows)


def _ids(store: Store, **query: Any) -> list[str]:
    return [row.id for row in store.find_calls(CallQuery(**query))]


def _fits(row: CallRow, query: CallQuery) -> bool:
    for name in ("tool", "tenant", "user", "run_id", "status", "approval"):
        wanted, held = getattr(query, name), getattr(row, name)
        if wanted not in (None, held) and not (wanted == ANY and held is not None):
            return False
    for limit, at in ((query.due_by, row.due), (query.notify_by, row.notify_at)):
        if limit is not None and (at is None or at > limit):
            return False
    return (query.since or 0) <= row.created < (query.until or math.inf)


def _timed(write: Callable[[], object]) -> tuple[float, float]:
    before = time.monotonic()
    assert write()
    return before, time.monotonic()


def _assert_lasts(seconds: float, written: tuple[float, float], holds: Callable[[], object]) -> None:
    """Bounded by the times around each step, so that a stalled machine cannot fail it."""
    while (asked := time.monotonic()) and holds():
        assert asked < written[1] + seconds + 0.01
        time.sleep(0.01)
    assert time.monotonic() > written[0] + seconds - 0.01


class StoreContract:
    """Subclass it as `Test...` under pytest, with a `store` fixture that gives each test an empty store."""

    @pytest.fixture
    def advance(self, monkeypatch: pytest.MonkeyPatch) -> Callable[[float], None]:
        """Moves the application's clock, by which call rows expire."""
        return lambda seconds: monkeypatch.setattr(clock, "offset", clock.offset + seconds)

    def test_a_call_row_comes_back_whole(self, store: Store) -> None:
        now = clock.now()
        bare = _row("bare")
        full = CallRow(
            "full", 1, now, "pay", '{"b": "%s\\u0000",  "a": 1.0}' % ("x" * 1_000_000), "acme", "ann", "r1",
            "ok", "done", "m", True, "o", now + 0.1, now + 0.2, now + _HOUR, now + 0.3,
        )  # fmt: skip
        assert store.write_calls([]) == []
        _put_all(store, [bare, full])
        assert [store.get_call(id) for id in ("bare", "full", "other")] == [bare, full, None]
        found = store.find_calls(CallQuery())
        assert found == [bare, full]
        assert [type(row.overlaps) for row in found] == [bool, bool]

    def test_any_text_is_a_column(self, store: Store) -> None:
        columns = ("tool", "tenant", "user", "run_id", "match", "once")
        _put_all(
            store, [_row(f"id{text}"[:300], 1, **dict.fromkeys(columns, text)) for text in _COLUMN_TEXTS]
        )
        for text in _COLUMN_TEXTS:
            for column in columns:
                assert _ids(store, **{column: text}) == [f"id{text}"[:300]]
        _put_all(store, [_row("x", tenant="x:y", user="z"), _row("y", tenant="x", user="y:z")])
        assert _ids(store, tenant="x", user="y:z") == ["y"]

    @pytest.mark.parametrize("durable", [True, False])
    def test_a_write_replaces_only_the_version_before_it(self, store: Store, durable: bool) -> None:
        versions = [2, 1, 1, 3, 2, 2, 1, 3]
        writes = [
            CallWrite(_row("a", each, body=f'{{"n": {n}}}'), durable=durable)
            for n, each in enumerate(versions)
        ]
        assert store.write_calls(writes) == [False, True, False, False, True, False, False, True]
        assert store.find_calls(CallQuery()) == [writes[-1].row]

    def test_a_rewritten_row_is_found_only_by_its_new_columns(self, store: Store) -> None:
        old: dict[str, Any] = {"status": "running", "approval": "pending", "match": "m", "once": "o"}
        _put_all(store, [_row("a", due=1.0, notify_at=1.0, **old), _row("a", 2, tenant="acme", status="ok")])
        for name, value in {**old, "due_by": 2.0, "notify_by": 2.0}.items():
            assert _ids(store, **{name: value}) == []
        assert _ids(store, approval=ANY) == []
        assert _ids(store, tenant="acme", status="ok") == _ids(store, tenant="acme", tool="pay") == ["a"]

    def test_one_row_at_a_time_holds_a_once_value(self, store: Store) -> None:
        rows = [
            _row("a", once="o"),
            _row("b", once="o"),
            _row("c"),
            _row("c", 2, once="o"),
            _row("a", 2, once="o"),
        ]
        assert store.write_calls([CallWrite(row) for row in rows]) == [True, False, True, False, True]
        assert (store.get_call("b"), store.get_call("c")) == (None, _row("c"))
        _put_all(store, [_row("a", 3), _row("c", 2, once="o")])
        assert _ids(store, once="o") == ["c"]

    def test_a_match_blocks_only_the_writes_that_check_it(self, store: Store) -> None:
        assert _put(store, _row("a", match="m"), check_match=True)
        assert _put(store, _row("a", 2, match="m"), check_match=True)
        assert not _put(store, _row("b", match="m", overlaps=True), check_match=True)
        assert _put(store, _row("b", match="m"), check_match=True, ignore=["a"])
        assert not _put(store, _row("b", 2, match="m"), check_match=True)
        assert not _put(store, _row("c", match="m"), check_match=True, ignore=["a"])
        _put_all(store, [_row("c", match="m")])
        assert _put(store, _row("d", match="other"), check_match=True)
        assert _put(store, _row("e"), check_match=True)
        assert _ids(store, match="m") == ["a", "b", "c"]
        assert _ids(store, match="m", newest_first=True, limit=2) == ["c", "b"]

    def test_a_row_that_overlaps_blocks_once_it_is_due(
        self, store: Store, advance: Callable[[float], None]
    ) -> None:
        assert _put(store, _row("a", match="m", overlaps=True, due=clock.now() + _HOUR))
        assert _put(store, _row("b", match="m", overlaps=True, due=clock.now() + 3 * _HOUR), check_match=True)
        assert _ids(store, match="m") == []
        advance(2 * _HOUR)
        assert _ids(store, match="m") == ["a"]
        assert not _put(store, _row("c", match="m", overlaps=True), check_match=True)
        assert store.renew_calls([("a", 1)], clock.now() + _HOUR) == [True]
        assert _put(store, _row("c", match="m"), check_match=True)

    def test_renewing_moves_only_the_due_time_of_the_same_version(self, store: Store) -> None:
        _put_all(store, [_row("a", due=1.0), _row("b", due=1.0), _row("b", 2, due=1.0)])
        assert store.renew_calls([], 5.5) == []
        assert store.renew_calls([("a", 1), ("b", 1), ("c", 1)], 5.5) == [True, False, False]
        assert store.get_call("a") == _row("a", due=5.5)
        assert (_ids(store, due_by=5.0), _ids(store, due_by=5.5)) == (["b"], ["a", "b"])
        assert _put(store, _row("a", 2))

    def test_an_expired_row_is_absent(self, store: Store, advance: Callable[[float], None]) -> None:
        end = clock.now() + _HOUR
        _put_all(store, [_row(id, match=id, once=id, due=1.0, status="ok", keep_until=end) for id in "abcd"])
        # A store that frees a few expired rows at each write is kept busy with these.
        _put_all(store, [_row(str(number), keep_until=end - 1) for number in range(100)])
        advance(2 * _HOUR)
        assert store.get_call("a") is None
        queries: list[dict[str, Any]] = [{}, {"match": "a"}, {"once": "a"}, {"due_by": 2.0}, {"status": "ok"}]
        assert [_ids(store, **query) for query in queries] == [[]] * len(queries)
        assert store.renew_calls([("a", 1)], 1.0) == [False]
        assert not _put(store, _row("a", 2))
        assert _put(store, _row("b", created=2000.0, tool="other"))
        assert _put(store, _row("e", match="c", once="d"), check_match=True)
        store.prune()
        assert (_ids(store), _ids(store, tool="pay"), _ids(store, once="d")) == (["e", "b"], ["e"], ["e"])

    def test_prune_frees_expired_rows(self, store: Store, advance: Callable[[float], None]) -> None:
        end = clock.now() + _HOUR
        _put_all(store, [_row(str(number), keep_until=end) for number in range(600)])
        _put_all(store, [_row("open"), _row("reopened", keep_until=end), _row("reopened", 2)])
        advance(2 * _HOUR)
        assert (store.prune(), store.prune()) == (600, 0)
        advance(-2 * _HOUR)
        assert _ids(store) == ["open", "reopened"]

    def test_deleting_spares_open_pinned_and_newer_rows(self, store: Store) -> None:
        end = clock.now() + _HOUR
        spared = [
            _row("new", created=2000.0, keep_until=end),
            _row("pinned", keep_until=end, pinned_until=end),
        ]
        _put_all(store, [*spared, *(_row(f"open{number}", tenant="acme") for number in range(300))])
        _put_all(store, [_row(f"z{number}", tenant="acme", keep_until=end) for number in range(300)])
        _put_all(store, [_row("unpinned", tenant="other", once="o", keep_until=end, pinned_until=1.0)])
        assert store.delete_calls(2000.0, "acme") == 300
        assert store.delete_calls(2000.0) == 1
        assert [id for id in _ids(store) if not id.startswith("open")] == ["pinned", "new"]
        assert len(_ids(store, tenant="acme")) == 300
        assert _put(store, _row("again", once="o"))

    def test_queries_give_the_rows_that_fit_in_order_and_in_pages(self, store: Store) -> None:
        pick = random.Random(1).choice
        choices: dict[str, list[Any]] = {
            "tenant": ["acme", "globex"],
            "user": ["ann", "bob"],
            "run_id": ["r1", "r2"],
            "status": ["ok", "error"],
            "approval": ["pending", "done"],
        }
        times = [1_800_000_000.0 + step * 0.000_001 for step in range(4)] + [1_800_000_001.5]
        rows = [
            _row(
                f"{pick(range(16**6)):06x}{number}",
                1,
                created=pick(times),
                tool=pick(["pay", "mail"]),
                due=pick([None, *times]),
                notify_at=pick([None, *times]),
                **{name: pick([None, *values]) for name, values in choices.items()},
            )
            for number in range(400)
        ]
        _put_all(store, rows[:360])
        _put_all(store, rows[360:])
        rows.sort(key=lambda row: (row.created, row.id))
        choices["status"].append(ANY)
        choices["approval"].append(ANY)
        choices |= {
            "tool": ["pay", "mail"],
            **dict.fromkeys(["since", "until", "due_by", "notify_by"], times),
        }
        for _ in range(150):
            filters = {name: pick(values) for name, values in choices.items() if pick(range(4)) == 0}
            query = CallQuery(**filters, newest_first=pick([True, False]))
            expected = [row for row in rows if _fits(row, query)][:: -1 if query.newest_first else 1]
            assert store.find_calls(query) == expected, query
            start = pick(rows)
            after = (start.created, start.id)
            before = [row for row in expected if (row.created, row.id) < after]
            page = (
                before if query.newest_first else [row for row in expected if (row.created, row.id) > after]
            )
            query = query._replace(after=after, limit=pick([0, 1, 7, 50]))
            assert store.find_calls(query) == page[: query.limit], query

    def test_racing_threads_win_a_row_a_once_value_and_a_match_once(self, store: Store) -> None:
        def race(number: int) -> list[bool]:
            shared = str(number // 8)
            return [
                _put(store, _row(f"a{shared}")),
                _put(store, _row(f"a{shared}", 2)),
                _put(store, _row(f"b{number}", once=shared)),
                _put(store, _row(f"c{number}", match=shared), check_match=True),
            ]

        with ThreadPoolExecutor(8) as threads:
            assert [sum(won) for won in zip(*threads.map(race, range(160)), strict=True)] == [20] * 4

    def test_a_set_grows_up_to_its_limit(self, store: Store) -> None:
        assert store.has_members("k", ["a"]) == [False]
        store.add_members("k", [], 3, 60)
        store.add_members("k", ["a", "a", "b"], 3, 60)
        store.add_members("k", ["b", "c", "d"], 3, 60)
        assert store.has_members("k", ["a", "A", "b", "a"]) == [True, False, True, True]
        assert sum(store.has_members("k", ["c", "d"])) == 1
        assert store.has_members("k", []) == []
        many = [str(number) for number in range(10_000)]
        store.add_members("many", many, len(many), 60)
        assert store.has_members("many", [*many, "a"]) == [True] * len(many) + [False]

    def test_any_text_names_a_set(self, store: Store) -> None:
        members = [str(number) for number in range(len(_AWKWARD))]
        for key, member in zip(_AWKWARD, members, strict=True):
            store.add_members(key, [member], 10, 60)
            assert store.has_members(key, members) == [each == member for each in members]
            assert store.get(key) is None

    def test_a_set_lasts_from_its_last_addition(self, store: Store) -> None:
        def add() -> bool:
            store.add_members("k", ["b"], 1, 0.15)
            return True

        store.add_members("k", ["a"], 1, 60)
        _assert_lasts(0.15, _timed(add), lambda: store.has_members("k", ["a"])[0])
        store.add_members("k", ["c"], 1, 60)
        assert store.has_members("k", ["a", "b", "c"]) == [False, False, True]

    def test_swap_sets_an_entry_only_from_the_expected_text(self, store: Store) -> None:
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

    def test_any_text_is_a_key_and_a_value(self, store: Store) -> None:
        for text in _AWKWARD:
            assert store.swap(text, None, text)
            assert store.charge([Charge(text, 1, 1), Charge(text, 1, 1, window=60)]) is None
            store.cache(text, text + "!", 60)
        for text in _AWKWARD:
            assert (store.get(text), store.cached(text)) == (text, text + "!")
            assert dict(store.scan(text)) == {key: key for key in _AWKWARD if key.startswith(text)}

    def test_a_large_text_comes_back_whole(self, store: Store) -> None:
        text = "é" * 2_000_000
        store.swap("k", None, text)
        store.cache("k", text, math.inf)
        assert store.get("k") == store.cached("k") == text

    def test_what_has_expired_is_absent(self, store: Store) -> None:
        store.cache("brief", "a", 0.05)
        store.cache("lasting", "a", 60)
        store.swap("renewed", None, "a", ttl=0.1)
        assert store.swap("renewed", "a", "b") or store.swap("renewed", None, "b")
        _assert_lasts(
            0.15, _timed(lambda: store.swap("brief", None, "a", ttl=0.15)), lambda: store.get("brief")
        )
        assert store.get("brief") is store.cached("brief") is None
        assert list(store.scan("")) == [("renewed", "b")]
        assert not store.swap("brief", "a", "b")
        assert store.swap("brief", None, "b")
        assert store.cached("lasting") == "a"

    def test_scan_gives_each_entry_once_and_allows_writes_meanwhile(self, store: Store) -> None:
        count = 20
        for number in range(count):
            store.swap(f"{'ab'[number % 2]}:{number}", None, str(number))
        seen = [int(text) for key, text in store.scan("a:") if store.swap(key, text, None)]
        assert sorted(seen) == list(range(0, count, 2))

    def test_charges_apply_together_or_not_at_all(self, store: Store) -> None:
        assert store.charge([]) is None
        assert store.charge([Charge("a", 2, 3), Charge("w", 2, 3, window=60), Charge("b", 2, 1)]) == 2
        assert store.charge([Charge("a", 3, 3), Charge("w", 3, 3, window=60)]) is None
        assert store.charge([Charge("b", 1, 1), Charge("w", 1, 3, window=60), Charge("a", 1, 3)]) == 1
        assert store.charge([Charge("b", 1, 1), Charge("a", 0, 3)]) is None

    @pytest.mark.parametrize("window", [None, 60])
    def test_two_charges_on_one_key_add_up(self, store: Store, window: float | None) -> None:
        assert store.charge([Charge("k", 2, 3, window)] * 2) == 1
        assert store.charge([Charge("k", 1, 3, window)] * 3) is None
        assert store.charge([Charge("k", 1, 3, window)]) == 0

    @pytest.mark.parametrize("window", [None, 60])
    @pytest.mark.parametrize("limit", [2**53 + 1, 10**18, 2**63 - 1])
    def test_amounts_are_exact_to_64_bits(self, store: Store, limit: int, window: float | None) -> None:
        assert store.charge([Charge("k", limit - 1, limit, window)]) is None
        assert store.charge([Charge("k", 2, limit, window)]) == 0
        assert store.charge([Charge("k", 10**30, limit, window)]) == 0
        assert store.charge([Charge("k", 1, limit, window)]) is None
        assert store.charge([Charge("k", 1, limit, window)]) == 0

    def test_a_window_slides(self, store: Store) -> None:
        def fits(amount: int, limit: int = 2**60 + 2) -> bool:
            return store.charge([Charge("k", amount, limit, window=0.4)]) is None

        first = _timed(lambda: fits(2**60 + 1))
        time.sleep(0.2)
        second = _timed(lambda: fits(1))
        _assert_lasts(0.4, first, lambda: not fits(0, limit=1))
        _assert_lasts(0.4, second, lambda: not fits(0, limit=0))

    def test_a_counter_is_forgotten_only_when_idle(self, store: Store) -> None:
        def fits(limit: int) -> bool:
            return store.charge([Charge("k", 1, limit, idle_ttl=0.3)]) is None

        assert fits(2)
        time.sleep(0.15)
        _assert_lasts(0.3, _timed(lambda: fits(2)), lambda: not fits(1))

    def test_prune_frees_only_what_has_expired(self, store: Store) -> None:
        store.swap("k", None, "kept")
        store.charge([Charge("k", 1, 1), Charge("k", 1, 1, window=60)])
        store.cache("k", "kept", 60)
        store.cache("brief", "gone", 0.01)
        time.sleep(0.05)
        assert (store.prune(), store.prune()) == (1, 0)
        assert store.get("k") == store.cached("k") == "kept"
        assert store.charge([Charge("k", 1, 1)]) == store.charge([Charge("k", 1, 1, window=60)]) == 0

    def test_racing_threads_get_exactly_what_there_is(self, store: Store) -> None:
        def race(number: int) -> tuple[bool, bool]:
            charged = store.charge([Charge("total", 1, 150), Charge("rate", 1, 100, window=600)]) is None
            return charged, store.swap(str(number // 8), None, "mine")

        with ThreadPoolExecutor(8) as threads:
            charged, claimed = zip(*threads.map(race, range(400)), strict=True)
        assert (sum(charged), sum(claimed)) == (100, 50)

    def test_the_epoch_holds_while_nothing_is_lost(self, store: Store) -> None:
        epoch = store.epoch()
        store.swap("k", None, "a")
        store.prune()
        assert store.epoch() == epoch

    def test_closing_twice_is_harmless(self, store: Store) -> None:
        assert store.swap("k", None, "a")
        store.close()
        store.close()
