"""Services that share one store, and that tell their tenants apart in different ways.

Version 0.1 ran this to write format_1/tenants, as `python -m tests.stores.stored_tenants FOLDER`.
"""

import sys
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from uuid import UUID

from pydantic import BaseModel, Field, SecretStr

from tests.stores.stored_shop import AGES, write_files
from toolrail import Budget, Executor, Registry, ToolCall, ToolContext, code_mode

RAN = []
PROGRAM = ToolCall("run_python", {"code": "look_up(3)\nfirst = close(1)\n[first, close(2)]"})
TRANSFER = {"to": {"iban": "DE02", "tags": ["rent"]}, "euros": "1.50", "on": "2030-01-02", "speed": "slow"}


def caller(tenant=None, **state):
    return ToolContext("chat", "ann", state if tenant is None else {"tenant": tenant, **state})


class Account(BaseModel):
    iban: str
    tags: set[str]
    notes: list[str] = Field(default_factory=list)


class Speed(Enum):
    SLOW = "slow"


class Billing:
    def __init__(self, account):
        self.account = account

    def pay(self, cents: int) -> str:
        RAN.append(f"{self.account} pays {cents}")
        return "paid"

    def mail(self, text: str) -> str:
        RAN.append(f"{self.account} mails {text}")
        return "sent"

    def greet(self, language: str) -> str:
        RAN.append(f"{self.account} greets")
        return language


def transfer(customer: UUID, to: Account, euros: Decimal, on: date, speed: Speed, pin: SecretStr) -> str:
    RAN.append(f"transfer with {pin.get_secret_value()}")
    return "done"


def erase(database: Billing, table: str) -> str:
    RAN.append(f"{database.account} erases {table}")
    return "erased"


def look_up(invoice: int) -> int:
    RAN.append(f"look_up {invoice}")
    return invoice


def close(invoice: int) -> str:
    RAN.append(f"close {invoice}")
    return f"closed {invoice}"


def executor_of(registry, store, **settings):
    return Executor(registry, store=store, approval_ttl=AGES, **settings)


def named(store):
    """The tenant comes from the context."""
    registry = Registry()
    registry.wrap(transfer, require_approval=True, inject={"customer": lambda ctx: ctx.state["customer"]})
    registry.wrap(erase, require_approval=True, inject={"database": lambda ctx: Billing(ctx.state["tenant"])})
    registry.wrap(look_up)
    budget = Budget(calls=1, per="tenant", names="look_up")
    return executor_of(registry, store, tenant=lambda ctx: ctx.state["tenant"], budget=budget)


def labelled(store, account, **settings):
    """A registry for each tenant, which only its object's attributes told apart."""
    registry, billing = Registry(), Billing(account)
    registry.wrap(billing.pay, require_approval=True)
    registry.wrap(billing.mail)
    registry.wrap(billing.greet, require_approval=True, inject={"language": lambda ctx: "en"})
    return executor_of(registry, store, **settings)


def plain(store, **settings):
    """Functions that belong to no tenant."""
    registry = Registry()
    registry.wrap(look_up)
    registry.wrap(close, require_approval=True)
    return executor_of(registry, store, **settings)


def reply(*calls):
    blocks = [
        {"type": "tool_use", "id": f"t{number}", "name": name, "input": arguments}
        for number, (name, arguments) in enumerate(calls)
    ]
    return {"type": "message", "role": "assistant", "stop_reason": "tool_use", "content": blocks}


def agent_of(executor):
    from pydantic_ai import Agent, DeferredToolRequests
    from pydantic_ai.models.test import TestModel

    from toolrail.frameworks.pydantic_ai import as_toolset

    model = TestModel(call_tools=["close"])
    return Agent(model, toolsets=[as_toolset(executor)], output_type=[str, DeferredToolRequests])


def fill(store):
    ids = {}
    by_context, acme = named(store), labelled(store, "acme")
    for name, pin in (("named", "1234"), ("secret object", SecretStr("5678"))):
        call = ToolCall("transfer", {**TRANSFER, "pin": pin})
        ids[name] = by_context.call_sync(call, caller("acme", customer=UUID(int=1))).approval_id
    ids["injected object"] = by_context.call_sync(ToolCall("erase", {"table": "a"}), caller(7)).approval_id
    by_context.run_sync("look_up", {"invoice": 1}, caller("acme"))
    ids["labels"] = acme.call_sync(ToolCall("pay", {"cents": 1}), caller()).approval_id
    ids["labels and a language"] = acme.call_sync(ToolCall("greet", {}), caller()).approval_id
    ids["plain"] = plain(store).call_sync(ToolCall("close", {"invoice": 9}), caller()).approval_id
    for id in ids.values():
        acme.approve_sync(id, by="sue")
    calls = ("mail", {"text": "before"}), ("pay", {"cents": 2}), ("mail", {"text": "after"})
    turn = acme.answer_sync("anthropic", reply(*calls), caller())
    ids |= {"turn": turn.id, "in turn": turn.results[1].approval_id}

    programs = code_mode(plain(store))
    ids["first pause"] = programs.call_sync(PROGRAM, caller()).approval_id
    programs.approve_sync(ids["first pause"])
    ids["second pause"] = programs.resume_sync(ids["first pause"], caller()).approval_id

    paused = agent_of(plain(store)).run_sync("Close it.", deps=ToolContext("agent", "ann"))
    [metadata] = paused.output.metadata.values()
    return ids | {"ticket": metadata["approval_id"], "messages": paused.all_messages_json().decode()}


if __name__ == "__main__":
    write_files(Path(sys.argv[1]), fill)
