"""Takes one call from its request to its result. Every front ends up here."""

from asyncio import CancelledError
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from toolrail._core.chains import Chains
from toolrail._core.events import Events
from toolrail._core.failures import log_failure, logger, policy_failure
from toolrail._core.settings import Settings
from toolrail._core.shared import SharedState
from toolrail._core.state import CallState, Handler
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.errors import CallError, InvalidArguments, StoreError, UnknownTool
from toolrail._results import clip
from toolrail._results.plain import encodable
from toolrail._tools.spec import ToolSpec
from toolrail._tools.tool_names import repair_name, suggest

if TYPE_CHECKING:
    from toolrail._core.turns.paging import Pager

LONGEST_NAME_SHOWN = 80


class ToolRoute:
    """One tool's parser and chains."""

    def __init__(self, spec: ToolSpec, chains: Chains) -> None:
        self.spec = spec
        self.parser = spec.parser
        self.plain = None if chains.needs_gate(spec) else chains.build(spec, in_run=False, gated=False)
        """The chain for a call that can skip the ledger, since it has no key and no run."""
        self.gated = cache(partial(chains.build, spec, gated=True))
        """Returns the full chain, given whether the call has a `run_id`."""


class Pipeline:
    def __init__(
        self,
        settings: Settings,
        chains: Chains,
        shared: SharedState,
        events: Events,
        builtins: Mapping[str, ToolSpec],
        pager: "Pager | None",
    ) -> None:
        self._specs = settings.registry.specs
        self.builtins = builtins
        self._visible = settings.visible
        self._repair = settings.repair
        self._limit = settings.max_result_chars
        self._tenant = settings.tenant
        self._chains = chains
        self._records_all = settings.store is not None
        self._pager = pager
        self._watched = shared.watched
        self._routes: dict[str, ToolRoute] = {}
        self.execute: Handler = self._execute
        """Returns the call's result. Only cancellation is raised."""
        if settings.on_event is not None:
            self.execute = events.reporting(self.execute)
        if settings.tracing:
            from toolrail._core.tracing import tracing  # an extra

            self.execute = tracing(settings.tracing, self.execute)

    def spec_named(self, name: str) -> ToolSpec | None:
        return self._specs.get(name) or self.builtins.get(name)

    async def _execute(self, call: CallState) -> ToolResult:
        request, plain = call.request, None
        repairs: tuple[str, ...] = ()
        try:
            if self._tenant is not None:
                call.tenant = self._tenant
            if request.refusal is not None:
                raise request.refusal
            route = self._routes.get(request.name)
            if route is None or self._visible is not None:
                route = self._find_route(call)
                if request.name != route.spec.name:
                    repairs = (f"read the name {request.name!r} as {route.spec.name!r}",)
            call.spec = route.spec
            try:
                values, mended = route.parser.parse(request.arguments, request.positional, self._repair)
                if mended:
                    repairs += mended
                if call.run_id is None and request.key is None and not call.resumes:
                    plain = None if self._watched and route.spec.name in self._watched else route.plain
            except InvalidArguments as error:
                # The gate raises this, so that redactors see its text and a replay still gets its stored
                # result.
                call.invalid, values = error, {}
            call.sent = call.given = values
            result = await (plain or route.gated(call.run_id is not None))(call)
        except (Exception, CancelledError, KeyboardInterrupt) as error:
            result = await self._failed(call, error)
        if plain is None:
            self._note_if_not_approved(call, result)
            if call.record is None and (self._records_all or request.key is not None):
                await self._chains.recorder.record_answer(call, result)
                self._note_if_not_approved(call, result)  # its key may have led to an approval
            if call.notice and call.for_model:
                result = replace(result, text=f"{call.notice} {result.text}", notice=call.notice)
        if repairs:
            result.repairs = repairs
        if len(result.text) > self._limit and call.for_model:
            result = await self._shorten(call, result)
        return result

    def may_ask(self, spec: ToolSpec) -> bool:
        return self._chains.may_ask(spec)

    def _note_if_not_approved(self, call: CallState, result: ToolResult) -> None:
        if result.error is not None and result.status != "pending" and not call.started:
            call.not_approved |= self._lacks_approval(call, result.error)

    def _lacks_approval(self, call: CallState, error: CallError) -> bool:
        """Whether a call that did not start needed approval, and has never run."""
        record = call.refused_record or call.record
        if record is not None and (record.was_asked or record.state == "expired"):
            return not record.has_run
        if call.screened is not None:
            return call.screened[1] is not None
        return isinstance(error.__cause__, StoreError) and hasattr(call, "spec") and self.may_ask(call.spec)

    def _find_route(self, call: CallState) -> ToolRoute:
        spec = self.spec_named(call.request.name)
        if spec is None or not self._shows(spec, call):
            spec = self._closest_tool(call)
        return self._routes.get(spec.name) or self._routes.setdefault(
            spec.name, ToolRoute(spec, self._chains)
        )

    def _closest_tool(self, call: CallState) -> ToolSpec:
        """The tool that a misspelt name must mean. Tools hidden from the caller are not considered."""
        name = str(call.request.name)
        shown = {s.name: s for s in (*self._specs.values(), *self.builtins.values()) if self._shows(s, call)}
        if self._repair and not call.resumes and (meant := repair_name(name, shown)):
            return shown[meant]
        near = suggest(name, shown)
        hint = f" Did you mean {' or '.join(near)}?" if near else ""
        raise UnknownTool(f"There is no tool named {name[:LONGEST_NAME_SHOWN]!r}.{hint}")

    def _shows(self, spec: ToolSpec, call: CallState) -> bool:
        if self._visible is None or self.builtins.get(spec.name) is spec:
            return True
        try:
            return bool(self._visible(spec, call.ctx))
        except Exception as error:
            log_failure(call, "The `visible` rule", error)
            raise UnknownTool("The tools that are open to this caller could not be worked out.") from error

    async def _failed(self, call: CallState, error: BaseException) -> ToolResult:
        if not isinstance(call.request, ToolCall):
            raise TypeError(f"A call must be a ToolCall, not a {type(call.request).__name__}.") from None
        if call.started:
            self._chains.recorder.note_if_unknown(call, error)
        # A tool that awaits a cancelled task also raises CancelledError, though its caller was not cancelled.
        if isinstance(error, KeyboardInterrupt) or (
            isinstance(error, CancelledError) and call.runtime.is_cancelled()
        ):
            if call.record is None and self._records_all:
                await self._chains.recorder.record_answer(call, error)
            self._chains.recorder.note_undelivered(call)
            raise error
        failure = error if isinstance(error, CallError) else policy_failure(call, error)
        if failure.status == "unknown" and call.record is not None:
            failure.approval_id = failure.approval_id or call.record.id
        result = ToolResult.of_error(call.request, failure)
        result.text = encodable(result.text)
        logger.debug("A call of %.80r: %s", call.request.name, type(result.error).__name__)
        return result

    async def _shorten(self, call: CallState, result: ToolResult) -> ToolResult:
        if self._pager is not None and getattr(call, "spec", None) is self._pager.spec:
            return result  # a page, which already has the right size
        hint = await self._pager.keep(call, result.text) if self._pager else ""
        return replace(result, text=clip(result.text, self._limit, hint))
