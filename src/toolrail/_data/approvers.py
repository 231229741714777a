"""Who must approve a call, and what they answer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from toolrail._data.errors import ToolDefinitionError


@dataclass(frozen=True, slots=True, init=False)
class Approvers:
    """A value for `require_approval`, or what its rule returns. It needs named, distinct people."""

    count: int
    roles: tuple[str, ...]
    """Each of them must have one of these roles. With none, anyone may approve."""
    allow_self: bool
    """Whether the user that the call is for may be one of them."""

    def __init__(self, count: int = 1, roles: str | Iterable[str] = (), allow_self: bool = False) -> None:
        if type(count) is not int or count < 1:
            raise ToolDefinitionError(f"Approvers(count={count!r}): give a whole number above 0.")
        if not isinstance(allow_self, bool):
            raise ToolDefinitionError(f"Approvers(allow_self={allow_self!r}): give True or False.")
        names = as_roles(roles)
        if not all(isinstance(name, str) and name for name in names):
            raise ToolDefinitionError(f"Approvers(roles={roles!r}): give a string or a list of strings.")
        for name, value in ("count", count), ("roles", names), ("allow_self", allow_self):
            object.__setattr__(self, name, value)

    def __str__(self) -> str:
        people = "1 person" if self.count == 1 else f"{self.count} people"
        return f"{people} with the role {' or '.join(self.roles)}" if self.roles else people


@dataclass(frozen=True, slots=True)
class NeedsApproval:
    """What a guard or an approval rule returns to hold a call for a reason of its own."""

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


def as_roles(roles: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(roles) if isinstance(roles, Iterable) and not isinstance(roles, str) else (roles,)
