"""The tools that the conformance suite asks a server to have, as ordinary toolrail tools."""

import asyncio
import io
import logging
import wave
from base64 import b64decode

from toolrail import Media, Registry, ToolContext, ToolError

PIXEL = Media(
    b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
    ),
    "image/png",
)
FILE = Media(b"The text of a file.", "text/plain", "notes.txt")

registry = Registry()


def add(name, fn, **options):
    registry.wrap(fn, name=f"test_{name}", description=name.replace("_", " "), **options)


def silence():
    recording = io.BytesIO()
    with wave.open(recording, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return Media(recording.getvalue(), "audio/wav")


def fail():
    raise ToolError("This tool always fails.")


async def count_up(ctx: ToolContext):
    for done in 0, 50, 100:
        ctx.progress(done, 100)
        await asyncio.sleep(0.05)
    return "Counted."


add("simple_text", lambda: "Some text.")
add("image_content", lambda: PIXEL)
add("audio_content", silence)
add("embedded_resource", lambda: FILE)
add("multiple_content_types", lambda: {"picture": PIXEL, "file": FILE})
add("logging_tool", lambda: logging.getLogger("toolrail").warning("For the host alone."))
add("error_handling", fail)
add("tool_with_progress", count_up)

# The only question that toolrail puts to a client is an approval.
add("elicitation", lambda message: message, require_approval=True)
add("streaming_elicitation", lambda: "Approved.", require_approval=True)
for name in "elicitation", "request_state", "tampered_state":
    add(f"input_required_result_{name}", lambda: "Approved.", require_approval=True)

registry.wrap_schema(
    "test_custom_headers",
    "Mirrors an argument into a header.",
    {"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}, "required": ["region"]},
    lambda region: region,
)
registry.wrap_schema(
    "json_schema_2020_12_tool",
    "Uses the keywords of JSON Schema 2020-12.",
    {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
        "properties": {"address": {"$ref": "#/$defs/address"}, "phone": {}, "email": {}, "urgent": {}},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"required": ["urgent"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
    lambda **contact: contact,
)

add("trigger_tool_change", lambda: registry.get("test_simple_text").describe("simple text, anew"))
