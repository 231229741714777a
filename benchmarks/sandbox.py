"""What a tool call from the sandbox costs, beside pydantic-monty's own call of a bare host function.

Each figure is a program's time divided by its calls, so it includes a share of starting the program.
"""

import sys
from functools import partial

from pydantic_monty import AsyncMonty, Monty
from timing import Targets, best_times, show

from toolrail import Executor, Registry, ToolContext, code_mode, sandbox_exec, sandbox_exec_async

CALLS = 200
ROWS = [{"id": n, "name": f"customer {n}", "tags": ["a", "b"], "total": n / 4} for n in range(1000)]


def add(a: int, b: int) -> int:
    return a + b


async def add_later(a: int, b: int) -> int:
    return a + b


def rows() -> list[dict]:
    return ROWS


def store(rows: list[dict]) -> int:
    return len(rows)


FUNCTIONS = {fn.__name__: fn for fn in (add, add_later, rows, store)}
registry = Registry()
for function in FUNCTIONS.values():
    registry.wrap(function)
executor = Executor(registry)
coder = code_mode(executor)


def compare(targets: Targets, row: str, calls: int, contenders: dict) -> None:
    times = {name: spent / calls for name, spent in best_times(contenders).items()}
    show(row, times)
    for name in times.keys() - {"monty"}:
        targets.at_most(f"{name} / monty", times[name] / times["monty"], 1.5)


def sync_contenders(pool: Monty, code: str, ours: str | None = None) -> dict:
    def monty() -> None:
        with pool.checkout(limits={"max_feed_duration_secs": 10, "max_memory": 128 << 20}) as session:
            session.feed_run(code, external_lookup=FUNCTIONS)

    return {
        "monty": monty,
        "sandbox_exec": lambda: sandbox_exec(ours or code, executor).unwrap(),
        "code mode": lambda: coder.run_sync("run_python", {"code": ours or code}, ToolContext()),
    }


def async_contenders(code: str) -> dict:
    pools = []

    async def monty() -> None:
        if not pools:
            pools.append(await AsyncMonty().__aenter__())
        async with pools[0].checkout(
            limits={"max_feed_duration_secs": 10, "max_memory": 128 << 20}
        ) as session:
            await session.feed_run(code, external_lookup=FUNCTIONS)

    async def plain() -> None:
        (await sandbox_exec_async(code, executor)).unwrap()

    async def coded() -> None:
        await coder.run("run_python", {"code": code}, ToolContext())

    return {"monty": monty, "sandbox_exec_async": plain, "code mode": coded}


def long_programs(targets: Targets) -> None:
    """The host checks and edits each program before it starts, outside the `compute` limit."""
    line = "found = any(n for n in (0, 1))\n"
    contenders = {f"{n:,} lines": partial(sandbox_exec, line * n) for n in (400, 4000)}
    show("generator expressions", times := best_times(contenders, rounds=3))
    targets.at_most("4,000 lines / 400", times["4,000 lines"] / times["400 lines"], 15)


def main() -> int:
    targets, loop = Targets(), f"for n in range({CALLS}): "
    small = f"{loop}add(n, b=1)"
    large_argument = "data = rows()\nfor n in range(10): store(data)"
    gathered = f"import asyncio\nawait asyncio.gather(*[add_later(n, b=1) for n in range({CALLS})])"
    with Monty() as pool:
        compare(targets, "a call", CALLS, sync_contenders(pool, small))
        compare(
            targets, "written with await", CALLS, sync_contenders(pool, small, f"{loop}await add(n, b=1)")
        )
        compare(targets, "1,000 rows back", 10, sync_contenders(pool, "for n in range(10): rows()"))
        compare(targets, "1,000 rows as an argument", 11, sync_contenders(pool, large_argument))
        show(
            "of which the executor's call",
            best_times({"run_sync": lambda: executor.run_sync("store", {"rows": ROWS})}),
        )
        show("a program with no calls", best_times(sync_contenders(pool, "1 + 1")))
    compare(targets, "an async call", CALLS, async_contenders(f"{loop}await add_later(n, b=1)"))
    compare(targets, "a gathered call", CALLS, async_contenders(gathered))
    long_programs(targets)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
