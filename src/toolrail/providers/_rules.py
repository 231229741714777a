"""The schemas and tool lists that an API accepts, as data."""

import sys
from dataclasses import dataclass
from typing import Literal

UNLIMITED = sys.maxsize

COMMON_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)


class NotStrict(Exception):
    """A schema cannot be expressed in strict mode. The message says why."""


@dataclass(frozen=True, slots=True)
class SchemaRules:
    """The part of JSON Schema that an API accepts in one mode. The defaults accept nearly all of it."""

    keywords: frozenset[str] | None = None
    """The keywords allowed, or None for all. Any other constraint moves into the description."""
    root_keywords: frozenset[str] = frozenset(
        {"type", "properties", "required", "additionalProperties", "patternProperties"}
    )
    """The keywords allowed at the top level, in place of `keywords`."""
    formats: frozenset[str] | None = None
    """The values of `format` allowed, or None for all."""
    enum_types: frozenset[str] | None = None
    """The types that `enum` may list, or None for all."""
    refused_patterns: str | None = None
    """A regular expression for the syntax that `pattern` may not contain."""
    max_min_items: int = UNLIMITED
    refs: Literal["any", "optional", "none"] = "any"
    """Where a `$ref` that cannot be inlined may stay: anywhere, in optional properties, or nowhere."""
    any_items: bool = False
    """Whether the schemas under `items` may use any keyword."""

    closed: bool = False
    """Every object must list its properties and every value must have a type, or the tool is not strict."""
    refused_literals: str | None = None
    """With `closed`, a regular expression for characters that enum values and names may not contain."""
    all_required: bool = False
    """Every property is required, so the model sends null instead of omitting an optional one."""

    max_depth: int = UNLIMITED
    max_properties: int = UNLIMITED
    max_enum_values: int = UNLIMITED
    max_characters: int = UNLIMITED
    """In all property names and enum values together."""
    max_long_enum_characters: int = UNLIMITED
    """In one enum of more than 250 values."""


@dataclass(frozen=True, slots=True)
class RequestLimits:
    """The limits on all the tools of one request together."""

    tools: int = UNLIMITED
    deferred_tools: int = 0
    """The most tools under the API's own deferred loading, or 0 if it has no such feature."""
    strict_tools: int = UNLIMITED
    strict_optional_parameters: int = UNLIMITED
    strict_union_parameters: int = UNLIMITED
