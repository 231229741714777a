"""Lists a document's operations, names them, and picks those that the developer asked for."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from toolrail._data.checks import one_or_many
from toolrail._data.errors import ToolDefinitionError
from toolrail._signature.prose import MAX_DESCRIPTION, shorten
from toolrail._tools.legal_names import legal_name, name_with_digest
from toolrail._tools.tool_names import LEGAL_NAME, near_name_hint
from toolrail.openapi._document import Document, mapping

METHODS = ("GET", "PUT", "POST", "DELETE", "OPTIONS", "HEAD", "PATCH", "TRACE")

_MAX_NAME = 64
_END_LENGTH = 27
_SELECTOR = re.compile(
    rf"(?:(?P<method>(?i:{'|'.join(METHODS)}))(?: +|$))?(?:tag:(?P<tag>.+)|(?P<path>/.*))?"
)


@dataclass(slots=True, eq=False)
class Operation:
    method: str
    path: str
    item: Mapping[str, Any]
    """The path item, which may hold parameters and servers."""
    fields: Mapping[str, Any]
    id: str
    name: str = ""

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def keys(self) -> list[str]:
        """The names by which `include=` and `overrides=` can refer to the operation."""
        return list(dict.fromkeys((self.id, self.name, self.route)))

    @property
    def tags(self) -> list[str]:
        return [tag for tag in one_or_many(self.fields.get("tags")) if isinstance(tag, str)]

    @property
    def description(self) -> str:
        summary, details = (
            str(self.fields.get(key) or self.item.get(key) or "").strip()
            for key in ("summary", "description")
        )
        text = details if details.startswith(summary) else f"{summary}\n\n{details}".rstrip()
        warning = "Deprecated. " if self.fields.get("deprecated") is True else ""
        return shorten(warning + (text or self.route), MAX_DESCRIPTION)


def list_operations(document: Document, prefix: str) -> tuple[list[Operation], dict[str, str]]:
    """Returns the operations, and the reason for each path or operation that cannot be read."""
    operations, unreadable = [], {}
    for path, written in mapping(document.root.get("paths"), "paths").items():
        if str(path).startswith("x-"):
            continue
        try:
            item = document.resolved(written, "a path")
        except ToolDefinitionError as error:
            unreadable[str(path)] = str(error)
            continue
        for key, fields in item.items():
            if (method := str(key).upper()) not in METHODS:
                if key in ("query", "additionalOperations"):
                    unreadable[f"{key} of {path}"] = "the methods that OpenAPI 3.2 adds cannot be read."
                continue
            try:
                fields = document.resolved(fields, "an operation")
            except ToolDefinitionError as error:
                unreadable[f"{method} {path}"] = str(error)
                continue
            id = str(fields.get("operationId") or _id_from(method, str(path)))
            operations.append(Operation(method, str(path), item, fields, id))
    _assign_names(operations, prefix)
    return operations, unreadable


def _id_from(method: str, path: str) -> str:
    return "_".join([method.lower(), *re.findall(r"[^\W_]+", path)])


def _assign_names(operations: list[Operation], prefix: str) -> None:
    """Names come from the whole document, so that a tool's name does not depend on `include=`."""
    counts = Counter(operation.id for operation in operations)
    taken: set[str] = set()
    for operation in sorted(operations, key=lambda each: not LEGAL_NAME.fullmatch(prefix + each.id)):
        wanted = prefix + operation.id
        if counts[operation.id] > 1 or len(wanted) > _MAX_NAME:
            # A long id often ends in its verb, so the middle is cut.
            if len(wanted) > 2 * _END_LENGTH:
                wanted = f"{wanted[:_END_LENGTH]}_{wanted[-_END_LENGTH:]}"
            operation.name = name_with_digest(wanted, operation.route)
        else:
            operation.name = legal_name(wanted, taken)
        taken.add(operation.name)


def select(
    operations: Sequence[Operation], option: str, selectors: str | Iterable[str]
) -> dict[Operation, bool]:
    """Returns the operations that any selector matches, each with whether it was selected by name."""
    by_key: dict[str, list[Operation]] = {}
    for operation in operations:
        for key in operation.keys:
            by_key.setdefault(key, []).append(operation)
    chosen: dict[Operation, bool] = {}
    for selector in one_or_many(selectors):
        if not isinstance(selector, str) or not selector:
            raise ToolDefinitionError(
                f"{option}= takes operation ids, methods, paths and tags, not {selector!r}."
            )
        if selector in by_key:
            chosen |= dict.fromkeys(by_key[selector], True)
        elif found := _matching(operations, selector):
            chosen = dict.fromkeys(found, False) | chosen
        else:
            tags = {f"tag:{tag}" for operation in operations for tag in operation.tags}
            hint = near_name_hint(selector, [*by_key, *tags])
            raise ToolDefinitionError(f"{option}= names {selector!r}, which matches no operation.{hint}")
    return chosen


def _matching(operations: Sequence[Operation], selector: str) -> list[Operation]:
    parts = _SELECTOR.fullmatch(selector)
    if parts is None:
        return [each for each in operations if fnmatchcase(each.id, selector)]
    method, tag, path = parts.groups()
    return [
        each
        for each in operations
        if (not method or each.method == method.upper())
        and (not tag or tag in each.tags)
        and (not path or fnmatchcase(each.path, path))
    ]
