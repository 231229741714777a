"""Binding an approval to one call: its tool, arguments, user and hidden values."""

import secrets
import time
from typing import Any

from toolrail._data.calls import ToolCall
from toolrail._data.errors import CallDenied, InvalidArguments
from toolrail._policies.approval.record import Approval
from toolrail._policies.identity import Fingerprint, Identity
from toolrail._policies.invocation import Invocation
from toolrail._schema.results import to_plain


class Drafts:
    """Writes approvals for calls, and checks a resumed call against its approval."""

    def __init__(self, identity: Identity, ttl: float) -> None:
        self._identity = identity
        self.ttl = ttl

    def key(self, call: Invocation) -> str:
        """Equal for calls that may share an approval. The model's call id plays no part."""
        return Fingerprint(call.name, call.arguments, self._identity.caller(call).digest).digest

    def automatic(self, call: Invocation, **state: Any) -> Approval:
        """A record of a call that needs nobody's decision."""
        return self._draft(call, **{"status": "approved", "automatic": True, "granted": True} | state)

    async def for_approver(self, call: Invocation) -> Approval:
        return self._draft(call, preview=await self.preview(call))

    async def preview(self, call: Invocation) -> Any:
        show = call.spec.policy.preview
        return show and to_plain(await call.runtime.call_slow(lambda: show(**call.arguments)))

    def check_caller(self, call: Invocation, approval: Approval) -> None:
        if self._identity.caller(call).digest != approval.caller:
            raise CallDenied(
                f"{call.name} was not run: its approval was made for another user, tenant or context."
            )

    def check_arguments(self, call: Invocation, approval: Approval) -> None:
        if _supplied(call) != approval.supplied:
            raise CallDenied(
                f"{call.name} was not run: a default or a guard now changes the approved arguments."
            )

    def _draft(self, call: Invocation, **state: Any) -> Approval:
        now = time.time()
        return Approval(
            id=secrets.token_hex(12),
            tool=call.name,
            arguments=to_plain(dict(call.arguments)),
            user=to_plain(call.ctx.user),
            run_id=to_plain(call.run_id),
            created=now,
            expires=now + self.ttl,
            request=_storable(call),
            caller=self._identity.caller(call).digest,
            supplied=_supplied(call),
            **state,
        )


def request_of(approval: Approval) -> ToolCall:
    stored = approval.request
    request = ToolCall(approval.tool, stored["arguments"], stored["id"], stored["positional"])
    if not stored["faithful"] and approval.status in ("approved", "unknown"):
        request.refusal = CallDenied(
            f"{approval.tool} was given Python objects that JSON cannot hold, so it cannot be resumed by id. "
            "Make the same call again to use the approval."
        )
    return request


def _storable(call: Invocation) -> dict[str, Any]:
    """The request as JSON, and whether that still means the same, which a masked secret would not."""
    request = call.request
    given = request.arguments if isinstance(request.arguments, str) else dict(request.arguments)
    original = [given, list(request.positional)]
    arguments, positional = plain = to_plain(original)
    try:
        faithful = plain == original or _same(call.spec.parser.parse(arguments, positional)[0], call.sent)
    except (InvalidArguments, ValueError):  # an array's `==` has no truth value
        faithful = False
    return {"arguments": arguments, "positional": positional, "id": request.id, "faithful": faithful}


def _same(one: Any, other: Any) -> bool:
    return Fingerprint(one).digest == Fingerprint(other).digest


def _supplied(call: Invocation) -> str:
    sent = call.sent
    return Fingerprint({k: v for k, v in call.arguments.items() if k not in sent or v is not sent[k]}).digest
