"""The paths that `destinations=` and `trusted=` name, such as "message.to". A path goes through lists."""

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.json_tree import Schema, branches_of, literals_of, types_of
from toolrail._schema.refs import bases_of, parts_of, schemas_within
from toolrail._tools.spec import ToolSpec
from toolrail._tools.tool_names import near_name_hint


def check_labels(spec: ToolSpec) -> None:
    _check_paths("destinations", spec.policy.destinations or (), spec._schema)
    if isinstance(spec.policy.trusted, tuple) and not spec.result:
        from toolrail._schema.returns import ReturnType

        # Not `spec.result_schema()`, which would cache a return type whose names are not all defined yet.
        _check_paths("trusted", spec.policy.trusted, ReturnType(spec.interface).schema or {})


def _check_paths(option: str, paths: Sequence[str], schema: Schema) -> None:
    """Refuse a path that the schema rules out, since a misspelt one would silently label nothing."""
    for path in paths:
        nodes = _objects([schema], schema)
        for depth, step in enumerate(steps_of(path, schema)):
            fields = [node.get("properties", {}) for node in nodes]
            found = [each[step] for each in fields if step in each]
            is_parameter = option == "destinations" and depth == 0
            if not found and any(_is_open(node, is_parameter) for node in nodes):
                break
            if not found:
                known = [name for each in fields for name in each]
                hint = near_name_hint(step, known) or f" The names there are: {', '.join(known) or 'none'}."
                what = "a parameter that the model sets" if is_parameter else "a field"
                raise ToolDefinitionError(f"{option}= names {path!r}, but {step!r} is not {what}.{hint}")
            nodes = _objects(found, schema)


def steps_of(path: str, schema: Schema) -> list[str]:
    """Split a path at its dots, unless the whole path is the name of a parameter."""
    return [path] if path in schema.get("properties", ()) else path.split(".")


def values_at(value: Any, steps: Sequence[str]) -> Iterator[Any]:
    """Yield the values at a path in JSON data."""
    if not steps:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from values_at(item, steps)
    elif isinstance(value, dict) and steps[0] in value:
        yield from values_at(value[steps[0]], steps[1:])


def destinations_in(
    value: Any, paths: Sequence[Sequence[str]], names: Set[str] | None, at: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield (path, value) for each value that `paths` reach inside `value`, which is itself at the path `at`.

    A value that has none of the fields is yielded whole, since it may be another branch of a union. So is
    one with a key outside the schema's `names`, since that key may be an alias of the field.
    """
    if all(paths) and isinstance(value, list):
        for item in value:
            yield from destinations_in(item, paths, names, at)
        return
    is_followed = all(paths) and isinstance(value, dict) and (names is None or value.keys() <= names)
    fields = dict.fromkeys(path[0] for path in paths if path[0] in value) if is_followed else {}
    if not fields:
        yield at, value
    for field in fields:
        rests = [path[1:] for path in paths if path[0] == field]
        yield from destinations_in(value[field], rests, names, (*at, field))


def literals_in(node: Any, root: Schema) -> Iterator[Any]:
    """Yield the values of each enum in a schema, and in the schemas that it refers to."""
    for each in schemas_within(node, root):
        yield from literals_of(each)


def _objects(schemas: Iterable[Any], root: Schema) -> list[Schema]:
    """Return the schemas of the objects that a value may be, or may be a list of."""
    objects, seen = [], set()
    pending = list(schemas)
    for schema in pending:  # grows as it is read
        for part in parts_of([{} if schema is True else schema], root):
            if part and id(part) in seen:
                continue
            seen.add(id(part))
            types, inner = types_of(part), [*bases_of(part, root), *branches_of(part)]
            pending += [each for each in inner if each is True]
            if "array" in types or "prefixItems" in part:
                pending += part.get("prefixItems") or [part.get("items", True)]
            if "properties" in part or "object" in types or not (types or inner or "prefixItems" in part):
                objects.append(part)
    return objects


def _is_open(node: Schema, is_parameter: bool) -> bool:
    """Whether an object may have fields that its schema does not list."""
    takes_more = node.get("additionalProperties", False) is not False or "patternProperties" in node
    return takes_more or not (is_parameter or "properties" in node)
