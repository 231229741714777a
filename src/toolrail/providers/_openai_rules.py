"""What the two OpenAI APIs share."""

from toolrail.providers._media import MEGABYTE, PDF, WEB_IMAGES
from toolrail.providers._rules import COMMON_FORMATS, SchemaRules

_KEYWORDS = (
    "type properties required additionalProperties items anyOf enum const pattern format "
    "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minItems maxItems"
)

STRICT_RULES = SchemaRules(
    keywords=frozenset(_KEYWORDS.split()),
    formats=COMMON_FORMATS,
    refused_patterns=r"\(\?<?[=!]",
    closed=True,
    all_required=True,
    max_depth=10,
    max_properties=5_000,
    max_enum_values=1_000,
    max_characters=120_000,
    max_long_enum_characters=15_000,
)

MEDIA = dict.fromkeys((*WEB_IMAGES, PDF), 15 * MEGABYTE)
