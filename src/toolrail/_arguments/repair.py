"""Walks arguments along their schema, repairs unambiguous mistakes, and records the others."""

import math
import re
import sys
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from toolrail._arguments.expected import KINDS, Expected, kind_of
from toolrail._arguments.json_input import (
    THOUSANDS_OR_FRACTION,
    Unreadable,
    WrittenFloat,
    check_limits,
    read_leniently,
)
from toolrail._arguments.limits import MAX_DIGITS, MOST_PROBLEMS
from toolrail._arguments.problems import (
    Path,
    Problem,
    ProblemsFound,
    format_path,
    mismatch,
    missing,
    unknown_names,
)

_NO_READING: Any = object()
_MOST_REPAIRS = 20
_TOO_MANY_DIGITS = 10**MAX_DIGITS
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_FLAG_WORDS = {
    **dict.fromkeys(("false", "no", "n", "off", "0", "f", "none", "disabled"), False),
    **dict.fromkeys(("true", "yes", "y", "on", "1", "t", "enabled"), True),
}
_SURROGATE = re.compile("[\ud800-\udfff]")


class RepairPass:
    """One pass over a call's arguments. It builds new containers and never changes the caller's."""

    def __init__(self, repair: bool, distrusted: Collection[Any], refused: Collection[Path] = ()) -> None:
        """Only `distrusted` arguments are checked against the schema. Validation failed at `refused`."""
        self._refused = refused
        self._repair = repair
        self._distrusted = distrusted
        self._repairs: list[tuple[Path, str]] = []
        self.problems: list[Problem] = []
        self.inexact: set[Any] = set()
        """The arguments that hold a number which a float cannot keep."""
        self.is_json = True
        """False after a value that JSON text cannot carry to the validator."""

    @property
    def repairs(self) -> list[str]:
        notes = [f"{format_path(path)}: {what}" for path, what in self._repairs[:_MOST_REPAIRS]]
        left_out = len(self._repairs) - len(notes)
        return [*notes, f"and {left_out:,} more"] if left_out else notes

    def arguments(self, data: Mapping[Any, Any], expected: Expected) -> dict[Any, Any]:
        return self._object(data, expected, ())

    def value(self, value: Any, expected: Expected, path: Path) -> Any:
        kind = kind_of(value)
        if kind is None:
            return self._python_object(value, expected, path)
        if text := _json_problem(value):
            self.problems.append(Problem(path, text))
            return None  # so that the validator can still be asked about the rest
        if not self._fits(value, expected, path):
            return self._repaired(value, expected, path)
        if kind == "object":
            return self._object(value, expected, path)
        if kind == "array":
            return self._array(value, expected, path)
        return self._number(value, expected, path) if kind in ("number", "integer") else value

    def _fits(self, value: Any, expected: Expected, path: Path) -> bool:
        if _is_null_word(value) and path in self._refused and (expected.formats or expected.may_be_decimal):
            return False  # the schema allows text here, but the word is no date, id or amount
        return expected.admits(value)

    def _object(self, value: Mapping[Any, Any], expected: Expected, path: Path) -> dict[Any, Any]:
        expected = expected.narrowed_to(value)
        unknown = [name for name in expected.unknown_names(value) if path or name in self._distrusted]
        members: dict[Any, Any] = {}
        refused, problems_before = set(unknown), len(self.problems)
        for name, given in value.items():
            if path and len(self.problems) - problems_before > MOST_PROBLEMS:
                return members  # the call is refused whatever the rest holds
            member = expected.members.get(name, expected.other_members)
            if type(name) is not str:
                self.is_json = False
            elif text := _json_problem(name):
                self.problems.append(Problem((*path, name), text))
                continue
            if not member.alternatives or not (path or name in self._distrusted):
                member = _ANYTHING  # the validator may know more than the schema shows
            if name in refused:
                continue
            if self._means_default(given, member, expected, (*path, name)):
                self._repairs.append(((*path, name), "took null to mean the default"))
            else:
                members[name] = self.value(given, member, (*path, name))
        if unknown:
            self.problems.append(Problem(path, unknown_names(unknown, list(expected.names))))
        for name in expected.required:
            if name not in members and (path or name in self._distrusted):
                self.problems.append(missing((*path, name), expected.members.get(name, _ANYTHING)))
        return members

    def _means_default(self, given: Any, member: Expected, parent: Expected, path: Path) -> bool:
        # For a number, "none" may mean no limit, and for a choice, one that does not exist.
        is_word = type(given) is str and (given == "null" or (bool(member.formats) and _is_null_word(given)))
        is_null = given is None or (is_word and not self._fits(given, member, path))
        optional = is_null and path[-1] in parent.names and path[-1] not in parent.required
        return self._repair and optional and not member.admits(None)

    def _array(self, value: Collection[Any], expected: Expected, path: Path) -> list[Any]:
        first, rest = expected.first_items, expected.other_items
        items, problems_before = [], len(self.problems)
        for index, item in enumerate(value):
            items.append(self.value(item, first[index] if index < len(first) else rest, (*path, index)))
            if len(self.problems) - problems_before > MOST_PROBLEMS:
                break  # the call is refused whatever the rest holds
        return items

    def _number(self, value: float, expected: Expected, path: Path) -> float:
        if isinstance(value, WrittenFloat) or abs(value) > sys.float_info.max:
            self.inexact.add(path[0])
        if isinstance(value, int):
            if abs(value) > sys.float_info.max and "number" in expected.kinds and expected.kinds != KINDS:
                self.problems.append(Problem(path, "too large"))
        elif "number" not in expected.kinds:
            written = Decimal(str(value))
            if written == int(written):
                return int(written)  # 40.0 is a JSON integer, so this is no repair
            self.problems.append(Problem(path, mismatch(value, expected)))
        elif isinstance(value, WrittenFloat) and expected.may_be_decimal:
            self.is_json = False
        elif isinstance(value, WrittenFloat):
            return float(value)
        return value

    def _python_object(self, value: Any, expected: Expected, path: Path) -> Any:
        """A Python caller's object goes to the validator unchanged, unless something in it needs repair."""
        repairs_before = len(self._repairs)
        self.is_json = False
        if isinstance(value, Mapping) and "object" in expected.kinds:
            repaired: Any = self._object(value, expected, path)
        elif isinstance(value, tuple | set | frozenset) and "array" in expected.kinds:
            repaired = self._array(value, expected, path)
        else:
            return value
        return repaired if len(self._repairs) > repairs_before else value

    def _repaired(self, value: Any, expected: Expected, path: Path) -> Any:
        reading, repair = _one_reading(value, expected) if self._repair else (_NO_READING, "")
        if reading is _NO_READING:
            return self._unrepaired(value, expected, path)
        self._repairs.append((path, repair))
        return self.value(reading, expected, path)

    def _unrepaired(self, value: Any, expected: Expected, path: Path) -> Any:
        self.problems.append(Problem(path, mismatch(value, expected)))
        return type(value)() if isinstance(value, list | dict) else value  # its members are not reviewed


