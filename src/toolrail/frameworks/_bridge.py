"""What every framework needs of an executor: its tools, a context, and approvals tied to calls."""

import copy
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from toolrail._core.executor import Executor
from toolrail._core.failures import logger, policy_failure
from toolrail._core.invocation import Invocation
from toolrail._core.steps.approval.book import KEEP_SECONDS, ApprovalBook
from toolrail._core.steps.approval.record import Approval, Decision, from_record, to_record
from toolrail._core.steps.fingerprint import Fingerprint
from toolrail._core.steps.storage import on_store
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import (
    ApprovalError,
    CallDenied,
    CallError,
    StoreError,
    ToolDefinitionError,
    ToolPaused,
)
from toolrail._data.media import Media
from toolrail._results import to_plain
from toolrail._runtime.runtime import Runtime
from toolrail._schema.json_tree import is_plain_data
from toolrail._tools.spec import ToolSpec
from toolrail.providers._base import SEARCH_TOOL
from toolrail.providers._media import MEGABYTE, PDF, WEB_IMAGES, MediaSorter
from toolrail.providers._reply import CUT_REASONS, DISCARD_REASONS, refuse_as_cut, refuse_as_discarded
from toolrail.stores import open_store

# The model behind a framework is not known, so this is what all the large APIs take.
_MEDIA_LIMITS = dict.fromkeys(WEB_IMAGES, 5 * MEGABYTE) | {PDF: 20 * MEGABYTE}


class Ticket(NamedTuple):
    """Ties one call of a framework to one record in the store, however often the framework replays it.

    The framework's answer reaches that record alone, and the executor runs a record at most once.
    """

    approval_id: str
    asks: bool = True
    """False when the framework need not ask, and the record only keeps the call from running twice."""
    shown: str | None = None
    """A digest of the arguments that it asks about. A record whose arguments change needs a new answer."""
    position: int = 0
    question_id: str | None = None
    """Where the call asked, in a framework that keeps its answers in a list."""


def ticket_key(*identity: Any) -> str:
    """The key of a call, from whatever names it in the framework's saved state."""
    return f"framework:{Fingerprint(*identity).digest}"


