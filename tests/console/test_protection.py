import re

import pytest
from starlette.exceptions import HTTPException
from starlette.testclient import TestClient

from toolrail import Executor, Registry, ToolDefinitionError
from toolrail.console import ALL_TENANTS, Person, TokenAuth, _api, _pages, console_app

ROUTES = [route.split() for route in _pages.ROUTES | _api.ROUTES]


def test_it_never_starts_without_authentication_or_a_store(desk):
    with pytest.raises(TypeError, match="auth"):
        console_app(desk.executor)
    with pytest.raises(ToolDefinitionError, match="auth"):
        console_app(desk.executor, auth=None)
    with pytest.raises(ToolDefinitionError, match="store="):
        console_app(Executor(Registry()), auth=TokenAuth())
    with pytest.raises(ToolDefinitionError, match="context="):
        console_app(desk.executor, auth=TokenAuth(), try_role="tester")


def test_seeing_every_tenant_is_never_a_default():
    with pytest.raises(TypeError, match="tenant"):
        Person("ann")
    for missing in None, "":
        with pytest.raises(ToolDefinitionError, match="ALL_TENANTS"):
            Person("ann", tenant=missing)


def test_every_route_needs_a_person(desk):
    id, nobody = desk.call(amount=5), desk.client()
    for method, path in ROUTES:
        assert nobody.request(method, path.format(id=id), json={"version": 1}).status_code == 401, path


def test_auth_may_be_async_or_refuse_and_must_give_a_person(desk):
    async def slow(request):
        return Person("ann", tenant="acme")

    def banned(request):
        raise HTTPException(403, "Staff only.")

    assert desk.client(auth=slow).get("/api/me").json()["tenant"] == "acme"
    assert desk.client(auth=banned).get("/api/me").json() == {"error": "Staff only."}
    with pytest.raises(TypeError, match="Person or None"):
        desk.client(auth=lambda request: True).get("/")


def test_another_tenants_calls_do_not_exist(desk):
    ids = [desk.call(amount=5, memo="acme-only"), desk.call("ship", order=1)]
    gil = desk.client("gil")
    for method, path in ROUTES:
        for id in ids:
            body = {"ran": True} if "settle" in path else {} if "resume" in path else {"version": 1}
            sent = {"json": body} if "/api/" in path else {"data": {"version": "1", "ran": "yes"}}
            answer = gil.request(method, path.format(id=id), **sent)
            assert "/calls/" not in path or answer.status_code == 404, path
            assert id not in answer.text and "acme" not in answer.text, path
    for path in (
        f"/?shown={ids[0]}",
        "/history?tenant=acme",
        "/runs?run_id=r1",
        "/api/history/export?tenant=acme",
    ):
        assert "acme-only" not in gil.get(path).text
    assert [desk.approval(id).status for id in ids] == ["pending", "unknown"]
    assert "acme-only" in desk.client("root").get("/").text


def test_an_executor_of_one_tenant_shows_no_other(desk):
    desk.call(amount=5, tenant="globex")
    acme = desk.executor.replace(tenant="acme")
    assert desk.client("gil", executor=acme).get("/api/approvals").status_code == 403
    assert desk.client("root", executor=acme).get("/api/approvals").json()["approvals"] == []


def test_a_tool_that_is_kept_for_one_tenant_is_not_listed_for_another(desk):
    executor = desk.executor.replace(
        visible=lambda spec, ctx: spec.name == "note" or ctx.state["tenant"] == "acme"
    )
    gil = desk.client("gil", executor=executor)
    assert [tool["name"] for tool in gil.get("/api/tools").json()["tools"]] == ["note"]
    assert gil.get("/tools/pay").status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Origin": "http://localhost"}, 403),
        ({"Origin": "http://localhost:9"}, 403),
        ({"Origin": "null"}, 403),
        ({}, 403),
        ({"Origin": "http://localhost"}, 200),
    ],
)
def test_only_its_own_pages_may_post_a_form(desk, headers, status):
    id, ann = desk.call(amount=5), desk.client("ann")
    del ann.headers["Sec-Fetch-Site"]
    assert ann.post(f"/calls/{id}/approve", data={"version": "1"}, headers=headers).status_code == status
    assert desk.approval(id).status == ("approved" if status == 200 else "pending")


def test_a_program_posts_json_with_no_browser_headers(desk):
    id, ann = desk.call(amount=5), desk.client("ann")
    assert ann.post(f"/api/calls/{id}/approve", content='{"version": 1}').status_code == 415
    del ann.headers["Sec-Fetch-Site"]
    assert ann.post(f"/api/calls/{id}/approve", json={"version": 1}).status_code == 200


def test_foreign_host_names_are_refused(desk):
    def status(host, **options):
        return desk.client("ann", **options).get("/api/me", headers={"Host": host}).status_code

    assert [status(host) for host in ("LOCALHOST:81", "127.0.0.1", "[::1]:81")] == [200] * 3
    assert {status(host) for host in ("desk.test", "localhost.desk.test", "a@localhost", "localhost/x")} == {
        421
    }
    assert [status(host, allowed_hosts="Desk.test") for host in ("desk.test:81", "localhost")] == [200, 421]
    for wrong in "*", "https://desk.test", "desk.test:81":
        with pytest.raises(ToolDefinitionError, match="allowed_hosts"):
            desk.mounted(allowed_hosts=[wrong])


@pytest.mark.parametrize("path", ["/", "/api/me", "/nothing"])
def test_no_answer_may_be_framed_or_cached(desk, path):
    headers = desk.client("ann").get(path).headers
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert (headers["X-Frame-Options"], headers["Cache-Control"]) == ("DENY", "no-store")


def test_the_applications_login_page_is_told_the_way_back(desk):
    answer = desk.client(login_url="/login").get("/calls/abc?x=1", follow_redirects=False)
    assert answer.headers["Location"] == "/login?next=%2Fdesk%2Fcalls%2Fabc%3Fx%3D1"


def test_a_token_signs_in_and_leads_back_to_the_call(desk):
    id, auth = desk.call(amount=5), TokenAuth(Person("ann", tenant=ALL_TENANTS))
    [token] = auth.tokens.values()
    browser = desk.client(auth=auth)
    back = re.search(r'name="next" value="(.*?)"', browser.get(f"/calls/{id}").text)[1]
    assert browser.post("/sign-in", data={"token": "wröng", "next": back}).status_code == 401
    answer = browser.post("/sign-in", data={"token": token, "next": back})
    assert (answer.status_code, answer.url.path) == (200, f"/desk/calls/{id}")
    assert "HttpOnly" in answer.history[0].headers["Set-Cookie"]
    browser.post("/sign-out")
    assert browser.get("/api/me").status_code == 401
    assert browser.get("/api/me", headers={"Authorization": f"Bearer {token}"}).json()["name"] == "ann"


@pytest.mark.parametrize("back", ["//desk.test", "/\\desk.test", "/\t/desk.test", "https://desk.test"])
def test_a_sign_in_never_leads_to_another_site(desk, back):
    auth = TokenAuth(Person("ann", tenant=ALL_TENANTS))
    browser = TestClient(console_app(desk.executor, auth=auth), "http://localhost", follow_redirects=False)
    answer = browser.get("/sign-in", params={"token": next(iter(auth.tokens.values())), "next": back})
    assert answer.headers["Location"] == "/"
