"""Translates between an executor's tools and a provider: tool lists, replies and result messages."""

import gc
import marshal
import pickle
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from toolrail._core.settings import ToolSearch
from toolrail._core.turns.tool_search import (
    CALL_TOOL,
    Visibility,
    call_spec,
    check_names,
    search_spec,
    unwrap_call,
)
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolDefinitionError
from toolrail._tools.registry import Registry
from toolrail._tools.spec import ToolSpec
from toolrail.providers import Provider, Reply, get_provider, read_reply, write_messages
from toolrail.providers._base import SEARCH_TOOL, FoundTools
from toolrail.providers._signed_thinking import SignedThinking
from toolrail.providers._text_calls import check_text
from toolrail.providers._tool_forms import ToolForm, check_count, declare_tools

MAX_CACHED_LISTS = 32

_ListKey = tuple[int, bool, tuple[ToolSpec, ...] | None]
"""The revision, whether the list is strict, and the tools that the caller may see."""


def _without_gc(build: Callable[..., list[Any]], *args: Any) -> list[Any]:
    """Runs `build` with the garbage collector off, since a long list's dicts trigger full collections."""
    if not gc.isenabled():
        return build(*args)
    gc.disable()
    try:
        return build(*args)
    finally:
        gc.enable()


def _copier(tools: list[Any]) -> Callable[[], list[Any]]:
    """Returns a function that makes deep copies of the list. Unmarshalling is the quickest way."""
    try:
        return partial(marshal.loads, marshal.dumps(tools))
    except ValueError:  # a custom provider or `tool_fields` has put an object in the list
        return partial(pickle.loads, pickle.dumps(tools))


