"""The error for a feature whose optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an extra, so that a missing package names its install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs toolrail's {extra!r} extra ({error}). "
            f'Install it from the folder that holds toolrail\'s pyproject.toml: pip install ".[{extra}]"'
        ) from error
