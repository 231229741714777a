"""Binding an approval to one call: its tool, arguments, user and hidden values."""

import secrets
import time
from typing import Any

from toolrail._core.failures import logger
from toolrail._core.invocation import Invocation
from toolrail._core.steps.approval.record import Approval
from toolrail._core.steps.fingerprint import Fingerprint
from toolrail._core.steps.identity import Identity, argument_digests, spare_arguments
from toolrail._data.calls import ToolCall
from toolrail._data.errors import CallDenied, InvalidArguments
from toolrail._results import to_plain


class Drafts:
    """Writes approvals for calls, and checks a resumed call against its approval."""

    def __init__(self, identity: Identity, ttl: float) -> None:
        self.identity = identity
        self.ttl = ttl

    def key(self, call: Invocation) -> str:
        """Equal for calls that may share an approval. The model's call id plays no part."""
        return Fingerprint(call.name, argument_digests(call), self.identity.caller_anywhere(call)).digest

    def automatic(self, call: Invocation, **state: Any) -> Approval:
        """A record of a call that needs nobody's decision."""
        return self._draft(call, **{"status": "approved", "automatic": True, "granted": True} | state)

    async def for_approver(self, call: Invocation) -> Approval:
        return self._draft(call, preview=await self.preview(call))

    async def preview(self, call: Invocation) -> Any:
        show = call.spec.policy.preview
        return show and to_plain(
            await call.runtime.call_slow(lambda: show(**spare_arguments(call))), is_result=False
        )

    def is_callers(self, call: Invocation, approval: Approval) -> bool:
        caller = self.identity.caller_anywhere(call)
        if call.caller_checked:  # earlier calls of the turn may have changed the context since
            if approval.automatic:
                return True
            caller = caller._replace(state=approval.state)
        # Calls that nobody was asked about were recorded with whatever their tools had added to the state.
        combine = set.intersection if approval.automatic and not approval.waits_for else set.union
        names = combine(set(caller.state), set(approval.state))
        if changed := sorted(name for name in names if caller.state.get(name) != approval.state.get(name)):
            logger.warning(
                "%s was not resumed: the context or the tool differs in %s. If that says nothing of who is "
                "calling, name the tenant with Executor(tenant=...).",
                call.name,
                changed,
            )
        if caller.digest != approval.caller:
            logger.warning(
                "%s was not resumed: its tenant, or a fixed or injected value, differs.", call.name
            )
        return caller.digest == approval.caller and not changed

    def _draft(self, call: Invocation, **state: Any) -> Approval:
        now, caller = time.time(), self.identity.caller_anywhere(call)
        sent_then_defaults = {**call.given, **call.arguments}
        return Approval(
            id=secrets.token_hex(12),
            tool=call.name,
            arguments=to_plain(sent_then_defaults, is_result=False),
            user=to_plain(call.ctx.user),
            tenant=to_plain(self.identity.tenant(call.ctx)),
            run_id=to_plain(call.run_id),
            created=now,
            expires=now + self.ttl,
            request=_storable(call),
            caller=caller.digest,
            state=caller.state,
            digests=argument_digests(call),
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


def is_as_approved(call: Invocation, approval: Approval) -> bool:
    """False when a default, a validator or a guard now gives the function something else."""
    digests = argument_digests(call)
    unedited = (digests.keys() | approval.digests.keys()) - (approval.edits or {}).keys()
    return all(digests.get(name) == approval.digests.get(name) for name in unedited)
