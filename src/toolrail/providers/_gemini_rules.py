"""What the two Gemini APIs share."""

from toolrail.providers._media import MEGABYTE, PDF
from toolrail.providers._rules import SchemaRules

_KEYWORDS = (
    "type properties required additionalProperties items prefixItems anyOf enum "
    "minimum maximum minItems maxItems"
)

RULES = SchemaRules(
    keywords=frozenset(_KEYWORDS.split()),
    root_keywords=frozenset({"type", "properties", "required", "additionalProperties"}),
    enum_types=frozenset({"string", "integer", "number"}),
    refs="optional",
)

PARAMETER_NAMES = r"[A-Za-z_][A-Za-z0-9_]{0,63}"
MAX_TOOLS = 512

_TYPES = ("image/png", "image/jpeg", "image/webp", "image/heic", "image/heif", "audio", "video", PDF)
MEDIA = dict.fromkeys(_TYPES, 15 * MEGABYTE)
