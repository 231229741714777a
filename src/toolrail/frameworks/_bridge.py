"""The part that all framework adapters share: listing tools, building contexts, and running calls."""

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
from toolrail._data.checks import FUNCTION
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

NOT_ON_RECORD = "Nothing was run now: that call is not in the store, or was made for another user or run."

# The model behind a framework is unknown, so these are the limits that all the large APIs accept.
_MEDIA_LIMITS = dict.fromkeys(WEB_IMAGES, 5 * MEGABYTE) | {PDF: 20 * MEGABYTE}


class Bridge:
    """An executor as one export sees it."""

    def __init__(self, executor: Executor, to_context: Callable[[Any], ToolContext] | None) -> None:
        if not isinstance(executor, Executor):
            raise ToolDefinitionError(
                f"An export takes an Executor, not a {type(executor).__name__}. Pass Executor(registry)."
            )
        FUNCTION.or_none().require("context=", to_context)
        self.executor = executor.pausable
        self.front = Front(self.executor)
        self.to_context = to_context
        self.guards_may_ask = any(guard.before for guard in executor.guard_list)
        self._unfiltered = self.executor.replace(visible=None) if executor.visible else self.executor

    def specs(self, ctx: ToolContext | None = None) -> list[ToolSpec]:
        """The tools that one caller may see, or with None, all of them."""
        specs = self._unfiltered.specs() if ctx is None else self.executor.specs(ctx)
        if self.executor.search:  # a framework lists every tool, or defers them in its own way
            return [spec for spec in specs if spec.name != SEARCH_TOOL]
        return specs

    def context(self, native: Any, given: Any, run_id: str | None, user: str | None = None) -> ToolContext:
        """Apply `context=` to the framework's `native` context, or else use the application's `given` object.

        `run_id` and `user` are the framework's defaults.
        """
        if self.to_context is not None:
            try:
                given = self.to_context(native)
            except Exception as error:  # a framework may hand an exception's text to the model, or trace it
                raise ToolDefinitionError(f"context= raised {type(error).__name__}.") from error
            if not isinstance(given, ToolContext):
                raise ToolDefinitionError(
                    f"context= must return a ToolContext, not a {type(given).__name__}."
                )
        if isinstance(given, ToolContext):
            ctx = copy.copy(given)  # the application may use its object for many runs
            ctx.run_id = run_id if given.run_id is None else given.run_id
            ctx.user = user if given.user is None else given.user
            return ctx
        if isinstance(given, Mapping):
            return ToolContext(run_id, user, given if isinstance(given, dict) else dict(given))
        return ToolContext(run_id, user, {} if given is None else {"context": given})


