"""Finds the Python object that a TARGET names."""

import os
import re
import sys
import traceback
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from toolrail import ToolrailError, extend
from toolrail._cli.exits import InputError


def split_target(target: str) -> tuple[str, str]:
    """The module or file, and the dotted name in it, which may be empty."""
    source, colon, name = target.rpartition(":")
    # The colon of a Windows drive is followed by a path.
    is_path = name.endswith(".py") or "/" in name or "\\" in name
    return (source, name) if colon and not is_path else (target, "")


def import_target(target: str, folder: Path | None = None) -> Any:
    """Modules and files are looked for in `folder`, or else in the working directory."""
    source, name = split_target(target)
    found: Any = _import(source, folder or Path.cwd())
    for attribute in name.split(".") if name else ():
        try:
            found = getattr(found, attribute)
        except AttributeError:
            hint = extend.near_name_hint(attribute, dir(found))
            raise InputError(f"{source} has no {name!r}.{hint}") from None
        except Exception as error:
            raise InputError(f"{target} cannot be read. {_explained(error)}") from error
    return found


def _import(source: str, folder: Path) -> ModuleType:
    is_file = source.endswith(".py")
    if is_file and not os.path.isfile(folder / source):
        raise InputError(f"There is no file {source}.")
    if not is_file and not re.fullmatch(r"[\w-]+(\.[\w-]+)*", source):
        raise InputError(
            f"{source!r} is not a module or a .py file. A TARGET is module:name or file.py:name."
        )
    _prepend_to_path(folder)
    try:
        return _import_file(Path(os.path.abspath(folder / source))) if is_file else import_module(source)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise InputError(f"There is no module {error.name!r} here. {_other_spelling(source)}") from None
        raise InputError(f"{source} cannot be imported. {_explained(error)}{_remedy(error)}") from error


def _other_spelling(source: str) -> str:
    module, _, name = source.rpartition(".")
    if module in sys.modules and name in vars(sys.modules[module]):
        return f"Did you mean {module}:{name}?"
    return "A TARGET is module:name or file.py:name."


def _remedy(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return '\nPut what it does as a script under `if __name__ == "__main__":`.'
    if isinstance(error, ImportError) and "attempted relative import" in str(error):
        return "\nName it from the folder above its package, as package.module:name."
    return ""


def _import_file(file: Path) -> ModuleType:
    """Import the file under the name that its package uses for it, so that it is not loaded twice."""
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    _prepend_to_path(root)
    name = ".".join(parts)
    if _is_importable_as(name, file):
        return import_module(name)
    # The name belongs to another module, as for `types.py`, or is not a valid module name.
    name = "toolrail_target_" + re.sub(r"\W", "_", name)
    spec = spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_importable_as(name: str, file: Path) -> bool:
    if not name or name == "__main__" or "." in file.stem:
        return False
    top = find_spec(name.partition(".")[0])
    if top is None or not top.has_location or top.origin is None:
        return False
    return Path(top.origin) == file or ("." in name and Path(top.origin).parent in file.parents)


def _prepend_to_path(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))


def _explained(error: BaseException) -> str:
    """The error, and the lines of the user's code that led to it."""
    what = str(error) if isinstance(error, ToolrailError) else f"{type(error).__name__}: {error}"
    places = users_lines(traceback.extract_tb(error.__traceback__))
    return "\n".join([what, *(f"  at {place}" for place in places[-5:])])


def users_lines(frames: traceback.StackSummary) -> list[str]:
    """The lines that are neither toolrail's nor the standard library's."""
    return [f"{frame.filename}:{frame.lineno}" for frame in frames if _is_users(frame.filename)]


def _is_users(file: str) -> bool:
    ours, standard = (os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), os.__file__))
    return not file.startswith((ours, "<frozen")) and (not file.startswith(standard) or "-packages" in file)
