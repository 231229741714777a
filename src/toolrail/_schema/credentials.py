"""The published list of credential and transport names. The list can only hide a parameter or a field."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

CREDENTIAL_NAMES = (
    *("access_token", "api_key", "api_token", "auth", "auth_token", "authorization", "cert"),
    *("client_secret", "cookies", "credential", "credentials", "password", "secret_key", "token"),
    *("stripe_account", "stripe_context"),
)
TRANSPORT_NAMES = (
    *("api_base", "async_req", "base_url", "endpoint_url", "extra_body", "extra_headers", "extra_query"),
    *("headers", "idempotency_key", "max_network_retries", "proxies", "proxy", "stripe_version", "verify"),
)
_LISTED = frozenset(name.replace("_", "") for name in (*CREDENTIAL_NAMES, *TRANSPORT_NAMES))


@lru_cache(maxsize=4096)
def is_listed(name: str) -> bool:
    """Letter case, `_` and `-` are ignored, so `apiKey` is listed too."""
    return name.lower().replace("_", "").replace("-", "") in _LISTED


def listed_name(spellings: Collection[str], schema: Any, exposed: Iterable[str]) -> str | None:
    """Return the name that hides an optional parameter or field, or None if the model may set it.

    `spellings` are its name and its aliases, and `exposed` holds the names given to `expose=`.
    """
    name = next(filter(is_listed, spellings), None)
    if name is None or any(each in spellings for each in exposed):
        return None
    return None if name == "headers" and _is_list_of_text(schema) else name  # a table's column names


def _is_list_of_text(schema: Any) -> bool:
    forms = schema.get("anyOf", [schema]) if isinstance(schema, dict) else [schema]
    return all(
        isinstance(form, dict)
        and form.get("type") == "array"
        and form.get("items") in ({}, {"type": "string"})
        for form in forms
        if form != {"type": "null"}
    )
