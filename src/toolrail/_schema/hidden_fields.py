"""Applies the credential list to the objects inside a declared JSON Schema."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from toolrail._schema.credentials import OTHER_NAMES, is_listed, listed_name, spellings_of
from toolrail._schema.json_tree import Schema, copy_json, subschemas
from toolrail._schema.refs import EVERY_PART, member_schemas, parts_of, required_names
from toolrail._schema.reshaping import without_unused_definitions

Path = tuple[str | int, ...]


class HiddenFields:
    """A schema in normal form, less the optional listed fields below its top level."""

    def __init__(self, schema: Schema, exposed: Collection[str]) -> None:
        self._root = self.schema = schema
        self._hidden: dict[int, set[str]] = {}
        """The spellings of the fields that were removed from each subschema, by its `id`."""
        self.names: set[str] = set()
        nested = [node for _, node in subschemas(schema)[:-1]]
        if any(OTHER_NAMES in node or any(map(is_listed, node.get("properties", ()))) for node in nested):
            self._root = copy_json(schema)
            self._remove_listed(exposed)
            self.schema = without_unused_definitions(self._root) if self.names else self._root

    def _remove_listed(self, exposed: Collection[str]) -> None:
        nodes = [node for _, node in subschemas(self._root)]
        # The parts of a composed schema describe one object: one may require a field that another declares.
        siblings: dict[int, list[Schema]] = {}
        for node in nodes:
            for part in (parts := parts_of([node], self._root, EVERY_PART)):
                siblings.setdefault(id(part), []).extend(parts)
        for node in nodes[:-1]:
            for key, body in list(node.get("properties", {}).items()):
                name = listed_name(spellings_of(key, body), exposed, body, self._root)
                if name and not any(key in required_names(part) for part in siblings[id(node)]):
                    del node["properties"][key]
                    self._hidden.setdefault(id(node), set()).update(spellings_of(key, body))
                    self.names.add(name)
        for node in nodes:
            node.pop(OTHER_NAMES, None)
            if id(node) in self._hidden and not any(part.get("properties") for part in siblings[id(node)]):
                node.setdefault("additionalProperties", False)  # with no properties, it would take any name
            for keyword, values in ("default", [node.get("default")]), ("examples", node.get("examples", ())):
                if any(any(self._paths(value, [node], ())) for value in values):
                    del node[keyword]

    def paths_in(self, arguments: dict[str, Any]) -> Iterator[Path]:
        """Yield the path of each hidden field that the arguments set. An open object would accept them."""
        return self._paths(arguments, [self._root], ())

    def _paths(self, value: Any, schemas: Iterable[Any], at: Path) -> Iterator[Path]:
        parts = parts_of(schemas, self._root, EVERY_PART) if isinstance(value, Mapping | list | tuple) else []
        if not parts:
            return
        hidden = {name for part in parts for name in self._hidden.get(id(part), ())}
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            is_hidden = key in hidden or (hidden and isinstance(key, str) and is_listed(key))
            if is_hidden and not any(key in part.get("properties", ()) for part in parts):
                yield (*at, key)
            else:
                yield from self._paths(member, member_schemas(parts, key), (*at, key))
