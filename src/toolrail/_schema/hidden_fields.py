"""Applies the credential list to the objects inside a declared JSON Schema."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from toolrail._schema.credentials import is_listed, listed_name
from toolrail._schema.json_tree import Schema, copy_json, subschemas
from toolrail._schema.refs import member_schemas, parts_of
from toolrail._schema.reshaping import without_unused_definitions

Path = tuple[str | int, ...]


class HiddenFields:
    """A schema in normal form, less the optional listed fields below its top level."""

    def __init__(self, schema: Schema, exposed: Collection[str]) -> None:
        self._root = schema
        self._hidden: dict[int, set[str]] = {}
        """The names that were removed from each subschema, by its `id`."""
        nested = subschemas(schema)[:-1]
        if any(is_listed(name) for _, node in nested for name in node.get("properties", ())):
            self._root = copy_json(schema)
            self._remove_listed(exposed)
        self.names = sorted({name for names in self._hidden.values() for name in names})
        self.schema = without_unused_definitions(self._root) if self.names else schema

    def _remove_listed(self, exposed: Collection[str]) -> None:
        nodes = [node for _, node in subschemas(self._root)]
        # One part of a composed schema may require a field that another part describes.
        required: dict[int, set[str]] = {}
        for node in nodes:
            parts = parts_of([node], self._root)
            names = {name for part in parts for name in part.get("required", ())}
            for part in parts:
                required.setdefault(id(part), set()).update(names)
        for node in nodes[:-1]:
            for name, body in list(node.get("properties", {}).items()):
                if name not in required[id(node)] and listed_name([name], body, exposed):
                    del node["properties"][name]
                    self._hidden.setdefault(id(node), set()).add(name)

    def paths_in(self, arguments: dict[str, Any]) -> Iterator[Path]:
        """Yield the path of each hidden field that the arguments set. An open object would accept them."""
        return self._paths(arguments, [self._root], ())

    def _paths(self, value: Any, schemas: Iterable[Any], at: Path) -> Iterator[Path]:
        if not (isinstance(value, Mapping | list | tuple) and (parts := parts_of(schemas, self._root))):
            return
        hidden = {name for part in parts for name in self._hidden.get(id(part), ())}
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            if key in hidden and not any(key in part.get("properties", ()) for part in parts):
                yield (*at, key)
            else:
                yield from self._paths(member, member_schemas(parts, key), (*at, key))
