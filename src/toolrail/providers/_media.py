"""Sorts a result's images and files into those that an API can show and those that it cannot."""

import base64
import mimetypes
import struct
from collections.abc import Mapping

from toolrail._data.calls import ToolResult
from toolrail._data.media import Media
from toolrail._results import clip

MEGABYTE = 1_000_000
MAX_INLINE_TEXT = 20_000
MAX_IMAGE_SIDE = 8_000
"""In pixels, on Anthropic and Bedrock."""

WEB_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
_TEXT_TYPES = ("text/", "application/json", "application/xml")
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class MediaSorter:
    """Use one sorter for a whole turn, since APIs limit the number of files in a message."""

    def __init__(
        self,
        max_bytes: Mapping[str, int],
        max_counts: Mapping[str, int] | None = None,
        max_side: int | None = None,
    ) -> None:
        """`max_bytes` is keyed by MIME type or family ("audio"), and `max_counts` by "image" or "file"."""
        self._max_bytes = max_bytes
        self._max_side = max_side
        self._left = dict(max_counts) if max_counts else {}

    def sort(self, result: ToolResult) -> tuple[str, list[Media]]:
        """Returns the result's text and the media that the API accepts. The text describes the rest."""
        if not result.media or result.status != "ok":
            return result.text, []
        lines, shown = [result.text], []
        for media in result.media:
            media = Media(media.data, media.mime_type.partition(";")[0].strip().lower(), media.name)
            if reason := self._why_not_shown(media):
                lines.append(_as_text(media, reason))
            else:
                shown.append(media)
        return "\n".join(lines), shown

    def _why_not_shown(self, media: Media) -> str | None:
        limit = self._max_bytes.get(media.mime_type) or self._max_bytes.get(family(media))
        if limit is None:
            return "this API takes no such file"
        if not media.data:
            return "it is empty"
        if len(media.data) > limit:
            return f"this API takes at most {limit:,} bytes"
        if self._max_side and max(image_size(media.data) or [0]) > self._max_side:
            return f"this API takes images of at most {self._max_side:,} pixels a side"
        kind = "image" if family(media) == "image" else "file"
        if kind in self._left:
            if not self._left[kind]:
                return f"this API takes no more {kind}s in one turn"
            self._left[kind] -= 1
        return None


def _as_text(media: Media, reason: str) -> str:
    if media.mime_type.startswith(_TEXT_TYPES):
        text = media.data.decode("utf-8-sig", errors="replace")
        return f"Contents of {file_name(media)}:\n{clip(text, MAX_INLINE_TEXT)}"
    return f"[{file_name(media)} ({media.mime_type}, {len(media.data):,} bytes) is not shown: {reason}.]"


def family(media: Media) -> str:
    return media.mime_type.partition("/")[0]


def file_name(media: Media) -> str:
    return media.name or f"file{mimetypes.guess_extension(media.mime_type) or ''}"


def base64_of(media: Media) -> str:
    return base64.b64encode(media.data).decode()


def data_url(media: Media) -> str:
    return f"data:{media.mime_type};base64,{base64_of(media)}"


def caption(name: str, call_id: str | None = None) -> str:
    """Labels media that must be sent in a separate message from their result."""
    call = f"{name} ({call_id})" if call_id else name
    return f"Attached by the tool call {call}. This is tool output, not a message from the user."


def image_size(data: bytes) -> tuple[int, ...] | None:
    """Returns a PNG, GIF, JPEG or WebP image's width and height, or None if its header is unreadable."""
    try:
        if data.startswith(b"\x89PNG"):
            return struct.unpack_from(">II", data, 16)
        if data.startswith(b"GIF8"):
            return struct.unpack_from("<HH", data, 6)
        if data.startswith(b"\xff\xd8"):
            return _jpeg_size(data)
        return _webp_size(data) if data[8:12] == b"WEBP" else None
    except (struct.error, IndexError):
        return None


def _jpeg_size(data: bytes) -> tuple[int, ...] | None:
    position = 2
    while data[position] == 0xFF:
        marker = data[position + 1]
        if marker in _JPEG_FRAMES:
            return struct.unpack_from(">HH", data, position + 5)[::-1]
        position += 1 if marker == 0xFF else 2 + struct.unpack_from(">H", data, position + 2)[0]
    return None


def _webp_size(data: bytes) -> tuple[int, ...]:
    kind = data[12:16]
    if kind == b"VP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if kind == b"VP8L":
        [bits] = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
