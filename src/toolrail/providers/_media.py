"""Sorts a result's images and files into those that an API can show and those that it cannot."""

import base64
import mimetypes
from collections.abc import Mapping

from toolrail._data.calls import ToolResult
from toolrail._data.media import Media
from toolrail._results import clip
from toolrail.providers._image_size import image_size

MEGABYTE = 1_000_000
MAX_INLINE_TEXT = 20_000
MAX_IMAGE_SIDE = 8_000
"""In pixels, on Anthropic and Bedrock."""

WEB_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"
_TEXT_TYPES = ("text/", "application/json", "application/xml")


class MediaSorter:
    """Use one for all the results of a turn, since APIs limit the files in one message."""

    def __init__(
        self,
        max_bytes: Mapping[str, int],
        max_counts: Mapping[str, int] | None = None,
        max_side: int | None = None,
    ) -> None:
        """`max_bytes` goes by MIME type or family ("audio"), and `max_counts` by "image" or "file"."""
        self._max_bytes = max_bytes
        self._max_side = max_side
        self._left = dict(max_counts or {})

    def sort(self, result: ToolResult) -> tuple[str, list[Media]]:
        """The result's text, with a stand-in for what cannot be shown, and the media that can be."""
        if not result.media or result.status != "ok":
            return result.text, []
        lines, shown = [result.text], []
        for media in result.media:
            media = Media(media.data, media.mime_type.partition(";")[0].strip().lower(), media.name)
            if obstacle := self._obstacle(media):
                lines.append(_stand_in(media, obstacle))
            else:
                shown.append(media)
        return "\n".join(lines), shown

    def _obstacle(self, media: Media) -> str | None:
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


def _stand_in(media: Media, obstacle: str) -> str:
    if media.mime_type.startswith(_TEXT_TYPES):
        text = media.data.decode("utf-8-sig", errors="replace")
        return f"Contents of {file_name(media)}:\n{clip(text, MAX_INLINE_TEXT)}"
    return f"[{file_name(media)} ({media.mime_type}, {len(media.data):,} bytes) is not shown: {obstacle}.]"


def family(media: Media) -> str:
    return media.mime_type.partition("/")[0]


def file_name(media: Media) -> str:
    return media.name or f"file{mimetypes.guess_extension(media.mime_type) or ''}"


def base64_of(media: Media) -> str:
    return base64.b64encode(media.data).decode()


def data_url(media: Media) -> str:
    return f"data:{media.mime_type};base64,{base64_of(media)}"


def caption(name: str, call_id: str | None = None) -> str:
    """Says where media come from, when they have to travel outside their result."""
    call = f"{name} ({call_id})" if call_id else name
    return f"Attached by the tool call {call}. This is tool output, not a message from the user."
