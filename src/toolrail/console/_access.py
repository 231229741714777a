"""What one person may see and do. The pages and the JSON API both go through here.

Every method blocks on the store, and runs on a worker thread.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from anyio import from_thread
from starlette.exceptions import HTTPException

from toolrail import (
    Approval,
    ApprovalError,
    CallRecord,
    Executor,
    ToolCall,
    ToolContext,
    ToolResult,
    ToolSpec,
)
from toolrail.console._auth import ALL_TENANTS, Person
from toolrail.console._text import label_of
from toolrail.extend import caller_of, iso_time, now, why_not_approver

_TRIAL_RUN = "console/"
_MAX_WAITING_BEHIND = 500
_MAX_TURN_SECONDS = 3600


@dataclass(frozen=True)
class ConsoleOptions:
    executor: Executor
    title: str
    login_url: str | None
    switch_role: str | None
    try_role: str | None
    context: Callable[[Person], ToolContext[Any]] | None

    @cached_property
    def executor_of(self) -> Callable[[str], Executor]:
        """Returns an executor that sees only the given tenant's records."""
        return lru_cache(256)(lambda tenant: self.executor.replace(tenant=tenant))


class ConsoleAccess:
    def __init__(self, options: ConsoleOptions, person: Person) -> None:
        self._options = options
        self.person = person
        self.executor = options.executor if person.tenant is ALL_TENANTS else self._scoped(person.tenant)
        self.sees_all_tenants = not isinstance(self.executor.tenant, str)
        self.may_switch = options.switch_role in person.roles
        self.may_try = options.try_role in person.roles

    def _scoped(self, tenant: str) -> Executor:
        own = self._options.executor.tenant
        if not isinstance(own, str):
            return self._options.executor_of(tenant)
        if own != tenant:
            raise HTTPException(403, "This console belongs to another tenant.")
        return self._options.executor

    # Reading

    def record(self, id: str) -> CallRecord:
        with _or_404():
            return self.executor.record_sync(id)

    def approval(self, id: str) -> Approval:
        with _or_404():
            return self.executor.approval_sync(id)

    def waiting_behind(self, approvals: list[Approval]) -> dict[str, list[CallRecord]]:
        """For each approval, the program that made the call and the later calls of its turn."""
        behind: dict[str, list[CallRecord]] = {approval.id: [] for approval in approvals}
        by_caller: dict[tuple[str | None, ...], list[tuple[str, Approval | CallRecord]]] = {}
        for approval in approvals:
            call: Approval | CallRecord = approval
            if approval.parent:
                with suppress(HTTPException):
                    call = self.record(approval.parent)
                    behind[approval.id].append(call)
            if call.turn_id:
                by_caller.setdefault((call.tenant, call.user, call.run_id), []).append((approval.id, call))
        for (tenant, user, run_id), calls in by_caller.items():
            times = [call.created for _, call in calls]
            waiting = self.executor.history_sync(
                status="pending",
                tenant=tenant,
                user=user,
                run_id=run_id,
                since=min(times),
                until=max(times) + _MAX_TURN_SECONDS,
                limit=_MAX_WAITING_BEHIND,
            )
            for id, call in calls:
                behind[id] += [
                    r for r in waiting[::-1] if r.turn_id == call.turn_id and r.created > call.created
                ]
        return behind

    # Deciding

    def why_not_approve(self, approval: Approval) -> str | None:
        """Why the ledger would refuse this person, so that a page can explain it in advance."""
        return why_not_approver(approval.approvers, approval.user, self.person.name, self.person.roles)

    def as_seen(self, id: str, version: int) -> Approval:
        """Return the approval, or raise 409 if it has changed since that version."""
        approval = self.approval(id)
        if approval.version != version:
            raise HTTPException(
                409, "This call has changed since you saw it, so nothing was decided. Look at it again."
            )
        return approval

    def approve(self, id: str, version: int, arguments: Mapping[str, Any] | None = None) -> Approval:
        name = self.person.name
        if refusal := self.why_not_approve(self.as_seen(id, version)):
            raise HTTPException(403, f"You cannot approve this call: {refusal}.")
        try:
            approval = self.executor.approve_sync(id, arguments, name, self.person.roles, version)
        except ApprovalError as error:
            approval = self.as_seen(id, version)
            raise (
                HTTPException(422, str(error)) if approval.status == "pending" else _too_late(approval)
            ) from None
        if approval.status != "pending" and name not in approval.approved_by:
            raise _too_late(approval)
        return approval

    def deny(self, id: str, version: int, reason: str | None) -> Approval:
        try:
            approval = self.executor.deny_sync(id, reason or None, self.person.name, version)
        except ApprovalError:
            raise _too_late(self.as_seen(id, version)) from None
        if approval.decided_by != self.person.name:
            raise _too_late(approval)
        return approval

    def settle(self, id: str, attempt: int | None, ran: bool, output: Any = None) -> Approval:
        """`attempt` is the one that the person saw. None means the first."""
        attempt = attempt or 1
        try:
            return self.executor.settle_sync(id, ran=ran, output=output, by=self.person.name, attempt=attempt)
        except ApprovalError as error:
            approval, message = self.approval(id), str(error)
            if approval.status != "unknown":
                message = "The outcome is already known, so your answer was not recorded."
            elif approval.attempt != attempt:
                message = "This call was settled and has run again since you saw it. Check it again."
            raise HTTPException(409, message) from None

    # Tools

    @cached_property
    def tools(self) -> dict[str, ToolSpec]:
        """If tenants share an executor, its `visible` rule may hide a tool from this person's tenant."""
        executor = self._options.executor
        if executor.visible is None or self.executor is executor:
            return {spec.name: spec for spec in executor.registry}
        specs = executor.specs(self._context()) if self._options.context else []
        return {spec.name: spec for spec in specs}

    def tool(self, name: str) -> ToolSpec:
        if name not in self.tools:
            raise HTTPException(404, "There is no such tool.")
        return self.tools[name]

    def name_of(self, tool: str) -> str:
        """A readable label for a known tool. Any other name is shown exactly, as the model wrote it."""
        return label_of(tool, {} if tool in self.executor.registry.specs else None)

    def switched_off(self) -> dict[str, list[str | None]]:
        """The tenants for which each tool is off. None stands for all of them."""
        off: dict[str, list[str | None]] = {}
        for tenant, name in self.executor.disabled_sync():
            off.setdefault(name, []).append(tenant)
        return off

    def switch(self, name: str, on: bool, tenant: str | None = None) -> None:
        if not self.may_switch:
            raise HTTPException(403, "You do not have the role that may switch tools on and off.")
        if tenant and not self.sees_all_tenants and tenant != self.executor.tenant:
            raise HTTPException(403, "You may switch tools only for your own tenant.")
        executor = self._scoped(tenant) if tenant else self.executor
        try:
            (executor.enable_sync if on else executor.disable_sync)(self.tool(name).name, self.person.name)
        except ApprovalError:
            raise HTTPException(
                409, f"{name} is off for every tenant, and one tenant cannot switch it on."
            ) from None

    def try_call(self, name: str, arguments: Mapping[str, Any], key: str | None) -> ToolResult:
        """A person's calls of one day share a run id, so that per-run budgets and unknown outcomes apply."""
        ctx = self._trial_context(f"{_TRIAL_RUN}{self.person.name}/{iso_time(now())[:10]}")
        call = ToolCall(self.tool(name).name, arguments, key=key and f"{_TRIAL_RUN}{key}")
        return from_thread.run(self._options.executor.call, call, ctx)

    def may_resume(self, approval: Approval) -> bool:
        """The console resumes only the calls that were tried from it. The application resumes its own."""
        is_trial = (approval.run_id or "").startswith(f"{_TRIAL_RUN}{self.person.name}/")
        return self.may_try and is_trial and approval.status == "approved"

    def resume(self, id: str) -> ToolResult:
        if not self.may_resume(approval := self.approval(id)):
            raise HTTPException(409, "You can run only an approved call that you tried here yourself.")
        return from_thread.run(self._options.executor.resume, id, self._trial_context(approval.run_id))

    def _trial_context(self, run_id: str | None) -> ToolContext[Any]:
        if not self.may_try:
            raise HTTPException(403, "You do not have the role that may try calls.")
        ctx = self._context()
        ctx.run_id = run_id
        if self.person.tenant not in (ALL_TENANTS, caller_of(self._options.executor.tenant, ctx).tenant):
            raise HTTPException(403, "This call would not belong to your tenant, so it was not made.")
        return ctx

    def _context(self) -> ToolContext[Any]:
        ctx = copy.copy(self._options.context(self.person)) if self._options.context else ToolContext()
        ctx.user = self.person.name
        return ctx


@contextmanager
def _or_404() -> Iterator[None]:
    try:
        yield
    except ApprovalError:
        raise HTTPException(
            404, "There is no such call. The link may be wrong, or its record has been deleted."
        ) from None


def _too_late(approval: Approval) -> HTTPException:
    if approval.version == 0:
        return HTTPException(409, "This call needs no approval.")
    if approval.status == "expired":
        return HTTPException(409, "This call has expired, so your decision was not recorded.")
    verb = "denied" if approval.status == "denied" else "approved"
    return HTTPException(
        409, f"{approval.decided_by or 'Someone'} {verb} this call first, so your decision was not recorded."
    )
