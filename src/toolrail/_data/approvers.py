"""Who must approve a call, and what they answer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from toolrail._data.checks import COUNT, FLAG, Check, one_or_many

_ROLES = Check(lambda names: all(isinstance(name, str) and name for name in names), "names of roles")


@dataclass(frozen=True, slots=True, init=False)
class Approvers:
    """A value for `require_approval`, or what its rule returns. It needs named, distinct people."""

    count: int
    roles: tuple[str, ...]
    """Each of them must have one of these roles. With none, anyone may approve."""
    allow_self: bool
    """Whether the user that the call is for may be one of them."""

    def __init__(self, count: int = 1, roles: str | Iterable[str] = (), allow_self: bool = False) -> None:
        COUNT.require("Approvers(count=)", count)
        FLAG.require("Approvers(allow_self=)", allow_self)
        names = one_or_many(roles)
        _ROLES.require("Approvers(roles=)", names)
        for name, value in ("count", count), ("roles", names), ("allow_self", allow_self):
            object.__setattr__(self, name, value)

    def __str__(self) -> str:
        people = "1 person" if self.count == 1 else f"{self.count} people"
        return f"{people} with the role {' or '.join(self.roles)}" if self.roles else people


@dataclass(frozen=True, slots=True)
class NeedsApproval:
    """Returned by a guard or an approval rule to require approval, with a reason."""

    why: str
    """The approver and the model both read this."""
    approvers: Approvers | None = None
    """With None, one approval by anyone will do."""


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
    roles: str | Iterable[str] = ()
    """That person's roles, for a call that needs `Approvers`."""


ALWAYS = "This tool always needs approval."
BY_RULE = "The tool's approval rule holds this call."


def is_specific(why: str | None) -> bool:
    """Whether a reason tells the model more than that the call needs approval."""
    return bool(why) and why not in (ALWAYS, BY_RULE)
