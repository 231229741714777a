"""Validates arguments against a declared JSON Schema."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic_core import ValidationError, from_json

from toolrail._arguments.raw_names import names_schema
from toolrail._schema.json_tree import Schema
from toolrail._schema.normalizing import compile_schema

if TYPE_CHECKING:
    from toolrail._arguments.raw_errors import RawErrors


class RawValidator:
    """A schema in normal form behind the interface of `pydantic_core.SchemaValidator`."""

    def __init__(self, schema: Schema, is_open: bool) -> None:
        """If `is_open`, only the schema's own keywords refuse an undeclared name."""
        self._schema = schema
        self._validator = compile_schema(schema)
        self._names = None if is_open else names_schema(schema)
        self._names_validator = compile_schema(self._names) if self._names else None

    def validate_json(self, text: str | bytes, /, *, strict: bool | None = None) -> Any:
        try:
            data = from_json(text)
        except (TypeError, ValueError) as error:
            detail: Any = {"type": "json_invalid", "input": None, "ctx": {"error": str(error)}}
            raise ValidationError.from_exception_data("arguments", [detail]) from None
        if type(data) is dict and self._is_valid(data):
            return data
        return self.validate_python(data)

    def validate_python(self, data: Any, /, *, strict: bool | None = None) -> Any:
        if not isinstance(data, dict):
            raise ValidationError.from_exception_data("arguments", [{"type": "dict_type", "input": None}])
        if not self._is_valid(data):
            self._errors.check(data)
        return dict(data)

    def _is_valid(self, data: dict[str, Any]) -> bool:
        names = self._names_validator
        try:
            return self._validator.is_valid(data) and (names is None or names.is_valid(data))
        except ValueError:  # it holds a Python value that the validator cannot read
            return False

    @cached_property
    def _errors(self) -> "RawErrors":
        from toolrail._arguments.raw_errors import RawErrors

        return RawErrors(self._schema, self._validator, self._names, self._names_validator)
