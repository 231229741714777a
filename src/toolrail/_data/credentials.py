"""The published list of credential and transport names. The list can only hide a value."""

from functools import lru_cache

CREDENTIAL_NAMES = (
    *("access_token", "api_key", "api_token", "auth", "auth_token", "authorization", "cert"),
    *("client_secret", "cookies", "credential", "credentials", "password", "secret_key", "token"),
    *("stripe_account", "stripe_context"),
)
TRANSPORT_NAMES = (
    *("api_base", "async_req", "base_url", "endpoint_url", "extra_body", "extra_headers", "extra_query"),
    *("headers", "idempotency_key", "max_network_retries", "proxies", "proxy", "stripe_version", "verify"),
)
_CREDENTIALS = frozenset(name.replace("_", "") for name in CREDENTIAL_NAMES)
_LISTED = _CREDENTIALS.union(name.replace("_", "") for name in TRANSPORT_NAMES)


@lru_cache(maxsize=4096)
def is_listed(name: str) -> bool:
    """Letter case, `_` and `-` are ignored, so `apiKey` is listed too."""
    return _folded(name) in _LISTED


@lru_cache(maxsize=4096)
def is_credential(name: str) -> bool:
    """Whether the name is among the credentials, with or without the `X-` of a header."""
    return _folded(name.lower().replace("_", "-").removeprefix("x-")) in _CREDENTIALS


def _folded(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
