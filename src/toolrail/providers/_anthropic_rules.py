"""What Claude accepts, from Anthropic or through Bedrock."""

from toolrail.providers._rules import COMMON_FORMATS, RequestLimits, SchemaRules

_KEYWORDS = "type properties required additionalProperties items anyOf enum const format minItems"

STRICT_RULES = SchemaRules(
    keywords=frozenset(_KEYWORDS.split()),
    formats=COMMON_FORMATS | {"uri"},
    max_min_items=1,
    refs="none",
    closed=True,
)

STRICT_LIMITS = RequestLimits(strict_tools=20, strict_optional_parameters=24, strict_union_parameters=16)

PARAMETER_NAMES = r"[A-Za-z0-9_.-]{1,64}"
