"""Sorts the failure of an HTTP request into "did not run" and "may have run"."""

from toolrail._data.errors import OutcomeUnknown, ToolError


class TransientError(ToolError):
    """The request failed in a way that is safe to retry, and may be temporary."""


class ReplyLost(OutcomeUnknown):
    """The request may have run. The executor raises `if_idempotent` instead if the tool is `idempotent`.

    The executor decides, and not the client, because a tool can be wrapped again with another setting.
    """

    def __init__(self, what: str, if_idempotent: ToolError | None = None) -> None:
        advice = "Do not repeat it: check first."
        super().__init__(f"The server {what}, so it is not known whether the call took effect. {advice}")
        self.if_idempotent = if_idempotent or TransientError(f"The server {what}. It is safe to call again.")


def status_may_have_run(status: int) -> bool:
    """For a status that is not 2xx. A 4xx is a refusal, and a 307 or 308 asks to send the request elsewhere.

    Servers also answer with the other redirects after they have acted, and a 5xx can come at any point.
    """
    return not (400 <= status < 500 or status in (307, 308))


def error_may_have_run(error: BaseException) -> bool:
    """False only for the errors that httpx2 raises before it has written any of the request."""
    import httpx2

    never_sent = (
        httpx2.ConnectError,
        httpx2.ConnectTimeout,
        httpx2.PoolTimeout,
        httpx2.ProxyError,
        httpx2.UnsupportedProtocol,
        httpx2.InvalidURL,
    )
    return not isinstance(error, never_sent)


def request_failure(what: str, may_have_run: bool) -> TransientError | ReplyLost:
    """The error that the model reads. `what` completes "The server ...", as in "cannot be reached"."""
    return ReplyLost(what) if may_have_run else TransientError(f"The call was not run: the server {what}.")
