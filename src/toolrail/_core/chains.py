"""Builds each tool's chain of steps. A step that is off is left out, and its module is not even imported."""

from functools import cached_property
from typing import TYPE_CHECKING

from toolrail._core import steps
from toolrail._core.caller import require_tenant, why_stateful
from toolrail._core.events import Events
from toolrail._core.failures import misconfigured
from toolrail._core.settings import Settings
from toolrail._core.shared import SharedState
from toolrail._core.state import CallState, Handler
from toolrail._data.calls import ToolResult
from toolrail._data.errors import ToolDefinitionError
from toolrail._tools.spec import ToolSpec

if TYPE_CHECKING:
    from toolrail._core.gate.recorder import Recorder


class Chains:
    """inject -> guards, approval and the ledger -> own policies -> cache -> budget -> locks -> attempts."""

    def __init__(self, settings: Settings, shared: SharedState, events: Events, may_wait: bool) -> None:
        self._settings = settings
        self._shared = shared
        self._events = events
        self._may_wait = may_wait
        """Whether a call can be left pending, to wait for a decision."""
        budgets, has_tenant = settings.budget_list, settings.tenant is not None
        self._meters = steps.meters_of(budgets, list(settings.registry), has_tenant) if budgets else []

    @cached_property
    def recorder(self) -> "Recorder":
        from toolrail._core.gate.recorder import Recorder

        return Recorder(self._settings, self._shared.ledger, self._may_wait)

    @cached_property
    def _cache(self) -> "steps.ResultCache":
        return steps.ResultCache(self._shared.store)

    def needs_gate(self, spec: ToolSpec) -> bool:
        """Whether every call of a tool has to pass the gate, even one with no key and no run."""
        return self._may_wait or bool(spec.policy.once) or self.may_ask(spec)

    def may_ask(self, spec: ToolSpec) -> bool:
        """Whether a call of a tool may need approval. Any guard may say that it does."""
        is_guarded = any(guard.before and guard.selects(spec) for guard in self._settings.guard_list)
        return is_guarded or spec.policy.may_ask

    def build(self, spec: ToolSpec, in_run: bool, gated: bool) -> Handler:
        """Build a chain from its last step to its first, since each step wraps the ones after it."""
        settings, policy = self._settings, spec.policy
        if settings.needs_tenant and spec in settings.registry:
            require_tenant(spec)  # for a tool that was added after the executor was made
        guards = [guard for guard in settings.guard_list if guard.selects(spec)]
        has_labels = policy.trusted or policy.destinations is not None
        trust = steps.Trust(spec, self._shared.store) if has_labels else None
        handler = self._execution(spec, in_run, gated)
        for own_policy in reversed(tuple(settings.policies)):
            handler = steps.applying(own_policy, handler)
        if gated:
            from toolrail._core.gate.approval import ApprovalStep
            from toolrail._core.gate.gate import Gate

            check = trust.question if trust and policy.destinations is not None else None
            approval = ApprovalStep(self.recorder, settings.approver, guards, check, self._events)
            switches = self._shared.switches
            handler = Gate(spec, self.recorder, switches, approval, self.may_ask(spec), in_run, handler)
        if any(guard.after or guard.redact for guard in guards):
            handler = steps.filtering(guards, handler)
        if trust and policy.trusted:
            handler = trust.vouching(handler)
        if spec.inject:
            handler = steps.injecting(handler)
        if callable(settings.tenant) and settings.store is not None and why_stateful(spec):
            handler = _requiring_tenant(handler)
        return handler

    def _execution(self, spec: ToolSpec, in_run: bool, gated: bool) -> Handler:
        policy = spec.policy
        handler = self._attempt(spec)
        if gated and self._may_wait:
            from toolrail._core.gate.claiming import while_claimed

            handler = while_claimed(handler)
        if policy.retries:
            handler = steps.retrying(policy, handler)
        if policy.once or self._settings.policies:
            handler = steps.noting_effect(handler, self.recorder.note_if_unknown)
        cap = self._settings.caps.get(policy.kind)
        # the tool may be disabled while the call waits for a lock
        if cap or (gated and spec.owner is not None):
            handler = self._shared.switches.unless_off(handler)
        if cap:
            handler = steps.capped(policy.kind, cap, self._shared.store, handler)
        if spec.owner is not None:
            handler = steps.one_at_a_time(spec, handler)
        if in_run:
            handler = steps.behind_own_thread(spec, handler)
        if meters := [meter for meter in self._meters if meter.budget.selects(spec)]:
            handler = steps.charging(spec, meters, self._shared.store, handler)
        return self._cache.caching(spec, handler) if policy.cache_ttl else handler

    def _attempt(self, spec: ToolSpec) -> Handler:
        here = steps.attempting(spec)
        if spec.policy.remote:
            if self._settings.remote is None:
                raise ToolDefinitionError(f"{spec.name} is remote. Pass Executor(remote=CeleryRemote(...)).")
            elsewhere: Handler = self._settings.remote.run
        elif spec.policy.isolation == "process":
            elsewhere = steps.attempt_in_process
        else:
            return here
        # `testing.stub` replaces `spec.fn`, and a stub always runs in this process.
        return lambda call: (elsewhere if spec.fn is spec.interface.fn else here)(call)


def _requiring_tenant(proceed: Handler) -> Handler:
    async def step(call: CallState) -> ToolResult:
        if not call.caller.tenant:
            raise misconfigured(call, "It needs a tenant, and the executor's tenant= rule gave none.")
        return await proceed(call)

    return step
