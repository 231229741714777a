"""The operations of a REST API as tools. The entry point is `Registry.wrap_openapi`."""

from toolrail._data.extras import needs_extra
from toolrail._data.http_outcomes import TransientError
from toolrail._tools.groups import ImportedTools

with needs_extra("openapi"):
    import httpx2  # noqa: F401

__all__ = ["ImportedTools", "TransientError"]
