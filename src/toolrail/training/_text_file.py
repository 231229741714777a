"""Trained text in a JSON file."""

import json
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

from toolrail import Registry, ToolrailError
from toolrail.training._component import Component, named_parameters_of
from toolrail.training._descriptions import Description
from toolrail.training._parameter import Parameter, put_texts

FORMAT = "toolrail-texts"
VERSION = 1
MAX_NAMES_LISTED = 20


class TextFileError(ToolrailError):
    """A file of trained text is damaged, or was saved from something else. Nothing was changed."""


def save_texts(source: Component | Registry, path: str | os.PathLike[str]) -> None:
    """Write every description and every trainable text. The file is replaced atomically."""
    texts = {name: each.data for name, each in _texts_of(source).items() if _is_saved(each)}
    content = json.dumps({"format": FORMAT, "version": VERSION, "texts": texts}, indent=2, ensure_ascii=False)
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with draft.open("xb") as file:
            file.write(f"{content}\n".encode(errors="backslashreplace"))  # JSON's escape for a lone surrogate
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load_texts(target: Component | Registry, path: str | os.PathLike[str]) -> None:
    """Set every text from a file. If its names differ from the target's, raise and change nothing."""
    texts, parameters = _read(Path(path)), _texts_of(target)
    differences = {
        "it has no text for": [name for name, p in parameters.items() if _is_saved(p) and name not in texts],
        "there is no place for its": [name for name in texts if name not in parameters],
    }
    if faults := [f"{fault} {_listed(names)}" for fault, names in differences.items() if names]:
        raise TextFileError(f"{path} does not fit this {type(target).__name__}: {'; and '.join(faults)}.")
    put_texts({parameters[name]: text for name, text in texts.items()})


def _texts_of(holder: Component | Registry) -> dict[str, Parameter]:
    if not isinstance(holder, Component | Registry):
        raise TypeError(f"Texts belong to a Component or a Registry, not to a {type(holder).__name__}.")
    return {name: each for name, each in named_parameters_of(holder).items() if isinstance(each.data, str)}


def _is_saved(parameter: Parameter) -> bool:
    return parameter.trainable or isinstance(parameter, Description)


def _read(path: Path) -> dict[str, str]:
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise TextFileError(f"{path} cannot be read as JSON: {error}.") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise TextFileError(f'{path} is not a file of trained text: it lacks "format": "{FORMAT}".')
    if (version := content.get("version")) != VERSION:
        raise TextFileError(f"{path} has version {version!r:.20}, and this toolrail reads version {VERSION}.")
    if not isinstance(texts := content.get("texts"), dict):
        raise TextFileError(f'{path} must have "texts", an object from names to strings.')
    if others := [name for name, text in texts.items() if not isinstance(text, str)]:
        raise TextFileError(f"{path} must hold a string for {_listed(others)}.")
    return texts


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A bad merge leaves a name twice, and either text could be the one that was meant."""
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f"it has {name!r:.80} twice")
        members[name] = value
    return members


def _listed(names: list[str]) -> str:
    more = len(names) - MAX_NAMES_LISTED
    return ", ".join(map(repr, names[:MAX_NAMES_LISTED])) + (f" and {more} more" if more > 0 else "")