class Bridge:
    def __init__(self, executor: Executor, to_context: Callable[[Any], ToolContext] | None) -> None:
        if not isinstance(executor, Executor):
            raise ToolDefinitionError(
                f"An export takes an Executor, not a {type(executor).__name__}. Pass Executor(registry)."
            )
        if to_context is not None and not callable(to_context):
            raise ToolDefinitionError("context= takes a function that gives a ToolContext.")
        self.executor = executor.pausable
        assert self.executor.store is not None
        self._store = open_store(self.executor.store)
        self._to_context = to_context
        self._unfiltered = self.executor.replace(visible=None) if executor.visible else self.executor

    def specs(self, ctx: ToolContext | None = None) -> list[ToolSpec]:
        """The tools of one caller, or with None of every caller."""
        specs = self._unfiltered.specs() if ctx is None else self.executor.specs(ctx)
        if self.executor.search:  # a framework lists every tool, or defers them in its own way
            return [spec for spec in specs if spec.name != SEARCH_TOOL]
        return specs

    def may_pause(self, spec: ToolSpec) -> bool:
        return self.executor.approver is None and (
            bool(spec.policy.require_approval) or ToolPaused in spec.errors
        )

    def context(self, native: Any, given: Any, run_id: str | None, user: str | None = None) -> ToolContext:
        """From the framework's `native` context, or else from the object `given` to it by the application."""
        if self._to_context is not None:
            try:
                given = self._to_context(native)
            except Exception as error:  # a framework may hand an exception's text to the model, or trace it
                raise ToolDefinitionError(f"context= raised {type(error).__name__}.") from error
            if not isinstance(given, ToolContext):
                raise ToolDefinitionError(f"context= must give a ToolContext, not a {type(given).__name__}.")
        if not isinstance(given, ToolContext):
            if isinstance(given, Mapping):
                return ToolContext(run_id, user, given if isinstance(given, dict) else dict(given))
            return ToolContext(run_id, user, {} if given is None else {"context": given})
        ctx = copy.copy(given)  # the application may use its object for many runs
        ctx.run_id = run_id if given.run_id is None else given.run_id
        ctx.user = user if given.user is None else given.user
        return ctx

    async def ticket(self, runtime: Runtime, key: str) -> Ticket | None:
        text = await on_store(runtime, self._store, self._store.get, key)
        return None if text is None else Ticket(**from_record(text))

    async def keep(self, runtime: Runtime, key: str, ticket: Ticket, old: Ticket | None = None) -> Ticket:
        """Give the call its ticket. Of two processes that race, both go on with the first one's."""
        if ticket.asks:
            ticket = ticket._replace(shown=_shown(await self.approval(runtime, ticket)))
        before = None if old is None else to_record(old._asdict())
        text, ttl = to_record(ticket._asdict()), self.executor.approval_ttl + KEEP_SECONDS
        if await on_store(runtime, self._store, self._store.swap, key, before, text, ttl):
            return ticket
        return await self.ticket(runtime, key) or ticket

    async def reserve(self, call: Invocation) -> Ticket | ToolResult:
        """Record a call without running it. One that is refused gets its result instead."""
        call.held = True
        result = await self.executor._execute(call)
        if result.status != "pending" or call.record is None:
            return result
        return Ticket(call.record.id, asks=not call.record.automatic and self.executor.approver is None)

    async def approval(self, runtime: Runtime, ticket: Ticket) -> Approval:
        return await on_store(runtime, self._store, self.executor.approval_sync, ticket.approval_id)

    async def record(self, runtime: Runtime, ticket: Ticket) -> Approval:
        """The record of the call itself. For a tool that paused partway, `approval` is of a call it made."""
        return await on_store(runtime, self._store, ApprovalBook(self._store).get, ticket.approval_id)

    def replacing(self, approval: Approval, arguments: Mapping[str, Any]) -> Decision:
        """Approve with new arguments. A framework's stand in place of the old; ours are laid over them."""
        spec = self.executor.registry.specs.get(approval.tool)
        defaults = spec.defaults if spec else {}
        dropped = [name for name in approval.arguments if name not in arguments]
        if unknown := ", ".join(name for name in dropped if name not in defaults):
            raise CallDenied(f"{approval.tool} was not run: the approver's arguments leave out {unknown}.")
        return Decision(True, arguments={name: defaults[name] for name in dropped} | dict(arguments))

    async def conclude(self, call: Invocation, ticket: Ticket, decision: Decision | None) -> ToolResult:
        """Record the framework's decision, if it has one, and answer the call from its record."""
        if decision is not None and ticket.asks:
            await on_store(call.runtime, self._store, self._decide, ticket, decision, call.ctx)
        if not ticket.asks and not is_plain_data(call.request.arguments):
            record = await self.record(call.runtime, ticket)
            if record.result is None and not record.request["faithful"]:  # only this call has the objects
                live = Invocation(call.request, call.ctx, call.runtime)
                live.record = record
                return await self.executor._execute(live)
        result = await self._resume(call.runtime, ticket.approval_id, call.ctx)
        if result.reused and ticket.asks and result.call.id != call.request.id:
            result.text = f"This repeats an earlier call, and ran only once. {result.text}"
        return result

    async def note_denial(self, runtime: Runtime, key: str, reason: str | None, ctx: ToolContext) -> None:
        """Record a denial that the framework has already told the model of."""
        try:
            ticket = await self.ticket(runtime, key)
            if ticket is not None:
                await on_store(runtime, self._store, self._decide, ticket, Decision(False, reason), ctx)
                denied = await self.approval(runtime, ticket)
                await self._resume(runtime, denied.id, ctx)  # delivers it, so that an equal call asks anew
        except (ApprovalError, CallDenied):
            return  # it is someone else's, or was settled in the store first
        except StoreError:
            logger.exception("A denial was not recorded. Its approval stays open until it expires.")

    def _decide(self, ticket: Ticket, decision: Decision, ctx: ToolContext) -> None:
        approval_id = ticket.approval_id
        approval = self.executor.approval_sync(approval_id)
        if [approval.user, approval.tenant] != to_plain([ctx.user, self._tenant(ctx)]):
            raise CallDenied("The call was not run: its approval was made for another user or tenant.")
        if not decision.approved:
            self.executor.deny_sync(approval_id, decision.reason, decision.by)
            return
        if _shown(approval) != ticket.shown:
            return
        with suppress(ApprovalError):
            self.executor.approve_sync(approval_id, decision.arguments, decision.by)
            return
        # Any other state gives its own answer, but this one would run what the approver did not ask for.
        if self.executor.approval_sync(approval_id).status == "approved":
            raise CallDenied("The call was not run: it was already approved with other arguments.")

    def _tenant(self, ctx: ToolContext) -> Any:
        try:
            return self.executor.tenant(ctx) if self.executor.tenant else None
        except Exception as error:
            logger.exception("The executor's tenant= function failed.")
            raise CallDenied("The call was not run: its tenant could not be worked out.") from error

    async def _resume(self, runtime: Runtime, approval_id: str, ctx: ToolContext) -> ToolResult:
        if runtime.blocks:
            return self.executor.resume_sync(approval_id, ctx)
        return await self.executor.resume(approval_id, ctx)


def _shown(approval: Approval) -> str:
    return Fingerprint(approval.arguments).digest


async def answered(call: Invocation, answering: Awaitable[ToolResult]) -> ToolResult:
    """A failure on the way to the executor is a result too, so that it does not end the framework's run."""
    failure: CallError
    try:
        return await answering
    except CallError as error:
        failure = error
    except ApprovalError as error:
        failure = CallDenied(f"{error} Nothing was run now.")
    except StoreError as error:
        failure = policy_failure(call, error)
    return ToolResult.of_error(call.request, failure)


def heed_ending(request: ToolCall, reason: object, is_last: bool) -> None:
    """Frameworks run the calls of a reply that ended early, after they or an SDK have closed its JSON."""
    said = str(reason).lower()  # LangChain joins a reason that came twice, as in "lengthlength"
    if said.startswith(DISCARD_REASONS):
        refuse_as_discarded(request, reason)
    elif is_last and said.startswith(CUT_REASONS):
        refuse_as_cut(request, reason)


def pause_of(result: ToolResult) -> Ticket | None:
    """The ticket for a result that waits for a decision."""
    return Ticket(result.approval_id) if result.status == "pending" and result.approval_id else None


def content_of(result: ToolResult) -> tuple[str, list[Media]]:
    """The text that the model reads, and the images and files that it can be shown."""
    return MediaSorter(_MEDIA_LIMITS).sort(result)
