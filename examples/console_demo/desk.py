"""The tools of a furniture shop's support desk, and their policies."""

import random
from decimal import Decimal
from time import sleep
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from toolrail import Approvers, Budget, Executor, NeedsApproval, Registry, ToolError

CUSTOMERS = ["Hanna Weber", "Luis Ortega", "Priya Raman", "Owen Price", "Aiko Mori", "Sam Adeyemi"]
ITEMS = [("oak dining table", 2890), ("linen armchair", 940), ("desk lamp", 85), ("wool rug", 410)]
ORDERS = {48200 + n: (CUSTOMERS[n % 6], *ITEMS[n % 4]) for n in range(60)}
LOST_REPLY = 48231
"""The payment service never answers about this order."""

Order = Annotated[int, Field(description="The number on the customer's receipt, from 48200 to 48259.")]

registry = Registry()


class Address(BaseModel):
    street: str
    city: str
    postcode: str


def fetch(order: int, seconds: float = 0.0) -> tuple[str, str, int]:
    """Stands for a request to one of the shop's systems, which takes about so long."""
    sleep(seconds * random.lognormvariate(0, 0.6))
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}.")
    return ORDERS[order]


@registry.tool(idempotent=True, parallel_safe=True, retries=2, retry_on=ConnectionError)
def look_up_order(order: Order) -> dict[str, str]:
    """Find an order's customer, item and total."""
    customer, item, total = fetch(order, 0.03)
    return {"customer": customer, "item": item, "total": f"{total}.00"}


@registry.tool(idempotent=True, parallel_safe=True, timeout=10)
def track_delivery(order: Order) -> str:
    """Ask the carrier where an order is."""
    return f"The {fetch(order, 0.25)[1]} is at the local depot."


def refund_rule(args, ctx):
    if args["amount"] > 1000:
        return NeedsApproval("Refunds over $1,000 need two people from finance.", Approvers(2, "finance"))
    return args["amount"] > 200 and NeedsApproval("Refunds over $200 need finance.", Approvers(1, "finance"))


def refund_preview(order, amount, to, **others):
    customer, item, _ = fetch(order)
    return f"Refund ${amount:,.2f} to {customer}'s {to} for the {item}."


@registry.tool(require_approval=refund_rule, preview=refund_preview, unknown_on=ConnectionError)
def refund_order(
    order: Order,
    amount: Annotated[Decimal, Field(gt=0, decimal_places=2, description="In US dollars.")],
    reason: str,
    to: Literal["card", "store credit"] = "card",
) -> str:
    """Refund all or part of an order."""
    customer, _, total = fetch(order, 0.9)
    if amount > total:
        raise ToolError(f"The order came to only ${total:,.2f}.")
    if order == LOST_REPLY:
        raise ConnectionError("The payment service closed the connection.")
    return f"Refunded ${amount:,.2f} to {customer}."


@registry.tool(
    require_approval=lambda args, ctx: NeedsApproval("A new address is checked before goods are sent to it."),
    preview=lambda order, address: f"Send {fetch(order)[0]}'s {fetch(order)[1]} to {address.city}.",
)
def change_address(order: Order, address: Address) -> str:
    """Change where an order that has not left the depot is delivered."""
    return f"The {fetch(order, 0.2)[1]} now goes to {address.street}, {address.city}."


@registry.tool
def email_customer(order: Order, subject: str, body: str) -> str:
    """Write to the customer who placed an order."""
    return f"Sent to {fetch(order, 0.15)[0]}."


executor = Executor(registry, store="memory://", tenant="Fernhill", budget=Budget(calls=50))
