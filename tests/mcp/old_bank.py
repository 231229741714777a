"""The service that wrote format_1.sql, when ann called `refund` over HTTP in release 0.1.0."""

from toolrail import Executor, Registry, ToolContext

registry = Registry()


@registry.tool(require_approval=True)
def refund(amount: int, ctx: ToolContext) -> str:
    return f"refunded {amount} to {ctx.user}"


def executor(store):
    return Executor(registry, store=store, tenant=lambda ctx: ctx.state["org"], approval_ttl=3e9)


def context(caller):
    return ToolContext(state={"org": "acme"})
