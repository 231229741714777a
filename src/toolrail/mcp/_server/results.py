"""Converts a `ToolResult` to an MCP result."""

from base64 import b64encode
from typing import Any
from urllib.parse import quote

from pydantic_core import from_json

from toolrail import Media, ToolResult
from toolrail.extend import logger, to_plain
from toolrail.mcp._server.listing import ListedTool
from toolrail.mcp._wire import APPROVAL_KEY, RESULT_KEY, STATUS_KEY

_FIRST_WITH_AUDIO = "2025-03-26"
_NO_DATA = object()
_NOT_RUN_AGAIN = "This is the result of an earlier, equal call. The tool did not run again."


def wire_result(result: ToolResult, tool: ListedTool | None, max_chars: int, version: str) -> dict[str, Any]:
    content = [_text(result.text)]
    content += [_attachment(item, number, version) for number, item in enumerate(result.media, 1)]
    if result.status != "ok":
        return _error_result(result, content)
    if result.reused and not result.notice and not (tool and tool.spec.policy.cache_ttl):
        content.append(_text(_NOT_RUN_AGAIN))  # a run spans conversations, so the model may not know
    wire: dict[str, Any] = {"content": content, "isError": False}
    is_cut = len(result.text) > max_chars
    if tool is None or tool.output_schema is None:
        if not is_cut and _body(result).startswith("{") and isinstance(data := _data_of(result), dict):
            wire["structuredContent"] = data
        return wire
    if not is_cut and (data := _data_of(result)) is not _NO_DATA:
        wire["structuredContent"] = {RESULT_KEY: data} if tool.wraps else data
        if tool.fits(wire["structuredContent"]):
            return wire
    # Clients discard a success that breaks the output schema. As an error, it still reaches the model.
    if not is_cut:
        logger.warning("The result of %s does not fit its return annotation.", tool.spec.name)
    flaw = "is too long to be given whole" if is_cut else "does not fit its declared type"
    notice = f"{tool.spec.name} ran and succeeded, so do not repeat it. Its result {flaw}:"
    return _error_result(result, [_text(notice), *content])


def _data_of(result: ToolResult) -> Any:
    """Parse the result's text, because only the text has been through the guards and the size limit."""
    if isinstance(result.output, str):  # a string is its own text, and is redacted with it
        return to_plain(result.output)
    try:
        return from_json(_body(result))
    except ValueError:
        return _NO_DATA


def _body(result: ToolResult) -> str:
    return result.text[len(result.notice) + 1 :] if result.notice else result.text


def _error_result(result: ToolResult, content: list[dict[str, Any]]) -> dict[str, Any]:
    meta: dict[str, str] = {STATUS_KEY: result.status}
    if result.approval_id:
        meta[APPROVAL_KEY] = result.approval_id
    return {"content": content, "isError": True, "_meta": meta}


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text if text.isascii() else to_plain(text)}


def _attachment(media: Media, number: int, version: str) -> dict[str, Any]:
    family = media.mime_type.partition("/")[0]
    if family == "image" or (family == "audio" and version >= _FIRST_WITH_AUDIO):
        return {"type": family, "data": b64encode(media.data).decode(), "mimeType": media.mime_type}
    uri = f"attachment://{number}/{quote(media.name or '', safe='', errors='replace')}"
    resource = {"uri": uri, "mimeType": media.mime_type, "blob": b64encode(media.data).decode()}
    return {"type": "resource", "resource": resource}
