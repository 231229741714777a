"""An executor whose one tool runs programs that call another executor's tools."""

import threading
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, Self

from cachetools import LRUCache

from toolrail import (
    ApprovalError,
    Executor,
    Guard,
    Registry,
    StoreError,
    ToolContext,
    ToolDefinitionError,
    ToolResult,
    ToolSpec,
)
from toolrail.extend import ASYNC, Canonical, Catalog, DerivedExecutor, Front, ToolPaused, digest, on_store
from toolrail.providers import Provider, ProviderName
from toolrail.sandbox._code_mode.run_python import RunPython
from toolrail.sandbox._code_mode.stubs import write_stubs
from toolrail.sandbox._limits import SandboxLimits
from toolrail.sandbox._names import shown_tools
from toolrail.sandbox._rewriting.checks import MODULES

MAX_VIEWS = 64
MIN_KEY_BYTES = 16

# The other settings, such as guards and budgets, apply only to the calls that a program makes.
_SHARED_SETTINGS = ("approver", "repair", "max_result_chars", "paging", "on_event", "tracing", "text_calls")


_GUIDE = """\
Run a Python program that calls the functions below. You get back the value of its last expression and what \
it prints, and nothing else, so chain calls and filter their results in the program.

- The functions need no import. Await all their calls or none. Use `await asyncio.gather(...)` to overlap \
independent calls. Do not call them from `map`, `filter`, a sort key, or a generator in `any`, \
`all` or `next`.
- Results are JSON data: read a record as `row["id"]`. Dates and decimals come as text.
- A failed call raises: ValueError for bad arguments, PermissionError when denied, TimeoutError, or \
RuntimeError. Calls that have run are never undone. One that needs approval pauses the program until then.
- Each program starts afresh, and may take {timeout:g} s and make {calls:,} calls. There are no files, \
network or packages. You can import {modules}. `yield`, `del`, `async with`, `@property` and your own \
exception classes are not supported.
"""


class _View(NamedTuple):
    """The `run_python` tool, as shown to the callers who see one set of functions."""

    spec: ToolSpec
    catalog: Catalog


class CodeExecutor(DerivedExecutor):
    def __init__(
        self, inner: Executor, name: str, limits: SandboxLimits, signing_key: str | bytes | None
    ) -> None:
        key = signing_key.encode() if isinstance(signing_key, str) else signing_key
        if key is not None and not (isinstance(key, bytes) and len(key) >= MIN_KEY_BYTES):
            raise ToolDefinitionError(f"signing_key= takes a secret of at least {MIN_KEY_BYTES} bytes.")
        self._inner = inner
        self._options = (name, limits, key)
        self._limits = limits
        self._views: LRUCache[object, _View] = LRUCache(MAX_VIEWS)
        self._viewing = threading.Lock()
        self._revisions = count(1)
        runner, registry = RunPython(inner, limits, key), Registry()
        fixed = {spec.name: dict(spec.fixed) for spec in inner.registry if spec.fixed}
        self._spec = registry.wrap(
            runner.function(),
            name=name,
            description=_describe({}, limits, incomplete=True),
            fixed={"tools": [digest(Canonical(fixed).text)]},
            errors=ToolPaused,
            isolation="inline",
        )
        shared = {setting: getattr(inner, setting) for setting in _SHARED_SETTINGS}
        # Rules on what the model reads also apply to a program's output.
        redactors = [
            Guard(redact=g.redact)
            for g in inner.guard_list
            if g.redact and not (g.names or g.kinds or g.tags)
        ]
        super().__init__(inner, registry, guards=redactors, policies=[runner.policy], **shared)
        self._front = Front(self)

    def __repr__(self) -> str:
        return f"<Executor of {self._spec.name}, over {len(self._inner.registry)} tools>"

    def replace(self, **settings: Any) -> Self:
        """Code mode over an executor with some settings changed."""
        return type(self)(self._inner.replace(**settings), *self._options)

    @cached_property
    def pausable(self) -> Self:
        return self if self._front.may_wait else type(self)(self._inner.pausable, *self._options)

    def specs(self, ctx: ToolContext[Any] | None = None) -> list[ToolSpec]:
        return [self._view(ctx).spec, *self._front.builtins.values()]

    def tools(
        self,
        provider: ProviderName | Provider,
        ctx: ToolContext[Any] | None = None,
        strict: bool | None = None,
    ) -> list[Any]:
        return self._view(ctx).catalog.tools(provider, ctx, strict)

    async def resume(self, id: str, ctx: ToolContext[Any] | None = None) -> ToolResult:
        """Given the id of a call that a program waits for, this resumes the program."""
        return await Executor.resume(await on_store(ASYNC, self._front.store, self._owner_of, id), id, ctx)

    def resume_sync(self, id: str, ctx: ToolContext[Any] | None = None) -> ToolResult:
        return Executor.resume_sync(self._owner_of(id), id, ctx)

    def _owner_of(self, id: str) -> Executor:
        """The executor that resumes the call: the inner one, if no program made it."""
        with suppress(ApprovalError, StoreError):  # `resume` will report it
            approval = self.approval_sync(id)
            if approval.parent is None and approval.tool != self._spec.name:
                return self._inner
        return self

    def _view(self, ctx: ToolContext[Any] | None) -> _View:
        tools = shown_tools(self._inner, ctx)
        incomplete = ctx is None and self._inner.visible is not None
        key = (incomplete, *((name, spec.revision) for name, spec in tools.items()))
        with self._viewing:
            view = self._views.get(key)
        if view is None:
            registry = Registry()
            spec = registry.wrap(self._spec, description=_describe(tools, self._limits, incomplete))
            spec.revision = next(self._revisions)  # renderings are cached by a tool's name and revision
            view = _View(spec, Catalog(registry, extra=self._front.builtins.values()))
            with self._viewing:
                self._views[key] = view
        return view


def _describe(tools: dict[str, ToolSpec], limits: SandboxLimits, incomplete: bool) -> str:
    guide = _GUIDE.format(timeout=limits.timeout, calls=limits.calls, modules=MODULES)
    if incomplete:
        guide += "- You may have more functions than are listed here. `help()` prints them all.\n"
    return f"{guide}\n```python\n{write_stubs(tools)}\n```"
