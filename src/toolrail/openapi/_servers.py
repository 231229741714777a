"""Works out where each operation's requests go, and which origins may receive credentials."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import urljoin, urlsplit

from toolrail._data.errors import ToolDefinitionError
from toolrail._tools.tool_names import near_name_hint
from toolrail.openapi._document import Document, listing, mapping
from toolrail.openapi._layout import PLACEHOLDER
from toolrail.openapi._operations import Operation

IN_PROCESS_URL = "http://localhost"

_PORTS = {"http": 80, "https": 443}


@lru_cache(64)
def origin_of(url: str) -> str | None:
    """Returns the scheme, host and port, or None if this is not an absolute HTTP URL."""
    try:
        parts = urlsplit(url)
        if parts.scheme in _PORTS and parts.hostname and parts.username is None:
            return f"{parts.scheme}://{parts.hostname}:{parts.port or _PORTS[parts.scheme]}"
    except ValueError:  # its port or address is malformed
        pass
    return None


def checked_origin(url: Any, option: str) -> str:
    if not isinstance(url, str) or (origin := origin_of(url)) is None:
        # The URL is not shown, as it may hold a password.
        raise ToolDefinitionError(
            f"{option}= takes a URL that starts with http:// or https://. A user and password go in auth=."
        )
    return origin


class Servers:
    def __init__(
        self,
        document: Document,
        operations: Sequence[Operation],
        base_url: str | None,
        variables: Mapping[str, Any],
        credential_origins: Iterable[str],
    ) -> None:
        self._document = document
        self._variables = variables
        self._check_variables(operations)
        try:
            self._declared = self._main_url(operations)
        except ToolDefinitionError:
            if base_url is None:
                raise
            self._declared = ""
        self._base = base_url or self._declared
        self._trusted = {origin_of(self._base), *credential_origins} - {None}

    def url_of(self, operation: Operation) -> str | None:
        """Returns None if the document has no full URL for the operation, so that `base_url=` is needed."""
        own = self._own(operation)
        if own is None:
            return self._base if origin_of(self._base) else None
        if origin_of(own) not in (None, origin_of(self._declared)):
            return own
        # A server with the same origin as the document's main server moves to `base_url` too.
        main, path = urlsplit(self._declared).path.rstrip("/"), urlsplit(own).path.rstrip("/")
        if self._base != self._declared and (path + "/").startswith(main + "/"):
            url = urlsplit(self._base)
            moved = url._replace(path=url.path.rstrip("/") + path.removeprefix(main)).geturl()
        else:
            moved = urljoin(self._base, path or "/")
        return moved if origin_of(moved) else None

    def gets_credentials(self, url: str) -> bool:
        return origin_of(url) in self._trusted

    def _own(self, operation: Operation) -> str | None:
        holder = next((each for each in (operation.fields, operation.item) if each.get("servers")), None)
        return None if holder is None else self._first(holder)

    def _main_url(self, operations: Sequence[Operation]) -> str:
        if self._document.is_swagger:
            return self._swagger_url()
        if not self._document.root.get("servers"):  # every path may name the same server instead
            urls = {self._own(operation) for operation in operations}
            if len(urls) == 1 and (shared := urls.pop()):
                return shared
        return self._first(self._document.root)

    def _swagger_url(self) -> str:
        root, source = self._document.root, urlsplit(self._document.url or "")
        schemes = listing(root.get("schemes"), "schemes") or [source.scheme or "https"]
        host, path = root.get("host") or source.netloc, "/" + str(root.get("basePath") or "").lstrip("/")
        return f"{'https' if 'https' in schemes else 'http'}://{host}{path}" if host else path

    def _first(self, holder: Mapping[str, Any]) -> str:
        """Returns the URL of the first entry in `servers`."""
        server = mapping(next(iter(listing(holder.get("servers"), "servers")), None), "a server")
        declared = mapping(server.get("variables"), "a server's variables")

        def value_of(placeholder: Any) -> str:
            variable = mapping(declared.get(placeholder[1]), "a server variable")
            return str(self._variables.get(placeholder[1], variable.get("default", placeholder[0])))

        url = PLACEHOLDER.sub(value_of, str(server.get("url") or "/").strip())
        if PLACEHOLDER.search(url):  # a variable has no value
            return ""
        try:
            return urljoin(self._document.url or ("https:" if url.startswith("//") else ""), url)
        except ValueError:
            return ""

    def _check_variables(self, operations: Sequence[Operation]) -> None:
        if not self._variables:
            return
        choices: dict[str, list[Any]] = {}
        holders = [part for each in operations for part in (each.item, each.fields)]
        for holder in (self._document.root, *holders):
            for server in listing(holder.get("servers"), "servers")[:1]:
                declared = mapping(mapping(server, "a server").get("variables"), "a server's variables")
                for name in PLACEHOLDER.findall(str(server.get("url"))):
                    allowed = listing(mapping(declared.get(name), "a server variable").get("enum"), "enum")
                    choices.setdefault(name, []).extend(map(str, allowed))
        for name, value in self._variables.items():
            if name not in choices:
                hint = near_name_hint(str(name), choices)
                raise ToolDefinitionError(f"server_variables= names {name!r}, which no server has.{hint}")
            if choices[name] and str(value) not in choices[name]:
                allowed_text = ", ".join(dict.fromkeys(choices[name]))
                raise ToolDefinitionError(f"server variable {name!r} must be one of: {allowed_text}.")
