"""Sorts a failed call into "did not run" and "may have run", by the same rule as for a REST API."""

from mcp import ConnectionClosedError, MCPError
from mcp.types import CONNECTION_CLOSED, INTERNAL_ERROR, PARSE_ERROR, REQUEST_TIMEOUT

from toolrail import CallError, ToolError, ToolrailError
from toolrail._data.http_outcomes import TransientError, request_failure, status_may_have_run
from toolrail._tools.grants import Grant
from toolrail.extend import clip, logger
from toolrail.mcp._client.transports import Delivery

MAX_REASON_CHARS = 2000

# A crash (0 is the Python SDK's code for one), a proxy's timeout, or a reply that could not be read.
_FAULTS = (INTERNAL_ERROR, 0, REQUEST_TIMEOUT, PARSE_ERROR)
# Servers use the code CONNECTION_CLOSED for errors of their own. The SDKs use it with these words.
_LOST_REPLY = ("Connection closed", "MCP error -32000: Connection closed", "SSE stream")
_REPLY_TYPES = ("application/json", "text/event-stream")


class ConnectionFailed(ToolrailError):
    """An MCP server could not be started or reached, or did not list its tools."""


class HttpRefusal(ConnectionError):
    """The handshake or a list request got an HTTP error."""

    def __init__(self, sent: Delivery) -> None:
        assert sent.response is not None
        self.status = status = sent.response.status_code
        advice = " Check the credentials." if status in (401, 403) else ""
        super().__init__(f"it answered HTTP {status}.{advice}")
        self.sent = sent


def cause_of(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return str(error) or type(error).__name__


def failure_of(error: Exception, sent: Delivery, grant: Grant) -> CallError:
    if sent.never_sent:
        logger.error("An MCP server cannot be reached: %s", grant.mask_error(cause_of(error)))
        return request_failure("cannot be reached", False)
    if (response := sent.response) is not None and not response.is_success:
        status, what = response.status_code, f"answered HTTP {response.status_code}"
        is_quoted = isinstance(error, MCPError) and '"jsonrpc"' in sent.reason
        reason = clip(grant.mask_error(str(error) if is_quoted else sent.reason), MAX_REASON_CHARS)
        if not status_may_have_run(status):
            kind = TransientError if status in (408, 429) else ToolError
            return kind(f"The call was not run: the server {what}{f': {reason}' if reason else '.'}")
        # A crash's text is logged, never shown to the model.
        logger.error("An MCP server %s: %s", what, reason)
        return request_failure(what, True)
    if isinstance(error, MCPError) and _is_refusal(error, sent):
        return ToolError(clip(grant.mask_error(error.message), MAX_REASON_CHARS))
    logger.error("An MCP server gave no usable reply: %s", grant.mask_error(cause_of(error)))
    what = "went away" if isinstance(error, ConnectionClosedError) else "gave no usable reply"
    return request_failure(what, True)


def failure_to_connect(error: Exception, grant: Grant) -> CallError:
    """The handshake or the list failed, so the call was never sent."""
    if isinstance(error, HttpRefusal) and not status_may_have_run(error.status):
        return failure_of(error, error.sent, grant)
    is_refused = isinstance(error, MCPError) and _is_refusal(error, Delivery())
    return failure_of(error, Delivery(never_sent=not is_refused), grant)


def _is_refusal(error: MCPError, sent: Delivery) -> bool:
    """Whether the server itself refused the call, so that it did not run."""
    if isinstance(error, ConnectionClosedError) or error.code in _FAULTS:
        return False
    if error.code == CONNECTION_CLOSED and error.message.startswith(_LOST_REPLY):
        return False
    if error.message.startswith("Redirect to"):  # while the SDK was resuming the reply
        return False
    response = sent.response
    is_reply = response and response.headers.get("content-type", "").lower().startswith(_REPLY_TYPES)
    return response is None or bool(is_reply and response.status_code != 202)
