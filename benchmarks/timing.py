"""Interleaved best-of-N timing, and the verdict on a benchmark's targets."""

import asyncio
import inspect
import itertools
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

# Keep the peers from reaching for the network.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)

SLICE_SECONDS = 0.02


def best_times(contenders: Mapping[str, Callable[[], Any]], rounds: int = 25) -> dict[str, float]:
    """Microseconds a call for each contender: the best of `rounds` short slices, taken in turn.

    An `async def` contender is timed inside a running loop, and any other outside one.
    """
    best = dict.fromkeys(contenders, float("inf"))
    with asyncio.Runner() as runner:
        for _, (name, work) in itertools.product(range(rounds), contenders.items()):
            spent = runner.run(_async_slice(work)) if inspect.iscoroutinefunction(work) else _sync_slice(work)
            best[name] = min(best[name], spent * 1e6)
    return best


async def _async_slice(work: Callable[[], Any]) -> float:
    start, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < SLICE_SECONDS or not count:
        await work()
        count += 1
    return spent / count


def _sync_slice(work: Callable[[], Any]) -> float:
    start, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < SLICE_SECONDS or not count:
        work()
        count += 1
    return spent / count


def show(row: str, times: Mapping[str, float], unit: str = "µs") -> None:
    ranked = sorted(times.items(), key=lambda entry: entry[1])
    print(f"{row} ({unit}): " + ", ".join(f"{name} {value:,.1f}" for name, value in ranked), flush=True)


class Targets:
    """Collects figures beside their targets. `sys.exit(targets.verdict())` ends a benchmark."""

    def __init__(self) -> None:
        self._missed: list[str] = []

    def at_least(self, label: str, figure: float, least: float) -> None:
        self._record(f"{label} = {figure:.3g}, target at least {least:g}", figure >= least)

    def at_most(self, label: str, figure: float, most: float) -> None:
        self._record(f"{label} = {figure:.3g}, target at most {most:g}", figure <= most)

    def _record(self, line: str, met: bool) -> None:
        print(f"    {line}{'' if met else '  MISSED'}", flush=True)
        if not met:
            self._missed.append(line)

    def verdict(self) -> int:
        print("missed: " + "; ".join(self._missed) if self._missed else "every target met")
        return 1 if self._missed else 0
