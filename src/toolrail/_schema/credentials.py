"""The published list of credential and transport names. The list can only hide a parameter or a field."""

from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from toolrail._schema.json_tree import Schema, branches_of, literals_of

CREDENTIAL_NAMES = (
    *("access_token", "api_key", "api_token", "auth", "auth_token", "authorization", "cert"),
    *("client_secret", "cookies", "credential", "credentials", "password", "secret_key", "token"),
    *("stripe_account", "stripe_context"),
)
TRANSPORT_NAMES = (
    *("api_base", "async_req", "base_url", "endpoint_url", "extra_body", "extra_headers", "extra_query"),
    *("headers", "idempotency_key", "max_network_retries", "proxies", "proxy", "stripe_version", "verify"),
)
OTHER_NAMES = "x-other-names"
"""Holds a listed field's name and aliases in a class's schema, until the list is applied to that schema."""
_LISTED = frozenset(name.replace("_", "") for name in (*CREDENTIAL_NAMES, *TRANSPORT_NAMES))


@lru_cache(maxsize=4096)
def is_listed(name: str) -> bool:
    """Letter case, `_` and `-` are ignored, so `apiKey` is listed too."""
    return name.lower().replace("_", "").replace("-", "") in _LISTED


def spellings_of(key: str, schema: Any) -> list[str]:
    """Return all the names of the property `key`, whose own schema is given."""
    others = schema.get(OTHER_NAMES) if isinstance(schema, dict) else None
    return [key, *map(str, others)] if isinstance(others, list) else [key]


def listed_name(
    spellings: Collection[str], exposed: Iterable[str], schema: Any, root: Any, is_enforced: bool = True
) -> str | None:
    """Return the name that hides an optional parameter or field, or None if the model may set it.

    `spellings` are its name and its aliases, and `exposed` holds the names given to `expose=`.
    `root` has the `$defs` of its `schema`. A guessed schema is not enforced.
    """
    name = next(filter(is_listed, spellings), None)
    if name is None or any(each in spellings for each in exposed):
        return None
    from toolrail._schema.refs import bases_of, parts_of

    leaves = [part for part in parts_of([schema], root) if not (bases_of(part, root) or branches_of(part))]
    forms = [part for part in leaves if part.get("type") != "null"]
    is_choice = is_enforced and all(map(_is_choice, forms))  # as in `token: Literal["USDC", "ETH"]`
    is_column_names = name == "headers" and all(map(_is_list_of_text, forms))
    return None if forms and (is_choice or is_column_names) else name


def _is_choice(form: Schema) -> bool:
    return {type(choice) for choice in literals_of(form)} - {type(None)} == {str}


def _is_list_of_text(form: Schema) -> bool:
    items = form.get("items")
    return form.get("type") == "array" and (
        items == {} or (isinstance(items, dict) and items.get("type") == "string")
    )
