"""Images and files as results."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Media:
    """An image or a file. Return it from a tool, alone or anywhere inside the result."""

    data: bytes = field(repr=False)
    mime_type: str
    name: str | None = None
