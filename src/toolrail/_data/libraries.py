"""Recognises other libraries' classes by name, so that toolrail never imports them."""

from typing import Any

LibraryName = tuple[str, str]
"""A top-level package and the name of a class or function in it."""


def library_name(definition: Any) -> LibraryName:
    return str(definition.__module__).partition(".")[0], definition.__name__


def inherits(cls: type, package: str, name: str) -> bool:
    return any(base.__name__ == name and library_name(base)[0] == package for base in cls.__mro__)


def is_mapped(cls: type) -> bool:
    """Whether SQLAlchemy maps the class, declaratively or not. SQLModel tables are mapped."""
    return hasattr(cls, "_sa_class_manager")


def is_secret(cls: type) -> bool:
    """Whether this is one of pydantic's secret types."""
    return hasattr(cls, "get_secret_value")


def is_v1_model(cls: type) -> bool:
    """Whether this is a pydantic 1 model."""
    return hasattr(cls, "__post_root_validators__")
