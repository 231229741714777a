"""A model checks 200 orders and refunds the lost ones in one turn. Needs `pip install 'toolrail[sandbox]'`.

The model is scripted, so this needs no API key. With a real one, `reply` is what the SDK returns.
"""

import asyncio
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from toolrail import Executor, Registry, ToolContext, code_mode

registry = Registry()


@dataclass
class Order:
    id: int
    cents: int


@registry.tool
def orders(month: str) -> list[Order]:
    """List the orders of a month, such as "2030-01"."""
    return [Order(id, 500 + id) for id in range(1, 201)]


@registry.tool(parallel_safe=True)
async def track(order_id: int) -> Literal["delivered", "lost"]:
    """Ask the carrier what became of an order."""
    await asyncio.sleep(0.01)
    return "lost" if order_id % 90 == 0 else "delivered"


@registry.tool(require_approval=True)
def refund(order_id: int, cents: int) -> str:
    """Pay money back to the customer."""
    return f"refunded order {order_id}"


PROGRAM = """
import asyncio
found = orders("2030-01")
states = await asyncio.gather(*[track(order["id"]) for order in found])
[refund(order["id"], order["cents"]) for order, state in zip(found, states) if state == "lost"]
"""


async def main(database: Path) -> None:
    def connect() -> Executor:
        return code_mode(Executor(registry, store=f"sqlite:///{database}"))

    executor, ctx = connect(), ToolContext(run_id="chat-1", user="ann")
    [tool] = executor.tools("anthropic", ctx)
    print(f"The model is shown one tool, {tool['name']}:\n\n{tool['description']}\n")

    call = {"type": "tool_use", "id": "toolu_1", "name": "run_python", "input": {"code": PROGRAM}}
    reply = {"role": "assistant", "content": [call], "stop_reason": "tool_use"}
    turn = await executor.answer("anthropic", reply, ctx)

    while turn.id is not None:
        executor = connect()  # this could be another process, hours later
        [waiting] = await executor.approvals()
        print("Approving", waiting.tool, waiting.arguments)
        await executor.approve(waiting.id, by="manager")
        turn = await executor.resume_turn(turn.id, ctx)

    print("The model reads only:", turn.results[0].text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        asyncio.run(main(Path(folder, "tools.db")))
