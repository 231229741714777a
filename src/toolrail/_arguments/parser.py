"""Turns the arguments of a call into validated Python values, or into a refusal that the model can act on."""

import logging
import marshal
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, Protocol

import orjson
from pydantic_core import ErrorDetails, ValidationError, to_json

from toolrail._arguments import problems
from toolrail._arguments.expected import Expected
from toolrail._arguments.json_input import (
    LARGE_SIZE,
    MAX_SIZE,
    TOO_DEEP,
    TOO_LARGE,
    Unreadable,
    check_limits,
    read_json,
    read_leniently,
)
from toolrail._arguments.repair import Guesses, Review
from toolrail._arguments.screen import Screen
from toolrail._data.core_nodes import Traits
from toolrail._data.errors import InvalidArguments, ToolError
from toolrail._schema.json_tree import copy_containers

Parsed = tuple[dict[str, Any], tuple[str, ...]]

_WRAPPER_KEYS = ("arguments", "args", "parameters", "params", "input", "kwargs", "properties")
_SAMPLE_SIZE = 500

logger = logging.getLogger("toolrail")


class Validator(Protocol):
    """The part of `pydantic_core.SchemaValidator` that a parser uses. Both raise `ValidationError`."""

    def validate_json(self, text: str | bytes, /, *, strict: bool | None = None) -> Any: ...

    def validate_python(self, data: Any, /, *, strict: bool | None = None) -> Any: ...


