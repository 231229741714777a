"""Instruments for tests of threads and processes."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path


class Overlap:
    """Records the most calls that were ever inside at once, and the order in which they entered."""

    def __init__(self):
        self._mutex = threading.Lock()
        self.now = self.most = 0
        self.order = []

    @contextmanager
    def inside(self, label=None):
        with self._mutex:
            self.now += 1
            self.most = max(self.most, self.now)
            self.order.append(label)
        try:
            yield
        finally:
            with self._mutex:
                self.now -= 1

    def stay(self, label=None, seconds=0.01):
        with self.inside(label):
            time.sleep(seconds)
        return label


def at_once(*jobs):
    """Run each job on a thread of its own, and give their values."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        os.kill(int(pid), 0)
        # In a container, nobody may be there to collect a killed orphan.
        status = Path(f"/proc/{pid}/status").read_text() if sys.platform == "linux" else ""
        return "(zombie)" not in status or "Threads:\t1\n" not in status
    except (ProcessLookupError, FileNotFoundError):
        return False


def until_ended(*pids):
    eventually(lambda: not any(map(is_running, pids)))


def anthropic_reply(*calls):
    blocks = [
        {"type": "tool_use", "id": f"t{number}", "name": name, "input": arguments}
        for number, (name, arguments) in enumerate(calls)
    ]
    return {"type": "message", "role": "assistant", "stop_reason": "tool_use", "content": blocks}
