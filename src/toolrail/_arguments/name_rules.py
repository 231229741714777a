"""Rules on argument names that a schema does not state: reserved names, and names that need others."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from pydantic_core import InitErrorDetails, ValidationError

from toolrail._data.credentials import is_listed


class NameChecker:
    """A validator that also checks which names are given."""

    def __init__(
        self,
        validator: Any,
        reserved: frozenset[str],
        prerequisites: Mapping[str, list[str]],
        allowed: Collection[str] | None,
        hidden_paths: Callable[[dict[str, Any]], Iterable[tuple[str | int, ...]]] | None,
    ) -> None:
        """`reserved` names are refused. A key of `prerequisites` is required if one of its values is given.

        `allowed` is set for an open **kwargs, which takes no other private or credential name.
        `hidden_paths` finds the nested fields that were left out of a declared schema, which are refused too.
        """
        self._validator = validator
        self._reserved = reserved
        self._prerequisites = prerequisites
        self._allowed = allowed
        self._hidden_paths = hidden_paths

    def validate_json(self, text: Any, **options: Any) -> Any:
        return self._checked(self._validator.validate_json(text, **options))

    def validate_python(self, value: Any, **options: Any) -> Any:
        return self._checked(self._validator.validate_python(value, **options))

    def _checked(self, arguments: dict[str, Any]) -> dict[str, Any]:
        refused = self._reserved.intersection(arguments)
        if self._allowed is not None:
            others = arguments.keys() - self._allowed
            refused |= {name for name in others if name.startswith("_") or is_listed(name)}
        paths: list[tuple[str | int, ...]] = [(name,) for name in sorted(refused)]
        paths += self._hidden_paths(arguments) if self._hidden_paths else ()
        errors = [InitErrorDetails(type="extra_forbidden", loc=path, input=None) for path in paths]
        errors += [
            InitErrorDetails(type="missing", loc=(name,), input=None)
            for name, later in self._prerequisites.items()
            if name not in arguments and not arguments.keys().isdisjoint(later)
        ]
        if errors:
            raise ValidationError.from_exception_data("arguments", errors)
        return arguments
