"""What a JSON Schema expects at one place in the arguments.

A keyword that is not read here allows anything. So a value that does not fit is certainly invalid, and is
safe to repair or refuse. The validator decides about all other values.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, count, repeat
from typing import Any

from toolrail._arguments.json_input import BARE_NUMBER
from toolrail._arguments.keywords import FIND_DROPPED, HIDDEN_NAMES, KEEPS_DIGITS, PARSES_JSON, UNION_MEMBER
from toolrail._schema.json_tree import JSON_TYPES
from toolrail._schema.refs import merge_schemas, target_of

Node = Mapping[str, Any]

KINDS = frozenset(JSON_TYPES.values())

_ANYTHING: Node = {}
_MOST_ALTERNATIVES = 1000


def kind_of(value: Any) -> str | None:
    """The JSON type of a plain value, and None for any other Python object."""
    return JSON_TYPES.get(type(value)) or ("number" if isinstance(value, float) else None)


class Expected:
    """The alternatives that a value at one place may match. A union has several, and other schemas one."""

    def __init__(self, alternatives: list[Node], cache: "_ExpectedCache") -> None:
        self.alternatives = alternatives
        self._cache = cache
        self._keywords: dict[str, list[Any]] = {}

    @staticmethod
    def of(schema: Node) -> "Expected":
        return _ExpectedCache(schema).expected([schema])

    @cached_property
    def kinds(self) -> frozenset[str]:
        return frozenset().union(*map(_kinds, self.alternatives))

    @cached_property
    def choices(self) -> list[Any]:
        return [choice for node in self.alternatives for choice in _choices(node) or ()]

    @cached_property
    def free_kinds(self) -> frozenset[str]:
        """The JSON types that no `enum` or `const` restricts."""
        return frozenset().union(*(_kinds(node) for node in self.alternatives if _choices(node) is None))

    @cached_property
    def formats(self) -> list[str]:
        """The string formats, or none if some alternative takes any string."""
        formats = [node.get("format", "") for node in self.of_kind("string") if _choices(node) is None]
        return formats if all(formats) else []

    @cached_property
    def wants_dates(self) -> bool:
        return bool(self.formats) and {"date", "date-time"}.issuperset(self.formats)

    @cached_property
    def may_be_decimal(self) -> bool:
        """Whether this is how pydantic shows a Decimal: a number or text."""
        if self.kinds == KINDS:
            return any(KEEPS_DIGITS in node for node in self.alternatives)
        return {"number", "string"} <= self.free_kinds

    @cached_property
    def is_decimal(self) -> bool:
        """Whether a number here can only become a Decimal."""
        numbers = [node for node in self.alternatives if "number" in _kinds(node)]
        return bool(numbers) and self.kinds != KINDS and all(KEEPS_DIGITS in node for node in numbers)

    def admits(self, value: Any) -> bool:
        """Whether the value is of a right kind or choice. Its members are not looked at."""
        kind = kind_of(value)
        if kind == "string" and self.wants_dates and BARE_NUMBER.fullmatch(value):
            return value in self.choices  # pydantic would read "20240131" as seconds since 1970
        if kind in self.free_kinds or (
            kind == "number" and "integer" in self.free_kinds and value.is_integer()
        ):
            return True
        if kind in ("array", "object"):
            return value in self.choices
        return kind is not None and (kind == "boolean", value) in self._scalar_choices

    @cached_property
    def _scalar_choices(self) -> set[tuple[bool, Any]]:
        """Each with whether it is a boolean, since `True == 1`."""
        return {(type(each) is bool, each) for each in self.choices if not isinstance(each, list | dict)}

    @cached_property
    def choices_by_folded(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for choice in self.choices:
            if isinstance(choice, str):
                found.setdefault(choice.casefold(), set()).add(choice)
        return found

    @cached_property
    def names(self) -> dict[str, None]:
        """The declared members of an object, in order."""
        return dict.fromkeys(name for node in self._objects for name in node.get("properties", ()))

    @cached_property
    def required(self) -> list[str]:
        """The members that every alternative requires."""
        lists = [_required(node) for node in self._objects] or [[]]
        return [name for name in lists[0] if all(name in others for others in lists)]

    @cached_property
    def members(self) -> dict[str, "Expected"]:
        return {
            name: self._cache.expected(
                node.get("properties", {}).get(name, _other_members(node)) for node in self._objects
            )
            for name in self.names
        }

    @cached_property
    def other_members(self) -> "Expected":
        """What an undeclared member may be. It has no alternatives when the object is closed."""
        return self._cache.expected(map(_other_members, self._objects))

    @cached_property
    def first_items(self) -> list["Expected"]:
        """What each position of a tuple holds."""
        layouts = [_item_layout(node) for node in self.of_kind("array")]
        return [
            self._cache.expected(first[index] if index < len(first) else rest for first, rest in layouts)
            for index in range(max((len(first) for first, _ in layouts), default=0))
        ]

    @cached_property
    def other_items(self) -> "Expected":
        return self._cache.expected(_item_layout(node)[1] for node in self.of_kind("array"))

    @cached_property
    def content(self) -> "Expected":
        """What the text of a `Json[...]` field holds. It has no alternatives for any other place."""
        return self._cache.expected(
            node["contentSchema"] for node in self.alternatives if PARSES_JSON in node
        )

    @cached_property
    def options(self) -> list["Expected"]:
        """Each alternative on its own."""
        return [self._cache.expected([node]) for node in self.alternatives]

    def keywords(self, prefix: str) -> list[Any]:
        """The values of the keywords that start with `prefix`, in all the alternatives."""
        if prefix not in self._keywords:
            found = [node[key] for node in self.alternatives for key in node if key.startswith(prefix)]
            self._keywords[prefix] = found
        return self._keywords[prefix]

    def without(self, members: Collection[Any]) -> "Expected":
        """The alternatives that have none of these `UNION_MEMBER` marks."""
        kept = [each for each in self.options if not any(m in members for m in each.keywords(UNION_MEMBER))]
        return self._cache.expected(node for each in kept for node in each.alternatives)

    def narrowed_to(self, value: Mapping[Any, Any]) -> "Expected":
        """The union members that best match this object, by its discriminators and then its keys."""
        if len(self._objects) < 2:
            return self
        distances = {each: each._distance(value, self) for each in self.options if each._objects}
        nearest = min(distances.values())
        return self._cache.expected(each._objects[0] for each in distances if distances[each] == nearest)

    def unknown_names(self, value: Mapping[Any, Any]) -> list[Any]:
        if value.keys() <= self.names.keys():
            return []
        unknown = [name for name in value if name not in self.names]
        if self.other_members.alternatives:
            return [name for name in unknown if any(name in each for each in self.keywords(HIDDEN_NAMES))]
        for node in self._objects:
            if unknown and callable(node.get(FIND_DROPPED)):
                unknown = node[FIND_DROPPED](value, unknown)
        return unknown

    def members_of(self, value: Any) -> Iterator[tuple[Any, Any, "Expected"]]:
        """(name or index, member, what is expected of it) for each member of an object or an array."""
        if isinstance(value, Mapping):
            members, others = self.members, self.other_members
            return ((name, member, members.get(name, others)) for name, member in value.items())
        return zip(count(), value, chain(self.first_items, repeat(self.other_items)))

    def places(self, most: int) -> list["Expected"]:
        """This place and those inside it at any depth, up to about `most`."""
        found = [self]
        for place in found:  # grows as it is read
            if len(found) < most:
                inner = (*place.members.values(), *place.first_items, place.other_members, place.other_items)
                found += [each for each in dict.fromkeys(inner) if each not in found]
        return found

    def _distance(self, value: Mapping[Any, Any], union: "Expected") -> tuple[int, int]:
        """A tag is wrong if it is not the only choice here, or is a choice of another member of `union`."""
        wrong_tags = sum(
            len(member.choices) == 1 or union.members[name].admits(value[name])
            for name, member in self.members.items()
            if not member.free_kinds and value.get(name) is not None and not member.admits(value[name])
        )
        missing = sum(name not in value for name in self.required)
        unknown = 0 if self.other_members.alternatives else sum(name not in self.names for name in value)
        return wrong_tags, missing + unknown

    @cached_property
    def _objects(self) -> list[Node]:
        return self.of_kind("object")

    def of_kind(self, kind: str) -> list[Node]:
        return [node for node in self.alternatives if kind in _kinds(node)]


class _ExpectedCache:
    """Builds each `Expected` of a schema once, so that the graph of a recursive schema is finite."""

    def __init__(self, root: Node) -> None:
        self._root = root
        self._flattened: dict[int, tuple[Node, list[Node]]] = {}
        self._made: dict[frozenset[int], Expected] = {}

    def expected(self, schemas: Iterable[Node | bool]) -> Expected:
        nodes = {id(node): node for schema in schemas for node in self._alternatives(schema)}
        key = frozenset(nodes)
        return self._made.get(key) or self._made.setdefault(key, Expected(list(nodes.values()), self))

    def _alternatives(self, schema: Node | bool, above: tuple[int, ...] = ()) -> list[Node]:
        if isinstance(schema, bool) or id(schema) in above:  # a loop of references allows anything
            return [_ANYTHING] if schema else []
        if id(schema) not in self._flattened:
            self._flattened.setdefault(id(schema), (schema, self._flatten(schema, (*above, id(schema)))))
        return self._flattened[id(schema)][1]

    def _flatten(self, schema: Node, above: tuple[int, ...]) -> list[Node]:
        groups = [self._alternatives(part, above) for part in schema.get("allOf", ())]
        if "$ref" in schema:
            groups.append(self._alternatives(target_of(schema, self._root), above))
        for union in filter(None, (schema.get("anyOf"), schema.get("oneOf"))):
            groups.append([node for member in union for node in self._alternatives(member, above)])
        if not groups:
            return [schema]
        nodes: list[Node] = [
            {k: v for k, v in schema.items() if k not in ("allOf", "anyOf", "oneOf", "$ref")}
        ]
        for group in groups:
            if len(nodes) * len(group) <= _MOST_ALTERNATIVES:
                nodes = [merge_schemas(node, other) for node in nodes for other in group]
        return nodes


def _required(node: Node) -> list[str]:
    required = node.get("required")
    return required if isinstance(required, list) else []


def _choices(node: Node) -> list[Any] | None:
    return [node["const"]] if "const" in node else node.get("enum")


def _kinds(node: Node) -> frozenset[str]:
    declared = node.get("type", KINDS)
    kinds = {declared} if isinstance(declared, str) else set(declared)
    if (choices := _choices(node)) is not None:
        kinds = {kind for choice in choices if (kind := kind_of(choice))}
    if "number" in kinds:
        kinds.add("integer")
    return frozenset(kinds)


def _other_members(node: Node) -> Node | bool:
    return "patternProperties" in node or node.get("additionalProperties", True)


def _item_layout(node: Node) -> tuple[list[Node | bool], Node | bool]:
    items = node.get("items", True)
    if isinstance(items, list):  # how drafts before 2020-12 write a tuple
        return items, node.get("additionalItems", True)
    return node.get("prefixItems", []), items
