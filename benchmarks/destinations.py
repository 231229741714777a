"""What checking destinations and learning trusted values cost, on small and large inputs."""

import itertools
import sys
from functools import partial

from timing import Targets, best_times, show

from toolrail import Executor, Registry, ToolCall, ToolContext


def send(to: str, body: str) -> str:
    return "sent"


def main():
    rows = {
        n: [{"id": i, "email": f"c{i}@shop.example", "note": "x"} for i in range(n)] for n in (1000, 10_000)
    }
    registry, targets, runs = Registry(), Targets(), itertools.count()
    registry.wrap(send)
    registry.wrap(send, name="checked", destinations="to")
    for count, result in rows.items():
        registry.wrap(lambda result=result: result, name=f"rows{count}", hide="result", trusted="email")
    executor = Executor(registry)

    def call(tool, to, ctx):
        result = executor.call_sync(
            ToolCall(tool, f'{{"to": "{to}", "body": "Your order has shipped."}}'), ctx
        )
        assert result.status == "ok", result.text

    ctx = ToolContext("run", "ann", trusted=["Please tell bob@shop.example that it has shipped."])
    executor.run_sync("rows10000", {}, ctx)
    times = best_times(
        {
            "no label": partial(call, "send", "bob@shop.example", ctx),
            "said by the user": partial(call, "checked", "bob@shop.example", ctx),
            "from a result": partial(call, "checked", "c77@shop.example", ctx),
        }
    )
    show("a call in a run", times)
    targets.at_most("µs added by the check", max(times.values()) - times["no label"], 25)

    def learn(count):
        executor.run_sync(f"rows{count}", {}, ToolContext(str(next(runs) % 5)))

    times = best_times({str(count): partial(learn, count) for count in rows}, rounds=5)
    show("learning rows", times)
    targets.at_most("10,000 rows against 1,000", times["10000"] / times["1000"], 13)

    def chat(turns):
        return ToolContext("run", "ann", trusted=[f"Message {n} about the order. " * 8 for n in range(turns)])

    times = best_times(
        {str(n): partial(call, "checked", "c77@shop.example", chat(n)) for n in (100, 1000)}, 5
    )
    show("a call after so many messages", times)
    targets.at_most("1,000 messages against 100", times["1000"] / times["100"], 13)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
