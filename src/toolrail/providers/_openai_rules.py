"""What the two OpenAI APIs share."""

from typing import Any

from toolrail._data.calls import ToolResult
from toolrail._results.plain import encodable
from toolrail.providers._media import MEGABYTE, PDF, WEB_IMAGES
from toolrail.providers._rules import COMMON_FORMATS, SchemaRules
from toolrail.providers._wire import json_object, json_text

_KEYWORDS = (
    "type properties required additionalProperties items anyOf enum const pattern format "
    "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems"
)

STRICT_RULES = SchemaRules(
    keywords=frozenset(_KEYWORDS.split()),
    formats=COMMON_FORMATS,
    refused_patterns=r"\(\?<?[=!]",
    closed=True,
    refused_literals=r'["\n]',
    all_required=True,
    max_depth=10,
    max_properties=5_000,
    max_enum_values=1_000,
    max_characters=120_000,
    max_long_enum_characters=15_000,
)

MEDIA = dict.fromkeys((*WEB_IMAGES, PDF), 15 * MEGABYTE)


def may_be_broken(result: ToolResult) -> bool:
    """False when the result shows that its arguments were well formed, which saves parsing them again."""
    return result.status != "ok" or bool(result.repairs) or result.reused or not result.call.arguments


def with_readable_arguments(call: dict[str, Any]) -> dict[str, Any]:
    """vLLM and llama.cpp parse the calls in a history, and fail every later request if one is not JSON."""
    text = call.get("arguments")
    if not isinstance(text, str) or json_object(text) is not None:
        return call
    written = encodable(text).strip()
    return {**call, "arguments": json_text({"invalid_json": written} if written else {})}
