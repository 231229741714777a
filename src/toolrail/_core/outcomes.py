"""Serializes a result or an error for a store."""

from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from toolrail._data import errors
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.media import Media
from toolrail._results import read_json
from toolrail._tools.spec import ToolSpec


def pack_error(error: errors.CallError) -> dict[str, Any]:
    return {"error": error.own_class().__name__, "text": str(error), "approval_id": error.approval_id}


def unpack_error(packed: Mapping[str, Any]) -> errors.CallError:
    error: errors.CallError = getattr(errors, packed["error"])(packed["text"], packed["approval_id"])
    return error


def pack_result(result: ToolResult, spec: ToolSpec | None = None) -> dict[str, Any]:
    """The output is rebuilt from the text, unless the tool's return type has fields that the text hides."""
    media = [[b64encode(item.data).decode(), item.mime_type, item.name] for item in result.media]
    packed = {"text": result.text, "is_text": isinstance(result.output, str), "media": media}
    whole = spec.dump_result(result.output) if spec else None
    return packed if whole is None else {**packed, "whole": whole}


def unpack_result(spec: ToolSpec, request: ToolCall, packed: Mapping[str, Any]) -> ToolResult:
    """Return the stored result, or raise the stored error."""
    if "error" in packed:
        raise unpack_error(packed)
    text = packed["text"]
    media = [Media(b64decode(data), mime_type, name) for data, mime_type, name in packed["media"]]
    output, whole = text, packed.get("whole")
    # As plain data, after a deploy that changed the type, the hidden fields would no longer be hidden.
    if whole is not None and (rebuilt := spec.load_result(whole)) is not whole:
        output = rebuilt
    elif not packed["is_text"]:
        with suppress(ValueError):  # the text of a streamed generator is a notice, not JSON
            output = spec.load_result(read_json(text, media))
    return ToolResult(request, "ok", output, text, media, reused=True)
