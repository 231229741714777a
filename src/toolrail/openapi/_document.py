"""Loads an OpenAPI document from a mapping, a file, a URL or an app, and follows its references."""

import json
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import httpx2

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.refs import resolve_pointer

MAX_DOCUMENT_BYTES = 100_000_000
_FETCH_SECONDS = 30


class Document:
    def __init__(self, root: Any, url: str | None = None) -> None:
        if not isinstance(root, Mapping) or not root.keys() & {"openapi", "swagger"}:
            raise ToolDefinitionError('This is no OpenAPI document: it has no "openapi" or "swagger" field.')
        self.root: Mapping[str, Any] = root
        self.url = url
        """The document's own URL, which is the base for relative server URLs."""
        self.version = str(root.get("openapi") or root.get("swagger"))
        if not self.version.startswith(("2", "3")):
            raise ToolDefinitionError(f"OpenAPI {self.version} cannot be read. Use 2.0, 3.0 or 3.1.")
        self._objects: dict[str, Mapping[str, Any]] = {}
        self.is_swagger = self.version.startswith("2")

    def at(self, reference: str) -> Any:
        """Returns the target of a `$ref`."""
        if not reference.startswith("#"):
            raise ToolDefinitionError(
                f"$ref {reference!r} points outside the document, and nothing is fetched. Bundle the files."
            )
        try:
            return resolve_pointer(self.root, reference)
        except LookupError:
            raise ToolDefinitionError(f"$ref {reference!r} points to nothing.") from None

    def resolved(self, node: Any, what: str, trail: tuple[str, ...] = ()) -> Mapping[str, Any]:
        """Returns a part that is not a schema, such as a parameter, with its `$ref` followed."""
        written = mapping(node, what)
        if "$ref" not in written:
            return written
        reference = str(written["$ref"])
        if reference not in self._objects:
            if reference in trail:
                raise ToolDefinitionError(f"$ref {reference!r} points to itself.")
            self._objects[reference] = self.resolved(self.at(reference), what, (*trail, reference))
        target = self._objects[reference]
        beside = {key: value for key, value in written.items() if key != "$ref"}
        return {**target, **beside} if beside else target


def mapping(value: Any, what: str) -> Mapping[str, Any]:
    """Checks that a part of the document is an object. A missing part counts as empty."""
    if type(value) is dict or isinstance(value, Mapping):
        return value
    if value:
        raise ToolDefinitionError(f"{what} must be an object, not a {type(value).__name__}.")
    return {}


def listing(value: Any, what: str) -> list[Any]:
    """Checks that a part of the document is a list. A missing part counts as empty."""
    if value and not isinstance(value, list | tuple):
        raise ToolDefinitionError(f"{what} must be a list, not a {type(value).__name__}.")
    return list(value or ())


def is_app(source: Any) -> bool:
    return callable(source) and callable(getattr(source, "openapi", None))


def load(source: Any, headers_for: Callable[[str], dict[str, str]]) -> Document:
    if isinstance(source, Mapping):
        return Document(source)
    if is_app(source):
        return Document(source.openapi())
    if not isinstance(source, str | os.PathLike) or "\n" in (name := os.fsdecode(source)):
        raise ToolDefinitionError("The document must be a mapping, a file's path, a URL or a FastAPI app.")
    if name.lower().startswith(("http://", "https://")):
        return Document(_parse(_fetch(name, headers_for(name)), "The document", is_json=False), name)
    try:
        data = Path(name).read_bytes()
    except OSError as error:
        raise ToolDefinitionError(f"{name!r:.200} cannot be read: {error.strerror}.") from None
    return Document(_parse(data, name, is_json=name.lower().endswith(".json")))


def _fetch(url: str, headers: dict[str, str]) -> bytes:
    deadline = time.monotonic() + _FETCH_SECONDS
    data, shown = bytearray(), url.partition("?")[0]
    try:
        with httpx2.stream("GET", url, headers=headers, timeout=_FETCH_SECONDS) as response:
            if not response.is_success:
                hint = " Redirects are not followed." if response.is_redirect else ""
                raise ToolDefinitionError(f"{shown} answered {response.status_code}.{hint}")
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > MAX_DOCUMENT_BYTES:
                    raise ToolDefinitionError(f"{shown} is larger than {MAX_DOCUMENT_BYTES:,} bytes.")
                if time.monotonic() > deadline:
                    raise ToolDefinitionError(f"{shown} did not arrive within {_FETCH_SECONDS} s.")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ToolDefinitionError(f"{shown} cannot be fetched: {type(error).__name__}: {error}") from None
    return bytes(data)


def _parse(data: bytes, name: str, is_json: bool) -> Any:
    try:
        try:
            return json.loads(data)
        except ValueError:
            if is_json:
                raise
        from toolrail.openapi._yaml import read_yaml

        return read_yaml(data)
    except (ValueError, RecursionError) as error:
        expected = "JSON" if is_json else "JSON or YAML"
        raise ToolDefinitionError(f"{name} is not valid {expected}: {error}") from None
