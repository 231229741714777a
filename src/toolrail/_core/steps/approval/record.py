"""What an approver is asked, and what they answer."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from toolrail._data.context import ToolContext
from toolrail._data.errors import StoreError
from toolrail.stores._base import FORMAT_VERSION

ApprovalStatus = Literal["pending", "approved", "denied", "expired", "running", "done", "unknown"]


@dataclass(frozen=True, slots=True)
class Decision:
    """An approver's answer, where a plain True or False is not enough."""

    approved: bool
    reason: str | None = None
    """The model reads this when the call is denied."""
    arguments: Mapping[str, Any] | None = None
    """Arguments to change. They are validated and guarded again."""
    by: str | None = None
    """Who decided, for the record."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Approval:
    """One call that needs a decision, and how far it has come."""

    id: str
    tool: str
    arguments: dict[str, Any]
    """As JSON: validated, with defaults, without hidden values."""
    user: str | None
    tenant: Any = None
    """As JSON, if the executor names tenants."""
    run_id: str | None
    preview: Any = None
    status: ApprovalStatus = "pending"
    reason: str | None = None
    decided_by: str | None = None
    edits: dict[str, Any] | None = None
    created: float
    expires: float
    """It must be decided and resumed by this time, in seconds since the epoch."""
    ctx: ToolContext | None = field(default=None, repr=False, compare=False)
    """The live context, when an approver is asked. It is never stored."""

    # The rest is toolrail's own bookkeeping.
    request: dict[str, Any] = field(repr=False)
    """The call as it was made, to be validated again when it is resumed."""
    caller: str = field(repr=False)
    """A digest of the user and the hidden values."""
    state: dict[str, str] = field(repr=False)
    """A digest of each entry of the context that it is bound to."""
    digests: dict[str, str] = field(repr=False)
    """A digest of each argument that the approver was shown."""
    epoch: str = field(default="", repr=False)
    granted: bool = field(default=False, repr=False)
    """Whether it may run. Unlike `status`, this survives a crash."""
    automatic: bool = field(default=False, repr=False)
    """Set when nobody was asked: the call only waits for another, and is recorded to run at most once."""
    waits_for: str | None = field(default=None, repr=False)
    checkpoint: str | None = field(default=None, repr=False)
    delivered: bool = field(default=False, repr=False)
    """Whether the caller has been told of a denial or a result."""
    runs: int = field(default=0, repr=False)
    result: dict[str, Any] | None = field(default=None, repr=False)
    stored: str | None = field(default=None, repr=False, compare=False)
    """The text that this was read from, which a change must still find in the store."""

    def to_text(self) -> str:
        return to_record({f.name: getattr(self, f.name) for f in fields(self) if f.compare})

    @classmethod
    def from_text(cls, text: str) -> "Approval":
        return cls(**from_record(text), stored=text)


def to_record(content: Mapping[str, Any]) -> str:
    return json.dumps({"version": FORMAT_VERSION, **content})


def from_record(text: str) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(text)
        version = content.pop("version")
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise StoreError("A record in the store is damaged.") from error
    if version != FORMAT_VERSION:
        raise StoreError(f"A record in the store has format version {version}. Upgrade toolrail to read it.")
    return content
