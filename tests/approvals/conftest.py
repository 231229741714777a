import pytest

from toolrail import ToolContext, ToolError


@pytest.fixture
def paid():
    return []


@pytest.fixture
def tools(registry, paid):
    @registry.tool(require_approval=True, inject={"tenant": lambda ctx: ctx.state["tenant"]})
    def refund(tenant: str, cents: int, memo: str = "none") -> dict:
        paid.append((tenant, cents, memo))
        if cents < 0:
            raise ToolError("The bank said no.")
        return {"cents": cents, "card": "4111"}

    @registry.tool
    def note(text: str):
        paid.append(text)
        return f"noted {text}"

    return registry


@pytest.fixture
def ann():
    return ToolContext("run", "ann", {"tenant": "acme"})
