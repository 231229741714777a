"""One operation as a function: builds its request from validated arguments, and sends it."""

import uuid
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

import httpx2

from toolrail._data.context import ToolContext
from toolrail._data.credentials import CREDENTIAL_NAMES
from toolrail._schema.json_tree import Schema
from toolrail._signature.interface import Docstring, Interface, Kind, Param
from toolrail._signature.scopes import AnnotationScope
from toolrail._tools.declared import read_schema
from toolrail._tools.grants import SECRET_HEADER, Grant, before_sending, secrets_in
from toolrail.openapi._credentials import Credentials, Requirements
from toolrail.openapi._exchange import HttpExchange
from toolrail.openapi._layout import PLACEHOLDER, Layout
from toolrail.openapi._media_types import FORM, MULTIPART
from toolrail.openapi._routes import ANY_VALUE, Route, Routes
from toolrail.openapi._servers import origin_of
from toolrail.openapi._styles import (
    Pairs,
    Unsendable,
    folded,
    header_text,
    pairs,
    path_text,
    percent_encoded,
    refuse_taken,
)
from toolrail.openapi._transports import Pools

_CONTEXT = "<context>"
_NO_NAMES = AnnotationScope()
_NO_BODY = object()
_METHOD_OVERRIDE = "_method"
"""Rails, Laravel and others read this field of a POST as its HTTP method."""
_HEADERS = {"user-agent": "toolrail", "accept-encoding": "gzip, deflate"}