class ArgumentParser:
    """Parses the calls of one tool.

    Well-formed arguments take one strict validation and a quick screen. All others get the full review, which
    reads them beside the JSON Schema. Validators and tools may change what they get, so they get copies of
    the caller's containers.
    """

    def __init__(
        self,
        tool_name: str,
        validator: Validator,
        traits: Traits,
        enforced: Mapping[str, Any],
        shown: Mapping[str, Any],
        positional_names: Sequence[str],
        variadic: str | None,
    ) -> None:
        """`enforced` is the schema that `validator` holds to. `shown` has the guessed types as well."""
        self._tool_name = tool_name
        self._validate_json = validator.validate_json
        self._validate_python = validator.validate_python
        self._positional_names = positional_names
        self._variadic = variadic
        self._expected = Expected.of(enforced)
        self._screen = Screen(self._expected, traits)
        self._only_counts = self._screen.only_counts
        self._exposes_input = traits.exposes_input
        self.is_repeatable = traits.is_repeatable
        guesses = Guesses(self._expected, Expected.of(shown))
        self._guesses = guesses if guesses.by_name else None

    def parse(
        self, arguments: Mapping[str, Any] | str, positional: Sequence[Any] = (), repair: bool = True
    ) -> Parsed:
        """Give the validated values by name, and what was mended. Raises only `InvalidArguments`."""
        try:
            if positional:
                arguments = self._named(arguments, positional)
            values, is_flooded = None, False
            try:
                if type(arguments) is str and len(arguments) <= MAX_SIZE:
                    text = arguments or "{}"
                    unscreened = self._validate_json(text, strict=True)
                    is_plain = self._only_counts and text.count(":") == len(unscreened)
                    values = unscreened if is_plain or self._screen.passes_text(text, unscreened) else None
                elif type(arguments) is dict:
                    values = self._from_data(arguments)
            except ValidationError as error:
                is_flooded = error.error_count() > problems.MOST_PROBLEMS
            if values is not None and not (self._guesses and repair and self._guesses.misfits(values)):
                return values, ()
            return self._reviewed(arguments, repair, is_flooded)
        except problems.Refusal as refusal:
            raise refusal.worded(self._tool_name) from None
        except InvalidArguments:
            raise
        except (Unreadable, ToolError) as error:
            raise problems.unreadable(self._tool_name, str(error).removesuffix(".")) from None
        except RecursionError as error:
            raise problems.unreadable(self._tool_name, "they are nested too deeply to check") from error
        except Exception as error:
            logger.exception("A validator of tool %r raised", self._tool_name)
            raise problems.unreadable(self._tool_name, "the tool's own check of them failed") from error

    def unvalidated(self, arguments: Mapping[str, Any] | str, positional: Sequence[Any]) -> dict[str, Any]:
        """The values by name as they were sent, for arguments that `parse` has accepted."""
        named = self._named(arguments, positional) if positional else arguments
        return self._unwrapped(named, repair=True)[0]

    def _from_data(self, data: dict[str, Any]) -> Any:
        """Strict mode takes a date's text or an enum's value only from JSON, and objects only from Python."""
        encoded = self._screen.passed_data(data)
        if encoded is None:
            return None
        if not encoded:
            return self._validate_python(copy_containers(data), strict=True)
        if not self._screen.prefers_text:
            is_safe = not self._exposes_input or _is_flat(encoded)
            if (given := data if is_safe else _builtin_copy(data)) is not None:
                try:
                    return self._validate_python(given, strict=True)
                except ValidationError:
                    pass
        if _is_builtin(data) and orjson.loads(encoded) == data:  # a tuple would differ, and NaN would be null
            return self._validate_json(encoded, strict=True)
        return self._validate_python(copy_containers(data), strict=True)

    def _named(self, arguments: Mapping[str, Any] | str, positional: Sequence[Any]) -> dict[str, Any]:
        names, named, count = self._positional_names, {}, 0
        try:
            for value in positional:  # twice as quick as `dict(zip(...))`
                named[names[count]] = value
                count += 1
        except IndexError:
            if self._variadic is None:
                raise Unreadable(f"it takes {count} values by position, and got {len(positional)}") from None
            named[self._variadic] = list(positional[count:])
        if arguments:
            given = arguments if type(arguments) is dict else self._as_mapping(arguments, repair=False)[0]
            for name in given:
                if name in named:
                    twice = problems.listed([each for each in named if each in given])
                    raise Unreadable(f"they give {twice} both by position and by name")
            named |= given
        return named

    def _unwrapped(self, arguments: Any, repair: bool) -> tuple[dict[str, Any], list[str]]:
        data, repairs = self._as_mapping(arguments, repair)
        if repair and (key := self._wrapper_key(data)):
            data, inner_repairs = self._as_mapping(data[key], repair)
            repairs += [f"took the arguments out of {key!r}", *inner_repairs]
        return data, repairs

    def _reviewed(self, arguments: Any, repair: bool, is_flooded: bool) -> Parsed:
        data, repairs = self._unwrapped(arguments, repair)
        is_large = check_limits(data) > LARGE_SIZE
        if repair and self._guesses:
            repairs += self._guesses.mend(data)
        if is_flooded or is_large:
            self._refuse_by_sample(data, repair)
        values, more_repairs = self._mended(data, repair, not isinstance(arguments, str), is_large)
        return values, (*repairs, *more_repairs)

    def _refuse_by_sample(self, data: dict[str, Any], repair: bool) -> None:
        """Spare the review of a huge input, when its first items are wrong in themselves."""
        cut: set[problems.Path] = set()
        try:
            self._mended(_sample(data, (), cut), repair)
        except problems.Refusal as refused:
            if found := [each for each in refused.problems if _is_inside(each.path, cut)]:
                raise problems.Refusal(found, is_whole=False) from None

    def _mended(
        self, data: dict[str, Any], repair: bool, may_be_rounded: bool = False, is_large: bool = False
    ) -> tuple[dict[str, Any], list[str]]:
        # A first pass mends nothing. It finds the arguments that are in doubt, so that no other is changed.
        distrusted: set[Any] = set(self._screen.doubts(data))
        review = Review(False, distrusted, (), may_be_rounded)
        values, errors = self._validated(review.arguments(data, self._expected), review, strict=True)
        if not (errors or review.problems or review.outsized):
            return values, []

        distrusted |= review.outsized
        for error in errors:
            distrusted.update(error["loc"][:1] or data)
        if is_large or len(errors) > problems.MOST_PROBLEMS:  # those of later arguments were not read
            distrusted.update(data)
        review = Review(repair, distrusted, problems.places_of(errors, data), may_be_rounded)
        data = review.arguments(data, self._expected)
        values, errors = self._validated(data, review, strict=True)
        if errors:
            # Strict mode also refuses much that is valid: a date's text once user code has seen it, or a
            # tuple for a list. The review has ruled out the coercions that make lax mode unsafe.
            values, errors = self._validated(data, review, strict=False)
        if errors or review.problems:
            raise problems.Refusal(review.problems + problems.from_validator(errors, data, review.problems))
        return values, review.repairs

    def _validated(
        self, data: dict[str, Any], review: Review, strict: bool
    ) -> tuple[Any, list[ErrorDetails]]:
        try:
            if review.is_json:
                return self._validate_json(to_json(data), strict=strict), []
            return self._validate_python(copy_containers(data), strict=strict), []
        except ValidationError as error:
            errors = problems.first_errors(error)
            if errors[0]["type"] == "json_invalid" and not errors[0]["loc"]:
                raise Unreadable(TOO_DEEP) from None
            return None, errors

    def _as_mapping(self, arguments: Any, repair: bool) -> tuple[dict[str, Any], list[str]]:
        repairs: list[str] = []
        if isinstance(arguments, str):
            arguments, repairs = _read(arguments, repair)
            if repair and isinstance(arguments, str) and arguments.lstrip().startswith("{"):
                arguments = read_json(arguments)
                repairs.append("decoded arguments that were encoded twice")
            elif repair and arguments is None:
                arguments = {}
                repairs.append("took null to mean no arguments")
        if not isinstance(arguments, Mapping):
            names = problems.listed(list(self._expected.names))
            raise Unreadable(
                "they must be one JSON object" + (f", with names from: {names}" if names else "")
            )
        return dict(arguments), repairs

    def _wrapper_key(self, data: dict[str, Any]) -> str | None:
        """The lone key that holds the real arguments, if it cannot be an argument itself."""
        if len(data) != 1 or self._expected.other_members.alternatives:
            return None
        [(key, inner)] = data.items()
        holds_object = isinstance(inner, Mapping) or (
            isinstance(inner, str) and inner.lstrip().startswith("{")
        )
        is_wrapper = key in (*_WRAPPER_KEYS, self._tool_name) and key not in self._expected.names
        return key if is_wrapper and holds_object else None


