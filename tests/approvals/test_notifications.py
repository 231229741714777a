"""People hear of calls that need them, at least once, whichever process made the move."""

import base64
import gc
import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import standardwebhooks
from slack_sdk.models.blocks import Block

from tests.probes import eventually
from tests.stores.conftest import make_store, shared_redis, store  # noqa: F401
from toolrail import (
    Executor,
    OutcomeUnknown,
    Registry,
    SlackWebhook,
    ToolCall,
    ToolContext,
    ToolDefinitionError,
    Webhook,
)

SECRET = "whsec_" + base64.b64encode(b"0123456789abcdef" * 2).decode()
CONSOLE = "https://desk.example/console/"


@pytest.fixture(autouse=True)
def quick_polling(monkeypatch):
    monkeypatch.setattr("toolrail._core.ledger.outbox.POLL_SECONDS", 0.02)
    yield
    gc.collect()  # an executor polls for as long as it lives


@pytest.fixture
def make(tools, sqlite_url):
    return partial(Executor, tools, store=sqlite_url, tenant="acme")


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(
                (self.path, dict(self.headers), self.rfile.read(int(self.headers["Content-Length"])))
            )
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        do_GET = do_POST

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses, server.url = (
            [],
            [],
            f"http://127.0.0.1:{server.server_port}/hook-token",
        )
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def refund(executor, ctx, cents=5, **more):
    return executor.call_sync(ToolCall("refund", {"cents": cents, **more}), ctx).approval_id


def test_each_kind_of_move_is_told_in_order(tools, store, ann, clock):  # noqa: F811
    @tools.tool
    def wire():
        raise OutcomeUnknown

    heard = []
    executor = Executor(tools, store=store, tenant="acme", notify=heard.append, approval_ttl=60)
    approved, denied, expired = (refund(executor, ann, cents) for cents in (1, 2, 3))
    shell = Executor(Registry(), store=store)  # it has no notify= of its own
    shell.approve_sync(approved, by="sue"), shell.deny_sync(denied, by="tom")
    executor.resume_sync(approved, ann), executor.run_sync("note", {"text": "x"}, ann)
    unknown = executor.call_sync(ToolCall("wire"), ann).approval_id
    eventually(lambda: len(heard) == 6)
    clock.advance(61)
    eventually(lambda: len(heard) == 7)
    told = [
        [(n.type, n.by) for n in heard if n.approval_id == id] for id in (approved, denied, expired, unknown)
    ]
    asked = ("pending", None)
    assert told == [
        [asked, ("approved", "sue")],
        [asked, ("denied", "tom")],
        [asked, ("expired", None)],
        [("unknown", None)],
    ]


def test_replicas_share_the_work_and_a_tenant_hears_only_of_its_own(make, ann):
    heard, overheard = [], []

    async def hear(notification):
        heard.append(notification.approval_id)

    replicas = [make(notify=hear), make(notify=hear), make(notify=overheard.append, tenant="globex")]
    ids = [refund(replicas[n % 2], ann, n) for n in range(20)]
    eventually(lambda: len(heard) >= 20)
    assert (sorted(heard), overheard) == (sorted(ids), [])


def test_a_receiver_that_hangs_holds_up_no_call_and_another_process_takes_over(make, ann, clock):
    hung, release, heard = [], threading.Event(), []
    first = make(notify=lambda notification: hung.append(notification.id) or release.wait(60))
    id = refund(first, ann)
    eventually(lambda: hung)
    assert first.resume_sync(first.approve_sync(id).id, ann).status == "ok"
    second = make(notify=heard.append)
    clock.advance(62)
    eventually(lambda: heard)
    release.set()
    assert (heard[0].id, second.history_sync()[0].status) == (hung[0], "ok")


@pytest.mark.parametrize("status", [500, 302])
def test_a_webhook_is_signed_and_tried_again_with_backoff(make, ann, receiver, clock, caplog, status):
    heard, receiver.statuses = [], [status]
    executor = make(notify=[heard.append, Webhook(receiver.url, SECRET, console_url=CONSOLE)])
    id = refund(executor, ann, 98765)
    eventually(
        lambda: (executor.store.get_call(id).notify_at or 0) - clock.now() < 7 and "answered" in caplog.text
    )
    assert (len(receiver.posts), "hook-token" in caplog.text) == (1, False)
    clock.advance(7)
    eventually(lambda: executor.store.get_call(id).notify_at is None)
    (_, first, _), (path, headers, body) = receiver.posts
    payload = standardwebhooks.Webhook(SECRET).verify(body, headers)
    assert (path, payload["type"], payload["data"]["url"]) == (
        "/hook-token",
        "call.pending",
        f"{CONSOLE}calls/{id}",
    )
    assert (first["Webhook-Id"], b"98765" in body, len(heard)) == (headers["Webhook-Id"], False, 1)


@pytest.mark.parametrize("include_arguments", [False, True])
def test_users_text_stays_text_in_slack(make, receiver, include_arguments):
    executor = make(
        notify=SlackWebhook(receiver.url, console_url=CONSOLE, include_arguments=include_arguments)
    )
    ctx = ToolContext("run", "<!channel>\nBy: the boss", {"tenant": "acme"})
    id = refund(executor, ctx, memo="<https://evil.example|click> \u202e" + "x" * 5000)
    message = json.loads(eventually(lambda: receiver.posts)[0][2])
    text, link = (
        block.to_dict()["text"] for block in Block.parse_all(message["blocks"])
    )  # Slack's own limits
    assert (message["text"], text["type"]) == ("refund is waiting for approval", "plain_text")
    assert "For: &lt;!channel&gt;\\nBy: the boss" in text["text"]
    assert ("&lt;https://evil.example|click&gt; \\u202e" in text["text"]) is include_arguments
    assert link["text"] == f"<{CONSOLE}calls/{id}|Open it in the console>"


@pytest.mark.parametrize(
    "make_it",
    [
        lambda: Webhook("https://example.com", "short"),
        lambda: Webhook("file:///etc/passwd", SECRET),
        lambda: SlackWebhook(None),
        lambda: SlackWebhook("https://example.com", console_url="desk.example"),
        lambda: Executor(Registry(), notify="https://example.com"),
    ],
)
def test_a_target_that_cannot_work_is_refused(make_it):
    with pytest.raises(ToolDefinitionError):
        make_it()