_ANYTHING = Expected.of({})


class Guesses:
    """The arguments whose type is a guess. The validator accepts any value for them.

    The model was shown a type, so "false" or null is repaired as usual. Only text for a flag is refused,
    because the function would take "never" as true.
    """

    def __init__(self, enforced: Expected, shown: Expected) -> None:
        self._shown = shown
        self.by_name = {
            name: member
            for name, member in shown.members.items()
            if member.kinds != KINDS and enforced.members[name].kinds == KINDS
        }

    def mismatches(self, arguments: dict[str, Any]) -> list[str]:
        return [
            name
            for name, value in arguments.items()
            if name in self.by_name and _has_mismatch(value, self.by_name[name])
        ]

    def repair(self, arguments: dict[str, Any], repair: bool) -> list[str]:
        """Repair `arguments` in place, and list the repairs. Raises `ProblemsFound` for a bad flag."""
        repairs = []
        for name in self.mismatches(arguments):
            review = _GuessPass(repair, name)
            repaired = review.arguments({name: arguments[name]}, self._shown)
            if review.wrong_flags:
                raise ProblemsFound(review.wrong_flags)
            if review.repairs and not review.problems:
                del arguments[name]
                arguments |= repaired
                repairs += review.repairs
        return repairs


class _GuessPass(RepairPass):
    """Keeps a value that it cannot repair. It reads "no" as False, since the string would be truthy."""

    def __init__(self, repair: bool, name: str) -> None:
        super().__init__(repair, {name})
        self.wrong_flags: list[Problem] = []

    def _unrepaired(self, value: Any, expected: Expected, path: Path) -> Any:
        if type(value) is not str:
            return value
        word = value.strip().casefold()
        # Older code writes `force=0`. For a number, "none" may mean no limit.
        is_number = word != "none" and any(node.get("default") in (0, 1) for node in expected.alternatives)
        if self._repair and word in _FLAG_WORDS and (expected.admits(_FLAG_WORDS[word]) or is_number):
            self._repairs.append((path, "read a word as a boolean"))
            return _FLAG_WORDS[word]
        if "boolean" in expected.kinds:
            self.wrong_flags.append(Problem(path, mismatch(value, expected)))
        return value


