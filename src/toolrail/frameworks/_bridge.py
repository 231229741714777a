"""What every export needs of an executor: its tools, a context, and a way to record decisions."""

import copy
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from toolrail import (
    Approval,
    ApprovalError,
    CallDenied,
    CallError,
    Decision,
    Executor,
    Media,
    Runtime,
    StoreError,
    ToolCall,
    ToolContext,
    ToolDefinitionError,
    ToolError,
    ToolResult,
    ToolSpec,
)
from toolrail.extend import (
    MEGABYTE,
    PDF,
    SEARCH_TOOL,
    WEB_IMAGES,
    Front,
    MediaSorter,
    PreparedCall,
    ToolPaused,
    format_1_digest,
    logger,
    on_store,
)
from toolrail.providers import Reply, classify_finish

Context = ToolContext[Any]

# The model behind a framework is not known, so this is what all the large APIs take.
_MEDIA_LIMITS = dict.fromkeys(WEB_IMAGES, 5 * MEGABYTE) | {PDF: 20 * MEGABYTE}


class Bridge:
    def __init__(self, executor: Executor, to_context: Callable[[Any], Context] | None) -> None:
        if not isinstance(executor, Executor):
            raise ToolDefinitionError(
                f"An export takes an Executor, not a {type(executor).__name__}. Pass Executor(registry)."
            )
        if to_context is not None and not callable(to_context):
            raise ToolDefinitionError("context= takes a function that gives a ToolContext.")
        self.executor = executor.pausable
        self.front = Front(self.executor)
        self.guards_may_ask = any(guard.before for guard in executor.guard_list)
        self._to_context = to_context
        self._unfiltered = self.executor.replace(visible=None) if executor.visible else self.executor

    def specs(self, ctx: Context | None = None) -> list[ToolSpec]:
        """The tools of one caller, or with None of every caller."""
        specs = self._unfiltered.specs() if ctx is None else self.executor.specs(ctx)
        if self.executor.search:  # a framework lists every tool, or defers them in its own way
            return [spec for spec in specs if spec.name != SEARCH_TOOL]
        return specs

    def context(self, native: Any, given: Any, run_id: str | None, user: str | None = None) -> Context:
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

    async def find(self, runtime: Runtime, ctx: Context, key: str) -> Approval | None:
        self._check_caller(ctx)
        return await self.front.find(runtime, key, ctx)

    async def find_ticketed(self, runtime: Runtime, ctx: Context, *identity: Any) -> Approval | None:
        """The record of a call that was paused under store format 1, where a ticket named it."""
        if (store := self.front.store) is not self.executor.store:
            return None
        ticket = await on_store(runtime, store, store.get, ticket_key(*identity))
        return (
            None if ticket is None else await self.approval(runtime, ctx, json.loads(ticket)["approval_id"])
        )

    async def approval(self, runtime: Runtime, ctx: Context, approval_id: str) -> Approval:
        self._check_caller(ctx)
        return await self.front.approval(runtime, approval_id, ctx)

    async def take_up(
        self, runtime: Runtime, ctx: Context, call: PreparedCall, found: Approval, as_recorded: bool = False
    ) -> None:
        """Go by the call's own key where that leads to the record, as it may have joined an equal call's."""
        key = call.request.key
        own_id = self.front.id_of(key, ctx) if key and await self.front.find(runtime, key, ctx) else found.id
        await self.front.take_up(call, own_id, as_recorded=as_recorded)

    async def question(self, runtime: Runtime, ctx: Context, result: ToolResult) -> Approval | None:
        """What a person has to decide before this call can go on. For a program, that is a call it made."""
        if result.status != "pending" or result.approval_id is None:
            return None
        return await self.front.approval(runtime, result.approval_id, ctx)

    async def decide(
        self, runtime: Runtime, ctx: Context, approval_id: str, version: int, decision: Decision
    ) -> None:
        """Record an answer to the `version` that was shown. One that does not count leaves the call pending.

        A framework's edited arguments stand in place of the old ones.
        """
        approval = await self.approval(runtime, ctx, approval_id)
        if approval.status not in ("pending", "approved"):
            return
        try:
            if decision.arguments is not None:
                decision = replace(decision, arguments=self._as_edits(approval, decision.arguments))
            await self.front.decide(runtime, approval_id, ctx, decision, version)
        except ApprovalError as error:
            logger.warning("An answer about %s was not recorded. %s", approval.tool, error)
            if decision.arguments is not None and approval.status == "approved":
                # It would now run with the arguments that this person wanted to change.
                denial = Decision(False, "it was approved with other arguments", by=decision.by)
                await self.decide(runtime, ctx, approval_id, version, denial)

    async def note_denial(self, runtime: Runtime, ctx: Context, approval_id: str, denial: Decision) -> None:
        """Close a call that the framework has already told the model was denied."""
        if (await self.front.approval(runtime, approval_id, ctx)).version:
            await self.decide(runtime, ctx, approval_id, 0, denial)
        # This cannot run it. It ends a call that only waited, and lets an equal call be asked about anew.
        call = self.front.prepare(ToolCall(""), ctx, runtime, held=True, stopped=True)
        await self.front.take_up(call, approval_id, as_recorded=True)
        await self.front.run(call)

    def _as_edits(self, approval: Approval, arguments: Mapping[str, Any]) -> dict[str, Any]:
        spec = self.front.spec_named(approval.tool)
        defaults = spec.defaults if spec else {}
        dropped = [name for name in approval.arguments if name not in arguments]
        if unknown := ", ".join(name for name in dropped if name not in defaults):
            raise ApprovalError(f"The new arguments leave out {unknown}.")
        return {name: defaults[name] for name in dropped} | dict(arguments)

    def _check_caller(self, ctx: Context) -> None:
        try:
            self.front.caller(ctx)
        except Exception as error:
            logger.exception("The caller could not be named.")
            raise CallDenied("The call was not run: its tenant could not be worked out.") from error


