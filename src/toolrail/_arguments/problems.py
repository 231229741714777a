"""The message for invalid arguments. It says what was expected, and never repeats a value that was sent."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import ErrorDetails, ValidationError, from_json

from toolrail._arguments.expected import KINDS, Expected, kind_of
from toolrail._arguments.limits import MOST_PROBLEMS
from toolrail._data.errors import InvalidArguments

Path = tuple[Any, ...]

_MOST_LINES = 20
_MOST_LINES_AN_ARGUMENT = 4
_MOST_LISTED = 40
_KIND_WORDS = {
    "string": "a string",
    "number": "a number",
    "integer": "an integer",
    "boolean": "a boolean",
    "array": "an array",
    "object": "an object",
    "null": "null",
}
_FORMAT_WORDS = {
    "date": "a date like 2031-03-09",
    "date-time": "a date and time like 2031-03-09T14:30:00Z",
    "time": "a time like 14:30:00",
    "duration": "a duration like P1DT2H30M",
}
_FORMAT_OF_ERROR = {
    **dict.fromkeys(("date_type", "date_parsing"), "date"),
    **dict.fromkeys(("date_from_datetime_parsing", "date_from_datetime_inexact"), "date"),
    **dict.fromkeys(("datetime_type", "datetime_parsing", "datetime_from_date_parsing"), "date-time"),
    **dict.fromkeys(("time_type", "time_parsing"), "time"),
    **dict.fromkeys(("time_delta_type", "time_delta_parsing"), "duration"),
}
_WRONG_SHAPE = ("missing", "literal_error", "enum", "is_instance_of", "none_required")


class Problem(NamedTuple):
    path: Path
    text: str


def unreadable(tool_name: str, reason: object) -> InvalidArguments:
    return InvalidArguments(f"Invalid arguments for {tool_name}: {reason}.")


class ProblemsFound(Exception):
    """What is wrong with a call. `is_whole` is False if only part of it was checked."""

    def __init__(self, problems: list[Problem], is_whole: bool = True) -> None:
        self.problems = problems
        self._is_whole = is_whole and len(problems) < MOST_PROBLEMS

    def for_model(self, tool_name: str) -> InvalidArguments:
        by_argument: dict[Path, list[Problem]] = {}
        for problem in dict.fromkeys(self.problems):
            by_argument.setdefault(problem.path[:1], []).append(problem)
        share = max(1, min(_MOST_LINES_AN_ARGUMENT, _MOST_LINES // len(by_argument)))
        shown = [problem for group in by_argument.values() for problem in group[:share]][:_MOST_LINES]
        lines = [f"- {format_path(path)}: {text}" for path, text in shown]
        if left_out := sum(map(len, by_argument.values())) - len(shown):
            lines.append(f"- and {left_out:,} more" if self._is_whole else "- and many more")
        return InvalidArguments("\n".join([f"Invalid arguments for {tool_name}:", *lines]))


def first_errors(error: ValidationError) -> list[ErrorDetails]:
    """Up to one more than MOST_PROBLEMS."""
    if error.error_count() <= 2 * MOST_PROBLEMS:
        return error.errors(include_url=False, include_input=False)[: MOST_PROBLEMS + 1]
    # pydantic cannot list only some, and writes them all as text several times faster than as objects.
    text = error.json(include_url=False, include_input=False)[: MOST_PROBLEMS * 1000]
    errors: list[ErrorDetails] = from_json(text, allow_partial=True)[:-1][: MOST_PROBLEMS + 1]
    for each in errors:
        each["loc"] = tuple(each["loc"])
    return errors or error.errors(include_url=False, include_input=False)[:1]


def format_path(path: Path) -> str:
    """A path as people write it: `lines[3].qty`."""
    if len(path) > 10:
        return f"{format_path(path[:5])}...{format_path(path[-3:])}"
    steps = (f"[{step}]" if isinstance(step, int) else f".{_name(str(step))}" for step in path)
    return "".join(steps).removeprefix(".") or "arguments"


def wanted(expected: Expected) -> str:
    """The values that are expected, in words."""
    kinds = expected.free_kinds - {"integer"} if "number" in expected.free_kinds else expected.free_kinds
    words = {kind: word for kind, word in _KIND_WORDS.items() if kind in kinds}
    if expected.formats:
        words["string"] = " or ".join(
            _FORMAT_WORDS.get(name, f"a {name} string") for name in expected.formats
        )
    choices = listed(expected.choices, spell=lambda each: shortened(json.dumps(each, ensure_ascii=False), 60))
    if len(expected.choices) > 1:
        choices = f"one of {choices}"
    return " or ".join(filter(None, (choices, *words.values()))) or "nothing"


def mismatch(value: Any, expected: Expected) -> str:
    kind = kind_of(value) or "array"
    return f"expected {wanted(expected)}" + ("" if kind in expected.kinds else f", got {_KIND_WORDS[kind]}")


def missing(path: Path, expected: Expected) -> Problem:
    return Problem(path, "required" if expected.free_kinds == KINDS else f"required ({wanted(expected)})")


def unknown_names(names: Sequence[Any], valid: Sequence[str] | None) -> str:
    text = f"unknown name{'s' * (len(names) > 1)} {listed(names, 10, lambda name: _name(str(name)))}"
    if valid is None:
        return text
    return f"{text}; valid names: {listed(valid)}" if valid else f"{text}; none are taken"


def listed(items: Sequence[Any], most: int = _MOST_LISTED, spell: Callable[[Any], str] = str) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(spell, items[:most])) + rest


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def from_validator(errors: Iterable[ErrorDetails], data: Any, found: Sequence[Problem]) -> list[Problem]:
    """The validator's errors, apart from those that `found` already covers."""
    covered = {problem.path for problem in found}
    located = [(*_locate(error, data), error) for error in errors]
    with_valid_names = {path for path, _, error in located if error["type"] == "unknown_names"}
    # pydantic reports errors for every member of a union. Keep those of members with the right shape.
    misshapen = {branch for _, branch, error in located if branch and is_wrong_shape(error)}
    fitting = {branch[:-1] for _, branch, _ in located if branch and branch not in misshapen}
    problems = []
    for path, branch, error in located:
        place = path[:-1] if is_unknown(error) else path
        is_of_union = branch or error["type"].startswith("union_tag")
        is_reported = place in covered or path in covered or (found and is_of_union and is_wrong_shape(error))
        is_reported = is_reported or (is_unknown(error) and place in with_valid_names)
        if not is_reported and not (branch in misshapen and branch[:-1] in fitting):
            problems.append(Problem(path, _reworded(error)))
    return problems


