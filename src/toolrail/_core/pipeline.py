"""One call from its request to its result. Every front ends up here."""

from asyncio import CancelledError
from collections.abc import Mapping
from dataclasses import replace

from toolrail._arguments.parser import ArgumentParser
from toolrail._core.chains import Chains
from toolrail._core.failures import log_failure, logger, policy_failure
from toolrail._core.invocation import Handler, Invocation
from toolrail._core.paging import Pager
from toolrail._core.settings import Settings
from toolrail._core.steps.repeats import is_unknown
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.errors import CallError, InvalidArguments, UnknownTool
from toolrail._results import clip
from toolrail._results.plain import encodable
from toolrail._tools.spec import ToolSpec
from toolrail._tools.tool_names import repair_name, suggest

LONGEST_NAME_SHOWN = 80

Route = tuple[ToolSpec, ArgumentParser, Handler]


class Routes:
    """By tool name, for calls with no run and calls with one."""

    def __init__(self) -> None:
        self.alone: dict[str, Route] = {}
        self.in_run: dict[str, Route] = {}


class Pipeline:
    def __init__(
        self, settings: Settings, chains: Chains, builtins: Mapping[str, ToolSpec], pager: Pager | None
    ) -> None:
        self._specs = settings.registry.specs
        self._builtins = builtins
        self._visible = settings.visible
        self._repair = settings.repair
        self._limit = settings.max_result_chars
        self._chains = chains
        self._pager = pager
        self._plain_routes, self._recorded_routes = Routes(), Routes()
        self.execute: Handler = self._execute
        """Always gives a result. Only cancellation is raised."""
        if settings.on_event is not None:
            self.execute = chains.events.reporting(self.execute)
        if settings.tracing:
            from toolrail._core.steps.tracing import tracing  # an extra

            self.execute = tracing(settings.tracing, self.execute)

    def spec_named(self, name: str) -> ToolSpec | None:
        return self._specs.get(name) or self._builtins.get(name)

    def give_up(self, call: Invocation) -> None:
        """Note that a call's answer is "unknown", so that it is not made again."""
        if not hasattr(call, "sent") or call.spec.policy.idempotent:
            return
        if call.record is None or call.record.automatic:
            try:
                self._chains.unknown.remember(call)
            except Exception as error:
                log_failure(call, "The `tenant` rule", error)
            if call.run_id is None:  # to be built again, with the step that refuses repeats
                self._plain_routes.alone, self._recorded_routes.alone = {}, {}

    async def _execute(self, call: Invocation) -> ToolResult:
        request = call.request
        repairs: tuple[str, ...] = ()
        try:
            if request.refusal is not None:
                raise request.refusal
            both = self._recorded_routes if call.held or call.record is not None else self._plain_routes
            routes = both.alone if call.run_id is None else both.in_run
            route = routes.get(request.name)
            if route is None or self._visible is not None:
                route = self._route(call, routes)
                if request.name != route[0].name:
                    repairs = (f"read the name {request.name!r} as {route[0].name!r}",)
            call.spec, parser, handler = route
            try:
                values, mended = parser.parse(request.arguments, request.positional, self._repair)
            except InvalidArguments as error:
                if call.record is None:
                    return await self._chains.refusing(call.spec, error)(call)
                call.invalid, values, mended = error, call.record.arguments, ()
            call.sent = call.given = values
            if mended:
                repairs += mended
            result = await handler(call)
        except (Exception, CancelledError) as error:
            if call.run_id is None and call.started and is_unknown(call, error):
                self.give_up(call)
            result = _failed(call, error)
        if repairs:
            result.repairs = repairs
        if len(result.text) > self._limit and call.clips:
            result = await self._shorten(call, result)
        return result

    def _route(self, call: Invocation, routes: dict[str, Route]) -> Route:
        name = call.request.name
        spec = self.spec_named(name)
        if spec is None or not self._shows(spec, call):
            spec = self._near(call)
        if spec.name not in routes:
            handler = self._chains.build(spec, call.run_id is not None, call.held or call.record is not None)
            routes[spec.name] = (spec, spec.parser, handler)
        return routes[spec.name]

    def _near(self, call: Invocation) -> ToolSpec:
        """The tool that a mangled name must mean. A hidden tool is treated as if it did not exist."""
        name = str(call.request.name)
        shown = {s.name: s for s in (*self._specs.values(), *self._builtins.values()) if self._shows(s, call)}
        if self._repair and (meant := repair_name(name, shown)):
            return shown[meant]
        near = suggest(name, shown)
        hint = f" Did you mean {' or '.join(near)}?" if near else ""
        raise UnknownTool(f"There is no tool named {name[:LONGEST_NAME_SHOWN]!r}.{hint}")

    def _shows(self, spec: ToolSpec, call: Invocation) -> bool:
        if self._visible is None or self._builtins.get(spec.name) is spec:
            return True
        try:
            return bool(self._visible(spec, call.ctx))
        except Exception as error:
            log_failure(call, "The `visible` rule", error)
            raise UnknownTool("The tools that are open to this caller could not be worked out.") from error

    async def _shorten(self, call: Invocation, result: ToolResult) -> ToolResult:
        if self._pager is not None and getattr(call, "spec", None) is self._pager.spec:
            return result  # a page, which already has the right size
        call.unguarded = call.unguarded or result
        hint = await self._pager.keep(call, result.text) if self._pager else ""
        return replace(result, text=clip(result.text, self._limit, hint))


def _failed(call: Invocation, error: BaseException) -> ToolResult:
    if not isinstance(call.request, ToolCall):
        raise TypeError(f"A call must be a ToolCall, not a {type(call.request).__name__}.") from None
    # A tool that awaits a cancelled task raises this too, though nobody has cancelled the caller.
    if isinstance(error, CancelledError) and call.runtime.is_cancelled():
        raise error
    result = ToolResult.of_error(
        call.request, error if isinstance(error, CallError) else policy_failure(call, error)
    )
    result.text = encodable(result.text)
    logger.debug("A call of %.80r: %s", call.request.name, type(result.error).__name__)
    return result
