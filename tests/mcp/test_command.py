"""`toolrail serve` as a process."""

import asyncio
import json
import signal
import subprocess
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from tests.mcp.serving import (
    HANDSHAKE,
    HERE,
    MODERN,
    TOOLRAIL,
    Person,
    connected,
    message_of,
    process_on_port,
    text_of,
)
from toolrail._cli import main

SERVE = [*TOOLRAIL, "serve", f"{HERE / 'bank.py'}:executor"]


PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


def line(name, id=1, **arguments):
    params = {"name": name, "arguments": arguments, "_meta": {"progressToken": id}}
    return (
        json.dumps(message_of("tools/call", params, id=id), ensure_ascii=False).encode("utf-8-sig") + b"\r\n"
    )


@contextmanager
def serving(*lines):
    with subprocess.Popen(SERVE, **PIPES) as server:
        try:
            server.stdin.write(b"".join(lines))
            server.stdin.flush()
            yield server
        finally:
            server.kill()


def test_nothing_but_answers_reaches_standard_output():
    text = "héllo\u2028世界" * 5000
    server = subprocess.run(
        SERVE, input=b"\nnot json\n" + line("noisy", text=text), capture_output=True, timeout=120
    )
    assert (server.returncode, text_of(json.loads(server.stdout))) == (0, text)
    assert server.stderr.count(b"noise") == 5 and b"Traceback" not in server.stderr


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 0)])
def test_a_signal_ends_it_once_running_tools_have_cleaned_up(stop, code):
    with serving(line("wait")) as server:
        assert b"notifications/progress" in server.stdout.readline()
        server.send_signal(stop)
        assert server.wait(60) == code
        log = server.stderr.read()
    assert b"rolled back" in log and b"Traceback" not in log


def test_a_client_that_stops_reading_ends_it_once_running_calls_have_finished():
    with serving(line("metered", 1), line("slow", 2)) as server:
        server.stdout.close()
        assert server.wait(60) == 0
        log = server.stderr.read()
    assert b"finished" in log and b"Error" not in log


@pytest.mark.parametrize(("target", "refusals"), [("executor", [1, 1]), ("by_user", [1, 4])])
def test_a_restart_begins_a_new_run(target, refusals, sqlite_url):
    command = [*TOOLRAIL, "serve", f"{HERE / 'bank.py'}:{target}", "--store", sqlite_url]
    calls = b"".join(line("metered", id) for id in range(4))
    answers = [
        subprocess.run(command, input=calls, capture_output=True, timeout=120).stdout for _ in range(2)
    ]
    assert [text.count(b"exceed the budget") for text in answers] == refusals


async def test_approval_cancellation_and_budgets_over_stdio(era, tmp_path):
    options = ["--client-approves", "--context", f"{HERE / 'bank.py'}:as_operator"]
    command = StdioServerParameters(
        command=SERVE[0], args=SERVE[1:] + options, env={"LEDGER": f"{tmp_path}/ledger"}
    )
    started = asyncio.Event()

    async def hear(*_):
        started.set()

    mode = {MODERN: "auto", HANDSHAKE: "legacy"}[era]
    async with Client(command, mode=mode, elicitation_callback=Person()) as client:
        assert text_of(await client.call_tool("refund", {"amount": 5})) == "refunded 5"
        waiting = asyncio.create_task(client.call_tool("wait", progress_callback=hear))
        await started.wait()
        waiting.cancel()
        async with asyncio.timeout(30):  # these wait their turn, which comes only if `wait` was stopped
            assert [(await client.call_tool("metered")).is_error for _ in range(4)] == [False] * 3 + [True]
    assert (tmp_path / "ledger").read_text() == "operator 5\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--port 9000", "--port does nothing without --http"),
        ("--http --host 0.0.0.0", "Give tokens or a token verifier"),
        ("--http --token-env ann=a-token-given-by-mistake", "variable that is not set"),
    ],
)
def test_mistakes_are_named(options, cause, monkeypatch):
    monkeypatch.setattr("uvicorn.Server.run", lambda *_, **__: pytest.fail("it would have listened"))
    result = CliRunner().invoke(main, ["serve", "textwrap:dedent", *options.split()])
    assert result.exit_code == 2 and cause in result.output and "by-mistake" not in result.output


async def test_a_listening_client_does_not_hold_up_a_server_that_is_stopping():
    with process_on_port(*TOOLRAIL, "serve", f"{HERE / 'bank.py'}:registry", "--http", "--port") as server:
        async with connected(server.url, MODERN) as client, client.listen(tools_list_changed=True) as changes:
            server.send_signal(signal.SIGINT)
            assert [change async for change in changes] == []  # a stream that is cut off raises
        assert server.wait(30) == 0
