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
            f"This needs toolrail's {extra!r} extra ({error}). Install it: pip install 'toolrail[{extra}]'"
        ) from error
