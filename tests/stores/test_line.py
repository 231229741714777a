import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from toolrail.stores import _line
from toolrail.stores._line import Line


def test_a_line_that_moves_fails_nobody_however_long_it_is(monkeypatch):
    served = []
    monkeypatch.setattr(_line, "monotonic", lambda: len(served) / 100)
    line = Line(1, patience=0.03)

    def take_a_turn(number):
        with line.turn():
            time.sleep(0.005)
            served.append(number)

    with ThreadPoolExecutor(30) as threads:
        list(threads.map(take_a_turn, range(30)))
    assert sorted(served) == list(range(30))


def test_a_line_that_stands_still_is_given_up():
    line = Line(1, patience=0.02)
    with line.turn(), pytest.raises(TimeoutError), line.turn():
        pass
