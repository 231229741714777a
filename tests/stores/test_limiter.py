import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from toolrail.stores import _limiter
from toolrail.stores._limiter import ConnectionLimiter


def test_a_queue_that_moves_fails_nobody_however_long_it_is(monkeypatch):
    served = []
    monkeypatch.setattr(_limiter, "monotonic", lambda: len(served) / 100)
    limiter = ConnectionLimiter(1, timeout=0.03)

    def take_a_turn(number):
        with limiter:
            time.sleep(0.005)
            served.append(number)

    with ThreadPoolExecutor(30) as threads:
        list(threads.map(take_a_turn, range(30)))
    assert sorted(served) == list(range(30))


def test_a_queue_that_stands_still_is_given_up():
    limiter = ConnectionLimiter(1, timeout=0.02)
    with limiter, pytest.raises(TimeoutError), limiter:
        pass
