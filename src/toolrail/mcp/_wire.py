"""The keys that toolrail's server writes into results, and its client reads."""

RESULT_KEY = "result"
"""Handshake revisions take only an object as structured content, so other values go under this key."""
STATUS_KEY = "toolrail/status"
APPROVAL_KEY = "toolrail/approvalId"
