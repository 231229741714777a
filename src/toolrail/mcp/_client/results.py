"""Converts an MCP result to a Python value."""

from base64 import b64decode
from typing import Any
from urllib.parse import unquote

from mcp.types import (
    AudioContent,
    BlobResourceContents,
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
    TextContent,
)
from pydantic_core import from_json

from toolrail import CallDenied, CallError, Media, OutcomeUnknown, ToolError
from toolrail._tools.grants import Grant
from toolrail.extend import ResultLost
from toolrail.mcp._wire import RESULT_KEY, STATUS_KEY

_ERROR_OF_STATUS: dict[str, type[CallError]] = {"denied": CallDenied, "unknown": OutcomeUnknown}


def output_of(result: CallToolResult, is_wrapped: bool, grant: Grant) -> Any:
    """Return the result's value, or a list if it has several."""
    try:
        result = _without_secrets(result, grant)
    except ValueError as error:
        raise ResultLost from error
    if result.is_error:
        text = "\n".join(block.text for block in result.content if isinstance(block, TextContent))
        status = str((result.meta or {}).get(STATUS_KEY))
        if status != "ok":  # a toolrail server marks a success as an error if it breaks the output schema
            raise _ERROR_OF_STATUS.get(status, ToolError)(grant.mask_error(text))
    data, blocks = result.structured_content, result.content
    parts = []
    if is_wrapped and isinstance(data, dict) and list(data) == [RESULT_KEY]:
        parts, blocks = [data[RESULT_KEY]], [b for b in blocks if not isinstance(b, TextContent)]
    elif data is not None:
        parts, blocks = [data], [block for block in blocks if not _duplicates(block, data)]
    try:
        parts += map(_value_of, blocks)
    except ValueError as error:  # not base64
        raise ResultLost from error
    return parts if len(parts) > 1 else parts[0] if parts else None


def _without_secrets(result: CallToolResult, grant: Grant) -> CallToolResult:
    if not grant.secrets:
        return result
    text = result.model_dump_json(by_alias=True)
    return result if (masked := grant.mask_data(text)) == text else result.model_validate_json(masked)


def _duplicates(block: ContentBlock, data: Any) -> bool:
    try:
        return isinstance(block, TextContent) and (block.text == data or bool(from_json(block.text) == data))
    except ValueError:
        return False


def _value_of(block: ContentBlock) -> Any:
    if isinstance(block, TextContent):
        return block.text
    if isinstance(block, ImageContent | AudioContent):
        return Media(b64decode(block.data), block.mime_type)
    part = block.resource if isinstance(block, EmbeddedResource) else block
    if isinstance(part, BlobResourceContents):
        name = unquote(part.uri.rpartition("/")[2]) or None
        return Media(b64decode(part.blob), part.mime_type or "application/octet-stream", name)
    return part.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"})
