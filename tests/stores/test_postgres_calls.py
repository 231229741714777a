"""Calls through an executor while its Postgres goes away."""

import pytest

from tests.postgres_server import PostgresServer
from tests.probes import eventually
from toolrail import ToolCall, ToolContext

ann = ToolContext("run", "ann")


@pytest.fixture(scope="module")
def server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def url(server):
    return server.new_database()


@pytest.mark.parametrize("mishap", ["dropped connection", "restart"])
def test_a_call_outlasts_a_mishap_while_it_runs(driven, registry, server, url, mishap):
    ran = []

    @registry.tool
    def pay() -> str:
        ran.append(server.restart() if mishap == "restart" else server.drop_connections(url))
        return "paid"

    first, second = (driven(registry, store=url, tenant="main") for _ in range(2))
    results = [each.call(ToolCall("pay", key="k"), ann) for each in (first, second)]
    assert [(result.output, result.reused) for result in results] == [("paid", False), ("paid", True)]
    assert len(ran) == 1


def test_an_outcome_is_recorded_once_the_server_is_back(driven, registry, server, url):
    ran = []
    registry.wrap(lambda: ran.append(server.kill()) or "paid", name="pay")
    executor = driven(registry, store=url, tenant="main")
    try:
        assert executor.call(ToolCall("pay", key="k"), ann).output == "paid"
        assert "was not run" in executor.call(ToolCall("pay", key="other"), ToolContext("next", "ann")).text
    finally:
        server.start()
    eventually(lambda: "ok" in [record.status for record in executor.history(run_id="run")])
    assert (executor.call(ToolCall("pay", key="k"), ann).reused, len(ran)) == (True, 1)


def test_an_approval_outlasts_a_crash_of_the_server(driven, registry, server, url):
    registry.wrap(lambda: "paid", name="pay", require_approval=True)
    executor = driven(registry, store=url, tenant="main")
    id = executor.ask("pay", ann).approval_id
    executor.approve(id, by="bob")
    server.restart()
    assert executor.resume(id, ann).output == "paid"
