"""The two ways to reach an MCP server."""

import os
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

Path = str | os.PathLike[str]
Transport = AbstractAsyncContextManager[Any]

MAX_EVENT_BYTES = 64 * 1024 * 1024


class AccessRefused(httpx2.RequestError):
    """The server turned a request away for its credentials."""


def over_stdio(command: list[str], env: Mapping[str, str] | None, cwd: Path | None) -> Transport:
    folder = None if cwd is None else os.fspath(cwd)
    process = StdioServerParameters(command=command[0], args=command[1:], env=dict(env or {}), cwd=folder)
    return stdio_client(process, sys.__stderr__ or sys.stderr)  # a notebook's `sys.stderr` is no real file


@asynccontextmanager
async def over_http(
    url: str, headers: Mapping[str, str] | None, auth: httpx2.Auth | None, connect_timeout: float
) -> AsyncIterator[Any]:
    timeout = httpx2.Timeout(connect_timeout, read=None, pool=None)  # each call has a deadline of its own
    hooks = {"response": [] if auth else [_name_refusal]}  # an `Auth` must see the 401 to answer it
    async with (
        httpx2.AsyncClient(headers=headers, auth=auth, timeout=timeout, event_hooks=hooks) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=MAX_EVENT_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def _name_refusal(response: httpx2.Response) -> None:
    """The SDK reports every HTTP error alike, and these two mean that nothing ran."""
    if response.status_code in (401, 403) and response.request.method == "POST":
        raise AccessRefused(f"it answered HTTP {response.status_code}. Check the credentials.")
