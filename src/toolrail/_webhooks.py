"""Values for `Executor(notify=)` that post each notification to a URL."""

import base64
import hmac
import json
import re
import time
from dataclasses import asdict
from datetime import UTC, datetime
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from toolrail import Notification, ToolDefinitionError, ToolrailError
from toolrail.extend import escaped, printable

TIMEOUT_SECONDS = 15
MIN_SECRET_BYTES = 24
MAX_SLACK_CHARS = 3000

_HEADLINES = {
    "pending": "is waiting for approval",
    "approved": "was approved",
    "denied": "was denied",
    "expired": "has expired, and did not run",
    "unknown": "may have taken effect, and needs checking",
}


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *args: Any) -> None:
        return None


class _HTTPNotifier:
    def __init__(self, url: str, *, console_url: str | None = None, include_arguments: bool = False) -> None:
        self._url = self._checked(url, "its URL")
        self._console_url = console_url and self._checked(console_url, "console_url=").rstrip("/")
        self._include_arguments = include_arguments

    def __repr__(self) -> str:
        # The rest of a URL may be a secret.
        return f"<{type(self).__name__} to {urlsplit(self._url).hostname}>"

    def _checked(self, url: object, what: str) -> str:
        text = url.strip() if isinstance(url, str) else ""
        try:
            parts = urlsplit(text)
            is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:  # its address or port is malformed
            is_url = False
        is_plain = text.isascii() and text.isprintable() and not set(text) & set(" <>|")
        if not is_url or parts.username is not None or not is_plain:
            raise ToolDefinitionError(
                f"{type(self).__name__}: {what} must be a plain http:// or https:// URL."
            )
        return text

    def _link(self, notification: Notification) -> str | None:
        return self._console_url and f"{self._console_url}/calls/{notification.approval_id}"

    def _post(self, body: bytes, headers: dict[str, str]) -> None:
        request = Request(
            self._url, body, {"Content-Type": "application/json", "User-Agent": "toolrail", **headers}
        )
        try:
            build_opener(_NoRedirects).open(request, timeout=TIMEOUT_SECONDS).close()
        except HTTPError as error:
            error.close()
            raise ToolrailError(f"{self!r} answered {error.code}.") from None
        except (OSError, HTTPException) as error:
            raise ToolrailError(
                f"{self!r} could not be reached: {getattr(error, 'reason', error)}."
            ) from None


class Webhook(_HTTPNotifier):
    """Posts JSON that is signed as the Standard Webhooks specification says.

    `secret` is `whsec_` and then 24 or more random bytes in base64.
    """

    def __init__(
        self, url: str, secret: str, *, console_url: str | None = None, include_arguments: bool = False
    ) -> None:
        super().__init__(url, console_url=console_url, include_arguments=include_arguments)
        try:
            self._key = base64.b64decode(str(secret).strip().removeprefix("whsec_"), validate=True)
        except ValueError:
            self._key = b""
        if len(self._key) < MIN_SECRET_BYTES:
            raise ToolDefinitionError(
                f"Webhook: the secret must be whsec_ and {MIN_SECRET_BYTES} or more random bytes in base64. "
                "Make one with: echo whsec_$(openssl rand -base64 32)"
            )

    def __call__(self, notification: Notification) -> None:
        left_out = ("id", "type", "at", *(() if self._include_arguments else ("arguments", "why")))
        data = {name: value for name, value in asdict(notification).items() if name not in left_out}
        payload = {
            "type": f"call.{notification.type}",
            "timestamp": datetime.fromtimestamp(notification.at, UTC).isoformat(),
            "data": data | {"url": self._link(notification)},
        }
        body, sent_at = json.dumps(payload).encode(), str(int(time.time()))
        signature = hmac.digest(self._key, f"{notification.id}.{sent_at}.".encode() + body, "sha256")
        headers = {
            "webhook-id": notification.id,
            "webhook-timestamp": sent_at,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        self._post(body, headers)


class SlackWebhook(_HTTPNotifier):
    """Posts to a Slack incoming webhook."""

    def __call__(self, notification: Notification) -> None:
        headline = f"{notification.tool} {_HEADLINES[notification.type]}"
        about = {"For": notification.user, "Tenant": notification.tenant, "By": notification.by}
        lines = [headline, *(f"{label}: {escaped(value)}" for label, value in about.items() if value)]
        if self._include_arguments:
            lines += [f"Why: {escaped(notification.why)}"] if notification.why else []
            lines += [
                f"{escaped(name)} = {printable(value)}" for name, value in notification.arguments.items()
            ]
        # plain_text has no markup, and these are the three characters that Slack asks to have escaped.
        text = "\n".join(lines).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        if len(text) > MAX_SLACK_CHARS:
            text = re.sub(r"&\w*$", "", text[: MAX_SLACK_CHARS - 1]) + "…"
        blocks = [{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}]
        if link := self._link(notification):
            markup = f"<{link.replace('&', '&amp;')}|Open it in the console>"
            blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": markup}})
        self._post(json.dumps({"text": headline, "blocks": blocks, "unfurl_links": False}).encode(), {})
