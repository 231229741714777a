"""Real servers on loopback, and a client that shows the wire."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

from tests.probes import eventually
from tests.redis_server import free_port
from toolrail.mcp import ToolServer

HERE = Path(__file__).parent
MODERN, HANDSHAKE = "2026-07-28", "2025-11-25"
TOKENS = {"ann": "ann-0123456789abcdef", "bob": "bob-0123456789abcdef"}
TOOLRAIL = [sys.executable, "-c", "from toolrail._cli import main; main()"]
YES = {"action": "accept", "content": {"approve": True}}


def app_of(tools, http=None, direct=True, **options):
    """Without `direct`, the SDK answers every request."""
    app = ToolServer(tools, **options).http_app(**http or {})
    if not direct:
        app._direct.try_to_answer = lambda *_: asyncio.sleep(0, False)
    return app


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(app, port=0):
    """Serve an ASGI app on a thread, and give its MCP URL."""
    listener = socket.create_server(("127.0.0.1", port))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    eventually(lambda: server.started)
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    finally:
        server.should_exit = True
        if port:  # someone is about to use it again
            thread.join()


@contextmanager
def process_on_port(*command, env=None, **options):
    """Run a command with a free port as its last word, and give the process with its `url`."""
    port = free_port()
    with subprocess.Popen(
        [*map(str, command), str(port)], env=os.environ | (env or {}), **options
    ) as process:
        try:
            eventually(lambda: process.poll() is not None or is_listening(port), 90)
            assert process.poll() is None
            process.url = f"http://127.0.0.1:{port}/mcp"
            yield process
        finally:
            process.kill()


def bearer(user):
    return {} if user is None else {"authorization": f"Bearer {TOKENS[user]}"}


@asynccontextmanager
async def connected(url, era, user=None, **options):
    """The official SDK's client."""
    async with (
        httpx2.AsyncClient(headers=bearer(user), timeout=30, verify=False) as http,
        Client(
            streamable_http_client(url, http_client=http),
            mode="auto" if era == MODERN else "legacy",
            **options,
        ) as client,
    ):
        assert client.protocol_version == era
        yield client


class Person:
    """Answers a client's elicitations, and keeps the questions."""

    def __init__(self, answer=YES):
        self.answer = answer
        self.questions = []

    async def __call__(self, _context, params):
        self.questions.append(params.message)
        return ElicitResult(**self.answer)


def message_of(method, params, forms=False, id=1):
    meta = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}} if forms else {},
    }
    params = params | {"_meta": meta | params.get("_meta", {})}
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def send(url, body, headers, method="POST", timeout=30):
    usual = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
    content = body if isinstance(body, bytes) else json.dumps(body)
    # There is no TLS here, and loading certificates would take most of each test's time.
    return httpx2.request(
        method, url, content=content, headers=usual | headers, verify=False, timeout=timeout
    )


def post(url, method, params, user=None, forms=False, headers=None, timeout=30):
    """One stateless request."""
    routing = {"mcp-protocol-version": MODERN, "mcp-method": method}
    if "name" in params:
        routing["mcp-name"] = params["name"]
    return send(
        url, message_of(method, params, forms), routing | bearer(user) | (headers or {}), timeout=timeout
    )


def call(url, name, arguments=None, user=None, forms=False, **more):
    """The JSON-RPC response to one stateless call."""
    return messages_in(
        post(url, "tools/call", {"name": name, "arguments": arguments or {}, **more}, user, forms)
    )[-1]


def messages_in(response):
    if response.headers["content-type"].startswith("application/json"):
        return [response.json()]
    return [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data: {")]


def text_of(result):
    if isinstance(result, dict):
        return "\n".join(block["text"] for block in result["result"]["content"])
    return "\n".join(block.text for block in result.content if block.type == "text")


class Session:
    """A handshake session, request by request."""

    def __init__(self, url, user=None, revision=HANDSHAKE):
        self.url, self.headers = url, {"mcp-protocol-version": revision, **bearer(user)}
        hello = {
            "protocolVersion": revision,
            "capabilities": {},
            "clientInfo": {"name": "t", "version": "1"},
        }
        if session_id := self.post("initialize", hello, 0).headers.get("mcp-session-id"):
            self.headers["mcp-session-id"] = session_id
        self.post("notifications/initialized", {}, None)

    def post(self, method, params, id=1, headers=None, **options):
        message = {"jsonrpc": "2.0", "method": method, "params": params} | ({} if id is None else {"id": id})
        return send(self.url, message, self.headers | (headers or {}), **options)
