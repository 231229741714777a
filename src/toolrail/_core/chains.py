"""Builds each tool's chain of policies. One that is off is left out, and the large ones are not loaded."""

from functools import cached_property
from typing import TYPE_CHECKING

from toolrail._core.caller import require_tenant, why_stateful
from toolrail._core.events import Events
from toolrail._core.failures import misconfigured
from toolrail._core.ledger.switches import Switches
from toolrail._core.recorder import Recorder
from toolrail._core.settings import Settings
from toolrail._core.state import CallState, Handler
from toolrail._core.steps.attempt import attempting
from toolrail._core.steps.budget import charging, meters_of
from toolrail._core.steps.guards import filtering
from toolrail._core.steps.injection import injecting
from toolrail._core.steps.locking import behind_own_thread, capped, one_at_a_time
from toolrail._core.steps.policies import applying, noting_effect
from toolrail._core.steps.retries import retrying
from toolrail._data.calls import ToolResult
from toolrail._data.errors import ToolDefinitionError
from toolrail._tools.spec import ToolSpec

if TYPE_CHECKING:
    from toolrail._core.steps.cache import ResultCache
    from toolrail._core.steps.trust import Trust


class Chains:
    """inject -> guards, approval and the ledger -> own policies -> cache -> budget -> locks -> attempts."""

    def __init__(self, settings: Settings, recorder: Recorder, switches: Switches, events: Events) -> None:
        self._settings = settings
        self._recorder = recorder
        self._switches = switches
        self._events = events
        self._store = recorder.ledger.store
        self._meters = meters_of(settings.budget_list, list(settings.registry), settings.tenant is not None)

    def needs_gate(self, spec: ToolSpec) -> bool:
        """Whether every call of a tool has to pass the gate, even with no store, key or run."""
        return bool(spec.policy.once) or self.may_ask(spec)

    def build(self, spec: ToolSpec, in_run: bool, gated: bool) -> Handler:
        """A chain is built from its end."""
        settings = self._settings
        if settings.needs_tenant and spec in settings.registry:
            require_tenant(spec)  # for a tool that was added after the executor was made
        guards = [guard for guard in settings.guard_list if guard.selects(spec)]
        handler = self._execution(spec, in_run, gated)
        for policy in reversed(tuple(settings.policies)):
            handler = applying(policy, handler)
        trust = self._trust(spec)
        if gated:
            from toolrail._core.steps.approval import ApprovalStep
            from toolrail._core.steps.gate import Gate

            check = trust.question if trust and spec.policy.destinations is not None else None
            approval = ApprovalStep(self._recorder, settings.approver, guards, check, self._events)
            handler = Gate(
                spec, self._recorder, self._switches, approval, self.may_ask(spec), in_run, handler
            )
        if any(guard.after or guard.redact for guard in guards):
            handler = filtering(guards, handler)
        if trust and spec.policy.trusted:
            handler = trust.vouching(handler)
        if spec.inject:
            handler = injecting(handler)
        if callable(settings.tenant) and settings.store is not None and why_stateful(spec):
            handler = _for_a_tenant(handler)
        return handler

    @cached_property
    def _cache(self) -> "ResultCache":
        from toolrail._core.steps.cache import ResultCache

        return ResultCache(self._store)

    def _trust(self, spec: ToolSpec) -> "Trust | None":
        if not spec.policy.trusted and spec.policy.destinations is None:
            return None
        from toolrail._core.steps.trust import Trust

        return Trust(spec, self._store)

    def may_ask(self, spec: ToolSpec) -> bool:
        """Whether a call of a tool may need approval. Any guard may say that it does."""
        is_guarded = any(guard.before and guard.selects(spec) for guard in self._settings.guard_list)
        return is_guarded or spec.policy.may_ask

    def _execution(self, spec: ToolSpec, in_run: bool, gated: bool) -> Handler:
        policy = spec.policy
        handler = self._attempt(spec)
        if gated and self._recorder.may_wait:
            from toolrail._core.steps.claiming import while_claimed

            handler = while_claimed(handler)
        if policy.retries:
            handler = retrying(policy, handler)
        if policy.once or self._settings.policies:
            handler = noting_effect(handler, self._recorder.note_if_unknown)
        cap = self._settings.caps.get(policy.kind)
        if cap or (gated and spec.owner is not None):  # it may be switched off while a call waits its turn
            handler = self._switches.unless_off(handler)
        if cap:
            handler = capped(policy.kind, cap, self._store, handler)
        if spec.owner is not None:
            handler = one_at_a_time(spec, handler)
        if in_run:
            handler = behind_own_thread(spec, handler)
        if meters := [meter for meter in self._meters if meter.budget.selects(spec)]:
            handler = charging(spec, meters, self._store, handler)
        return self._cache.caching(spec, handler) if policy.cache_ttl else handler

    def _attempt(self, spec: ToolSpec) -> Handler:
        here = attempting(spec)
        if spec.policy.remote:
            if self._settings.remote is None:
                raise ToolDefinitionError(f"{spec.name} is remote. Pass Executor(remote=CeleryRemote(...)).")
            elsewhere: Handler = self._settings.remote.run
        elif spec.policy.isolation == "process":
            from toolrail._core.steps.isolation import attempt_in_process  # loads cloudpickle

            elsewhere = attempt_in_process
        else:
            return here
        return lambda call: (elsewhere if spec.fn is spec.interface.fn else here)(call)  # a test's stub stays


def _for_a_tenant(proceed: Handler) -> Handler:
    async def step(call: CallState) -> ToolResult:
        if not call.caller.tenant:
            raise misconfigured(call, "It needs a tenant, and the executor's tenant= rule gave none.")
        return await proceed(call)

    return step
