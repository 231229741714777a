"""The options of a tool, declared once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from toolrail._data.approvers import Approvers
from toolrail._data.context import ToolContext

Errors = type[Exception] | Iterable[type[Exception]]
Isolation = Literal["thread", "inline", "process"]
ApprovalRule = Callable[[Mapping[str, Any], ToolContext[Any]], Any]
OnceRule = Callable[[Mapping[str, Any], ToolContext[Any]], Any]
CostRule = Callable[[Mapping[str, Any], ToolContext[Any]], Any]


WITHHOLDING = ("fixed", "inject", "hide")
"""The options that keep a parameter from the model."""


class SharedOptions(TypedDict, total=False):
    """The keywords that `Registry.tool`, `wrap`, `wrap_object` and `wrap_schema` all take."""

    fixed: Mapping[str, Any]
    hide: str | Iterable[str]
    expose: str | Iterable[str]
    rename: Mapping[str, str]
    result: Callable[[Any], Any]
    inject: Mapping[str, Callable[[ToolContext[Any]], Any]]
    errors: Errors
    open_kwargs: bool

    kind: str
    tags: str | Iterable[str]
    parallel_safe: bool
    idempotent: bool
    once: bool | OnceRule
    unknown_on: Errors
    trusted: bool | str | Iterable[str]
    destinations: str | Iterable[str]
    require_approval: bool | Approvers | ApprovalRule
    preview: Callable[..., Any]
    cost: float | CostRule
    timeout: float | None
    retries: int
    retry_on: Errors
    backoff: float
    cache_ttl: float | None
    isolation: Isolation
    remote: bool


class ToolOptions(SharedOptions, total=False):
    """The options of one tool."""

    name: str
    description: str


@dataclass(frozen=True, slots=True)
class PolicyOptions:
    """A tool's checked policy options, which the executor enforces."""

    kind: str = "tool"
    tags: frozenset[str] = frozenset()
    parallel_safe: bool = False
    idempotent: bool = False
    once: bool | OnceRule = False
    unknown_on: tuple[type[Exception], ...] = ()
    trusted: bool | tuple[str, ...] = False
    destinations: tuple[str, ...] | None = None
    require_approval: bool | Approvers | ApprovalRule = False
    preview: Callable[..., Any] | None = None
    """Takes the validated arguments as keywords, and returns a preview for the approver."""
    cost: float | CostRule = 0
    timeout: float | None = None
    retries: int = 0
    retry_on: tuple[type[Exception], ...] = ()
    backoff: float = 0.5
    """Seconds before the first retry. Each later wait is twice as long."""
    cache_ttl: float | None = None
    isolation: Isolation = "thread"
    remote: bool = False

    @property
    def may_ask(self) -> bool:
        """Whether the tool's own options can hold a call for approval."""
        return bool(self.require_approval) or self.destinations is not None


_DEFAULT_POLICY = PolicyOptions()


def policy_of(options: Mapping[str, Any]) -> PolicyOptions:
    """Return the policy options among a tool's checked options."""
    chosen = {
        option: value for option, value in options.items() if option in PolicyOptions.__dataclass_fields__
    }
    if not chosen:
        return _DEFAULT_POLICY
    return PolicyOptions(**{**chosen, "tags": frozenset(chosen.get("tags", ()))})
