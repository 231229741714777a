"""Maps an operation's parameters and body to one flat set of arguments."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

from toolrail._data.checks import one_or_many
from toolrail._data.credentials import is_credential
from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.json_tree import types_of
from toolrail._schema.refs import UNIONS
from toolrail._tools.grants import HEADER_NAME
from toolrail.openapi import _swagger
from toolrail.openapi._bodies import FILE_HINT, FILE_SCHEMA, Body
from toolrail.openapi._credentials import Credentials
from toolrail.openapi._document import Document, listing, mapping
from toolrail.openapi._media_types import BINARY, FORM, JSON, MULTIPART, TEXT, best_of, concrete, kind_of
from toolrail.openapi._operations import Operation
from toolrail.openapi._schemas import ANNOTATIONS, Node, Schemas
from toolrail.openapi._styles import STYLES, ApiParameter, folded

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

# These headers control authentication, routing or framing, so the model cannot set them.
_HOST_HEADERS = re.compile(
    r"accept|accept-encoding|(proxy-)?authorization|connection|content-(encoding|length|type)|cookie|expect"
    r"|forwarded|host|te|transfer-encoding|upgrade|x-(forwarded-.*|(http-)?method(-override)?|original-url|real-ip)"
)
_IDEMPOTENCY_HEADER = re.compile(r"([\w.-]*-)?idempotency[-_]?(key|token)", re.IGNORECASE | re.ASCII)
# Any other keyword constrains the body as a whole, so the body cannot be split into arguments.
_FLAT_KEYWORDS = ANNOTATIONS | {"type", "properties", "required", "format"}
_NEEDED_TOGETHER = "Required if any field of the body is given. "


@dataclass(slots=True)
class Layout:
    """Where each argument goes in the request. Mappings are keyed by the argument's name."""

    parameters: dict[str, ApiParameter] = field(default_factory=dict)
    fields: dict[str, str] = field(default_factory=dict)
    """The arguments that are fields of the body, with their names there."""
    body: Body | None = None
    whole_body: str | None = None
    """The argument that holds the whole body, if the body is not split into fields."""
    inside_body: frozenset[str] = frozenset()
    """The fields that such a body declares."""
    needed_together: tuple[str, ...] = ()
    """The required fields of a body that is itself optional."""
    credential_like: tuple[str, ...] = ()
    """The parameters that have a credential's name, but are in no security scheme."""
    in_url: Mapping[str, str] = field(default_factory=dict)
    """The query values in the server's URL and the path, by folded name. The model cannot set them."""
    multi_segment: tuple[str, ...] = ()
    idempotency_header: str | None = None
    accept: str = "*/*"

    def same_names(self, name: str) -> list[str]:
        """Returns the other arguments whose name in the request a server could read as `name`."""
        names = {argument: each.name for argument, each in self.parameters.items()} | self.fields
        return [other for other, sent in names.items() if folded(sent) == folded(name) and other != name]