def ticket_key(*identity: Any) -> str:
    return f"framework:{format_1_digest(*identity)}"


def may_pause(spec: ToolSpec) -> bool:
    """Whether the tool's own options can make a call wait for a person. A guard can too."""
    return spec.policy.may_ask or ToolPaused in spec.errors


def overlaps(spec: ToolSpec) -> bool:
    """Whether a call may start beside its neighbours. They must know first if it pauses or is denied."""
    return spec.policy.parallel_safe and not may_pause(spec)


def has_not_run(record: Approval | None) -> bool:
    """Whether an earlier call, whose turn has passed, stops those after it."""
    return record is not None and record.status in ("pending", "approved", "denied", "expired")


def person_in(answer: Any) -> dict[str, Any]:
    """The `by` and `roles` of a decision, from the data that came with a framework's answer."""
    by, roles = (answer.get("by"), answer.get("roles")) if isinstance(answer, Mapping) else (None, None)
    return {
        "by": None if by is None else str(by),
        "roles": roles if isinstance(roles, str | list | tuple) else (),
    }


def shown(approval: Approval) -> dict[str, Any]:
    """What every framework tells of a question, besides the tool and its arguments."""
    return {
        "approval_id": approval.id,
        "version": approval.version,
        "why": approval.why,
        "preview": approval.preview,
        "approvers": approval.approvers and str(approval.approvers),
        "approved_by": list(approval.approved_by),
    }


async def answered(request: ToolCall, answering: Awaitable[ToolResult]) -> ToolResult:
    """A failure on the way to the executor is a result too, so that it does not end the framework's run."""
    failure: CallError
    try:
        return await answering
    except CallError as error:
        failure = error
    except ApprovalError as error:
        failure = CallDenied(f"{error} Nothing was run now.")
    except StoreError:
        logger.exception("The store failed during a call of %s.", request.name)
        failure = ToolError(f"{request.name} was not run now: the store is unavailable.")
    return ToolResult.of_error(request, failure)


def not_on_record() -> CallDenied:
    return CallDenied(
        "Nothing was run now: that call is not in the store, or was made for another user or run."
    )


def heed_ending(request: ToolCall, reason: object, is_last: bool) -> None:
    """Frameworks run the calls of a reply that ended early, after they or an SDK have closed its JSON."""
    if classify_finish(reason) != "unknown":  # a framework's metadata may hold anything under these names
        call = ToolCall(request.name, {})
        Reply([], [call]).end(reason, ends_in_call=is_last)
        request.refusal = request.refusal or call.refusal


def content_of(result: ToolResult) -> tuple[str, list[Media]]:
    """The text that the model reads, and the images and files that it can be shown."""
    return MediaSorter(_MEDIA_LIMITS).sort(result)
