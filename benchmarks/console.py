"""How long each page of the console takes, over HTTP, with 100,000 records. The target is 100 ms.

    python benchmarks/console.py [RECORDS [STORE_URL]]

The default store is a temporary SQLite file. Real calls of three tenants fill it, and one in 200 is pending.
"""

import logging
import socket
import statistics
import sys
import tempfile
import threading
import time
from decimal import Decimal
from http.client import HTTPConnection

import uvicorn

from toolrail import Approvers, Executor, Registry, ToolCall, ToolContext
from toolrail.console import ALL_TENANTS, Person, console_app

TARGET_MS, ROUNDS = 100, 15

registry = Registry()


@registry.tool(idempotent=True)
def look_up(order: int, note: str) -> int:
    return order


@registry.tool(require_approval=Approvers(2, "finance"), preview=lambda amount, **_: f"Refund {amount}")
def refund(order: int, amount: Decimal, reason: str = "") -> None: ...


@registry.tool(unknown_on=ConnectionError)
def ship(order: int) -> None:
    raise ConnectionError


def fill(executor: Executor, size: int) -> None:
    for start in range(0, size, 200):
        ctx = ToolContext(f"run{start}", f"user{start % 7}", {"tenant": f"tenant{start % 3}"})
        calls = [("refund", {"order": start, "amount": "12.50"}), ("look_up", {"order": start, "note": ""})]
        content = [{"type": "tool_use", "id": name, "name": name, "input": given} for name, given in calls]
        reply = {"id": str(start), "role": "assistant", "stop_reason": "tool_use", "content": content}
        executor.answer_sync("anthropic", reply, ctx)
        executor.call_sync(ToolCall("ship", {"order": start}), ctx)
        for order in range(197):
            executor.run_sync("look_up", {"order": order, "note": "Where is my parcel? " * 3}, ctx)


def auth(request) -> Person:
    return Person("ann", ["finance", "admin"], tenant=request.headers.get("tenant", ALL_TENANTS))


def milliseconds(connection: HTTPConnection, path: str, headers: dict[str, str]) -> list[float]:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        response.read()
        times.append((time.perf_counter() - start) * 1000)
        assert response.status == 200, path
    return times


def main(size: int, store: str) -> bool:
    executor = Executor(registry, store=store, tenant=lambda ctx: ctx.state["tenant"])
    fill(executor, size)
    pending = executor.approvals_sync(tenant="tenant0", limit=1)[0]
    paths = [
        "/",
        "/check",
        f"/calls/{pending.id}",
        "/runs?run_id=run0",
        "/tools",
        "/tools/look_up",
        "/history",
    ]
    paths += [f"/history?{query}" for query in ("status=unknown", "tool=refund&user=user3", "user=nobody")]
    paths += ["/history?tool=look_up&status=error", f"/history?after={pending.id}", "/api/approvals"]

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(console_app(executor, auth=auth), log_level="warning"))
    threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
    connection = HTTPConnection(*listener.getsockname())

    print(f"{size:,} records; ms, the median of {ROUNDS} (and the first)")
    print(f"{'':44}{'one tenant':>16}{'all tenants':>16}")
    slowest = 0.0
    for path in paths:
        rows = [milliseconds(connection, path, headers) for headers in ({"Tenant": "tenant0"}, {})]
        slowest = max(slowest, *map(statistics.median, rows))
        print(f"{path:44}" + "".join(f"{statistics.median(row):10.1f} ({row[0]:3.0f})" for row in rows))
    print(f"Slowest median: {slowest:.0f} ms, against a target of {TARGET_MS} ms")
    return slowest < TARGET_MS


if __name__ == "__main__":
    logging.getLogger("toolrail").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as folder:
        size, store = [*sys.argv[1:], *(100_000, f"sqlite:///{folder}/calls.db")[len(sys.argv) - 1 :]]
        sys.exit(not main(int(size), store))