def not_covered(problems: Iterable[Problem], found: Sequence[Problem]) -> list[Problem]:
    """The problems that have none of `found` at or below their path."""
    covered = {path[:length] for path, _ in found for length in range(len(path) + 1)}
    return [problem for problem in problems if problem.path not in covered]


def places_of(errors: Iterable[ErrorDetails], data: Any) -> set[Path]:
    return {_locate(error, data)[0] for error in errors}


def _locate(error: ErrorDetails, data: Any) -> tuple[Path, Path]:
    """The error's place in the data, and its place in the schema up to the first member of a union."""
    path: list[Any] = []
    branch: Path = ()
    location = error["loc"]
    for count, step in enumerate(location, 1):
        in_array = isinstance(data, list | tuple) and isinstance(step, int) and step < len(data)
        if in_array or (isinstance(data, Mapping) and step in data):
            data = data[step]
            path.append(step)
        elif count == len(location) and error["type"].startswith("missing"):
            path.append(step)
        elif step != "[key]":
            branch = branch or location[:count]
    return tuple(path), branch


def is_wrong_shape(error: ErrorDetails) -> bool:
    kind = error["type"]
    return kind.endswith("_type") or kind in _WRONG_SHAPE or kind.startswith("union_tag") or is_unknown(error)


def is_unknown(error: ErrorDetails) -> bool:
    return error["type"] in ("extra_forbidden", "unexpected_keyword_argument")


def _reworded(error: ErrorDetails) -> str:
    context, is_key = error.get("ctx", {}), error["loc"][-1:] == ("[key]",)
    match error["type"]:
        case "assertion_error":  # its text is written for the developer
            return "not accepted"
        case "value_error" if "error" in context:
            return shortened(str(context["error"]), 300)
        case "union_tag_invalid":  # pydantic's text repeats the value
            text = f"{context['discriminator']} should be one of {context['expected_tags']}"
        case "unknown_names":
            return error["msg"]
        case kind if kind in _FORMAT_OF_ERROR:
            text = f"{'should be' if is_key else 'expected'} {_FORMAT_WORDS[_FORMAT_OF_ERROR[kind]]}"
            if "range" in (reason := str(context.get("error"))):  # the form is right, as in 2031-02-30
                text += f" ({reason})"
        case "timezone_aware":
            text = "should have a time zone, as 2031-03-09T14:30:00Z has"
        case "missing":
            text = "required"
        case _:
            text = "unknown name" if is_unknown(error) else error["msg"].removeprefix("Input ")
    prefix = "the key " if is_key else ""
    return prefix + shortened(text[:1].lower() + text[1:] if text[1:2].islower() else text, 300)


def _name(name: str) -> str:
    """A name that the model sent, short and on one line."""
    name = shortened(name, 64)
    return name if name.isidentifier() else json.dumps(name, ensure_ascii=not name.isprintable())
