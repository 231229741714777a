"""Puts the calls of one model message back in order, when a framework starts them all at once."""

import threading
import time
from collections.abc import Mapping

from toolrail._runtime.jobs import Signal
from toolrail._runtime.runtime import Runtime

ARRIVAL_SECONDS = 0.5
"""How long to wait for an earlier call to begin. One that was answered elsewhere never does."""


class Place:
    def __init__(self, overlaps: bool) -> None:
        self.overlaps = overlaps
        self.arrived = Signal()
        self.left = Signal()
        self.paused = False


class TurnOrder:
    def __init__(self, overlaps: Mapping[str, bool]) -> None:
        """`overlaps` says of each call id, in the model's order, whether it may run beside others."""
        self._places = {call_id: Place(may) for call_id, may in overlaps.items()}
        self._attempt: object = None
        self._lock = threading.Lock()

    def __contains__(self, call_id: object) -> bool:
        return call_id in self._places

    def arrive(self, call_id: str, attempt: object) -> tuple[Place, list[Place]]:
        """A call's place, whose `left` it must set, and the places that it has to wait for."""
        with self._lock:
            if attempt is not self._attempt:  # the run was resumed, so the paused calls come again
                self._attempt = attempt
                self._places |= {id: Place(p.overlaps) for id, p in self._places.items() if p.paused}
            place = self._places[call_id]
            if place.left.is_set:
                place = self._places[call_id] = Place(place.overlaps)
            places = list(self._places.values())
        place.arrived.set()
        earlier = places[: places.index(place)]
        return place, [other for other in earlier if not (other.overlaps and place.overlaps)]


async def wait_for(runtime: Runtime, earlier: list[Place]) -> bool:
    """Wait until the earlier calls have ended, and say whether one of them paused."""
    deadline = time.monotonic() + ARRIVAL_SECONDS
    for place in earlier:
        if place.left.is_set:
            continue
        if place.arrived.is_set or await runtime.wait(place.arrived, max(deadline - time.monotonic(), 0.001)):
            await runtime.wait(place.left)
        else:
            place.left.set()  # so that nobody else waits for it
    return any(place.paused for place in earlier)
