"""`toolrail serve` as a process."""

import asyncio
import json
import signal
import subprocess

import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from tests.mcp.serving import HANDSHAKE, HERE, MODERN, TOOLRAIL, Person, message_of, text_of
from toolrail._cli import main

SERVE = [*TOOLRAIL, "serve", f"{HERE / 'bank.py'}:executor"]


def line(name, **arguments):
    message = message_of("tools/call", {"name": name, "arguments": arguments})
    return json.dumps(message, ensure_ascii=False).encode("utf-8-sig") + b"\r\n"


def test_nothing_but_answers_reaches_standard_output():
    text = "héllo\u2028世界" * 5000
    server = subprocess.run(SERVE, input=b"\nnot json\n" + line("noisy", text=text), capture_output=True)
    assert (server.returncode, text_of(json.loads(server.stdout))) == (0, text)
    assert server.stderr.count(b"noise") == 5 and b"Traceback" not in server.stderr


def test_an_interrupt_ends_it_while_input_is_open():
    with subprocess.Popen(SERVE, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)) as server:
        server.stdin.write(line("metered"))
        server.stdin.flush()
        assert text_of(json.loads(server.stdout.readline())) == str(server.pid)
        server.send_signal(signal.SIGINT)
        assert server.wait(30) == 130 and b"Traceback" not in server.stderr.read()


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
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: pytest.fail("it would have listened"))
    result = CliRunner().invoke(main, ["serve", "textwrap:dedent", *options.split()])
    assert result.exit_code == 2 and cause in result.output and "by-mistake" not in result.output
