"""Applies the credential list: to one field, to validated values, and to a declared JSON Schema."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from toolrail._data.credentials import is_listed
from toolrail._schema.json_tree import Schema, branches_of, copy_json, literals_of, subschemas
from toolrail._schema.properties import OTHER_NAMES, spellings_of
from toolrail._schema.refs import EVERY_PART, bases_of, member_schemas, parts_of, required_names
from toolrail._schema.reshaping import without_unused_definitions
from toolrail._signature.fields import attribute_name

Path = tuple[str | int, ...]


def listed_name(
    spellings: Collection[str], exposed: Iterable[str], schema: Any, root: Any, is_enforced: bool = True
) -> str | None:
    """Return the name that hides an optional parameter or field, or None if the model may set it.

    `spellings` are its name and its aliases, and `exposed` holds the names given to `expose=`.
    `root` has the `$defs` of its `schema`. A guessed schema is not enforced.
    """
    name = next(filter(is_listed, spellings), None)
    if name is None or any(each in spellings for each in exposed):
        return None
    leaves = [part for part in parts_of([schema], root) if not (bases_of(part, root) or branches_of(part))]
    forms = [part for part in leaves if part.get("type") != "null"]
    is_choice = is_enforced and all(map(_is_choice, forms))  # as in `token: Literal["USDC", "ETH"]`
    is_column_names = name == "headers" and all(map(_is_list_of_text, forms))
    return None if forms and (is_choice or is_column_names) else name


def may_require(schema: Schema, name: str) -> bool:
    """Whether any part of a whole schema requires a top-level name, even under a condition."""
    return any(name in required_names(part) for part in parts_of([schema], schema, EVERY_PART))


def _is_choice(form: Schema) -> bool:
    return {type(choice) for choice in literals_of(form)} - {type(None)} == {str}


def _is_list_of_text(form: Schema) -> bool:
    items = form.get("items")
    return form.get("type") == "array" and (
        items == {} or (isinstance(items, dict) and items.get("type") == "string")
    )


def without_hidden_fields(plain: Any, value: Any, hidden: Mapping[Any, Collection[str]]) -> Any:
    """Return `plain`, the JSON form of `value`, less the fields that `hidden` names for each class."""
    if getattr(value, "__pydantic_root_model__", False):
        value = value.root
    if isinstance(plain, list) and isinstance(value, Collection) and len(plain) == len(value):
        return [without_hidden_fields(each, item, hidden) for each, item in zip(plain, value, strict=True)]
    if not isinstance(plain, dict):
        return plain
    if isinstance(value, Mapping):
        members = dict(zip(plain, value.values(), strict=False))
        return {key: without_hidden_fields(each, members.get(key), hidden) for key, each in plain.items()}
    kept = {}
    for key, member in plain.items():
        name = attribute_name(type(value), key, ("serialization_alias", "alias"))
        if name not in hidden.get(type(value), ()):
            is_nested = isinstance(member, dict | list)
            kept[key] = (
                without_hidden_fields(member, getattr(value, name, None), hidden) if is_nested else member
            )
    return kept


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
