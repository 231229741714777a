"""An executor whose one tool runs programs that call another executor's tools."""

import threading
from itertools import count
from typing import Any, NamedTuple, Self

from cachetools import LRUCache

from toolrail._core.catalog import Catalog
from toolrail._core.executor import Executor
from toolrail._core.steps.approval.pausing import waiting_for
from toolrail._core.steps.guards import Guard
from toolrail._data.calls import ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import StoreError, ToolDefinitionError, ToolPaused
from toolrail._runtime.on_loop import ASYNC
from toolrail._tools.registry import Registry
from toolrail._tools.spec import ToolSpec
from toolrail.providers import Provider
from toolrail.sandbox._description import describe, shown_tools
from toolrail.sandbox._limits import SandboxLimits
from toolrail.sandbox._run_python import RunPython

MOST_VIEWS = 64
SHORTEST_KEY = 16

# Every other setting, such as guards and budgets, is about the calls that a program makes.
_SHARED_SETTINGS = (
    "store approver approval_ttl tenant repair max_result_chars paging on_event tracing _memory"
)


class _View(NamedTuple):
    """The tool as the callers who see one set of functions are shown it."""

    spec: ToolSpec
    catalog: Catalog


class CodeExecutor(Executor):
    def __init__(
        self, inner: Executor, name: str, limits: SandboxLimits, signing_key: str | bytes | None
    ) -> None:
        key = signing_key.encode() if isinstance(signing_key, str) else signing_key
        if key is not None and not (isinstance(key, bytes) and len(key) >= SHORTEST_KEY):
            raise ToolDefinitionError(f"signing_key= takes a secret of at least {SHORTEST_KEY} bytes.")
        self._inner = inner
        self._options = (name, limits, key)
        self._limits = limits
        self._views: LRUCache[object, _View] = LRUCache(MOST_VIEWS)
        self._viewing = threading.Lock()
        self._revisions = count(1)
        runner, registry = RunPython(inner, limits, key), Registry()
        self._spec = registry.wrap(
            runner.function(),
            name=name,
            description=describe({}, limits, incomplete=True),
            errors=ToolPaused,
            isolation="inline",
        )
        shared = {setting: getattr(inner, setting) for setting in _SHARED_SETTINGS.split()}
        # A rule for all that the model reads also covers what a program writes.
        redactors = [
            Guard(redact=g.redact)
            for g in inner.guard_list
            if g.redact and not (g.names or g.kinds or g.tags)
        ]
        super().__init__(registry, guards=redactors, policies=[runner.policy], **shared)

    def __repr__(self) -> str:
        return f"<Executor of {self._spec.name}, over {len(self._inner.registry)} tools>"

    def replace(self, **settings: Any) -> Self:
        """Code mode over an executor with some settings changed."""
        return type(self)(self._inner.replace(**settings), *self._options)

    def specs(self, ctx: ToolContext | None = None) -> list[ToolSpec]:
        return [self._view(ctx).spec, *self._catalog.builtins.values()]

    def tools(
        self, provider: str | Provider, ctx: ToolContext | None = None, strict: bool = True
    ) -> list[Any]:
        return self._view(ctx).catalog.tools(provider, ctx, strict)

    async def resume(self, id: str, ctx: ToolContext | None = None) -> ToolResult:
        """Also takes the id of the call that a program waits for, which is what `approvals()` lists."""
        executor, id = await ASYNC.offload(self._locate, id)
        return await Executor.resume(executor, id, ctx)

    def resume_sync(self, id: str, ctx: ToolContext | None = None) -> ToolResult:
        return Executor.resume_sync(*self._locate(id), ctx)

    def _locate(self, id: str) -> tuple[Executor, str]:
        """The program that waits for an approval. Where none does, the call runs by itself."""
        book = self._need(self._book)
        try:
            approval = book.find(id)
            if approval is None or approval.tool == self._spec.name:
                return self, id
            program = waiting_for(book, id)
        except StoreError:
            return self, id  # which answers that the store is unavailable
        return (self._inner, id) if program is None else (self, program)

    def _view(self, ctx: ToolContext | None) -> _View:
        tools = shown_tools(self._inner, ctx)
        incomplete = ctx is None and self._inner.visible is not None
        key = (incomplete, *((name, spec.revision) for name, spec in tools.items()))
        with self._viewing:
            view = self._views.get(key)
        if view is None:
            registry = Registry()
            spec = registry.wrap(self._spec, description=describe(tools, self._limits, incomplete))
            spec.revision = next(self._revisions)  # renderings are cached by a tool's name and revision
            view = _View(spec, Catalog(registry, extra=self._catalog.builtins.values()))
            with self._viewing:
                self._views[key] = view
        return view
