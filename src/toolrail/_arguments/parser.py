"""Turns the arguments of a call into validated Python values, or into an error that the model can act on.

A call goes only as far as it needs to, and each later stage is imported on first use:

1. Here: strict validation, which is enough for a flat object of plain values.
2. `QuickCheck`: cheap tests for what strict validation lets through, such as a name given twice.
3. `Reviewer`: compares the arguments with the schema, then repairs them or says what is wrong.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic_core import ValidationError

from toolrail._arguments.limits import MAX_SIZE, MOST_PROBLEMS
from toolrail._arguments.traits import Traits, Validator
from toolrail._data.errors import ToolError

if TYPE_CHECKING:
    from toolrail._arguments.quick_check import QuickCheck
    from toolrail._arguments.review import Reviewer

Parsed = tuple[dict[str, Any], tuple[str, ...]]

_QUICK_TO_COUNT = 4096
_FAR_BELOW_MAX_SIZE = MAX_SIZE // 2


class ArgumentParser:
    """Parses the calls of one tool.

    Validators and tools may change their input, so they get copies of the caller's containers.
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
        self._tool_name = tool_name
        self._validator = validator
        self._enforced = enforced
        self._traits = traits
        self._shown = shown
        self._positional_names = positional_names
        self._variadic = variadic
        self.is_repeatable = traits.is_repeatable

        is_exact = not traits.may_need_audit
        trusts_text = is_exact and not (traits.takes_nan or traits.adds_names or traits.has_guesses)
        self._flat_text_size = _QUICK_TO_COUNT if trusts_text else 0
        is_closed = enforced.get("additionalProperties") is False  # so the validator checks the names
        self._trusts_scalars = is_exact and is_closed and not traits.prefers_text
        self._guesses = self._reviewer.guesses if traits.has_guesses else None

    def parse(
        self, arguments: Mapping[str, Any] | str, positional: Sequence[Any] = (), repair: bool = True
    ) -> Parsed:
        """Return the validated values by name, and what was repaired. Raises only `InvalidArguments`."""
        try:
            if positional:
                arguments = self._named(arguments, positional)
            if type(arguments) is str and len(arguments) < self._flat_text_size:
                values = self._validator.validate_json(arguments or "{}", strict=True)
                # With one colon for each argument, no name was given twice.
                if arguments.count(":") == len(values) or self._quick.passes_text(arguments, values):
                    return values, ()
            else:
                if type(arguments) is not dict:
                    values = self._from_text(arguments)
                elif self._trusts_scalars and _holds_plain_scalars(arguments):
                    try:
                        values = self._validator.validate_python(arguments, strict=True)
                    except ValidationError:  # strict mode takes an enum's value only from JSON text
                        values = self._quick.parse_data(arguments, as_text=True)
                else:
                    values = self._quick.parse_data(arguments, self._traits.prefers_text)
                if values is not None and not (self._guesses and self._guesses.mismatches(values)):
                    return values, ()
            has_many_errors = False
        except ValidationError as error:
            has_many_errors = error.error_count() > MOST_PROBLEMS
        except Exception as error:
            self._reviewer.refuse(error)
        return self._reviewer.review(arguments, repair, has_many_errors)

    def unvalidated(self, arguments: Mapping[str, Any] | str, positional: Sequence[Any]) -> dict[str, Any]:
        """The values by name as they were sent, for arguments that `parse` has accepted."""
        named = self._named(arguments, positional) if positional else arguments
        return self._reviewer.unwrapped(named, repair=True)[0]

    def _from_text(self, text: Any) -> Any:
        """The values, or None if the arguments need a review."""
        if type(text) is not str or len(text) > MAX_SIZE:
            return None
        text = text or "{}"
        values = self._validator.validate_json(text, strict=True)
        return values if self._quick.passes_text(text, values) else None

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
            given = arguments if type(arguments) is dict else self._reviewer.as_mapping(arguments, False)[0]
            for name in given:
                if name in named:
                    twice = ", ".join(each for each in named if each in given)
                    raise ToolError(f"they give {twice} both by position and by name")
            named |= given
        return named

    def _passes_audit(self, data: dict[str, Any], may_be_rounded: bool) -> bool:
        return not self._reviewer.audit(data, True, may_be_rounded)

    @cached_property
    def _quick(self) -> "QuickCheck":
        from toolrail._arguments.quick_check import QuickCheck

        return QuickCheck(self._validator, self._enforced, self._traits, self._passes_audit)

    @cached_property
    def _reviewer(self) -> "Reviewer":
        from toolrail._arguments.review import Reviewer

        return Reviewer(self._tool_name, self._validator, self._traits, self._enforced, self._shown)


def _holds_plain_scalars(data: dict[str, Any]) -> bool:
    """Whether JSON can carry every value. Serializing the data to find out is slow for a long string."""
    size = 0
    for value in data.values():
        kind = type(value)
        if kind is str and (value.isascii() or value.isprintable()):  # so it has no surrogate
            size += len(value)
        elif kind is int or kind is float:
            if not -(2**63) < value < 2**63:  # NaN fails too
                return False
        elif kind is not bool and value is not None:
            return False
    return size < _FAR_BELOW_MAX_SIZE
