from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, SecretStr
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from toolrail import Approvers, Executor, Registry, ToolCall, ToolContext
from toolrail.console import ALL_TENANTS, Person, console_app

PEOPLE = {
    "ann": Person("ann", ["finance", "admin", "tester"], tenant="acme"),
    "bob": Person("bob", "finance", tenant="acme"),
    "cy": Person("cy", tenant="acme"),
    "gil": Person("gil", ["finance", "admin", "tester"], tenant="globex"),
    "root": Person("root", ["finance", "admin"], tenant=ALL_TENANTS),
}


class Login(BaseModel):
    host: str
    pin: SecretStr


class Desk:
    """An executor of two tenants, and its console under /desk. The cookie `who` says who is signed in."""

    def __init__(self, store):
        self.ran = ran = []
        registry = Registry()

        @registry.tool(
            require_approval=lambda args, ctx: Approvers(2 if args["amount"] > 1000 else 1, "finance"),
            preview=lambda amount, **_: f"Pay {amount}",
        )
        def pay(amount: Decimal, memo: str = "", speed: Literal["slow", "fast"] = "slow", rate: float = 1.0):
            """Pay a supplier."""
            ran.append((amount, memo, speed, rate))
            return "paid"

        @registry.tool(require_approval=True)
        def connect(login: Login, code: SecretStr, ports: list[int], tries: int | None = 3, tls: bool = True):
            ran.append((login.host, login.pin.get_secret_value(), code.get_secret_value(), ports, tries, tls))

        @registry.tool(unknown_on=ConnectionError)
        def ship(order: int):
            raise ConnectionError

        @registry.tool
        def note(text: str, ctx: ToolContext):
            ran.append((text, ctx.user, ctx.state["tenant"]))
            return text

        self.executor = Executor(registry, store=store, tenant=lambda ctx: ctx.state["tenant"])
        self.app = self.mounted()

    def mounted(self, executor=None, **options):
        defaults = {
            "auth": lambda request: PEOPLE.get(request.cookies.get("who")),
            "try_role": "tester",
            "context": lambda person: ToolContext(state={"tenant": person.tenant}),
        }
        return Starlette(
            routes=[Mount("/desk", console_app(executor or self.executor, **defaults | options))]
        )

    def client(self, who=None, **options):
        return TestClient(
            self.mounted(**options) if options else self.app,
            base_url="http://localhost/desk",
            cookies={"who": who} if who else None,
            headers={"Sec-Fetch-Site": "same-origin"},
        )

    def ctx(self, tenant="acme", user="u7"):
        return ToolContext("r1", user, {"tenant": tenant})

    def call(self, name="pay", tenant="acme", user="u7", **arguments):
        """Gives the id of the call's record."""
        self.executor.call_sync(ToolCall(name, arguments), self.ctx(tenant, user))
        return self.executor.history_sync(limit=1)[0].id

    def approval(self, id):
        return self.executor.approval_sync(id)

    def resume(self, id):
        return self.executor.resume_sync(id, self.ctx())


@pytest.fixture
def desk(tmp_path):
    desk = Desk(f"sqlite:///{tmp_path / 'desk.db'}")
    yield desk
    desk.executor.store.close()
