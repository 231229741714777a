"""The published list of credential and transport names. It can only hide a parameter."""

from toolrail._schema.json_tree import Schema

CREDENTIAL_NAMES = (
    *("access_token", "api_key", "api_token", "auth", "auth_token", "authorization", "cert"),
    *("client_secret", "cookies", "credential", "credentials", "password", "secret_key", "token"),
    *("stripe_account", "stripe_context"),
)
TRANSPORT_NAMES = (
    *("api_base", "async_req", "base_url", "endpoint_url", "extra_body", "extra_headers", "extra_query"),
    *("headers", "idempotency_key", "max_network_retries", "proxies", "proxy", "stripe_version", "verify"),
)


def _normalized(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


_LISTED = frozenset(map(_normalized, (*CREDENTIAL_NAMES, *TRANSPORT_NAMES)))


def is_listed(name: str) -> bool:
    """Letter case, `_` and `-` are ignored, so `apiKey` is listed too."""
    return _normalized(name) in _LISTED


def is_table_heading(name: str, schema: Schema | None) -> bool:
    """Whether this is `headers` as a flat list, which names a table's columns and not HTTP headers."""
    if name != "headers" or not isinstance(schema, dict):
        return False
    forms = [form for form in schema.get("anyOf", [schema]) if form != {"type": "null"}]
    return all(
        isinstance(form, dict)
        and form.get("type") == "array"
        and form.get("items") in ({}, {"type": "string"})
        for form in forms
    )
