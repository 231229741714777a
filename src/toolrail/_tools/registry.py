"""A set of tools with distinct names."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack, overload

from toolrail._data.checks import one_or_many
from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolDefinitionError, UnknownTool
from toolrail._tools.building import build_spec
from toolrail._tools.options import SharedOptions, ToolOptions
from toolrail._tools.spec import ToolSpec, latest_edit
from toolrail._tools.tool_names import near_name_hint

if TYPE_CHECKING:
    from toolrail._tools.groups import ImportedTools
    from toolrail._tools.search import SearchIndex

Function = TypeVar("Function", bound=Callable[..., Any])
Embed = Callable[[list[str]], Any]

_changing = threading.Lock()


class LangChainTool(Protocol):
    """LangChain's `BaseTool`, for type checkers, whether or not LangChain is installed."""

    name: str

    def get_input_schema(self) -> Any: ...

    def invoke(self, input: Any, /) -> Any: ...


class Registry:
    """Holds tools in the order they were added. A tool is never replaced or removed.

    With `strict=True`, a tool that has notes (anything guessed or left out) is an error.
    `embed` turns a list of texts into vectors, for `search`.
    """

    def __init__(self, *, strict: bool = False, embed: Embed | None = None) -> None:
        self.strict = strict
        self.embed = embed
        self._specs: dict[str, ToolSpec] = {}
        self.specs: Mapping[str, ToolSpec] = MappingProxyType(self._specs)
        """A live, read-only view of the tools by name."""
        self._revision: tuple[object, int] = (None, 0)
        """The state that the revision was last computed for, and its value."""
        self._legal_names: dict[str, str] = {}
        """The legal name of each tool whose name `wrap_schema` had to change, by its original name."""
        self._index: tuple[Embed | None, SearchIndex] | None = None

    @overload
    def tool(self, fn: Function, /, **options: Unpack[ToolOptions]) -> Function: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[Function], Function]: ...
    def tool(self, fn: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """A decorator, with or without options, that adds a function and returns it unchanged."""

        def register(fn: Function) -> Function:
            self.wrap(fn, **options)
            return fn

        return register if fn is None else register(fn)

    def wrap(
        self, fn: Callable[..., Any] | ToolSpec | LangChainTool, /, **options: Unpack[ToolOptions]
    ) -> ToolSpec:
        """Add a callable or a LangChain tool. Given a `ToolSpec`, the options override its own."""
        return self.add(build_spec(fn, options))

    def wrap_object(
        self,
        obj: object,
        /,
        include: str | Iterable[str],
        *,
        prefix: str = "",
        overrides: Mapping[str, ToolOptions] | None = None,
        **options: Unpack[SharedOptions],
    ) -> list[ToolSpec]:
        """Add the listed methods of an object, or functions of a module: all of them, or none.

        `options` apply to each, and `overrides` holds more options by method name.
        """
        from toolrail._tools.objects import build_object_specs

        specs = build_object_specs(obj, one_or_many(include), prefix, overrides or {}, options)
        self._add_all(specs)
        return specs

    def wrap_openapi(
        self,
        spec: Any,
        /,
        *,
        base_url: str | None = None,
        headers: Mapping[str, Any] | Callable[[ToolContext], Any] | None = None,
        auth: Any = None,
        include: str | Iterable[str] | None = None,
        exclude: str | Iterable[str] = (),
        prefix: str = "",
        overrides: Mapping[str, ToolOptions] | Callable[[str], ToolOptions] | None = None,
        credential_origins: str | Iterable[str] = (),
        server_variables: Mapping[str, Any] | None = None,
        allow_slashes: str | Iterable[str] = (),
        idempotency_header: str | None = None,
        max_reply_bytes: int = 10_000_000,
        max_schema_chars: int = 16_000,
        transport: Callable[[], Any] | None = None,
        **options: Unpack[SharedOptions],
    ) -> "ImportedTools":
        """Add a REST API's operations. `spec` is an OpenAPI mapping, a file's path, a URL or a FastAPI app.

        `include` and `exclude` take operation ids and selectors such as "GET /invoices/*" or "tag:billing".
        `headers` and `auth` are fixed, or functions of the ToolContext. `options` and `overrides` are as for
        `wrap_object`. An operation that cannot be read is listed in the result's `skipped`.
        """
        from toolrail._tools.groups import GroupOptions
        from toolrail.openapi._importing import ApiSettings, Importer

        group = GroupOptions("operation", prefix, overrides or {}, options)
        settings = ApiSettings(
            base_url=base_url,
            headers=headers,
            auth=auth,
            credential_origins=credential_origins,
            server_variables=server_variables or {},
            allow_slashes=allow_slashes,
            idempotency_header=idempotency_header,
            max_reply_bytes=max_reply_bytes,
            max_schema_chars=max_schema_chars,
            transport=transport,
        )
        tools = Importer(spec, settings, prefix).tools(include, exclude, group)
        if self.strict and tools.skipped:
            name, reason = next(iter(tools.skipped.items()))
            raise ToolDefinitionError(f"Tool {name!r} is skipped, and the registry is strict: {reason}")
        self._add_all(tools)
        return tools

    def wrap_schema(
        self,
        name: str,
        description: str | None,
        parameters: Mapping[str, Any],
        fn: Callable[..., Any],
        *,
        result_schema: Mapping[str, Any] | None = None,
        **options: Unpack[SharedOptions],
    ) -> ToolSpec:
        """Add a tool that a JSON Schema declares, and that runs as `fn(**arguments)`.

        A name that providers would refuse is made legal. The returned spec has the new name.
        """
        from toolrail._tools.legal_names import legal_name
        from toolrail._tools.raw_tools import build_raw_spec

        if not isinstance(name, str) or not name:
            raise ToolDefinitionError(f"A tool's name must be a string that is not empty, not {name!r}.")
        if name in self._legal_names or (name in self._specs and name not in self._legal_names.values()):
            raise _duplicate(name)
        named = {"name": legal_name(name, self._specs), "description": description}
        spec = self.add(build_raw_spec(fn, parameters, result_schema, {**options, **named}))
        if spec.name != name:
            self._legal_names[name] = spec.name
        return spec

    def add(self, spec: ToolSpec) -> ToolSpec:
        """Add a tool that is already built, such as one from another registry."""
        if not isinstance(spec, ToolSpec):
            raise ToolDefinitionError(f"add() takes a ToolSpec, not a {type(spec).__name__}. Use wrap().")
        self._add_all((spec,))
        return spec

    def _add_all(self, specs: Sequence[ToolSpec]) -> None:
        with _changing:
            new: dict[str, ToolSpec] = {}
            for spec in specs:
                if spec.name in self._specs or spec.name in new:
                    raise _duplicate(spec.name)
                if self.strict and spec.notes:
                    raise ToolDefinitionError(
                        f"Tool {spec.name!r} has notes, and the registry is strict: {'; '.join(spec.notes)}."
                    )
                new[spec.name] = spec
            self._specs.update(new)

    @property
    def revision(self) -> int:
        """Goes up when this registry gains a tool, or one of its tools' descriptions changes."""
        state = (len(self._specs), latest_edit())
        known_state, revision = self._revision
        if state != known_state:
            revision = sum([1 + spec.revision for spec in self])
            self._revision = (state, revision)
        return revision

    def get(self, name: str) -> ToolSpec:
        """Return the tool of that name. Raises `UnknownTool`."""
        if name not in self._specs:
            raise UnknownTool(f"There is no tool {name!r}.{near_name_hint(name, self._specs)}")
        return self._specs[name]

    def subset(
        self,
        names: str | Iterable[str] | None = None,
        tags: str | Iterable[str] | None = None,
        kinds: str | Iterable[str] | None = None,
    ) -> "Registry":
        """Return a new registry of the tools that pass every given filter. One matching tag is enough."""
        specs = list(self)
        if names is not None:
            wanted = set(one_or_many(names))
            for name in sorted(wanted - self._specs.keys()):
                hint = near_name_hint(name, self._specs)
                raise ToolDefinitionError(f"subset() names {name!r}, which is not a tool.{hint}")
            specs = [spec for spec in specs if spec.name in wanted]
        if tags is not None:
            wanted = set(one_or_many(tags))
            specs = [spec for spec in specs if wanted & spec.policy.tags]
        if kinds is not None:
            wanted = set(one_or_many(kinds))
            specs = [spec for spec in specs if spec.policy.kind in wanted]
        part = Registry(strict=self.strict, embed=self.embed)
        part._add_all(specs)
        return part

    def search(
        self,
        query: str,
        limit: int = 5,
        embed: Embed | None = None,
        allowed: Callable[[ToolSpec], bool] | None = None,
    ) -> list[ToolSpec]:
        """Return the tools that best match `query`, best first."""
        from toolrail._tools.search import SearchIndex

        embed = self.embed if embed is None else embed
        index = self._index
        if index is None or index[0] != embed:
            index = self._index = (embed, SearchIndex(self.specs, embed))
        return index[1].search(query, limit, allowed, self.revision)

    def __len__(self) -> int:
        return len(self._specs)

    def __contains__(self, name: object) -> bool:
        return self._specs.get(name.name) is name if isinstance(name, ToolSpec) else name in self._specs

    def __iter__(self) -> Iterator[ToolSpec]:
        return iter(list(self._specs.values()))

    def __repr__(self) -> str:
        return f"<Registry of {len(self)} tools>"


def _duplicate(name: str) -> ToolDefinitionError:
    return ToolDefinitionError(f"Tool {name!r}: the registry already has a tool of that name. Pass name=.")