@dataclass(eq=False, repr=False)
class Endpoint:
    method: str
    server: str
    path: str
    routes: Routes
    layout: Layout
    credentials: Credentials
    gets_credentials: bool
    requirements: Requirements | None
    pools: Pools
    max_reply_bytes: int
    check: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    """Validates the arguments in full, if the tool's schema was cut to fit its size limit."""

    # These come from the tool's options, which can be worked out only after `interface()`.
    name: str = ""
    timeout: float | None = None
    idempotent: bool = False
    withheld: Collection[str] = ()
    supplied: Collection[str] = ()
    exposed: Collection[str] = ()

    def interface(self, schema: Schema) -> Interface:
        """The function takes the context only if needed, since that limits who shares a cached result."""

        async def call(**arguments: Any) -> Any:  # not a method, or calls would run one at a time
            return await self._call(arguments.pop(_CONTEXT, None), arguments)

        interface = Interface(call, call, None, _NO_NAMES, Docstring())
        read_schema(interface, schema)
        if self._needs_grant or self.layout.idempotency_header:
            interface.parameters.append(Param(_CONTEXT, Kind.KEYWORD_ONLY, is_context=True))
        return interface

    @property
    def _needs_grant(self) -> bool:
        return self.gets_credentials and self.credentials.need_context

    async def _call(self, ctx: ToolContext | None, arguments: dict[str, Any]) -> Any:
        if self.check is not None:
            from_model = {name: value for name, value in arguments.items() if name not in self.supplied}
            arguments |= self.check(from_model)
        if ctx is not None and self._needs_grant:
            grant = await before_sending(self.credentials.for_context(ctx, self.requirements), self.timeout)
        elif self._fixed_grant.flow is not None:  # a flow adds secrets to its grant
            grant = self.credentials.fixed(self.requirements)
        else:
            grant = self._fixed_grant
        grant = grant.hiding(self._secrets_in_url + secrets_in(arguments, self.supplied))
        try:
            request = self._request(arguments, grant, ctx)
        except UnicodeEncodeError:
            raise Unsendable("an argument holds half of a surrogate pair, which is not text.") from None
        except httpx2.InvalidURL:
            raise Unsendable("its URL would be too long, or not valid.") from None
        exchange = HttpExchange(self.name, grant, self.idempotent, self.timeout, self.max_reply_bytes)
        return await exchange.run(await self.pools.transport(self._origin), request)

    @cached_property
    def _fixed_grant(self) -> Grant:
        return self.credentials.fixed(self.requirements) if self.gets_credentials else Grant()

    @cached_property
    def _secrets_in_url(self) -> list[str]:
        return [value for name, value in self.layout.in_url.items() if SECRET_HEADER.search(name)]

    @cached_property
    def _origin(self) -> str:
        return origin_of(self.server) or ""

    @cached_property
    def _template(self) -> tuple[str, list[str], list[str]]:
        """The server's URL, the path and the fixed query. The last two alternate literal text and names.

        Some documents add a query or a fragment to a path, to list several operations for it.
        """
        server = urlsplit(self.server)
        path, _, query = self.path.partition("#")[0].partition("?")

        def split(text: str) -> list[str]:
            parts = PLACEHOLDER.split(text)
            parts[::2] = [quote(literal, safe="/%:@!$&'()*+,;=") for literal in parts[::2]]
            return parts

        start = f"{server.scheme}://{server.netloc}{server.path.rstrip('/')}"
        query = "&".join(filter(None, (server.query, query)))
        return start, split("/" + path.removeprefix("/")), split(query)

    @cached_property
    def _wildcards(self) -> dict[str, str]:
        """`ANY_VALUE` for each path parameter that the model sets."""
        given = [each for name, each in self.layout.parameters.items() if name not in self.supplied]
        return {each.name: ANY_VALUE for each in given if each.place == "path"}

    @cached_property
    def _overlapping(self) -> list[Route]:
        if not self._wildcards:
            return []
        parts = self._template[1]
        shape = _filled(parts, dict.fromkeys(parts[1::2], ANY_VALUE))
        has_slashes = not set(parts[1::2]).isdisjoint(self.layout.multi_segment)
        return self.routes.overlapping(self.method, shape, has_slashes)

    @cached_property
    def _taken(self) -> Mapping[str, set[str]]:
        """The folded names that an object's keys must not use in the query, the cookies and the body."""
        hidden = self.credentials.key_names() | set(map(folded, self.withheld))
        taken = {
            "query": {*hidden, *self.layout.in_url, *CREDENTIAL_NAMES, _METHOD_OVERRIDE},
            "cookie": set(hidden),
            "body": {*hidden, *self.layout.in_url, _METHOD_OVERRIDE},
        }
        for parameter in self.layout.parameters.values():
            taken.get(parameter.place, set()).add(folded(parameter.name))
        taken["body"].update(map(folded, self.layout.fields.values()))
        return taken

    def _request(self, arguments: Mapping[str, Any], grant: Grant, ctx: ToolContext | None) -> httpx2.Request:
        layout = self.layout
        headers = {**_HEADERS, "accept": layout.accept}
        in_path: dict[str, str] = {}
        listed: dict[str, Pairs] = {"query": [], "cookie": []}
        for argument, parameter in layout.parameters.items():
            value = arguments.get(argument)
            if parameter.place == "path":
                in_path[parameter.name] = path_text(parameter, value, parameter.name in layout.multi_segment)
            elif value is None:
                continue
            elif parameter.place == "header":
                if folded(parameter.name) not in map(folded, (*grant.headers, *grant.unset)):
                    headers[parameter.name.lower()] = header_text(parameter, value)
            else:
                listed[parameter.place] += pairs(parameter, value, self._taken[parameter.place])
        content = None
        if layout.body is not None and (body := self._body(arguments)) is not _NO_BODY:
            media_type, content = layout.body.write(body, self._taken["body"])
            headers["content-type"] = media_type
        headers |= grant.headers
        if content is not None and "boundary=" in media_type:
            headers["content-type"] = media_type
        if layout.idempotency_header:
            key = (ctx and ctx.idempotency_key) or uuid.uuid4().hex  # `spec.invoke` has none
            headers.setdefault(layout.idempotency_header.lower(), key)
        if listed["cookie"] or grant.cookies:
            headers["cookie"] = _cookies(headers.get("cookie", ""), grant.cookies, listed["cookie"])
        query = listed["query"] + [(percent_encoded(k), percent_encoded(v)) for k, v in grant.query.items()]
        raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        return httpx2.Request(self.method, self._url(in_path, query), headers=raw_headers, content=content)

    def _url(self, in_path: Mapping[str, str], query: Pairs) -> str:
        start, *templates = self._template
        path, fixed_query = (_filled(parts, in_path) for parts in templates)
        if "/." in path and in_path and {".", ".."} & {each.partition(";")[0] for each in path.split("/")}:
            raise Unsendable('"." and ".." cannot be used in a path.')
        for other in self._overlapping:
            if other.fits(path) and not other.fits(_filled(templates[0], {**in_path, **self._wildcards})):
                raise Unsendable(f"with these values, its path would be that of {self.method} {other.path}.")
        whole_query = "&".join(filter(None, [fixed_query, *[f"{name}={text}" for name, text in query]]))
        return f"{start}{path}?{whole_query}" if whole_query else start + path

    def _body(self, arguments: Mapping[str, Any]) -> Any:
        layout = self.layout
        if layout.whole_body is not None:
            body = arguments.get(layout.whole_body, _NO_BODY)
            if layout.whole_body not in self.supplied:
                self._check_fields(layout.whole_body, body)
            return body
        fields = {name: arguments[key] for key, name in layout.fields.items() if key in arguments}
        if not fields:
            return {} if layout.body and layout.body.is_required else _NO_BODY
        if missing := [name for name in layout.needed_together if name not in arguments]:
            raise Unsendable(f"the body also needs {', '.join(map(repr, missing))}.")
        return fields

    def _check_fields(self, argument: str, body: Any) -> None:
        """Options do not apply inside a `body` argument, so refuse keys that the developer has withheld."""
        kind = self.layout.body and self.layout.body.kind
        if kind == FORM and isinstance(body, str):
            body = dict(parse_qsl(body.replace(";", "&"), keep_blank_values=True))
        is_form = kind in (FORM, MULTIPART)  # servers often merge a form with the query
        taken = self._taken["body"] if is_form else {_METHOD_OVERRIDE, *map(folded, self.withheld)}
        for fields in body if isinstance(body, list) else [body]:
            if isinstance(fields, dict):
                refuse_taken(argument, fields, taken)


def _filled(parts: list[str], values: Mapping[str, str]) -> str:
    return "".join([values[part] if index % 2 else part for index, part in enumerate(parts)])


def _cookies(header: str, fixed: Mapping[str, str], given: Pairs) -> str:
    """Returns the Cookie header. The developer's cookies override the model's."""
    own = [each.strip() for each in header.split(";") if each.strip()]
    own += [f"{name}={value}" for name, value in fixed.items()]
    names = {each.partition("=")[0] for each in own}
    return "; ".join([*own, *[f"{name}={text}" for name, text in given if name not in names]])
