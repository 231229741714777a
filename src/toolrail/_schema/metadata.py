"""Reads the limits and descriptions in `Annotated` metadata and in `Field()`."""

from typing import Any

from toolrail._data.libraries import inherits
from toolrail._signature.interface import is_field
from toolrail._signature.type_forms import text_in

_MSGSPEC_LIMITS = ("gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length")


def as_limits(metadata: Any) -> list[Any]:
    """Convert metadata for use on a bare type, where pydantic would warn about an alias or a default."""
    text = text_in(metadata)
    if inherits(type(metadata), "msgspec", "Meta"):
        from pydantic import Field

        metadata = Field(**{name: getattr(metadata, name) for name in (*_MSGSPEC_LIMITS, "description")})
    if text is None and not is_field(metadata):
        return [metadata]
    from pydantic import Field

    if text is not None:
        return [Field(description=text)]
    return field_limits(metadata) + (
        [Field(description=metadata.description)] if metadata.description else []
    )


def field_limits(field: Any) -> list[Any]:
    """Return a `Field()`'s constraints, without its alias, default and description."""
    from pydantic import Field

    names = ("discriminator", "examples", "json_schema_extra")
    extras = {name: value for name in names if (value := getattr(field, name)) is not None}
    return [*field.metadata, *([Field(**extras)] if extras else [])]