class _ProviderCache:
    """One provider's tool forms and rendered lists."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.lists: dict[_ListKey, Callable[[], list[Any]]] = {}
        self.strict: bool | None = None
        """The mode of every list rendered so far. None if there is no list yet, or the modes differ."""
        self._forms: dict[str, ToolForm] = {}
        self._lock = threading.Lock()

    def form(self, spec: ToolSpec) -> ToolForm:
        form = self._forms.get(spec.name)
        if form is None or form.revision != spec.revision:
            form = self._forms[spec.name] = ToolForm(spec, self.provider)
        return form

    def remember(self, key: _ListKey, tools: list[Any]) -> Callable[[], list[Any]]:
        revision, strict, _ = key
        copy_list = _copier(tools)
        with self._lock:
            self.strict = strict if not self.lists or self.strict == strict else None
            self.lists = {other: kept for other, kept in self.lists.items() if other[0] >= revision}
            if len(self.lists) >= MAX_CACHED_LISTS:
                del self.lists[next(iter(self.lists))]
            self.lists[key] = copy_list
        return copy_list


class Catalog:
    """A registry's tools, plus the built-in ones, in each provider's format."""

    def __init__(
        self,
        registry: Registry,
        visible: Visibility | None = None,
        search: ToolSearch | None = None,
        extra: Iterable[ToolSpec] = (),
        text_calls: bool = False,
    ) -> None:
        self._text_calls = text_calls
        self._registry = registry
        self._visible = visible
        self._search = search
        self._extra = list(extra)
        added = [*self._extra, search_spec(search, registry, visible)] if search else self._extra
        self.builtins: Mapping[str, ToolSpec] = {spec.name: spec for spec in added}
        """The tools that toolrail itself adds."""
        self._search_tools = [self.builtins[SEARCH_TOOL], call_spec()] if search else []
        self._caches: dict[str, _ProviderCache] = {}
        self.thinking = SignedThinking()
        self._check_clashes()

    def tools(
        self, provider: str | Provider, ctx: ToolContext | None = None, strict: bool | None = None
    ) -> list[Any]:
        """Returns the value for the SDK's `tools=`, as a copy that the caller may change."""
        cache = self._cache(provider)
        strict = cache.provider.strict_by_default if strict is None else strict
        revision = self._registry.revision + sum([spec.revision for spec in self.builtins.values()])
        view = None if self._visible is None else self._view(cache.provider, ctx or ToolContext())
        key = (revision, bool(strict), view)
        if (copy_list := cache.lists.get(key)) is None:
            copy_list = cache.remember(key, _without_gc(self._render, cache, view, strict))
        return _without_gc(copy_list)

    def read(self, provider: str | Provider, reply: Any, strict: bool | None = None) -> Reply:
        """Parse a reply, and restore its calls so that they are ready to run.

        `strict` is the value that was passed to `tools` for the request, if the caller knows it.
        """
        return self.restore_all(provider, self.read_as_written(provider, reply, None), strict)

    def read_as_written(self, provider: str | Provider, reply: Any, ctx: ToolContext[Any] | None) -> Reply:
        """Parse a reply without restoring its calls. Calls that were written as text are detected too."""
        api = self._cache(provider).provider
        read = read_reply(api, reply)
        if read.calls:
            return read
        return read_reply(api, check_text(api, read, partial(self._is_tool, ctx), self._text_calls))

    def restore_all(self, provider: str | Provider, read: Reply, strict: bool | None) -> Reply:
        """Returns the reply with aliases, placeholder nulls and `call_tool` undone in each call."""
        cache = self._cache(provider)
        strict = cache.strict if strict is None else strict
        calls = [self._restore(cache, call, strict) for call in read.calls]
        read.strict = strict
        if calls == read.calls:  # the usual case, and `replace` is slow
            return read
        names = read.written_names or [call.name for call in read.calls]
        return replace(read, calls=calls, written_names=names)

    def restore(self, provider: str | Provider, call: ToolCall, strict: bool | None = None) -> ToolCall:
        """`restore_all` for a single call."""
        cache = self._cache(provider)
        return self._restore(cache, call, cache.strict if strict is None else strict)

    def messages(self, provider: str | Provider, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
        """Returns the model's own turn, followed by the results of its calls."""
        cache = self._cache(provider)
        if self._defers(cache.provider):
            strict = cache.provider.strict_by_default if reply.strict is None else reply.strict
            results = [self._with_found_tools(cache, result, strict) for result in results]
        return write_messages(cache.provider, reply, results)

    def _is_tool(self, ctx: ToolContext[Any] | None, name: str) -> bool:
        """A tool that is hidden from the caller is treated as if it did not exist."""
        if (spec := self._registry.specs.get(name)) is None:
            return name in self.builtins or (name == CALL_TOOL and bool(self._search_tools))
        try:
            return self._visible is None or bool(self._visible(spec, ctx or ToolContext()))
        except Exception:  # the pipeline logs a rule that fails, and refuses the call
            return False

    def _cache(self, provider: str | Provider) -> _ProviderCache:
        if isinstance(provider, str) and (cache := self._caches.get(provider)):
            return cache  # this lets a paused turn find an unregistered provider by its name
        resolved = get_provider(provider)
        cache = self._caches.get(resolved.name)
        if cache is None or cache.provider is not resolved:
            cache = self._caches[resolved.name] = _ProviderCache(resolved)
        return cache

    def _check_clashes(self) -> None:
        for name in [spec.name for spec in (*self._extra, *self._search_tools)]:
            if name in self._registry:
                raise ToolDefinitionError(
                    f"Tool {name!r}: the executor adds a tool of that name. Pass name=."
                )

    def _defers(self, provider: Provider) -> bool:
        """Whether search goes through the provider's own deferred loading, instead of `call_tool`."""
        if self._search is None or not self._search.native:
            return False
        return len(self._registry) + len(self.builtins) <= provider.limits.deferred_tools

    def _candidates(self, provider: Provider) -> Iterable[ToolSpec]:
        if self._search is None or (self._defers(provider) and provider.lists_deferred):
            return self._registry
        specs = self._registry.specs
        return [specs[name] for name in dict.fromkeys(self._search.always) if name in specs]

    def _view(self, provider: Provider, ctx: ToolContext) -> tuple[ToolSpec, ...]:
        visible = self._visible
        return tuple([spec for spec in self._candidates(provider) if visible is None or visible(spec, ctx)])

    def _render(self, cache: _ProviderCache, view: Sequence[ToolSpec] | None, strict: bool) -> list[Any]:
        provider = cache.provider
        specs = list(self._candidates(provider) if view is None else view)
        self._check_clashes()
        with_fields = provider.tool_fields.keys() - self.builtins
        check_names(f"{provider.name}'s tool_fields", with_fields, self._registry)
        if self._search is not None:
            check_names("ToolSearch(always=)", self._search.always, self._registry)
            if self._defers(provider):
                return self._render_deferred(cache, specs, frozenset(self._search.always), strict)
        specs += [*self._search_tools, *self._extra]
        check_count(len(specs), provider)
        return provider.tools(declare_tools([cache.form(spec) for spec in specs], provider, strict))

    def _render_deferred(
        self, cache: _ProviderCache, specs: list[ToolSpec], always: frozenset[str], strict: bool
    ) -> list[Any]:
        loaded = [*(spec for spec in specs if spec.name in always), *self._extra]
        deferred = [spec for spec in specs if spec.name not in always]
        forms = [cache.form(spec) for spec in (self.builtins[SEARCH_TOOL], *loaded, *deferred)]
        search, *others = declare_tools(forms, cache.provider, strict)
        return cache.provider.deferred_tools(search, others[: len(loaded)], others[len(loaded) :])

    def _restore(self, cache: _ProviderCache, call: ToolCall, strict: bool | None) -> ToolCall:
        if call.refusal is not None:
            return call
        if call.name == CALL_TOOL and self._search is not None:
            return unwrap_call(call)  # search results show the original schema, so nothing else changed
        spec = self._registry.specs.get(call.name) or self.builtins.get(call.name)
        return call if spec is None else cache.form(spec).restore(call, strict is not False)

    def _with_found_tools(self, cache: _ProviderCache, result: ToolResult, strict: bool) -> ToolResult:
        if result.call.name != SEARCH_TOOL or result.status != "ok" or not isinstance(result.output, list):
            return result
        specs = self._registry.specs
        names = [found.get("name", "") for found in result.output if isinstance(found, dict)]
        forms = [cache.form(specs[name]) for name in names if name in specs]
        return replace(result, output=FoundTools(declare_tools(forms, cache.provider, strict)))
