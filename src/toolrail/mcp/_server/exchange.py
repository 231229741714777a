"""One `tools/call` request, whichever transport and revision brought it."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mcp.types import ElicitResult

from toolrail.mcp._server.callers import Caller
from toolrail.mcp._server.progress import Report

Elicit = Callable[[str, dict[str, Any]], Awaitable[ElicitResult]]


@dataclass(slots=True)
class Exchange:
    name: str
    arguments: Mapping[str, Any]
    caller: Caller
    report: Report | None = None
    """Sends progress, if the client asked for it."""
    shows_forms: bool = False
    """Whether the client can put a question to its user."""
    elicit: Elicit | None = None
    """Asks in the middle of the call, as handshake revisions do. Later ones repeat the call instead."""
    state: str | None = None
    responses: Mapping[str, Any] | None = None


def declares_forms(elicitation: Mapping[str, Any] | None) -> bool:
    """Read a client's elicitation capability. One that names no mode means forms."""
    return elicitation is not None and (elicitation.get("form") is not None or elicitation.get("url") is None)
