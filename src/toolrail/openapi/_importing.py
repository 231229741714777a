"""Turns the chosen operations of a document into tools."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from toolrail._data.checks import COUNT, Check, one_or_many
from toolrail._data.errors import InvalidArguments, ToolDefinitionError, ToolError
from toolrail._data.http_outcomes import TransientError
from toolrail._signature.interface import Interface
from toolrail._tools.building import spec_from
from toolrail._tools.grants import HEADER_NAME
from toolrail._tools.groups import GroupOptions, ImportedTools
from toolrail._tools.options import WITHHOLDING
from toolrail._tools.raw_tools import build_raw_spec
from toolrail._tools.spec import ToolSpec
from toolrail._tools.tool_names import naming_errors, near_name_hint
from toolrail.openapi._credentials import Credentials
from toolrail.openapi._document import is_app, load
from toolrail.openapi._endpoint import Endpoint
from toolrail.openapi._layout import Layout, OperationReader
from toolrail.openapi._operations import Operation, list_operations, select
from toolrail.openapi._routes import Routes
from toolrail.openapi._schema_writer import SchemaWriter
from toolrail.openapi._schemas import Node, Schemas
from toolrail.openapi._servers import IN_PROCESS_URL, Servers, checked_origin, origin_of
from toolrail.openapi._transports import MakeTransport, Pools, in_process

logger = logging.getLogger("toolrail")

DEFAULT_TIMEOUT = 30.0
_MAX_FULL_SCHEMA = 2_000_000
_MAX_NOTES = 10
_SAFE_METHODS = ("GET", "HEAD")
_CUT_NOTE = "part of its schema is not shown to the model, but is still checked"
_HEADER = Check(lambda name: HEADER_NAME.fullmatch(str(name)), "the name of a header", shows_value=False)
_TRANSPORT = Check(callable, "a function that makes a transport for each event loop", shows_value=False)
_VARIABLES = Check(
    lambda given: isinstance(given, Mapping), "a mapping of names to values", shows_value=False
)


@dataclass(frozen=True, repr=False)
class ApiSettings:
    """The keywords of `Registry.wrap_openapi` that configure the API, as opposed to its tools."""

    base_url: str | None
    headers: Any
    auth: Any
    credential_origins: str | Iterable[str]
    server_variables: Mapping[str, Any]
    allow_slashes: str | Iterable[str]
    idempotency_header: str | None
    max_reply_bytes: int
    max_schema_chars: int
    transport: MakeTransport | None

    def __post_init__(self) -> None:
        COUNT.require("max_reply_bytes=", self.max_reply_bytes)
        COUNT.require("max_schema_chars=", self.max_schema_chars)
        _HEADER.or_none().require("idempotency_header=", self.idempotency_header)
        _TRANSPORT.or_none().require("transport=", self.transport)
        _VARIABLES.require("server_variables=", self.server_variables)


class Importer:
    def __init__(self, source: Any, settings: ApiSettings, prefix: str) -> None:
        self._settings = settings
        self._credentials = Credentials(settings.headers, settings.auth)
        self._origins = [
            checked_origin(each, "credential_origins") for each in one_or_many(settings.credential_origins)
        ]
        base_url, make_transport = settings.base_url, settings.transport
        if base_url is not None:
            self._origins.append(checked_origin(base_url := str(base_url), "base_url"))
        self._is_in_process = is_app(source)
        if self._is_in_process:
            base_url = base_url or IN_PROCESS_URL
            make_transport = make_transport or in_process(source, settings.max_reply_bytes)
        self._pools = Pools(make_transport)
        self._document = load(source, self._document_headers)
        self._credentials.read_schemes(self._document)
        self._schemas = Schemas(self._document)
        self._operations, self._unreadable = list_operations(self._document, prefix)
        self._routes = Routes(self._operations)
        self._servers = Servers(
            self._document, self._operations, base_url, settings.server_variables, self._origins
        )

    def tools(
        self, include: str | Iterable[str] | None, exclude: str | Iterable[str], group: GroupOptions
    ) -> ImportedTools:
        chosen = self._choose(include, exclude)
        group.check_members({key for operation in chosen for key in operation.keys})
        tools = ImportedTools(self._unreadable if include is None else {})
        named, read = set(group.overridden), {}
        for operation, is_named in chosen.items():
            try:
                read[operation] = self._read(operation, group)
            except Exception as error:  # any part of a document may hold any value
                is_plain = isinstance(error, ToolDefinitionError)
                reason = str(error) if is_plain else f"it is malformed ({type(error).__name__}: {error})."
                if isinstance(error, _NoServer) or is_named or not named.isdisjoint(operation.keys):
                    raise ToolDefinitionError(f"Tool {operation.id!r}: {reason}") from None
                tools.skipped[operation.name] = reason
        if not read:
            reasons = "".join([f" {name}: {reason}" for name, reason in list(tools.skipped.items())[:3]])
            if chosen or reasons or include is not None:
                raise ToolDefinitionError(f"No operation is left to add.{reasons}")
        group.check_parameters([interface for interface, _ in read.values()])
        self._check_slashes([endpoint.layout for _, endpoint in read.values()])
        for operation, (interface, endpoint) in read.items():
            with naming_errors(operation.id):
                tools.append(_build(operation, interface, endpoint, group))
        for name, reason in tools.skipped.items():
            logger.warning("Operation %s is skipped: %s", name, reason)
        return tools

    def _choose(
        self, include: str | Iterable[str] | None, exclude: str | Iterable[str]
    ) -> dict[Operation, bool]:
        """Returns the selected operations in document order, each with whether it was selected by name."""
        operations = self._operations
        wanted = (
            dict.fromkeys(operations, False) if include is None else select(operations, "include", include)
        )
        unwanted = select(operations, "exclude", exclude) if exclude else {}
        return {each: wanted[each] for each in operations if each in wanted and each not in unwanted}

    def _read(self, operation: Operation, group: GroupOptions) -> tuple[Interface, Endpoint]:
        settings, credentials = self._settings, self._credentials
        server = self._servers.url_of(operation)
        if server is None:
            raise _NoServer("the document gives no full URL for its server. Pass base_url=.")
        reader = OperationReader(operation, self._document, self._schemas, credentials, server)
        layout, notes = reader.layout, reader.notes
        for option in (*WITHHOLDING, "destinations"):
            for name in layout.inside_body.intersection(group.shared.get(option, ())):
                raise ToolDefinitionError(
                    f"{option}= cannot reach {name!r}, which is inside {layout.whole_body!r}."
                )
        if operation.method not in _SAFE_METHODS:
            layout.idempotency_header = layout.idempotency_header or settings.idempotency_header
        gets_credentials = self._is_in_process or self._servers.gets_credentials(server)
        if (credentials.are_given or settings.base_url) and not gets_credentials:
            origin = origin_of(server)
            notes.append(f"its own server, {origin}, gets no credentials (see credential_origins=)")

        writer = SchemaWriter(self._schemas, settings.max_schema_chars)
        schema = writer.write(reader.arguments, reader.required)
        notes += list(writer.notes)[:_MAX_NOTES]
        notes += [_CUT_NOTE] if writer.is_partial else []
        endpoint = Endpoint(
            operation.method,
            server,
            operation.path,
            self._routes,
            layout,
            credentials,
            gets_credentials,
            credentials.requirements(operation.fields),
            self._pools,
            settings.max_reply_bytes,
        )
        if writer.is_partial:
            endpoint.check = _full_validator(endpoint, self._schemas, reader.arguments)
        interface = endpoint.interface(schema)
        interface.notes += notes
        return interface, endpoint

    def _check_slashes(self, layouts: list[Layout]) -> None:
        allowed = one_or_many(self._settings.allow_slashes)
        known = {p.name for layout in layouts for p in layout.parameters.values() if p.place == "path"}
        for name in allowed:
            if name not in known:
                hint = near_name_hint(str(name), known)
                raise ToolDefinitionError(
                    f"allow_slashes= names {name!r}, which is in no operation's path.{hint}"
                )
        for layout in layouts:
            layout.multi_segment += allowed

    def _document_headers(self, url: str) -> dict[str, str]:
        """The fixed credentials are sent only to an origin that the developer has named."""
        return self._credentials.fixed_headers() if checked_origin(url, "spec") in self._origins else {}


class _NoServer(ToolDefinitionError):
    """Raised instead of skipping the operation, since `base_url=` fixes it."""


def _build(operation: Operation, interface: Interface, endpoint: Endpoint, group: GroupOptions) -> ToolSpec:
    defaults = {"name": operation.name, "description": operation.description, "timeout": DEFAULT_TIMEOUT}
    marks = dict.fromkeys(("idempotent", "parallel_safe"), operation.method in _SAFE_METHODS)
    options = group.options_for(operation.keys, interface, {**defaults, **marks, "tags": operation.tags})
    if options.get("remote") or options.get("isolation") == "process" or options.get("open_kwargs"):
        raise ToolDefinitionError("remote=, isolation= and open_kwargs= do not apply to an HTTP request.")
    if options.get("retries") and not options.get("retry_on"):
        options["retry_on"] = (TransientError,)
    named = {name for option in (*WITHHOLDING, "rename", "expose") for name in options.get(option, ())}
    _extend_to_same_names(options, endpoint.layout, named)
    _check_destinations(options.get("destinations", ()), endpoint.layout)
    # Like any required argument, a field that the body requires is shown even if it has a credential's name.
    if needed := [name for name in endpoint.layout.needed_together if name not in named]:
        options["expose"] = (*options.get("expose", ()), *needed)
    for name in endpoint.layout.credential_like:
        if name not in named:
            options["hide"] = (*options.get("hide", ()), name)
            interface.notes.append(
                f"{name!r} is left out: it has a credential's name (see auth= and expose=)"
            )
    endpoint.name, endpoint.idempotent = options["name"], options["idempotent"]
    # The endpoint applies the timeout, since only it knows whether the request had been sent by then.
    endpoint.timeout = options.pop("timeout")
    endpoint.exposed = options.get("expose", ())
    endpoint.supplied = (*options.get("fixed", ()), *options.get("inject", ()))
    endpoint.withheld = tuple(
        {name for each in (options, group.shared) for option in WITHHOLDING for name in each.get(option, ())}
    )
    return spec_from(interface, options)


def _extend_to_same_names(options: dict[str, Any], layout: Layout, named: set[str]) -> None:
    """Apply each option to same-named arguments, so a tenant fixed in the path is fixed in the body too."""
    for option in (*WITHHOLDING, "destinations"):
        if given := options.get(option):
            more = {other: name for name in given for other in layout.same_names(name) if other not in named}
            options[option] = (
                given | {other: given[name] for other, name in more.items()}
                if type(given) is dict
                else (*given, *more)
            )


def _check_destinations(destinations: Collection[str], layout: Layout) -> None:
    for name in layout.inside_body.intersection(destinations):
        if (path := f"{layout.whole_body}.{name}") not in destinations:
            raise ToolDefinitionError(f"the body has a field {name!r} too. Add {path!r} to destinations=.")


def _full_validator(
    endpoint: Endpoint, schemas: Schemas, arguments: Mapping[str, Node]
) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Returns a function that validates arguments against their uncut schemas, each compiled on first use."""

    @cache
    def parser_of(name: str) -> Callable[[dict[str, Any]], Any]:
        try:
            writer = SchemaWriter(schemas, _MAX_FULL_SCHEMA, for_validator=True)
            schema = writer.write({name: arguments[name]}, [name])
            options = {"name": endpoint.name, "expose": endpoint.exposed}
            return build_raw_spec(lambda **_: None, schema, None, options).parser.parse
        except Exception as error:  # the part that is not shown is malformed
            logger.warning("Only the shown part of %r is checked in %s: %s", name, endpoint.name, error)
            return lambda given: (given, ())

    def check(given: dict[str, Any]) -> dict[str, Any]:
        try:
            return {name: parser_of(name)({name: value})[0][name] for name, value in given.items()}
        except InvalidArguments as error:  # raised inside a tool, it would be reported as a crash
            raise ToolError(str(error)) from None

    return check
