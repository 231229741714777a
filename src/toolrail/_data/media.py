"""Images and files as results."""

import os
from dataclasses import dataclass, field

# Types that models take and that Python 3.11 knows only from the system's tables.
_NEWER_TYPES = {".md": "text/markdown", ".webp": "image/webp"}


@dataclass(frozen=True, slots=True)
class Media:
    """An image or a file. Return it from a tool, alone or anywhere inside the result."""

    data: bytes = field(repr=False)
    mime_type: str
    name: str | None = None

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], mime_type: str | None = None) -> "Media":
        """Read a file. The model sees its name but not its folder. The type comes from its suffix."""
        import mimetypes
        from pathlib import Path

        file = Path(path)
        guessed, compression = mimetypes.guess_type(f"file{file.suffix}")
        known = None if compression else guessed or _NEWER_TYPES.get(file.suffix.lower())
        return cls(file.read_bytes(), mime_type or known or "application/octet-stream", file.name)
