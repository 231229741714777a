from django.conf import settings
from django.db import transaction
from pydantic import PositiveInt

from desk.models import Refund
from toolrail import Executor, Registry, ToolContext

registry = Registry()


@registry.tool(once=lambda args, ctx: args["invoice"], timeout=10)  # one refund for an invoice
@transaction.atomic(durable=True)  # committed before the result is recorded
def refund(invoice: int, cents: PositiveInt, ctx: ToolContext) -> Refund:
    """Pay back all or part of an invoice."""
    return Refund.objects.create(invoice=invoice, cents=cents, asked_by=ctx.user)


@registry.tool(idempotent=True, parallel_safe=True)
def my_refunds(ctx: ToolContext):
    """List the refunds that the user has asked for."""
    return Refund.objects.filter(asked_by=ctx.user).order_by("id")


executor = Executor(registry, store=settings.DATABASE_URL, tenant="main")
