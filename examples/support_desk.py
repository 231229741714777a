"""A support agent over a billing class that was never meant for one.

The model is scripted, so this needs no API key. With a real one, `reply` is what the SDK returns.
"""

import json
import sqlite3
import tempfile
from pathlib import Path

from toolrail import Budget, Executor, OwnerThread, Registry, ToolContext

# The old code. It is not thread-safe, it is tied to the thread that made it, and none of it changes.


class BillingError(Exception):
    pass


class Billing:
    def __init__(self, path):
        self.db = sqlite3.connect(path, timeout=60)
        self.db.executescript("""
            create table if not exists invoices (tenant, number, cents);
            create table if not exists refunds (tenant, number, cents);
            create table if not exists notes (tenant, number, position, text);
        """)

    def invoice(self, tenant, number: int):
        """Look up what was paid and refunded on an invoice, in cents."""
        where = "where tenant = ? and number = ?", (tenant, number)
        paid = self.db.execute(f"select cents from invoices {where[0]}", where[1]).fetchone()
        if paid is None:
            raise BillingError(f"no invoice {number}")
        [refunded] = self.db.execute(f"select total(cents) from refunds {where[0]}", where[1]).fetchone()
        return {"paid": paid[0], "refunded": int(refunded)}

    def refund(self, tenant, number: int, cents: int, skip_checks=False):
        """Pay money back to the customer.

        Args:
            number: The invoice.
            cents: How much to pay back.
        """
        state = self.invoice(tenant, number)
        if not skip_checks and not 0 < cents <= state["paid"] - state["refunded"]:
            raise BillingError(f"{cents} cents cannot be refunded")
        with self.db:
            self.db.execute("insert into refunds values (?, ?, ?)", (tenant, number, cents))
        return self.invoice(tenant, number)

    def add_note(self, tenant, number: int, text: str):
        """Add a note to an invoice."""
        [position] = self.db.execute("select count(*) from notes").fetchone()
        with self.db:
            self.db.execute("insert into notes values (?, ?, ?, ?)", (tenant, number, position, text))
        return f"Saved as note {position + 1}."


# All that toolrail needs.


def open_desk(folder):
    billing = OwnerThread().build(Billing, Path(folder, "billing.db"))
    registry = Registry()
    registry.wrap_object(
        billing,
        include=["invoice", "refund", "add_note"],
        inject={"tenant": lambda ctx: ctx.state["tenant"]},
        errors=BillingError,
        timeout=60,
        overrides={"refund": {"hide": "skip_checks", "require_approval": True}},
    )
    store = f"sqlite:///{Path(folder, 'tools.db')}"
    return Executor(registry, store=store, tenant=lambda ctx: ctx.state["tenant"], budget=Budget(calls=500))


# A conversation.


def add_invoices(folder, invoices):
    billing = Billing(Path(folder, "billing.db"))
    with billing.db as db:
        db.executemany("insert into invoices values (?, ?, ?)", invoices)
    billing.db.close()


def model_calls(*calls):
    """A reply in Anthropic's format."""
    blocks = [
        {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": arguments}
        for number, (name, arguments) in enumerate(calls)
    ]
    return {
        "type": "message",
        "role": "assistant",
        "id": "msg_1",
        "content": blocks,
        "stop_reason": "tool_use",
    }


def show(title, results):
    print(f"\n{title}")
    for result in results:
        print(f"  {result.call.name:9}{result.status:8}{' '.join(result.text.split())}")


def main(folder):
    add_invoices(folder, [("acme", 1042, 9900), ("globex", 1042, 50_000)])
    desk = open_desk(folder)
    ann = ToolContext(run_id="chat-1", user="ann", state={"tenant": "acme"})
    print("The model is shown refund as\n ", json.dumps(desk.tools("anthropic")[1]["input_schema"]))

    reply = model_calls(
        ("invoice", {"number": "1042"}),
        ("invoice", {"number": 7}),
        ("refund", {"number": 1042, "cents": 9900, "tenant": "globex"}),
        ("refund", {"number": 1042, "cents": 2500}),
        ("add_note", {"number": 1042, "text": "Refunded a damaged item."}),
    )
    turn = desk.answer_sync("anthropic", reply, ann)
    show("It makes five calls:", turn.results)

    later = open_desk(folder)  # as another process would, hours later
    approval_id = turn.pending[0].approval_id
    later.approve_sync(approval_id, by="a supervisor")
    intruder = ToolContext(run_id="chat-1", user="ann", state={"tenant": "globex"})
    show(
        "The refund is approved. Another tenant tries to use that:",
        [later.resume_sync(approval_id, intruder)],
    )
    show("The turn is resumed:", later.resume_turn_sync(turn.id, ann).results[3:])
    show(
        "A retry delivers the same reply again. Nothing runs:",
        desk.answer_sync("anthropic", reply, ann).results[3:],
    )
    print("\nThe invoice now:", desk.run_sync("invoice", {"number": 1042}, ann))

    print("\nThe history of acme, newest first:")
    for record in desk.history_sync(tenant="acme"):
        log = ", ".join(f"{entry.action} by {entry.by}" if entry.by else entry.action for entry in record.log)
        print(f"  {record.tool:9}{record.status:8}{json.dumps(record.arguments)}  ({log})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        main(folder)
