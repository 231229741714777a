"""One `tools/call` request, whichever transport and revision brought it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mcp.types import ElicitResult

from toolrail.mcp._server.callers import Caller
from toolrail.mcp._server.progress import Report

Elicit = Callable[[str, dict[str, Any]], Awaitable[ElicitResult]]


CONNECTION_KEY = "toolrail.connection"
"""Where an ASGI scope holds its `Connection`."""


class ClientRequest:
    """The HTTP request of a handshake client. In those revisions, closing it does not cancel the call."""

    cancel_call: Callable[[], object]
    """Set by whoever answers the request."""

    def __init__(self) -> None:
        self._is_closed = False
        self._on_close: Callable[[], None] | None = None

    def when_closed(self, callback: Callable[[], None]) -> None:
        self._on_close = callback
        if self._is_closed:
            callback()

    def close(self) -> None:
        was_closed, self._is_closed = self._is_closed, True
        if self._on_close is not None and not was_closed:
            self._on_close()


@dataclass(slots=True)
class Exchange:
    name: str
    arguments: Mapping[str, Any]
    caller: Caller
    revision: str
    """The protocol's."""
    meta: Mapping[str, Any]
    report: Report | None = None
    """Sends progress, if the client asked for it."""
    shows_forms: bool = False
    """Whether the client can put a question to its user."""
    elicit: Elicit | None = None
    """Asks in the middle of the call, as handshake revisions do. Later ones repeat the call instead."""
    state: str | None = None
    responses: Mapping[str, Any] | None = None
    connection: ClientRequest | None = None


def declares_forms(elicitation: Mapping[str, Any] | None) -> bool:
    """Read a client's elicitation capability. One that names no mode means forms."""
    return elicitation is not None and (elicitation.get("form") is not None or elicitation.get("url") is None)
