import asyncio
import gzip
import socket
import threading

import pytest

from tests.openapi.documents import document, one, operation, parameter
from toolrail import Executor, Media, Registry, ToolCall, ToolContext

BOTH = document({"/p": {"get": operation(id="read"), "post": operation(id="write")}})


def statuses(executor):
    return executor.ask("read").status, executor.ask("write").status


@pytest.mark.parametrize(
    ("reply", "output"),
    [
        ((200, b'{"id": 123456789012345678901234567890}'), {"id": 123456789012345678901234567890}),
        ((200, b"<html>"), "<html>"),
        ((200, "é".encode("latin-1"), "text/csv; charset=ISO-8859-1"), "é"),
        ((200, b"\x89PNG", "image/png"), Media(b"\x89PNG", "image/png")),
        ((200, b"[1]", None), [1]),
        ((204, b"", None), {"status": 204}),
    ],
)
def test_replies(api, server, reply, output):
    server.replies(*reply)
    assert api(BOTH).ask("write").output == output


def test_head_gives_headers(api, server):
    server.replies(200, b"12345", "text/plain", set_cookie="a=b")
    assert api(one("HEAD /p")).ask("op").output == {
        "status": 200,
        "content-type": "text/plain",
        "content-length": "5",
    }


def test_the_model_reads_why_it_was_refused_but_not_why_a_server_crashed(api, server, caplog):
    server.replies(429, {"detail": "slow down"}, retry_after=3)
    result = api(BOTH).ask("write")
    assert result.status == "error"
    assert result.text == 'The server answered 429 Too Many Requests (retry after 3): {"detail": "slow down"}'
    server.replies(500, b"Traceback: db.internal")
    assert "db.internal" not in api(BOTH).ask("write").text
    assert "db.internal" in caplog.text


@pytest.mark.parametrize(
    ("status", "write"), [(303, "unknown"), (307, "error"), (404, "error"), (503, "unknown")]
)
def test_statuses(api, server, other_server, status, write):
    server.replies(status, location=f"{other_server.url}/next?signature=abc")
    executor = api(BOTH)
    assert statuses(executor) == ("error", write)
    assert "abc" not in executor.ask("read").text
    assert other_server.requests == []


def hang(handler):
    handler.server.ended.wait()


def hang_up(handler):
    handler.close_connection = True


def drip(handler):
    handler.reply(content=b"[", **{"content-length": 10**6})
    while not handler.server.ended.wait(0.01):
        handler.wfile.write(b" ")


@pytest.mark.parametrize("fault", [hang, hang_up, drip])
def test_a_request_with_no_whole_reply_may_have_run(api, server, fault):
    server.answer = fault
    assert statuses(api(BOTH, timeout=0.3)) == ("error", "unknown")


def test_a_request_that_was_never_sent_did_not_run(api):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        refused = api(BOTH, base_url=f"http://{address}").ask("write")
        silent.listen()
        no_handshake = api(BOTH, base_url=f"https://{address}", timeout=0.2).ask("write")
    for result in (refused, no_handshake):
        assert (result.status, result.text) == (
            "error",
            "The call was not run: the server cannot be reached.",
        )


def test_an_unknown_write_is_not_sent_again(api, server):
    server.replies(502)
    executor, ctx = api(BOTH, retries=2, backoff=0), ToolContext(run_id="r1")
    executor.ask("write", ctx)
    assert executor.ask("write", ctx).status != "ok"
    assert len(server.requests) == 1


@pytest.mark.parametrize(("tool", "status", "sent"), [("read", 503, 3), ("write", 429, 3), ("read", 404, 1)])
def test_retries_repeat_only_what_is_safe_and_may_pass(api, server, tool, status, sent):
    server.replies(status)
    api(BOTH, retries=2, backoff=0).ask(tool)
    assert len(server.requests) == sent


@pytest.mark.parametrize("reply", [(503,), (303,), (200, b" " * 101)], ids=["5xx", "redirect", "too large"])
def test_a_get_that_is_wrapped_again_as_not_idempotent_is_not_repeated(server, reply):
    server.replies(*reply, location="/next")
    read, _ = Registry().wrap_openapi(BOTH, base_url=server.url, max_reply_bytes=100, retries=2, backoff=0)
    registry = Registry()
    registry.wrap(read, idempotent=False)
    assert Executor(registry).call_sync(ToolCall("read")).status == "unknown"
    assert len(server.requests) == 1


def test_a_post_that_is_wrapped_again_as_idempotent_is_retried(server):
    server.replies(503)
    _, write = Registry().wrap_openapi(BOTH, base_url=server.url, retries=2, backoff=0)
    registry = Registry()
    registry.wrap(write, idempotent=True)
    assert Executor(registry).call_sync(ToolCall("write")).status == "error"
    assert len(server.requests) == 3


def test_a_reply_is_bounded_after_it_is_unpacked(api, server):
    server.replies(200, gzip.compress(b" " * 20_000_000), content_encoding="gzip")
    executor = api(BOTH)
    assert executor.ask("read").text == "The reply is larger than 10,000,000 bytes. Ask for less."
    assert executor.ask("write").output["notice"].startswith("The call succeeded")


def test_the_idempotency_key_is_the_calls_own(api, server):
    server.replies(429)
    executor = api(
        one("POST /p", parameter("Idempotency-Key", "header", required=True)), retries=1, backoff=0
    )
    assert executor.registry.get("op").json_schema()["properties"] == {}
    executor.ask("op")
    executor.ask("op")
    first, retry, second, _ = [request.headers["idempotency-key"] for request in server.requests]
    assert first == retry != second


def test_an_idempotency_header_that_the_document_leaves_out(api, server):
    statuses(api(BOTH, idempotency_header="Request-Key"))
    assert ["request-key" in request.headers for request in server.requests] == [False, True]


async def test_connections_are_pooled_for_each_kind_of_caller(registry, server):
    registry.wrap_openapi(BOTH, base_url=server.url)
    executor = Executor(registry)
    for name in ("read", "write", "read"):
        await executor.run(name)
        executor.run_sync(name)
    assert len({request.peer for request in server.requests}) == 2


def test_connections_are_closed_with_their_loop(registry, server):
    closed = threading.Event()

    def answer(handler):
        handler.reply()
        if handler.rfile.read(1) == b"":
            closed.set()

    server.answer = answer
    registry.wrap_openapi(BOTH, base_url=server.url)
    asyncio.run(Executor(registry).run("read"))
    assert closed.wait(10)


async def test_unrelated_runs_never_wait_for_each_other(registry, server):
    together = threading.Barrier(120)  # more than the 100 connections that httpx allows by default

    def answer(handler):
        together.wait(25)
        handler.reply()

    server.answer = answer
    registry.wrap_openapi(BOTH, base_url=server.url)
    executor = Executor(registry)
    calls = [executor.call(ToolCall("write"), ToolContext(run_id=f"r{n}")) for n in range(together.parties)]
    assert {result.status for result in await asyncio.gather(*calls)} == {"ok"}


def test_the_environments_proxy_is_used(api, server, other_server, monkeypatch):
    monkeypatch.setenv("http_proxy", other_server.url)
    monkeypatch.setenv("no_proxy", "")
    api(BOTH).ask("read")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    api(BOTH).ask("read")
    assert (other_server.last.target, server.last.target) == (f"{server.url}/p", "/p")
