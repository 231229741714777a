"""Who may connect, mounting, and the direct path beside the SDK's."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2
import pytest
import uvicorn
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from starlette.applications import Starlette
from starlette.routing import Mount, Route

from tests.mcp.serving import (
    MODERN,
    TOKENS,
    Session,
    app_of,
    bearer,
    call,
    connected,
    message_of,
    messages_in,
    post,
    running,
    send,
    text_of,
)
from toolrail import Media, ToolContext, ToolDefinitionError
from toolrail.mcp import ToolServer
from toolrail.mcp._server import calls as running_calls
from toolrail.mcp._server.http import reply as _http_reply
from toolrail.mcp._server.http import sessions as http_sessions

ECHO = {"name": "echo", "arguments": {"value": 1}}
ROUTING = {"mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": "echo"}


@pytest.fixture(autouse=True)
def echo(registry):
    @registry.tool
    def echo(value: int | None, ctx: ToolContext) -> dict[str, int | str | None]:
        ctx.progress(1, 2, "half")
        return {"value": value, "user": ctx.user}


def test_host_and_origin_are_checked(serve, registry):
    url = serve(registry, {"allowed_hosts": "tools.test", "allowed_origins": ["https://app.test"]})
    session = Session(url)
    for header, value, status in [
        ("host", "other.test", 421),
        ("host", "tools.test.other.test", 421),
        ("origin", "https://other.test", 403),
        ("origin", "null", 403),
        ("host", "tools.test", 200),
        ("host", "localhost:1234", 200),
        ("origin", "https://app.test", 200),
        ("content-type", "text/plain", 400),
    ]:
        assert post(url, "tools/call", ECHO, headers={header: value}).status_code == status
        assert session.post("tools/call", ECHO, headers={header: value}).status_code == status


def test_a_token_is_required_once_there_are_any(serve, registry):
    url = serve(registry, {"tokens": TOKENS})
    for headers in {}, {"authorization": "Bearer wrong"}, {"authorization": "Bearer ann"}:
        refused = post(url, "tools/call", ECHO, headers=headers)
        assert refused.status_code == 401 and refused.headers["www-authenticate"].startswith("Bearer")
    assert call(url, user="bob", **ECHO)["result"]["structuredContent"]["user"] == "bob"


def test_a_verifier_s_scopes_audience_and_subject_count(serve, registry):
    resource = "https://tools.test/mcp"

    class Verifier:
        async def verify_token(self, token):
            scope, audience = token.split(",")
            return AccessToken(token=token, client_id="app", subject="ann", scopes=[scope], resource=audience)

    auth = AuthSettings(
        issuer_url="https://login.test",
        resource_server_url=resource,
        required_scopes=["tools"],
        validate_token_resource=True,
    )
    url = serve(registry, {"token_verifier": Verifier(), "auth": auth})
    good, no_scope, elsewhere = (
        post(url, "tools/call", ECHO, headers={"authorization": f"Bearer {token}"})
        for token in (f"tools,{resource}", f"mail,{resource}", "tools,https://other.test")
    )
    assert good.json()["result"]["structuredContent"]["user"] == "ann"
    assert (no_scope.status_code, elsewhere.status_code) == (403, 401)
    metadata = send(url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp"), b"", {}, "GET")
    assert metadata.json()["authorization_servers"] == ["https://login.test"]


@pytest.mark.parametrize(("options", "status"), [({}, 403), ({"tokens": TOKENS}, 200)])
async def test_a_mounted_app_without_authentication_serves_only_loopback(registry, options, status):
    in_process = httpx2.ASGITransport(ToolServer(registry).http_app(**options), client=("192.0.2.7", 1))
    async with httpx2.AsyncClient(transport=in_process, headers=ROUTING | bearer("ann")) as http:
        assert (
            await http.post("http://localhost/mcp", json=message_of("tools/call", ECHO))
        ).status_code == status


@pytest.mark.parametrize(("options", "status"), [({}, 403), ({"tokens": TOKENS}, 200)])
def test_a_proxy_on_loopback_needs_authentication(serve, registry, options, status):
    url = serve(registry, options)
    for header in {"forwarded": "for=192.0.2.7"}, {"x-real-ip": "192.0.2.7"}, {"via": "1.1 proxy"}:
        assert post(url, "tools/call", ECHO, "ann", headers=header).status_code == status


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"host": "0.0.0.0"}, "network"),
        ({"host": "tools.test"}, "network"),
        ({"host": "::", "tokens": TOKENS}, "allowed hosts"),
        ({"tokens": {}}, "mapping"),
        ({"tokens": {"ann": "short"}}, "at least 16"),
        ({"tokens": dict.fromkeys("ab", TOKENS["ann"])}, "same token"),
        ({"token": "x"}, "Did you mean 'tokens'"),
        ({"token_verifier": None}, "verify_token"),
        ({"allowed_hosts": "https://tools.test"}, "a name such as"),
    ],
)
def test_unsafe_or_mistaken_settings_never_listen(registry, monkeypatch, options, cause):
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_, **__: pytest.fail("it would have listened"))
    with pytest.raises(ToolDefinitionError, match=cause):
        ToolServer(registry).run_http(**options)


async def test_the_app_mounts_with_no_lifespan_of_its_own(registry, era):
    app = ToolServer(registry).http_app()
    with running(Starlette(routes=[Route("/mcp", app), Mount("/tools", app)])) as url:
        for path in "/mcp", "/tools/mcp", "/tools/":
            async with connected(url.replace("/mcp", path), era) as client:
                assert (await client.call_tool(**ECHO)).structured_content["value"] == 1
        assert send(url.replace("/mcp", "/tools/other"), b"", {}, "GET").status_code == 404


def test_the_direct_path_answers_just_as_the_sdk_does(serve, registry):
    registry.wrap(lambda: [Media(b"1", "image/png"), Media(b"2", "text/csv")], name="files")
    registry.wrap(lambda: 1, name="gated", require_approval=True)
    direct = serve(registry, page_size=2)
    through_sdk = serve(registry, page_size=2, direct=False)
    requests = [
        *(("tools/list", params) for params in ({}, {"cursor": "gated"}, {"cursor": "?"}, {"cursor": 1})),
        *(("tools/call", {"name": name}) for name in ("files", "gated", "echo", "missing")),
        *(
            ("tools/call", ECHO | {"arguments": given})
            for given in ({"value": None}, {"value": 2**70}, [], None)
        ),
        ("tools/call", ECHO | {"_meta": {"progressToken": "p"}}),
        ("tools/call", {}),
    ]

    def transcript(url):
        session = Session(url)
        session.post("tools/list", {})
        responses = [post(url, *request) for request in requests] + [
            session.post(*request) for request in requests
        ]
        responses += [post(url, "tools/call", ECHO, headers={name: "other"}) for name in (*ROUTING, "accept")]
        message = message_of("tools/call", ECHO)
        for body in (
            b"{",
            [message],
            message | {"id": True},
            message | {"jsonrpc": "1"},
            message | {"params": []},
        ):
            responses.append(send(url, body, ROUTING))
        return [(response.status_code, response.content and messages_in(response)) for response in responses]

    assert transcript(direct) == transcript(through_sdk)


def test_a_session_is_its_owner_s_until_it_ends(serve, registry):
    session = Session(serve(registry, {"tokens": TOKENS}), "ann")
    assert [session.post("tools/call", ECHO).status_code for _ in range(2)] == [200, 200]
    assert session.post("tools/call", ECHO, headers=bearer("bob")).status_code == 404
    assert session.post("tools/call", ECHO, headers={"mcp-session-id": "0" * 32}).status_code == 404
    assert send(session.url, b"", session.headers, "DELETE").status_code == 200
    assert session.post("tools/call", ECHO).status_code == 404


@pytest.mark.parametrize("sessions", [True, False])
def test_only_its_own_session_cancels_a_handshake_call(serve, registry, sessions):
    started, may_end = threading.Event(), threading.Event()
    registry.wrap(lambda: started.set() or may_end.wait(20), name="wait")
    url = serve(registry, {"sessions": sessions})
    mine, other = Session(url), Session(url)
    mine.post("tools/list", {})
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(mine.post, "tools/call", {"name": "wait"}, 7)
        assert started.wait(20)
        other.post("notifications/cancelled", {"requestId": 7}, None)
        may_end.set()
        assert text_of(messages_in(waiting.result())[-1]) == "true"


@pytest.fixture
def slow(registry, monkeypatch):
    """A tool that stays silent until it is released, on a server that pings at once."""
    monkeypatch.setattr(_http_reply, "PING_SECONDS", 0.01)
    probe = SimpleNamespace(released=threading.Event(), finished=threading.Event())

    @registry.tool
    async def slow() -> str:
        await asyncio.to_thread(probe.released.wait, 60)
        await asyncio.sleep(0.1)  # time for a disconnect to be noticed
        probe.finished.set()
        return "late"

    return probe


@contextmanager
def calling_slow(url):
    """The lines of the response to a handshake call, once the first ping has come."""
    session = Session(url)
    session.post("tools/list", {})
    message = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "slow"}}
    headers = session.headers | {"accept": "application/json, text/event-stream"}
    with httpx2.stream("POST", url, json=message, headers=headers, verify=False, timeout=30) as response:
        lines = response.iter_lines()
        assert next(lines) == ": ping"
        yield lines


def test_a_disconnect_does_not_cancel_a_handshake_call(serve, registry, slow):
    with calling_slow(serve(registry)):
        pass
    slow.released.set()
    assert slow.finished.wait(30)


def test_a_silent_call_is_kept_alive(serve, registry, slow):
    with calling_slow(serve(registry)) as lines:
        slow.released.set()
        assert '"text":"late"' in "".join(lines)


@pytest.mark.parametrize("direct", [True, False], ids=["direct", "through the SDK"])
def test_a_server_that_stops_lets_cancelled_tools_clean_up(registry, direct):
    started, cleaned = threading.Event(), threading.Event()

    @registry.tool
    async def wait():
        try:
            started.set()
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(0.05)
            cleaned.set()

    app = app_of(registry, direct=direct)
    with ThreadPoolExecutor() as pool, running(app) as url:
        pool.submit(call, url, "wait")
        assert started.wait(30)
    assert cleaned.wait(30)


def test_an_oversized_request_is_refused(serve, registry):
    assert send(serve(registry), b" " * (4 * 2**20 + 1), ROUTING).status_code == 413


@pytest.mark.parametrize("direct", [True, False], ids=["direct", "through the SDK"])
def test_a_stuck_call_whose_client_has_left_gives_way_to_the_next(serve, registry, direct, monkeypatch):
    monkeypatch.setattr(running_calls, "ORPHAN_SECONDS", 0.05)
    started = threading.Event()
    registry.wrap(lambda: started.set() or asyncio.Event().wait(), name="fetch")
    url = serve(registry, {"tokens": TOKENS}, direct=direct)
    gone = Session(url, "ann")
    gone.post("tools/list", {})
    with pytest.raises(httpx2.TimeoutException):
        gone.post("tools/call", {"name": "fetch"}, timeout=0.5)
    assert started.wait(20)
    later = Session(url, "ann")
    assert not messages_in(later.post("tools/call", ECHO))[-1]["result"]["isError"]
    assert "not run again" in text_of(messages_in(later.post("tools/call", {"name": "fetch"}))[-1])


def test_one_user_s_sessions_cannot_crowd_out_another_s(serve, registry, monkeypatch):
    monkeypatch.setattr(http_sessions, "MAX_SESSIONS", 4)
    url = serve(registry, {"tokens": TOKENS})
    sessions = [Session(url, user) for user in ("bob", *["ann"] * 5, "bob")]
    assert [each.post("ping", {}).status_code for each in sessions] == [200, 404, 404, 404, 200, 200, 200]


@pytest.mark.parametrize("direct", [True, False], ids=["direct", "through the SDK"])
def test_the_oldest_revision_gets_audio_as_a_resource(serve, registry, direct):
    registry.wrap(lambda: Media(b"1", "audio/wav"), name="sound")
    url = serve(registry, direct=direct)
    for revision, kind in ("2024-11-05", "resource"), ("2025-03-26", "audio"):
        session = Session(url, revision=revision)
        [_, block] = messages_in(session.post("tools/call", {"name": "sound"}))[-1]["result"]["content"]
        assert block["type"] == kind
