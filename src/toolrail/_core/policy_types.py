"""The policies as a developer declares them. The steps that enforce them are in `steps`."""

import math
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, Protocol, get_args

from toolrail._core.invocation import Invocation
from toolrail._core.state import CallState
from toolrail._data.calls import ToolResult
from toolrail._data.errors import ToolDefinitionError
from toolrail._tools.spec import ToolSpec

BudgetScope = Literal["run", "user", "tenant", "tool", "all"]
Policy = Callable[[Invocation, Callable[[], Awaitable[ToolResult]]], Awaitable[Any]]
"""`async def policy(call, proceed)`. It returns the result of `await proceed()`, or its own output."""


MAX_LIMIT = 10**12


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Each filter that is given must match. With none, every tool is selected."""

    names: str | Iterable[str] = ()
    kinds: str | Iterable[str] = ()
    tags: str | Iterable[str] = ()

    def __post_init__(self) -> None:
        for field in ("names", "kinds", "tags"):
            given = getattr(self, field)
            object.__setattr__(self, field, (given,) if isinstance(given, str) else tuple(sorted(given)))

    def selects(self, spec: ToolSpec) -> bool:
        return (
            (not self.names or spec.name in self.names)
            and (not self.kinds or spec.policy.kind in self.kinds)
            and (not self.tags or not spec.policy.tags.isdisjoint(self.tags))
        )

    def check_against(self, specs: Collection[ToolSpec]) -> None:
        """Refuse a filter that matches nothing, since a misspelt one would silently protect nothing."""
        known = {
            "names": {spec.name for spec in specs},
            "kinds": {spec.policy.kind for spec in specs},
            "tags": {tag for spec in specs for tag in spec.policy.tags},
        }
        label = type(self).__name__
        for field, values in known.items():
            if missing := sorted(set(getattr(self, field)) - values):
                raise ToolDefinitionError(
                    f"{label}({field}=...) lists {missing}, which no tool has. "
                    "Correct the spelling, or register the tools before making the executor."
                )
        if not any(map(self.selects, specs)):
            raise ToolDefinitionError(f"No tool matches all of a {label}'s filters at once: {self!r}.")


@dataclass(frozen=True)
class Guard(Selection):
    """Hooks around the selected tools. A hook blocks by raising, and the model reads a `CallDenied`."""

    before: Callable[[Invocation], Any] | None = None
    """Returns None or True to allow the call, False to block it, `NeedsApproval`, or arguments to change."""
    after: Callable[[Invocation, Any], Any] | None = None
    """Takes the call and its output. Returns a new output, or None to keep it."""
    redact: Callable[[str], str] | None = None
    """Rewrites whatever text the model is about to read, errors included."""

    def __post_init__(self) -> None:
        super().__post_init__()
        hooks = [hook for hook in (self.before, self.after, self.redact) if hook is not None]
        if not hooks or not all(map(callable, hooks)):
            raise ToolDefinitionError("A Guard needs a function for before=, after= or redact=.")


@dataclass(frozen=True)
class Budget(Selection):
    """Limits the number of `calls` or the `cost` of the selected tools. A `window` makes it a rate limit."""

    _: KW_ONLY
    calls: int | None = None
    cost: float | Decimal | None = None
    per: BudgetScope | Iterable[BudgetScope] = "run"
    """The scope that is counted separately. Several scopes combine, as in `("user", "tool")`."""
    window: float | None = None
    """Count only the calls of the last `window` seconds."""

    def __post_init__(self) -> None:
        super().__post_init__()
        scopes = (self.per,) if isinstance(self.per, str) else tuple(sorted(self.per))
        object.__setattr__(self, "per", scopes)
        if not scopes or not set(scopes) <= set(get_args(BudgetScope)):
            raise ToolDefinitionError(f"Budget(per={scopes!r}): choose from {get_args(BudgetScope)}.")
        if self.calls is None and self.cost is None:
            raise ToolDefinitionError("A Budget needs calls=, cost= or both.")
        if self.calls is not None and not (type(self.calls) is int and 0 <= self.calls <= MAX_LIMIT):
            raise ToolDefinitionError(f"Budget(calls={self.calls!r}): give a whole number from 0 to 10**12.")
        if self.cost is not None and not is_cost(self.cost):
            raise ToolDefinitionError(f"Budget(cost={self.cost!r}): give a number from 0 to 10**12.")
        if self.window is not None and not (is_cost(self.window) and self.window > 0):
            raise ToolDefinitionError(f"Budget(window={self.window!r}): give a positive number of seconds.")


def is_cost(value: Any) -> bool:
    is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool)
    return is_number and math.isfinite(value) and bool(0 <= value <= MAX_LIMIT)


class Remote(Protocol):
    """Runs the tools that are marked `remote=True` somewhere else."""

    async def run(self, call: CallState) -> ToolResult:
        """Make one attempt within the tool's timeout, waiting only through `call.runtime`.

        Set `call.started` once the tool may have begun. Return an "ok" result or raise `CallError`.
        """
