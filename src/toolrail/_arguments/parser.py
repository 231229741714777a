"""Turns the arguments of a call into validated Python values, or into an error that the model can act on."""

import marshal
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import orjson
from pydantic_core import ValidationError

from toolrail._arguments.limits import MAX_SIZE, MOST_PROBLEMS
from toolrail._arguments.quick_check import QuickCheck, holds_plain_scalars, takes_only_scalars
from toolrail._arguments.traits import Traits, Validator
from toolrail._data.errors import ToolError
from toolrail._schema.json_tree import copy_json

if TYPE_CHECKING:
    from toolrail._arguments.review import Reviewer

Parsed = tuple[dict[str, Any], tuple[str, ...]]

_QUICK_TO_COUNT = 4096


class ArgumentParser:
    """Parses the calls of one tool.

    Well-formed arguments take a fast path: strict validation and a quick check. The rest go to `Reviewer`.
    Validators and tools may change what they get, so they get copies of the caller's containers.
    """

    def __init__(
        self,
        tool_name: str,
        validator: Validator,
        enforced: Mapping[str, Any],
        traits: Traits,
        shown: Mapping[str, Any],
        positional_names: Sequence[str],
        variadic: str | None,
    ) -> None:
        """`enforced` is the schema that `validator` checks. `shown` also has the guessed types."""
        self._for_reviewer = (tool_name, validator, traits, enforced, shown)
        self._validate_json = validator.validate_json
        self._validate_python = validator.validate_python
        self._traits = traits
        self._positional_names = positional_names
        self._variadic = variadic
        self._check = QuickCheck(enforced, traits, lambda data: self._reviewer.misreadings.in_arguments(data))
        self._countable_size = _QUICK_TO_COUNT if self._check.checks_only_names else 0
        is_closed = enforced.get("additionalProperties") is False  # so the validator checks the names
        is_plain = is_closed and not (self._check.checks_values or traits.prefers_text)
        self._tries_scalars = is_plain and (traits.exposes_input or takes_only_scalars(enforced))
        self._guesses = self._reviewer.guesses if traits.has_guesses else None
        self.is_repeatable = traits.is_repeatable

    @cached_property
    def _reviewer(self) -> "Reviewer":
        from toolrail._arguments.review import Reviewer

        return Reviewer(*self._for_reviewer)

    def parse(
        self, arguments: Mapping[str, Any] | str, positional: Sequence[Any] = (), repair: bool = True
    ) -> Parsed:
        """Return the validated values by name, and what was repaired. Raises only `InvalidArguments`."""
        try:
            if positional:
                arguments = self._named(arguments, positional)
            values, has_many_errors = None, False
            try:
                if type(arguments) is str and (size := len(arguments)) <= MAX_SIZE:
                    text = arguments or "{}"
                    values = self._validate_json(text, strict=True)
                    # With one colon for each argument, no name was given twice.
                    is_plain = size < self._countable_size and text.count(":") == len(values)
                    if not (is_plain or self._check.passes_text(text, values)):
                        values = None
                elif type(arguments) is dict:
                    values = self._from_data(arguments)
            except ValidationError as error:
                values, has_many_errors = None, error.error_count() > MOST_PROBLEMS
            if values is not None and not (self._guesses and repair and self._guesses.misfits(values)):
                return values, ()
            return self._reviewer.review(arguments, repair, has_many_errors)
        except Exception as error:
            self._reviewer.refuse(error)

    def unvalidated(self, arguments: Mapping[str, Any] | str, positional: Sequence[Any]) -> dict[str, Any]:
        """The values by name as they were sent, for arguments that `parse` has accepted."""
        named = self._named(arguments, positional) if positional else arguments
        return self._reviewer.unwrapped(named, repair=True)[0]

    def _from_data(self, data: dict[str, Any]) -> Any:
        """Strict mode takes a date's text or an enum's value only from JSON, and objects only from Python."""
        is_flat = self._tries_scalars and holds_plain_scalars(data)
        if is_flat:
            try:
                return self._validate_python(data, strict=True)
            except ValidationError:
                pass
        encoded = self._check.passed_data(data)
        if encoded is None:
            return None
        if not encoded:
            return self._validate_python(copy_json(data), strict=True)
        if not (is_flat or self._traits.prefers_text):
            try:
                return self._validate_python(
                    copy_json(data) if self._traits.exposes_input else data, strict=True
                )
            except ValidationError:
                pass
        if _is_builtin(data) and orjson.loads(encoded) == data:  # a tuple would differ, and NaN would be null
            return self._validate_json(encoded, strict=True)
        return self._validate_python(copy_json(data), strict=True)

    def _named(self, arguments: Mapping[str, Any] | str, positional: Sequence[Any]) -> dict[str, Any]:
        names, named, count = self._positional_names, {}, 0
        try:
            for value in positional:  # twice as quick as `dict(zip(...))`
                named[names[count]] = value
                count += 1
        except IndexError:
            if self._variadic is None:
                raise ToolError(f"it takes {count} values by position, and got {len(positional)}") from None
            named[self._variadic] = list(positional[count:])
        if arguments:
            given = (
                arguments
                if type(arguments) is dict
                else self._reviewer.as_mapping(arguments, repair=False)[0]
            )
            for name in given:
                if name in named:
                    twice = ", ".join(each for each in named if each in given)
                    raise ToolError(f"they give {twice} both by position and by name")
            named |= given
        return named


def _is_builtin(data: Any) -> bool:
    """Whether data that orjson can write is free of what it converts: enums, dates and UUIDs."""
    try:
        marshal.dumps(data)
    except ValueError:
        return False
    return True
