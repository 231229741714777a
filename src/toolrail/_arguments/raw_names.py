"""Derives from a JSON Schema a second one, which refuses the names that the first does not declare.

Adding `additionalProperties: false` to the first would change what its `allOf`, `not` and `if` mean. So each
place in the arguments gets one closed schema, with the names of all the parts that may apply there.
"""

from collections.abc import Iterable
from typing import Any

from toolrail._schema.json_tree import Schema, branches_of, types_of
from toolrail._schema.refs import CONDITIONS, EVERY_PART, bases_of, parts_of, required_names, target_of

_MOST_COMBINATIONS = 5000
"""Schemas that overlap can combine in exponentially many ways."""
_OTHER_NAMES = ("additionalProperties", "unevaluatedProperties")
_DESCRIBING = {
    "object": ("properties", "patternProperties", *_OTHER_NAMES),
    "array": ("items", "prefixItems"),
}
_ANYTHING: Schema = {}


def names_schema(schema: Schema) -> Schema | None:
    """None if `schema`, which is in normal form, already refuses every undeclared name."""
    return _Places(schema).run()


class _Places:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._places: dict[frozenset[int], Schema] = {}
        self._waiting: list[tuple[str, list[Schema], list[Schema], list[str]]] = []
        self._branches: Schema = {}
        self._combinations = 0
        self._is_needed = False

    def run(self) -> Schema | None:
        entry = self._place([self._root])
        definitions = dict(self._root.get("$defs", {}))
        for name, schemas, parts, kinds in self._waiting:  # grows as it is read
            definitions[name] = self._array(parts) if "array" in kinds else {}
            definitions[name] |= self._object(schemas, parts) if "object" in kinds else {}
        return {**entry, "$defs": definitions | self._branches} if self._is_needed else None

    def _place(self, applying: Iterable[Any]) -> Schema:
        """The schema for a value that some or all of `applying` describe."""
        schemas: list[Schema] = [
            _ANYTHING if each is True else each for each in applying if each is not False
        ]
        key = frozenset(id(target_of(s, self._root) if _is_alias(s) else s) for s in schemas)
        if key not in self._places:
            self._places[key] = self._new_place(schemas if len(key) > 1 else schemas[:1])
        return self._places[key]

    def _new_place(self, schemas: list[Schema]) -> Schema:
        parts = parts_of(schemas, self._root, EVERY_PART)
        kinds = [
            kind
            for kind, keywords in _DESCRIBING.items()
            if any(part.get(keyword) for part in parts for keyword in keywords)
            and all(self._describes(each, kind) for each in schemas)
        ]
        if not kinds:
            return {}
        self._combinations += len(schemas) > 1
        if len(schemas) > 1 and self._combinations > _MOST_COMBINATIONS:
            return {
                "allOf": [self._place([each]) for each in schemas]
            }  # stricter: each must declare the name
        name = f"place:{len(self._waiting)}"  # no definition in normal form has a colon
        self._waiting.append((name, schemas, parts, kinds))
        return {"$ref": f"#/$defs/{name}"}

    def _object(self, schemas: list[Schema], parts: list[Schema]) -> Schema:
        declared = dict.fromkeys(name for part in parts for name in part.get("properties", ()))
        # A part may require a name that none describes.
        mentioned = {name: True for part in parts for name in required_names(part) if name not in declared}
        patterns = [item for part in parts for item in part.get("patternProperties", {}).items()]
        closed: Schema = {
            "properties": {name: self._place(_members(parts, name)) for name in declared} | mentioned
        }
        if patterns:
            is_alone = len(patterns) == 1 and not declared
            closed["patternProperties"] = {p: self._place([s]) if is_alone else True for p, s in patterns}
        if others := [other for part in parts for other in _other_members(part)]:
            return closed | {"additionalProperties": self._place(others)}
        listing = [part for part in parts if part.get("properties") or part.get("patternProperties")]
        if any(False not in map(part.get, _OTHER_NAMES) for part in listing):
            self._is_needed = True
            if not patterns and (by_name := self._branches_by_name(schemas, parts)):
                closed["dependentSchemas"] = by_name
        return closed | {"additionalProperties": False}

    def _branches_by_name(self, schemas: list[Schema], parts: list[Schema]) -> Schema:
        """A name that only some branches of a union declare needs one of those to match."""
        rivals = schemas if len(schemas) > 1 else []
        branches = [*rivals, *(branch for part in parts for branch in _branches(part))]
        common = set() if rivals else self._names_in(schemas[0])
        by_name: dict[str, list[Schema]] = {}
        for branch in branches:
            self._branches[f"branch:{id(branch)}"] = branch
            for name in self._names_in(branch) - common:
                by_name.setdefault(name, []).append({"$ref": f"#/$defs/branch:{id(branch)}"})
        # `if` gives one error, where `anyOf` alone would list those of every branch.
        return {
            name: {"if": {"anyOf": found}, "else": False}
            for name, found in by_name.items()
            if len(found) < len(branches)
        }

    def _names_in(self, schema: Any) -> set[str]:
        parts = parts_of([schema], self._root, CONDITIONS)
        return {name for part in parts for name in (*part.get("properties", ()), *required_names(part))}

    def _array(self, parts: list[Schema]) -> Schema:
        layouts = [
            (part.get("prefixItems", []), part.get("items", True))
            for part in parts
            if "items" in part or "prefixItems" in part
        ]
        contained = [part["contains"] for part in parts if "contains" in part]
        *first, rest = [
            self._place(
                [*(each[index] if index < len(each) else other for each, other in layouts), *contained]
            )
            for index in range(max(len(each) for each, _ in layouts) + 1)
        ]
        return {"prefixItems": first, "items": rest} if first else {"items": rest}

    def _describes(self, schema: Any, kind: str, above: tuple[int, ...] = ()) -> bool:
        """Whether it describes the members of an object or array, or rules that type out."""
        if isinstance(schema, bool) or id(schema) in above:
            return schema is not True
        if any(map(schema.get, _DESCRIBING[kind])) or kind not in (types_of(schema) or [kind]):
            return True
        above = (*above, id(schema))
        branches = branches_of(schema)
        return any(self._describes(base, kind, above) for base in bases_of(schema, self._root)) or (
            bool(branches) and all(self._describes(branch, kind, above) for branch in branches)
        )


def _branches(schema: Schema) -> list[Any]:
    return [*schema.get("anyOf", ()), *schema.get("oneOf", ())]


def _is_alias(schema: Schema) -> bool:
    return "$ref" in schema and schema.keys() <= {"$ref", "description", "title", "default"}


def _members(parts: list[Schema], name: str) -> list[Any]:
    found = []
    for part in parts:
        declared = part.get("properties", {})
        found += [declared[name]] if name in declared else _other_members(part)
    return found


def _other_members(part: Schema) -> list[Any]:
    """The schemas for undeclared names, if the part admits any."""
    if stated := [part[keyword] for keyword in _OTHER_NAMES if keyword in part]:
        return [each for each in stated if each is not False]
    # In OpenAPI, a discriminator with no union marks a base class, whose subclasses add names.
    is_base_class = "discriminator" in part and not branches_of(part)
    return [True] if is_base_class or "propertyNames" in part else []
