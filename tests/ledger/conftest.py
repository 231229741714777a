import uuid
from functools import partial

import pytest

from tests.postgres_server import shared_postgres
from tests.stores.conftest import make_store, shared_redis, store  # noqa: F401
from toolrail import OutcomeUnknown, ToolContext, ToolError


@pytest.fixture
def ran():
    return []


@pytest.fixture
def pay(ran):
    def pay(invoice: int, cents: int = 100) -> str:
        ran.append(invoice)
        if cents == -1:
            raise ToolError("The bank said no.")
        if cents == -2:
            raise OutcomeUnknown("The bank did not answer.")
        return f"paid {invoice}"

    return pay


@pytest.fixture
def ann():
    return ToolContext("chat", "ann", {"tenant": "acme"})


@pytest.fixture(params=["sqlite", "postgres"])
def replica(request, driven, registry, sqlite_url):
    """Makes executors that share nothing but a store."""
    url = sqlite_url if request.param == "sqlite" else f"{shared_postgres().url}?schema={uuid.uuid4().hex}"
    return partial(driven, registry, store=url, tenant=lambda ctx: ctx.state["tenant"])


@pytest.fixture(params=["no store", "store"])
def executor_of(request, driven, registry, sqlite_url):
    """For what must hold with a store and without."""
    url = sqlite_url if request.param == "store" else None
    return partial(driven, registry, store=url, tenant=lambda ctx: ctx.state["tenant"])
