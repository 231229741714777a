"""Loads an OpenAPI document from a mapping, a file, a URL or an app, and follows its references."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.refs import resolve_pointer


class Document:
    def __init__(self, root: Any, url: str | None = None) -> None:
        if not isinstance(root, Mapping) or not root.keys() & {"openapi", "swagger"}:
            raise ToolDefinitionError('This is no OpenAPI document: it has no "openapi" or "swagger" field.')
        self.root: Mapping[str, Any] = root
        self.url = url
        """Where it came from, which relative servers are resolved against."""
        self.version = str(root.get("openapi") or root.get("swagger"))
        if not self.version.startswith(("2", "3")):
            raise ToolDefinitionError(f"OpenAPI {self.version} cannot be read. Use 2.0, 3.0 or 3.1.")
        self._objects: dict[str, Mapping[str, Any]] = {}
        self.is_swagger = self.version.startswith("2")

    def at(self, reference: str) -> Any:
        """What a `$ref` points to."""
        if not reference.startswith("#"):
            raise ToolDefinitionError(
                f"$ref {reference!r} points outside the document, and nothing is fetched. Bundle the files."
            )
        try:
            return resolve_pointer(self.root, reference)
        except LookupError:
            raise ToolDefinitionError(f"$ref {reference!r} points to nothing.") from None

    def resolved(self, node: Any, what: str, trail: tuple[str, ...] = ()) -> Mapping[str, Any]:
        """An object of the document that is not a schema, with its `$ref` followed."""
        written = mapping(node, what)
        if "$ref" not in written:
            return written
        reference = str(written["$ref"])
        if reference not in self._objects:
            if reference in trail:
                raise ToolDefinitionError(f"$ref {reference!r} points to itself.")
            self._objects[reference] = self.resolved(self.at(reference), what, (*trail, reference))
        target = self._objects[reference]
        return (
            target if len(written) == 1 else {**target, **{k: v for k, v in written.items() if k != "$ref"}}
        )


def mapping(value: Any, what: str) -> Mapping[str, Any]:
    """A part of the document that must be an object. One that is missing is empty."""
    if type(value) is dict or isinstance(value, Mapping):
        return value
    if value:
        raise ToolDefinitionError(f"{what} must be an object, not a {type(value).__name__}.")
    return {}


def listing(value: Any, what: str) -> list[Any]:
    """A part of the document that must be a list. One that is missing is empty."""
    if value and not isinstance(value, list | tuple):
        raise ToolDefinitionError(f"{what} must be a list, not a {type(value).__name__}.")
    return list(value or ())


def is_app(source: Any) -> bool:
    return callable(source) and callable(getattr(source, "openapi", None))


def load(source: Any, fetch: Callable[[str], bytes]) -> Document:
    if isinstance(source, Mapping):
        return Document(source)
    if is_app(source):
        return Document(source.openapi())
    if not isinstance(source, str | os.PathLike) or "\n" in (name := os.fsdecode(source)):
        raise ToolDefinitionError("The document must be a mapping, a file's path, a URL or a FastAPI app.")
    if name.lower().startswith(("http://", "https://")):
        return Document(_parse(fetch(name), "The document", is_json=False), name)
    try:
        data = Path(name).read_bytes()
    except OSError as error:
        raise ToolDefinitionError(f"{name!r:.200} cannot be read: {error.strerror}.") from None
    return Document(_parse(data, name, is_json=name.lower().endswith(".json")))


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
        raise ToolDefinitionError(
            f"{name} is not valid {'JSON' if is_json else 'JSON or YAML'}: {error}"
        ) from None
