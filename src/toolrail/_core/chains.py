"""Builds each tool's chain of policies. A policy that is off is left out of it."""

from typing import NoReturn

from toolrail._core.invocation import Handler, Invocation
from toolrail._core.settings import Settings
from toolrail._core.steps.approval.book import ApprovalBook
from toolrail._core.steps.approval.drafts import Drafts
from toolrail._core.steps.approval.gate import ApprovalGate
from toolrail._core.steps.approval.pausing import pausing
from toolrail._core.steps.attempt import attempting
from toolrail._core.steps.budget import charging, meters_of
from toolrail._core.steps.cache import ResultCache
from toolrail._core.steps.events import Events
from toolrail._core.steps.guards import filtering, screening
from toolrail._core.steps.identity import Identity
from toolrail._core.steps.locking import behind_own_thread, capped, in_run_order, one_at_a_time
from toolrail._core.steps.policies import applying, injecting
from toolrail._core.steps.repeats import UnknownOutcomes
from toolrail._core.steps.retries import retrying
from toolrail._data.errors import InvalidArguments, ToolDefinitionError, ToolPaused
from toolrail._tools.spec import ToolSpec
from toolrail.stores import Store


class Chains:
    """guards -> approval -> own policies -> cache -> budget -> locks -> attempts, built from the end."""

    def __init__(self, settings: Settings, state: Store) -> None:
        self._settings = settings
        self._state = state
        self._identity = Identity(settings.tenant)
        self._meters = meters_of(settings.budget_list, list(settings.registry), self._identity)
        self._cache = ResultCache(state, self._identity)
        self.unknown = UnknownOutcomes(self._identity)
        self.events = Events(settings.on_event)
        self.drafts = Drafts(self._identity, settings.approval_ttl)
        self.book = None if settings.store is None else ApprovalBook(state, self.events.approval)

    def build(self, spec: ToolSpec, in_run: bool, recorded: bool) -> Handler:
        """A `recorded` chain is for resumed and held calls, which always pass the approval step."""
        settings = self._settings
        handler = self._execution(spec, in_run)
        for policy in reversed(tuple(settings.policies)):
            handler = applying(policy, handler)
        if self.book is not None and ToolPaused in spec.errors:
            handler = pausing(self.book, self.drafts, handler)
        guards = [guard for guard in settings.guard_list if guard.selects(spec)]
        if recorded or spec.policy.require_approval:
            on_decision = self.events.approval
            handler = ApprovalGate(self.book, settings.approver, self.drafts, guards, on_decision, handler)
        if any(guard.before for guard in guards):
            handler = screening(guards, handler)
        if any(guard.after or guard.redact for guard in guards):
            handler = filtering(guards, handler)
        return injecting(handler) if spec.inject else handler

    def refusing(self, spec: ToolSpec, error: InvalidArguments) -> Handler:
        """A chain that only raises, through the redactors: a validator's message may hold anything."""

        async def refuse(call: Invocation) -> NoReturn:
            raise error

        guards = [guard for guard in self._settings.guard_list if guard.redact and guard.selects(spec)]
        return filtering(guards, refuse) if guards else refuse

    def _execution(self, spec: ToolSpec, in_run: bool) -> Handler:
        policy = spec.policy
        handler = self._attempt(spec)
        if policy.retries:
            handler = retrying(policy, handler)
        if cap := self._settings.caps.get(policy.kind):
            handler = capped(policy.kind, cap, self._state, handler)
        if spec.owner is not None:
            handler = one_at_a_time(spec, handler)
        if in_run:
            handler = behind_own_thread(spec, handler)
        # Outside a run this step is left out until it has work to do, which spares the plain call.
        if not policy.idempotent and (in_run or spec.name in self.unknown.tools):
            handler = self.unknown.refusing_repeats(handler)
        if in_run:
            handler = in_run_order(spec, handler)
        if meters := [meter for meter in self._meters if meter.budget.selects(spec)]:
            handler = charging(spec, meters, self._state, handler)
        return self._cache.caching(policy.cache_ttl, handler) if policy.cache_ttl else handler

    def _attempt(self, spec: ToolSpec) -> Handler:
        if spec.policy.remote:
            if self._settings.remote is None:
                raise ToolDefinitionError(f"{spec.name} is remote. Pass Executor(remote=CeleryRemote(...)).")
            return self._settings.remote.run
        if spec.policy.isolation == "process":
            from toolrail._core.steps.isolation import attempt_in_process  # loads cloudpickle

            return attempt_in_process
        return attempting(spec)