def _read(text: str, repair: bool) -> tuple[Any, list[str]]:
    if len(text) > MAX_SIZE:
        raise Unreadable(TOO_LARGE)
    if not text.strip():
        return {}, []
    return read_leniently(text) if repair else (read_json(text), [])


def _sample(value: Any, path: problems.Path, cut: set[problems.Path]) -> Any:
    """The value with each long array and object cut short. `cut` gets their places."""
    if type(value) not in (list, dict):
        return value
    if len(value) > _SAMPLE_SIZE:
        cut.add(path)
    members = islice(value.items() if type(value) is dict else enumerate(value), _SAMPLE_SIZE)
    kept = {key: _sample(member, (*path, key), cut) for key, member in members}
    return kept if type(value) is dict else list(kept.values())


def _is_inside(path: problems.Path, cut: set[problems.Path]) -> bool:
    """Whether a problem is with an item of what was cut, and so is not caused by a cut."""
    is_around = any(place[: len(path)] == path for place in cut)
    return not is_around and any(path[:length] in cut for length in range(len(path)))


def _is_flat(encoded: bytes) -> bool:
    return encoded.find(b"[") < 0 and encoded.find(b"{", 1) < 0  # for bytes, `in` is slower than `find`


def _is_builtin(data: Any) -> bool:
    """Whether data that orjson can write is free of what it converts: enums, dates and UUIDs."""
    try:
        marshal.dumps(data)
    except ValueError:
        return False
    return True


def _builtin_copy(data: Any) -> Any:
    """As `copy_containers` and many times quicker, or None unless `_is_builtin`."""
    try:
        return marshal.loads(marshal.dumps(data, 2))  # later formats would keep shared members shared
    except ValueError:
        return None
