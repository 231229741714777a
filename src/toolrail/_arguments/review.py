"""The slow path, for arguments that failed strict validation or a quick check."""

import logging
from collections.abc import Mapping
from functools import cache, partial
from itertools import islice
from typing import Any, NoReturn

from pydantic_core import ErrorDetails, ValidationError, to_json

from toolrail._arguments import problems
from toolrail._arguments.audit import Audit
from toolrail._arguments.expected import Expected
from toolrail._arguments.json_input import (
    TOO_DEEP,
    TOO_LARGE,
    Unreadable,
    check_limits,
    read_json,
    read_leniently,
)
from toolrail._arguments.limits import MAX_SIZE, MOST_PROBLEMS
from toolrail._arguments.repair import Guesses, RepairPass
from toolrail._arguments.traits import Traits, Validator
from toolrail._data.errors import InvalidArguments, ToolError
from toolrail._schema.json_tree import copy_json

_WRAPPER_KEYS = ("arguments", "args", "parameters", "params", "input", "kwargs", "properties")
_SAMPLE_SIZE = 500

logger = logging.getLogger("toolrail")


class Reviewer:
    """Compares one tool's arguments with its schema, and repairs them or says what is wrong."""

    def __init__(
        self,
        tool_name: str,
        validator: Validator,
        traits: Traits,
        enforced: Mapping[str, Any],
        shown: Mapping[str, Any],
    ) -> None:
        self._tool_name = tool_name
        self._validator = validator
        self._needs_audit = traits.may_need_audit
        self._expected = Expected.of(enforced)
        self.guesses = Guesses(self._expected, Expected.of(shown)) if traits.has_guesses else None
        audited = Expected.of(traits.audited) if traits.audited else self._expected
        self._audit = cache(partial(Audit, audited, traits))

    def refuse(self, error: Exception) -> NoReturn:
        """Raise the `InvalidArguments` that the model reads, for any error from parsing."""
        if isinstance(error, InvalidArguments):
            raise error
        if isinstance(error, problems.ProblemsFound):
            raise error.for_model(self._tool_name) from None
        if isinstance(error, Unreadable | ToolError):
            raise problems.unreadable(self._tool_name, str(error).removesuffix(".")) from None
        if isinstance(error, RecursionError):
            raise problems.unreadable(self._tool_name, "they are nested too deeply to check") from error
        logger.error("A validator of tool %r raised", self._tool_name, exc_info=error)
        raise problems.unreadable(self._tool_name, "the tool's own check of them failed") from error

    def unwrapped(self, arguments: Any, repair: bool) -> tuple[dict[str, Any], list[str]]:
        data, repairs = self.as_mapping(arguments, repair)
        if repair and (key := self._wrapper_key(data)):
            data, inner_repairs = self.as_mapping(data[key], repair)
            repairs += [f"took the arguments out of {key!r}", *inner_repairs]
        return data, repairs

    def review(
        self, arguments: Any, repair: bool, has_many_errors: bool
    ) -> tuple[dict[str, Any], tuple[str, ...]]:
        """Return the values and the repairs. Raises only `InvalidArguments`."""
        try:
            data, repairs = self.unwrapped(arguments, repair)
            is_large = check_limits(data).is_large
            if self.guesses:
                repairs += self.guesses.repair(data, repair)
            if has_many_errors or is_large:
                self._check_sample(data, repair)
            values, more_repairs = self._repaired(data, repair, not isinstance(arguments, str), is_large)
        except Exception as error:
            self.refuse(error)
        return values, (*repairs, *more_repairs)

    def _check_sample(self, data: dict[str, Any], repair: bool) -> None:
        """Fail early on a huge input if its first items are already invalid."""
        cut: set[problems.Path] = set()
        try:
            self._repaired(_sample(data, (), cut), repair)
        except problems.ProblemsFound as refused:
            if found := [each for each in refused.problems if _is_inside(each.path, cut)]:
                raise problems.ProblemsFound(found, is_whole=False) from None

    def _repaired(
        self, data: dict[str, Any], repair: bool, may_be_rounded: bool = False, is_large: bool = False
    ) -> tuple[dict[str, Any], list[str]]:
        # The first pass repairs nothing. It finds the invalid arguments, so that valid ones never change.
        missed = self.audit(data, True, may_be_rounded)
        distrusted = {name for path, _ in missed for name in path[:1]}
        review = RepairPass(False, distrusted)
        values, errors = self._validated(review.arguments(data, self._expected), review, strict=True)
        if not (errors or missed or review.problems or review.inexact):
            return values, []

        distrusted |= review.inexact
        for error in errors:
            distrusted.update(error["loc"][:1] or data)
        if is_large or len(errors) > MOST_PROBLEMS:  # the errors of later arguments were not listed
            distrusted.update(data)
        review = RepairPass(repair, distrusted, problems.places_of(errors, data))
        data = review.arguments(data, self._expected)
        # Strict mode also refuses much that is valid: a date's text once user code has seen it, or a tuple
        # for a list. So lax mode is tried next. The review has ruled out the coercions that make it unsafe.
        for strict in (True, False):
            values, errors = self._validated(data, review, strict)
            missed = [] if errors and strict else self.audit(data, strict, may_be_rounded)
            if not (errors or missed):
                break
        found = review.problems + problems.not_covered(missed, review.problems)
        if errors or found:
            raise problems.ProblemsFound(found + problems.from_validator(errors, data, found))
        return values, review.repairs

    def audit(self, data: dict[str, Any], strict: bool, may_be_rounded: bool) -> list[problems.Problem]:
        """What the validator accepts in the data and should not."""
        return self._audit(strict, may_be_rounded).problems(data) if self._needs_audit else []

    def _validated(
        self, data: dict[str, Any], review: RepairPass, strict: bool
    ) -> tuple[Any, list[ErrorDetails]]:
        try:
            if review.is_json:
                return self._validator.validate_json(to_json(data), strict=strict), []
            return self._validator.validate_python(copy_json(data), strict=strict), []
        except ValidationError as error:
            errors = problems.first_errors(error)
            if errors[0]["type"] == "json_invalid" and not errors[0]["loc"]:
                raise Unreadable(TOO_DEEP) from None
            return None, errors

    def as_mapping(self, arguments: Any, repair: bool) -> tuple[dict[str, Any], list[str]]:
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
    """The value with each long array and object cut short. Their paths are added to `cut`."""
    if type(value) not in (list, dict):
        return value
    if len(value) > _SAMPLE_SIZE:
        cut.add(path)
    members = islice(value.items() if type(value) is dict else enumerate(value), _SAMPLE_SIZE)
    kept = {key: _sample(member, (*path, key), cut) for key, member in members}
    return kept if type(value) is dict else list(kept.values())


def _is_inside(path: problems.Path, cut: set[problems.Path]) -> bool:
    """Whether a problem lies in a sampled item, and so was not caused by the sampling."""
    is_around = any(place[: len(path)] == path for place in cut)
    return not is_around and any(path[:length] in cut for length in range(len(path)))
