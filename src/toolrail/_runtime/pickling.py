"""Carries a call to a worker process and its outcome back. Pickles never leave that private pipe."""

import io
import pickle
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import FunctionType, ModuleType
from typing import Any, cast
from weakref import WeakValueDictionary

import cloudpickle  # type: ignore[import-untyped]

Classes = dict[int, type]
"""The classes that a call carried, by their id in the parent."""
Origins = dict[str, tuple[str | None, list[str] | None]]
"""The file and the package folders of modules, by name."""

_classes_sent: WeakValueDictionary[int, type] = WeakValueDictionary()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, BaseException):
            return _reduce_exception(obj)
        return super().reducer_override(obj)


def _reduce_exception(error: BaseException) -> Any:
    # Pickle would call the class with `error.args`, which is seldom what a custom `__init__` takes.
    cls = type(error)
    builtin = next(
        base for base in cls.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException)
    )
    if cls.__reduce__ is not builtin.__reduce__ or cls.__reduce_ex__ is not builtin.__reduce_ex__:
        return NotImplemented
    _, args, *state = cast(tuple[Any, ...], error.__reduce__())
    return (_rebuild_exception, (cls, builtin, args), *state)


def _rebuild_exception(cls: Any, builtin: Any, args: tuple[Any, ...]) -> Any:
    error = builtin.__new__(cls, *args)
    builtin.__init__(error, *args)
    return error


class _CallPickler(_Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: Classes = {}
        self.modules: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type):
            self.classes[id(obj)] = obj
        if isinstance(obj, type | FunctionType):
            self.modules.add(obj.__module__)
        elif isinstance(obj, ModuleType):
            self.modules.add(obj.__name__)
        return super().reducer_override(obj)


def dump_call(call: object) -> tuple[bytes, Origins]:
    file = io.BytesIO()
    pickler = _CallPickler(file)
    pickler.dump(call)
    pickler.dump(pickler.classes.copy())
    _classes_sent.update(pickler.classes)
    return file.getvalue(), _origins(pickler.modules)


def load_call(data: bytes) -> tuple[Any, Classes]:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    return unpickler.load(), unpickler.load()


class _OutcomePickler(_Pickler):
    """Refers to the parent's classes by id. Unpickling a copy would overwrite the original's methods."""

    def __init__(self, file: io.BytesIO, classes: Classes) -> None:
        super().__init__(file)
        self._ids_in_parent = {id(cls): parent_id for parent_id, cls in classes.items()}

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in self._ids_in_parent:
            return _class_sent, (self._ids_in_parent[id(obj)],)
        return super().reducer_override(obj)


def _class_sent(parent_id: int) -> type:
    return _classes_sent[parent_id]


def dump_outcome(outcome: object, classes: Classes) -> bytes:
    file = io.BytesIO()
    _OutcomePickler(file, classes).dump(outcome)
    return file.getvalue()


def _origins(modules: set[str]) -> Origins:
    origins: Origins = {}
    for name in modules:
        while name and name not in origins:
            spec = getattr(sys.modules.get(name), "__spec__", None)
            if spec is not None:
                folders = spec.submodule_search_locations
                origins[name] = (
                    spec.origin if spec.has_location else None,
                    None if folders is None else list(folders),
                )
            name = name.rpartition(".")[0]
    return origins


class OriginFinder:
    """Imports the modules that the parent loaded by file path, as plugin loaders and test runners do."""

    def __init__(self) -> None:
        self.origins: Origins = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file, folders = self.origins.get(name, (None, None))
        if file is not None:
            return spec_from_file_location(name, file, submodule_search_locations=folders)
        return None if folders is None else ModuleSpec(name, None, is_package=True)