class OperationReader:
    """Reads one operation. The results are `layout`, `arguments` and `required`."""

    def __init__(
        self,
        operation: Operation,
        document: Document,
        schemas: Schemas,
        credentials: Credentials,
        server: str,
    ) -> None:
        self._document = document
        self._schemas = schemas
        self.layout = Layout(accept=self._accept(operation))
        self.arguments: dict[str, Node] = {}
        self.required: list[str] = []
        self.notes: list[str] = []

        in_url = self.layout.in_url = {
            folded(name): value
            for url in (server, operation.path)
            for name, value in parse_qsl(url.partition("#")[0].partition("?")[2])
        }
        parameters = [
            each
            for each in self._declared(operation)
            if each["in"] != "query" or folded(each["name"]) not in in_url
        ]
        if document.is_swagger:
            parameters, body = _swagger.upgrade(parameters, self._swagger_types(operation, "consumes"))
        else:
            body = document.resolved(operation.fields.get("requestBody"), "requestBody")
        self._add_path(operation.path, {each["name"]: each for each in parameters if each["in"] == "path"})
        for each in parameters:
            name, place = each["name"], each["in"]
            if place not in STYLES:
                raise ToolDefinitionError(f"parameter {name!r} is in {place!r}, which is no place for one.")
            if place == "header" and _IDEMPOTENCY_HEADER.fullmatch(name):
                self.layout.idempotency_header = name
            elif place != "path" and not _is_set_by_host(name, place, credentials):
                is_secret = is_credential(name)
                argument = self._add_parameter(each, each.get("required") is True and not is_secret)
                self.layout.credential_like += (argument,) if is_secret else ()
        if content := mapping(body.get("content"), "a body's content"):
            self._add_body(body, best_of(map(str, content)), content)

    def _declared(self, operation: Operation) -> list[Mapping[str, Any]]:
        """Returns the path item's parameters, overridden by the operation's own."""
        declared: dict[tuple[str, str], Mapping[str, Any]] = {}
        for holder in (operation.item, operation.fields):
            for written in listing(holder.get("parameters"), "parameters"):
                parameter = self._document.resolved(written, "a parameter")
                name, place = parameter.get("name"), parameter.get("in")
                if name == "" and place != "body" and parameter.get("required") is not True:
                    self.notes.append("a parameter whose name is empty is left out")
                    continue
                if not (isinstance(name, str) and isinstance(place, str) and (name or place == "body")):
                    raise ToolDefinitionError('a parameter has no "name" or no "in".')
                declared[place, name.lower() if place == "header" else name] = parameter
        return list(declared.values())

    def _swagger_types(self, operation: Operation, key: str) -> list[str]:
        return list(map(str, one_or_many(operation.fields.get(key, self._document.root.get(key)) or ())))

    def _accept(self, operation: Operation) -> str:
        offered = self._swagger_types(operation, "produces") if self._document.is_swagger else []
        try:
            for status, reply in mapping(operation.fields.get("responses"), "responses").items():
                if str(status).startswith("2"):
                    content = self._document.resolved(reply, "a reply").get("content")
                    offered += map(str, mapping(content, "content"))
        except ToolDefinitionError:  # a malformed response description does not prevent the call
            return "*/*"
        return f"{concrete(best_of(offered))}, */*;q=0.1" if offered else "*/*"

    def _add(self, name: str, place: str, node: Node, is_required: bool) -> str:
        """Returns the argument's name, prefixed with its location if the name is already taken."""
        while name in self.arguments:
            name = f"{place}_{name}"
        self.arguments[name] = node
        if is_required:
            self.required.append(name)
        return name

    def _add_path(self, path: str, declared: Mapping[str, Mapping[str, Any]]) -> None:
        for name in dict.fromkeys(PLACEHOLDER.findall(path.partition("#")[0])):
            if name not in declared:
                self.notes.append(f"{name!r} is in the path but is not declared, so it takes any text")
            written = declared.get(name, {"name": name, "in": "path", "schema": {"type": "string"}})
            self._add_parameter(written, True)
            if written.get("x-multi-segment") is True or written.get("allowReserved") is True:
                self.layout.multi_segment += (name,)

    def _add_parameter(self, written: Mapping[str, Any], is_required: bool) -> str:
        name, place, schema, is_json = written["name"], written["in"], written.get("schema"), False
        if place in ("header", "cookie") and not HEADER_NAME.fullmatch(name):
            raise ToolDefinitionError(f"{name!r} is not a valid name for a {place}.")
        if schema is None and (content := mapping(written.get("content"), "a parameter's content")):
            media_type, media = next(iter(content.items()))
            schema, is_json = mapping(media, "a media type").get("schema"), kind_of(str(media_type)) == JSON
        node = self._schemas.described(schema, written.get("description"), written.get("deprecated") is True)
        argument = self._add(name, place, node, is_required)
        self.layout.parameters[argument] = ApiParameter.read(name, place, written, is_json)
        return argument

    def _add_body(self, written: Mapping[str, Any], media_type: str, content: Mapping[str, Any]) -> None:
        media = mapping(content.get(media_type), "a media type")
        encoding = {
            str(name): mapping(rule, "an encoding")
            for name, rule in mapping(media.get("encoding"), "encoding").items()
        }
        declared = self._schemas.read(media.get("schema"))
        node = self._without_null(declared)
        if "*" in media_type and kind_of(media_type) == JSON and _is_file(node):
            media_type = BINARY
        body = self.layout.body = Body(media_type, written.get("required") is True, encoding)
        if body.kind == MULTIPART:
            if "object" not in (types_of(node.rules) or ["object"]):
                self.notes.append("its multipart body names no fields, so it takes any")
                node = Node({"type": "object"})
            node = self._with_files(node, body)
        if body.kind in (JSON, FORM, MULTIPART) and _is_flat(node):
            self._add_fields(node, body)
            return
        text = written.get("description") or node.text
        if body.kind == BINARY:
            node = self._file(_described(node, text))
        elif body.kind == TEXT and not set(types_of(node.rules)) & {"string", "integer", "number", "boolean"}:
            node = Node({"type": "string", "description": f"The body, written as {body.media_type}. {text}"})
        else:
            self.layout.inside_body = frozenset(self._names_in(node))
            node = _described(declared if declared.reference and body.kind == JSON else node, text)
        self.layout.whole_body = self._add("body", "request", node, body.is_required)

    def _add_fields(self, node: Node, body: Body) -> None:
        fields, required = self._schemas.fields(node)
        for name, each in (fields | {name: Node({}) for name in required if name not in fields}).items():
            is_conditional = name in required and not body.is_required
            if is_conditional:
                each = each.updated(description=_NEEDED_TOGETHER + self._schemas.resolved(each).text)
            argument = self._add(name, "body", each, name in required and body.is_required)
            self.layout.fields[argument] = name
            self.layout.needed_together += (argument,) if is_conditional else ()

    def _members(self, node: Node) -> list[Node]:
        written = [each for key in (*UNIONS, "allOf") for each in node.rules.get(key, ())]
        return [self._schemas.resolved(self._schemas.read(each)) for each in written]

    def _without_null(self, node: Node) -> Node:
        """Returns `X` for `X | None`, which is how FastAPI writes an optional value."""
        node = self._schemas.resolved(node)
        members = [each for each in self._members(node) if types_of(each.rules) != ["null"]]
        if len(members) == 1 and len(node.nested) == 1 and "required" not in node.rules:
            return _described(members[0], node.text)
        return node

    def _names_in(self, node: Node, depth: int = 4) -> set[str]:
        inner = self._members(node) if depth else []
        return {*node.rules.get("properties", ())}.union(*[self._names_in(each, depth - 1) for each in inner])

    def _with_files(self, node: Node, body: Body) -> Node:
        """Returns the form with each file's schema replaced by `FILE_SCHEMA`, and sets `body.files`."""
        files = {}
        for form in (*self._members(node), node):
            for name, each in self._schemas.fields(form)[0].items():
                if (rules := self._as_files(each)) is not None:
                    files[name] = rules
        body.files = frozenset(files)
        if "properties" not in node.rules:
            return node
        properties = {name: files.get(name, each) for name, each in node.rules["properties"].items()}
        return node.updated(properties=properties)

    def _as_files(self, node: Node, depth: int = 3) -> dict[str, Any] | None:
        """Returns the schema to show for a file, a list of files or a union of those, and otherwise None."""
        node = self._without_null(node)
        if _is_file(node):
            return self._file(node).rules
        if depth and "items" in node.nested:
            items = self._as_files(self._schemas.read(node.rules["items"]), depth - 1)
            return items and node.rules | {"items": items}
        members = [each for each in self._members(node) if depth and types_of(each.rules) != ["null"]]
        choices = [self._as_files(each, depth - 1) for each in members]
        return {"anyOf": choices, "description": node.text} if choices and all(choices) else None

    def _file(self, node: Node) -> Node:
        return Node({**FILE_SCHEMA, "description": f"{node.text} {FILE_HINT}".lstrip()})


def _is_set_by_host(name: str, place: str, credentials: Credentials) -> bool:
    return credentials.owns(name, place) or (
        place == "header" and bool(_HOST_HEADERS.fullmatch(name.lower().replace("_", "-")))
    )


def _described(node: Node, text: Any) -> Node:
    return node.updated(description=text) if text and isinstance(text, str) else node


def _is_flat(node: Node) -> bool:
    """Whether the schema is an object with only its listed fields."""
    more = {key for key in node.rules.keys() - _FLAT_KEYWORDS if node.rules[key] is not False}
    is_closed = node.rules.get("properties") or node.rules.get("additionalProperties") is False
    return bool(is_closed) and not more and set(types_of(node.rules)) <= {"object", "null"}


def _is_file(node: Node) -> bool:
    rules = node.rules
    if "contentMediaType" in rules and "contentEncoding" not in rules:
        return kind_of(rules["contentMediaType"]) != JSON
    return rules.get("format") == "binary"
