"""The idempotency keys of a reply's calls, so that a reply which is answered twice runs once."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from toolrail._core.caller import CallerId, Tenant
from toolrail._core.digests import Canonical, digest, new_id
from toolrail._core.failures import policy_failure
from toolrail._core.gate.recorder import Recorder
from toolrail._core.ledger.record import Record
from toolrail._core.state import CallState
from toolrail._data.calls import ToolCall
from toolrail._data.errors import InvalidArguments, StoreError
from toolrail.providers import Provider, Reply
from toolrail.providers._wire import readable_arguments

_COPY_OF_REFUSED = "The reply that this call came from was cut off or refused, so the call did not run."


class Position(NamedTuple):
    """Where a reply is in the agent loop. It tells equal replies apart when their ids do not."""

    index_in_history: int
    earlier_ids: frozenset[str | None]


class TurnKey(NamedTuple):
    id: str
    """The same each time that one caller answers one reply."""
    alias: Record | None = None
    """Leads from the reply's copy to its calls. It must be kept for as long as they are."""
    content_name: str | None = None
    """The alias's name, if the reply is known only by its content."""


class _ReplyIdentity(NamedTuple):
    keys: list[str]
    origin: str | None
    """A digest of the reply's id and position. None if it has neither, like a copy from a history."""
    content_name: str
    """A digest of its calls, as a message history holds them."""
    has_ids: bool
    can_return: bool
    """False with no ids and no run, since an equal reply may well be another conversation's."""


def _identify(
    provider: Provider, reply: Reply, position: Position | None, caller: CallerId
) -> _ReplyIdentity:
    ids = [call.id if isinstance(call.id, str) else None for call in reply.calls]
    sent_ids = [None if id in reply.made_ids else id for id in ids]
    has_ids = bool(reply.id) or any(sent_ids)
    can_return = has_ids or caller.run_id is not None
    echoed = [each.to_call() for each in provider.echoed_calls(reply.echo)]
    requests = list(map(request_digest, echoed if len(echoed) == len(ids) else reply.calls))
    index = None
    if position is not None and (not reply.id or reply.id in position.earlier_ids):
        index = position.index_in_history
    # With ids, a call's key leaves out the other calls, since a stream that was cut off has only some.
    prefix = digest(caller, reply.id, index, None if has_ids else requests) if can_return else new_id()
    keys = [digest(prefix, *call) for call in enumerate(zip(sent_ids, requests, strict=True))]
    origin = prefix if reply.id or index is not None else None
    return _ReplyIdentity(keys, origin, digest(ids, requests), has_ids, can_return)


class ReplyKeys:
    def __init__(
        self, recorder: Recorder, tenant: Tenant | None, may_repeat: Callable[[CallState], bool]
    ) -> None:
        self._recorder = recorder
        self._tenant = tenant
        self._may_repeat = may_repeat

    async def assign(
        self, provider: Provider, reply: Reply, position: Position | None, calls: list[CallState]
    ) -> TurnKey:
        """Set the key of each call."""
        try:
            calls[0].tenant = self._tenant
            caller = calls[0].caller
        except Exception:  # the tenant rule failed, and each call will fail with the reason
            return TurnKey(new_id())
        identity = _identify(provider, reply, position, caller)
        keys, alias = identity.keys, None
        if identity.can_return and not all(map(self._is_harmless, calls)):
            alias = await self._link_copy(identity, reply, calls)
            keys = alias.links["latest"] if alias else keys
        turn_id = digest("turn", keys)[:24]
        for key, call in zip(keys, calls, strict=True):
            call.turn_id = turn_id
            if not identity.has_ids and self._may_repeat(call):  # a model that polls sends equal replies
                key = new_id()
            # A call that was cut off in a stream may still run when its reply is fetched whole.
            call.request.key = key if call.request.refusal is None else f"{key}/refused"
        is_anonymous = not identity.has_ids and alias is not None and alias.links["origin"] is None
        return TurnKey(turn_id, alias, identity.content_name if is_anonymous else None)

    async def release_refused(self, content_name: str, calls: list[CallState]) -> None:
        """Replace the keys of calls that were refused, as by a rate limit.

        An equal reply with no ids may be the model asking again, and must not get that refusal for good.
        """
        refused = {call.request.key for call in calls if call.record and _was_refused(call.record)}

        def release(links: dict[str, Any]) -> dict[str, Any]:
            if "latest" not in links:  # the alias has just been pruned
                return links
            return links | {
                name: [digest(key) if key in refused else key for key in links[name]]
                for name in ("first", "latest")
            }

        if refused:
            with suppress(StoreError):  # other calls may have run, and their results must reach the caller
                await self._recorder.link(calls[0], content_name, release)

    def _is_harmless(self, call: CallState) -> bool:
        return call.request.refusal is None and self._may_repeat(call)

    async def _link_copy(
        self, identity: _ReplyIdentity, reply: Reply, calls: list[CallState]
    ) -> Record | None:
        """Record a reply under the name that its copy in a message history has too.

        The copy has lost the reply's id and finish reason. It stands for the latest reply with that name.
        If the copy is answered first, the next such reply takes its keys.
        """
        keys, origin = identity.keys, identity.origin
        refused = [call.request.refusal is not None for call in calls]

        def link(known: dict[str, Any]) -> dict[str, Any]:
            linked = {"first": keys, "origin": origin, "latest": keys, "refused": refused, **known}
            if origin is not None:
                linked["origin"] = linked["origin"] or origin
                linked["latest"] = linked["first"] if linked["origin"] == origin else keys
            if origin is not None or reply.stop_reason is not None:
                linked["refused"] = refused
            return linked

        try:
            alias = await self._recorder.link(calls[0], identity.content_name, link)
        except StoreError as error:
            for call, key in zip(calls, keys, strict=True):
                if call.request.refusal is None and not self._may_repeat(call):
                    call.request.key = key  # so that the message says that it may be a replay
                    call.request.refusal = policy_failure(call, error)
            return None
        for call, was_refused in zip(calls, alias.links["refused"], strict=True):
            if was_refused and call.request.refusal is None:
                call.request.refusal = InvalidArguments(_COPY_OF_REFUSED)
        return alias


def _was_refused(record: Record) -> bool:
    return record.state == "done" and not (record.has_run or record.was_asked)


def request_digest(request: ToolCall) -> str:
    """The same however a call arrives: streamed or whole, as JSON text or as a dict."""
    arguments = readable_arguments(sent) if isinstance(sent := request.arguments, str) else sent
    return Canonical([request.name, arguments], sort_keys=True).digest
