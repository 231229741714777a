"""Refuses input that would lose a dict key or a set item in validation."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic_core import (
    InitErrorDetails,
    PydanticCustomError,
    ValidationError,
    from_json,
)

from toolrail._arguments.expected import KINDS, Expected
from toolrail._arguments.problems import Path
from toolrail._arguments.quick_check import count_names
from toolrail._arguments.traits import FIND_LOSS


class LossChecker:
    """A validator that also runs the `FIND_LOSS` checks in its schema."""

    def __init__(self, validator: Any, schema: Mapping[str, Any], counts_keys: bool = False) -> None:
        """`counts_keys` says that `only_merges_keys` holds, and that the validator adds no names."""
        self._validator = validator
        self._counts_keys = counts_keys
        self._expected = Expected.of(schema)

    def validate_json(self, text: Any, **options: Any) -> Any:
        values = self._validator.validate_json(text, **options)
        if self._counts_keys and _keeps_every_key(text if isinstance(text, str) else text.decode(), values):
            return values
        return self._checked(values, from_json(text))

    def validate_python(self, value: Any, **options: Any) -> Any:
        return self._checked(self._validator.validate_python(value, **options), value)

    def _checked(self, values: Any, given: Any) -> Any:
        if errors := list(_errors(given, self._expected, ())):
            raise ValidationError.from_exception_data("arguments", errors)
        return values


def _keeps_every_key(text: str, values: dict[str, Any]) -> bool:
    """Whether the values have a name for each colon in the text, and no key is written like "1.000"."""
    names = len(values) + sum(map(count_names, values.values()))
    return text.count(":") == names and "\\" not in text and text.rfind('.000"') < 0


def _errors(value: Any, expected: Expected, path: Path) -> Iterator[InitErrorDetails]:
    if isinstance(value, Mapping):
        expected = expected.narrowed_to(value)
    for node in expected.alternatives:
        for key, text in node[FIND_LOSS](value) if callable(node.get(FIND_LOSS)) else ():
            error = PydanticCustomError("lost", "{text}", {"text": text})
            yield {"type": error, "loc": (*path, key), "input": None}
    for key, member, inner in expected.beside(value) if expected.nests else ():
        if inner.kinds != KINDS and isinstance(member, (dict, list, tuple, Mapping)):
            yield from _errors(member, inner, (*path, key))
