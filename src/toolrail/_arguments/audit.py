"""Finds the input that pydantic accepts although it would misread it, lose part of it or ignore a limit.

A class's compiled validator cannot be changed from outside, so the input is read again, along its schema.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from json import JSONDecodeError
from typing import Any

from pydantic_core import SchemaValidator, ValidationError, to_json

from toolrail._arguments import problems
from toolrail._arguments.expected import Expected, kind_of
from toolrail._arguments.json_input import Unreadable, read_json
from toolrail._arguments.keywords import CUSTOM_LIMITS, FIND_LOSS, UNION_MEMBER
from toolrail._arguments.limits import MOST_PROBLEMS
from toolrail._arguments.problems import Path, Problem
from toolrail._arguments.repair import RepairPass
from toolrail._arguments.traits import Traits
from toolrail._schema.json_tree import JSON_TYPES, SCALAR_TYPES, copy_json

_CONTAINERS = (dict, list, tuple, set, frozenset, Mapping)
_MOST_PLACES = 200
_FEW_ITEMS = 4
_ROUNDED = "a number of over 15 digits may be rounded; send it as a string"


class Audit:
    """Checks the calls of one tool. It visits only the places in the schema where something can be wrong."""

    def __init__(self, root: Expected, traits: Traits, strict: bool, may_be_rounded: bool) -> None:
        """`strict` is the mode of validation. Floats `may_be_rounded` if an SDK has parsed them."""
        self._root = root
        self._traits = traits
        self._strict = strict
        self._may_be_rounded = may_be_rounded
        self._suspect_types = cache(self._find_suspect_types)
        self._safe_types = cache(self._find_safe_types)

    def problems(self, data: dict[str, Any]) -> list[Problem]:
        return list(islice(self._check_members(data, self._root, ()), MOST_PROBLEMS))

    def _check(self, value: Any, place: Expected, path: Path) -> Iterable[Problem]:
        if type(value) in SCALAR_TYPES or not isinstance(value, _CONTAINERS):
            return self._check_scalar(value, place, path)
        picked, union = self._picked(place, value) if self._traits.drops_names else (place, None)
        found = self._check_members(value, picked, path)
        if union is None or not (listed := list(islice(found, MOST_PROBLEMS))):
            return found
        # pydantic may have passed over the member that was meant, because of a wrong value.
        causes = _wrong_values(union, value, path)
        return causes + problems.not_covered(listed, causes)

    def _check_members(self, value: Any, place: Expected, path: Path) -> Iterator[Problem]:
        if isinstance(value, (dict, Mapping)):
            place = place.narrowed_to(value)
            # The tool's validator checks the names at the top.
            if path and self._traits.drops_names and (unknown := place.unknown_names(value)):
                yield Problem(path, problems.unknown_names(unknown, list(place.names)))
        for find_loss in place.keywords(FIND_LOSS):
            yield from (Problem((*path, key), text) for key, text in find_loss(value))
        if place.keywords(CUSTOM_LIMITS):
            yield from _broken_limits(value, place, path)
        is_long_list = type(value) is list and len(value) > _FEW_ITEMS and not place.first_items
        if is_long_list and self._are_clean(value, place.other_items):
            return
        for key, member, inner in place.members_of(value):
            if type(member) not in self._safe_types(inner):
                yield from self._check(member, inner, (*path, key))

    def _are_clean(self, values: list[Any], place: Expected) -> bool:
        """A quick test of many scalars or flat rows at once. If it fails, they are checked one by one."""
        types = set(map(type, values)) - self._safe_types(place)
        if types <= SCALAR_TYPES.keys():
            suspects = (each for each in values if type(each) in types) if types else ()
            return not any(self._check_scalar(each, place, ()) for each in suspects)
        is_one_form = len(place.of_kind("object")) == 1
        if types != {dict} or not is_one_form or place.keywords(FIND_LOSS) or place.keywords(CUSTOM_LIMITS):
            return False
        rows = [each for each in values if type(each) is dict]
        return set().union(*rows) <= place.names.keys() and all(
            self._are_clean([row[name] for row in rows if name in row], inner)
            for name, inner in place.members.items()
            if len(self._safe_types(inner)) < len(JSON_TYPES)
        )

    def _check_scalar(self, value: Any, place: Expected, path: Path) -> list[Problem]:
        kind, found = type(value), []
        if kind in self._suspect_types(place) and not place.admits(value):
            found = [Problem(path, problems.mismatch(value, place))]
        elif kind is float and self._may_be_rounded and place.is_decimal and value != float(f"{value:.15g}"):
            found = [Problem(path, _ROUNDED)]
        elif kind is str and place.content.alternatives:
            found = list(self._check_json_text(value, place.content, path))
        # Whether a value may be null is left to its type, and a Python object to pydantic.
        if place.keywords(CUSTOM_LIMITS) and kind_of(value) not in (None, "null"):
            found += _broken_limits(value, place, path)
        return found

    def _check_json_text(self, text: str, content: Expected, path: Path) -> Iterator[Problem]:
        """pydantic parses a `Json[...]` field itself, so its text is checked here and is never repaired."""
        try:
            value = read_json(text)
        except Unreadable as error:
            if not isinstance(error.__cause__, JSONDecodeError):  # the validator reports bad syntax
                yield Problem(path, f"its contents cannot be read: {error}")
            return
        review = RepairPass(repair=False, distrusted=())
        review.value(value, content, path)
        yield from review.problems or self._check(value, content, path)
        if not review.is_json:  # a Decimal has more digits than pydantic's parser keeps
            yield Problem(path, _ROUNDED)

    def _find_suspect_types(self, place: Expected) -> set[type]:
        """The types of scalar that pydantic may accept here although the schema does not."""
        suspects: set[type] = {str} if place.wants_dates else set()
        if self._traits.takes_true_for_one and "integer" in place.kinds and "boolean" not in place.free_kinds:
            suspects.add(bool)
        return suspects | {int, float} if any(type(each) is bool for each in place.choices) else suspects

    def _find_safe_types(self, place: Expected) -> set[type]:
        """The types of value that need no visit here."""
        if place.keywords(CUSTOM_LIMITS) or place.content.alternatives:
            return set()
        inside = place.places(_MOST_PLACES)
        has_checks = len(inside) >= _MOST_PLACES or any(map(self._has_checks, inside))
        may_be_rounded = place.is_decimal and self._may_be_rounded
        unsafe = self._suspect_types(place) | ({float} if may_be_rounded else set())
        return set(SCALAR_TYPES if has_checks else JSON_TYPES) - unsafe

    def _has_checks(self, place: Expected) -> bool:
        checks_names = self._traits.drops_names and any("properties" in node for node in place.alternatives)
        has_hooks = place.keywords(FIND_LOSS) or place.keywords(CUSTOM_LIMITS) or place.content.alternatives
        checks_scalars = place.is_decimal or self._suspect_types(place)
        return bool(checks_names or has_hooks or checks_scalars)

    def _picked(self, place: Expected, value: Any) -> tuple[Expected, SchemaValidator | None]:
        """The member of a union that pydantic picks for the value, and that union's validator.

        pydantic may run in Python mode or in JSON mode. Python mode is stricter and is asked first. But it
        picks a plain dict where JSON mode picks a class, and the class is the one that could lose a name.
        """
        union = None
        is_ambiguous = len(place.of_kind("object" if isinstance(value, dict | Mapping) else "array")) > 1
        marks = place.keywords(UNION_MEMBER) if is_ambiguous else ()
        for picker in dict.fromkeys(picker for picker, _ in marks):  # several if unions are nested
            members = place
            for validate, prepare in (picker().validate_python, copy_json), (picker().validate_json, to_json):
                with suppress(Exception):  # no member accepts the value as it was sent
                    number = validate(prepare(value), strict=self._strict, extra=self._traits.extra)
                    place = members.without(
                        {each for each in marks if each[0] is picker and each[1] != number}
                    )
                    union = union or picker()
                    if place.names:
                        break
        return place, union


def _wrong_values(union: SchemaValidator, value: Any, path: Path) -> list[Problem]:
    """The errors of the members of a union that have the value's names and types."""
    try:
        union.validate_python(copy_json(value), extra="forbid")
    except ValidationError as error:
        errors = problems.first_errors(error)
        misshapen = {each["loc"][:1] for each in errors if problems.is_wrong_shape(each)}
        errors = [each for each in errors if each["loc"][:1] not in misshapen]
        return [Problem((*path, *inner), text) for inner, text in problems.from_validator(errors, value, ())]
    return []


def _broken_limits(value: Any, place: Expected, path: Path) -> list[Problem]:
    """A value needs to meet the limits of only one alternative."""
    by_alternative = [
        [error for find_errors in option.keywords(CUSTOM_LIMITS) for error in find_errors(value)]
        for option in [each for each in place.options if each.admits(value)] or place.options
    ]
    return [Problem((*path, *inner), text) for inner, text in min(by_alternative, key=len)]
