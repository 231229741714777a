"""What an API accepts, as data."""

import sys
from dataclasses import dataclass
from typing import Literal

UNLIMITED = sys.maxsize

COMMON_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)


class NotStrict(Exception):
    """Why a schema has no strict form."""


@dataclass(frozen=True, slots=True)
class SchemaRules:
    """The part of JSON Schema that an API takes in one mode. The defaults take nearly all of it."""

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
    """A regular expression that finds what `pattern` may not contain."""
    max_min_items: int = UNLIMITED
    refs: Literal["any", "optional", "none"] = "any"
    """Where a `$ref` that cannot be inlined may stay: anywhere, in optional properties, or nowhere."""
    any_items: bool = False
    """Whether what is under `items` is free of these rules."""

    closed: bool = False
    """Every object lists its properties, and every value has a type. A schema that cannot is not strict."""
    refused_literals: str | None = None
    """With `closed`, a regular expression that finds what enum values and property names may not contain."""
    all_required: bool = False
    """Every property is required, so an optional one takes null in place of being left out."""

    max_depth: int = UNLIMITED
    max_properties: int = UNLIMITED
    max_enum_values: int = UNLIMITED
    max_characters: int = UNLIMITED
    """In all property names and enum values together."""
    max_long_enum_characters: int = UNLIMITED
    """In one enum of more than 250 values."""


@dataclass(frozen=True, slots=True)
class RequestLimits:
    """What one request may hold."""

    tools: int = UNLIMITED
    deferred_tools: int = 0
    """How many tools the API's own deferred loading takes; 0 when it has none."""
    strict_tools: int = UNLIMITED
    strict_optional_parameters: int = UNLIMITED
    strict_union_parameters: int = UNLIMITED
