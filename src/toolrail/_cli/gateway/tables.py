"""Reads the tables of a TOML file into keyword arguments. Every error names the key at fault."""

import json
import math
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toolrail import ToolrailError
from toolrail._cli.exits import InputError, escape_controls
from toolrail._cli.importing import import_target
from toolrail.extend import near_name_hint

_SHORTEST_SECRET = 8
_VARIABLE = re.compile(r"\$(\$?)\{([^}]*)\}")


@dataclass(frozen=True)
class KeyPath:
    """The file and the key that a value was read from."""

    file: Path
    path: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    """The environment variables read so far. Their values may be secret, so errors show their names."""

    def __truediv__(self, key: str | int) -> "KeyPath":
        if isinstance(key, int):
            return KeyPath(self.file, f"{self.path}[{key + 1}]", self.variables)
        key = key if re.fullmatch(r"[\w-]+", key) else json.dumps(key)
        return KeyPath(self.file, f"{self.path}.{key}" if self.path else key, self.variables)

    @property
    def folder(self) -> Path:
        return self.file.absolute().parent

    def error(self, what: str) -> InputError:
        for name, value in self.variables.items():
            if len(value) >= _SHORTEST_SECRET:
                what = what.replace(value, f"${{{name}}}")
        return InputError(
            escape_controls(f"{self.file}: {self.path}: {what}" if self.path else f"{self.file}: {what}")
        )

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except (ToolrailError, TypeError, ValueError) as error:  # a constructor was given the wrong type
            raise self.error(str(error)) from None


Reader = Callable[[Any, KeyPath], Any]


def parse(place: KeyPath) -> dict[str, Any]:
    try:
        return tomllib.loads(place.file.read_text("utf-8-sig"))
    except OSError as error:
        raise place.error(f"it cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise place.error("it is not UTF-8, as TOML must be. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise place.error(f"it is not valid TOML: {error}") from None


def check_keys(given: Any, place: KeyPath, readers: Mapping[str, Reader]) -> dict[str, Any]:
    for key in (table := _table(given, place)):
        if key not in readers:
            hint = near_name_hint(key, readers) or f" The keys here are: {', '.join(readers)}."
            raise (place / key).error(f"there is no such key.{hint}")
    return table


def read_table(given: Any, place: KeyPath, readers: Mapping[str, Reader]) -> dict[str, Any]:
    return {key: readers[key](value, place / key) for key, value in check_keys(given, place, readers).items()}


def data(given: Any, place: KeyPath) -> Any:
    """The value, with each ${NAME} replaced from the environment, and each {function = ...} imported."""

    def variable(found: re.Match[str]) -> str:
        if found[1]:
            return found[0][1:]
        if not os.environ.get(found[2]):
            raise place.error(f"the environment variable {found[2]} is not set.")
        return place.variables.setdefault(found[2], os.environ[found[2]])

    match given:
        case str():
            return _VARIABLE.sub(variable, given)
        case list():
            return [data(item, place / number) for number, item in enumerate(given)]
        case {"function": name} if len(given) == 1:
            return imported(name, place)
        case dict():
            return {key: data(value, place / key) for key, value in given.items()}
    return given


def imported(given: Any, place: KeyPath) -> Any:
    """The object that "module:name" or "file.py:name" names. Any other value is read as data."""
    if not isinstance(given, str):
        return data(given, place)
    target = data(given, place)
    try:
        return import_target(target, place.folder)
    except InputError as error:
        raise place.error(error.message) from None


def typed(kind: type, what: str) -> Reader:
    def read(given: Any, place: KeyPath) -> Any:
        if type(value := data(given, place)) is not kind:
            raise place.error(f"it must be {what}.")
        return value

    return read


text, flag = typed(str, "a string"), typed(bool, "true or false")


def numeric(given: Any, place: KeyPath) -> Any:
    """A number may be written as a string, since an environment variable is always one."""
    value = data(given, place)
    if isinstance(value, str) and re.fullmatch(r"\d{1,15}(\.\d+)?", value.strip()):
        return float(value) if "." in value else int(value)
    return value


def number(given: Any, place: KeyPath) -> Any:
    value = numeric(given, place)
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise place.error("it must be a number, and not below 0.")
    return value


def each(read: Reader) -> Reader:
    """A reader of one value or an array of values. It returns a list."""
    return lambda given, place: (
        [read(item, place / n) for n, item in enumerate(given)]
        if isinstance(given, list)
        else [read(given, place)]
    )


def by_name(read: Reader) -> Reader:
    """A reader of a table whose keys the user chooses."""
    return lambda given, place: {key: read(value, place / key) for key, value in _table(given, place).items()}


def built(make: Callable[..., Any], readers: Mapping[str, Reader]) -> Reader:
    """A reader of a table of keywords for `make`, or of the import name of a ready object."""

    def read(given: Any, place: KeyPath) -> Any:
        if not isinstance(given, dict) or list(given) == ["function"]:
            return imported(given, place)
        with place.naming_errors():
            return make(**read_table(given, place, readers))

    return read


def _table(given: Any, place: KeyPath) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise place.error("it must be a table.")
    return given
