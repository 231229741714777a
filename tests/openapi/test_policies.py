import pytest

from tests.openapi.documents import TEXT, WHOLE, body, document, operation, record
from toolrail import Executor, ToolContext, ToolDefinitionError

BANK = document(
    {
        "/payments": {
            "post": operation(id="pay", **body(record("payee", payee=TEXT, cents=WHOLE))),
            "get": operation(id="history"),
        }
    }
)


@pytest.mark.parametrize(("options", "shown"), [({}, "payee"), ({"rename": {"payee": "to"}}, "to")])
def test_a_shared_destination_applies_where_it_is_a_parameter(registry, options, shown):
    specs = registry.wrap_openapi(BANK, destinations=shown, **options)
    assert [spec.policy.destinations for spec in specs] == [(shown,), None]


def test_an_approved_call_goes_with_the_users_newest_token(registry, server, driven, tmp_path, sqlite_url):
    registry.wrap_openapi(
        BANK, base_url=server.url, auth=lambda ctx: ctx.state["token"], require_approval=True
    )
    with pytest.raises(ToolDefinitionError, match="tenant"):
        Executor(registry, store=sqlite_url)
    executor = driven(registry, store=sqlite_url, tenant="main")
    old, new = (
        ToolContext(run_id="r1", user="ann", state={"token": f"secret-{age}"}) for age in ("old", "new")
    )
    waiting = executor.ask("pay", old, payee="bob")
    executor.approve(waiting.approval_id, by="carol")
    assert executor.resume(waiting.approval_id, new).status == "ok"
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer secret-new"]
    assert not any(b"secret-" in file.read_bytes() for file in tmp_path.iterdir() if file.is_file())