def _has_mismatch(value: Any, expected: Expected) -> bool:
    """Whether there is text or null where the schema has neither."""
    if value is None or type(value) is str:
        return not expected.admits(value)
    if type(value) not in (list, dict) or expected.kinds == KINDS:
        return False
    return any(_has_mismatch(member, inner) for _, member, inner in expected.members_of(value))


def _is_null_word(value: Any) -> bool:
    return type(value) is str and len(value) < 20 and value.strip().casefold() in ("null", "none")


def _json_problem(value: Any) -> str:
    """Why JSON cannot carry this scalar, or an empty string if it can."""
    if isinstance(value, str):
        return "" if value.isascii() or not _SURROGATE.search(value) else "holds half of a surrogate pair"
    if isinstance(value, float):
        return "" if math.isfinite(value) else "expected a finite number"
    if isinstance(value, int) and abs(value) >= _TOO_MANY_DIGITS:
        return f"has more than {MAX_DIGITS:,} digits"
    return ""


def _one_reading(value: Any, expected: Expected) -> tuple[Any, str]:
    """The only valid value that an invalid one can mean, and a note on the repair."""
    if type(value) is int:
        is_choice = str(value) in expected.choices_by_folded
        reading = str(value) if is_choice else _NO_READING
        return reading, "read a number as the choice written with its digits"
    if type(value) is not str:
        return _NO_READING, ""
    folded = value.strip().casefold()
    if matches := expected.choices_by_folded.get(folded):
        return min(matches) if len(matches) == 1 else _NO_READING, "matched a choice by ignoring letter case"
    decoded = _WORDS[folded] if folded in _WORDS else _decoded(value, expected)
    if decoded is _NO_READING or isinstance(decoded, str) or not expected.admits(decoded):
        return _NO_READING, ""
    if decoded is None and folded == "none" and expected.choices:  # it may be a choice that does not exist
        return _NO_READING, ""
    return decoded, f"read text as {'a JSON ' + str(kind_of(decoded)) if decoded is not None else 'null'}"


def _decoded(text: str, expected: Expected) -> Any:
    if "number" not in expected.kinds and THOUSANDS_OR_FRACTION.fullmatch(text.strip()):
        return _NO_READING  # "1.000" is a thousand in much of the world
    try:
        decoded, _ = read_leniently(text)
        check_limits(decoded)
    except Unreadable:
        return _NO_READING
    return decoded