class Calls:
    """Runs, finds and decides the calls of one caller."""

    def __init__(self, front: Front, ctx: ToolContext, runtime: Runtime) -> None:
        self._front, self._ctx, self._runtime = front, ctx, runtime

    async def prepare(
        self,
        request: ToolCall,
        resumes: Approval | None = None,
        *,
        as_recorded: bool = False,
        held: bool = False,
        stopped: bool = False,
    ) -> PreparedCall:
        """As `Front.prepare`. With `resumes`, the call continues that record."""
        call = self._front.prepare(request, self._ctx, self._runtime, held=held, stopped=stopped)
        if resumes is not None:
            # Prefer the call's own key, as it may be an alias for an equal call that this one has joined.
            key = request.key
            record_id = self._front.id_of(key, self._ctx) if key and await self.find(key) else resumes.id
            await self._front.take_up(call, record_id, as_recorded=as_recorded)
        return call

    async def hold(self, request: ToolCall, stopped: bool = False) -> ToolResult:
        """Record a call without running it. If it needs approval, the result names the approval."""
        return await self._front.run(await self.prepare(request, held=True, stopped=stopped))

    async def find(self, key: str) -> Approval | None:
        self._check_caller()
        return await self._front.find(self._runtime, key, self._ctx)

    async def find_format_1(self, *identity: Any) -> Approval | None:
        """Find a call that was paused under store format 1, which kept its approval id under another key."""
        if (store := self._front.store) is not self._front.executor.store:  # memory holds no old calls
            return None
        entry = await on_store(self._runtime, store, store.get, format_1_key(*identity))
        return None if entry is None else await self.approval(json.loads(entry)["approval_id"])

    async def approval(self, approval_id: str) -> Approval:
        """Raises `ApprovalError` if the call is another caller's."""
        self._check_caller()
        return await self._front.approval(self._runtime, approval_id, self._ctx)

    async def question(self, result: ToolResult) -> Approval | None:
        """The approval that a pending call waits for. For a program, it belongs to one of the inner calls."""
        if result.status != "pending" or result.approval_id is None:
            return None
        return await self.approval(result.approval_id)

    async def decide(self, approval_id: str, version: int, decision: Decision) -> None:
        """Record an answer to the `version` that was shown. If it is refused, the call stays pending."""
        approval = await self.approval(approval_id)
        if approval.status not in ("pending", "approved"):
            return
        try:
            if decision.arguments is not None:
                decision = replace(decision, arguments=self._as_edits(approval, decision.arguments))
            await self._front.decide(self._runtime, approval_id, self._ctx, decision, version)
        except ApprovalError as error:
            logger.warning("An answer about %s was not recorded. %s", approval.tool, error)
            if decision.arguments is not None and approval.status == "approved":
                # Otherwise it would run with the arguments that this person wanted to change.
                denial = Decision(False, "it was approved with other arguments", by=decision.by)
                await self.decide(approval_id, version, denial)

    async def record_denial(
        self, finding: Awaitable[Approval | None], denial: Decision, asked_id: str | None = None
    ) -> None:
        """Close a call that the framework has answered as denied without calling the tool."""
        try:
            if (found := await finding) is None:
                return
            approval = found if asked_id is None else await self.approval(asked_id)
            if approval.version:
                await self.decide(approval.id, 0, denial)
            # This runs nothing. It ends a call that was only held, and lets an equal call be asked anew.
            call = await self.prepare(ToolCall(""), approval, as_recorded=True, held=True, stopped=True)
            await self._front.run(call)
        except (ApprovalError, CallDenied):
            pass  # it is another caller's
        except StoreError:
            logger.exception("A denial was not recorded. Its approval stays open until it expires.")

    def _as_edits(self, approval: Approval, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """A framework's edit replaces all the arguments, while toolrail's is merged into them."""
        spec = self._front.spec_named(approval.tool)
        defaults = spec.defaults if spec else {}
        dropped = [name for name in approval.arguments if name not in arguments]
        if unknown := ", ".join(name for name in dropped if name not in defaults):
            raise ApprovalError(f"The new arguments leave out {unknown}.")
        return {name: defaults[name] for name in dropped} | dict(arguments)

    def _check_caller(self) -> None:
        try:
            self._front.caller(self._ctx)
        except Exception as error:
            logger.exception("The caller could not be named.")
            raise CallDenied("The call was not run: its tenant could not be worked out.") from error


def format_1_key(*identity: Any) -> str:
    return f"framework:{format_1_digest(*identity)}"


def may_pause(spec: ToolSpec) -> bool:
    """Whether the tool's own options can make a call wait for a person. Guards are not considered."""
    return spec.policy.may_ask or ToolPaused in spec.errors


def overlaps(spec: ToolSpec) -> bool:
    """Whether a call may run beside others. If it can pause or be denied, later calls must wait to see."""
    return spec.policy.parallel_safe and not may_pause(spec)


def has_not_run(record: Approval | None) -> bool:
    """Whether an earlier call of the reply is still waiting or was refused, which stops the later ones."""
    return record is not None and record.status in ("pending", "approved", "denied", "expired")


def person_in(answer: Any) -> dict[str, Any]:
    """Read a decision's `by` and `roles` from a framework's answer."""
    by, roles = (answer.get("by"), answer.get("roles")) if isinstance(answer, Mapping) else (None, None)
    return {
        "by": None if by is None else str(by),
        "roles": roles if isinstance(roles, str | list | tuple) else (),
    }


def details_of(approval: Approval) -> dict[str, Any]:
    """What the application is told about an approval, besides the tool and its arguments."""
    return {
        "approval_id": approval.id,
        "version": approval.version,
        "why": approval.why,
        "preview": approval.preview,
        "approvers": approval.approvers and str(approval.approvers),
        "approved_by": list(approval.approved_by),
    }


async def errors_as_result(request: ToolCall, answering: Awaitable[ToolResult]) -> ToolResult:
    """Turn a failure outside the executor into a result, so that it does not end the framework's run."""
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


def refuse_if_cut_off(request: ToolCall, finish_reason: object, is_last: bool) -> None:
    """Frameworks complete the JSON of a reply that ended early, and would run its calls."""
    if classify_finish(finish_reason) != "unknown":  # a framework's metadata may hold anything
        call = ToolCall(request.name, {})
        Reply([], [call]).end(finish_reason, ends_in_call=is_last)
        request.refusal = request.refusal or call.refusal


def content_of(result: ToolResult) -> tuple[str, list[Media]]:
    """The text for the model, and the images and files that it can be shown."""
    return MediaSorter(_MEDIA_LIMITS).sort(result)
