"""The executor's settings, and their checks."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from toolrail._core.caller import Tenant, require_tenant
from toolrail._core.invocation import Invocation
from toolrail._core.policy_types import Budget, Guard, Policy, Remote
from toolrail._data.checks import COUNT, FUNCTION, SECONDS, SYNC_FUNCTION, TEXT, Check, is_async, one_or_many
from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolDefinitionError
from toolrail._data.notification import Event, Notify
from toolrail._data.records import Approval
from toolrail._tools.registry import Embed, Registry
from toolrail._tools.spec import ToolSpec

if TYPE_CHECKING:
    from toolrail.stores import Store

Approver = Callable[[Approval], Any]
"""Returns a bool or a `Decision`. It may be async."""
GuardLike = Guard | Callable[[Invocation], Any]


@dataclass(frozen=True, slots=True)
class ToolSearch:
    """The settings of `Executor(search=)`."""

    always: Iterable[str] = ()
    """The tools that are listed from the start."""
    limit: int = 5
    """How many tools one search returns."""
    embed: Embed | None = None
    """Turns a list of texts into vectors, for hybrid ranking. The default is the registry's."""
    native: bool = True
    """Whether to use the provider's own deferred loading, where it has one."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "always", one_or_many(self.always))
        _each(TEXT.passes, "the names of tools").require("ToolSearch(always=)", self.always)
        COUNT.require("ToolSearch(limit=)", self.limit)
        FUNCTION.or_none().require("ToolSearch(embed=)", self.embed)


@dataclass(frozen=True, eq=False, repr=False)
class Settings:
    registry: Registry
    _: KW_ONLY
    store: "Store | str | None" = None
    """A store or its URL. Every call is recorded in it, and budgets, caps and the cache are shared."""
    approver: Approver | None = None
    approval_ttl: float = 86_400
    """Seconds within which a pending call must be decided and resumed."""
    retention: float = 30 * 86_400
    """Seconds for which a call's record is kept after it has ended."""
    notify: Notify | Iterable[Notify] | None = None
    """A function or webhook, called when a call becomes pending, decided, expired or unknown."""
    guards: GuardLike | Iterable[GuardLike] = ()
    """A plain function is a `before` hook on every tool."""
    budget: Budget | Iterable[Budget] | None = None
    caps: Mapping[str, int] = field(default_factory=dict)
    """The most calls of each `kind` that run at once."""
    policies: Iterable[Policy] = ()
    visible: Callable[[ToolSpec, ToolContext[Any]], bool] | None = None
    """Whether a caller can see and call a tool."""
    tenant: Tenant | None = None
    """The tenant's name, or a function that returns it from the context."""
    concurrency: int = 16
    """The most parallel-safe calls of one batch that run at once."""
    repair: bool = True
    text_calls: bool = False
    """Run the calls that a model wrote into its text, for a server that has no parser for them."""
    max_result_chars: int = 100_000
    paging: bool = False
    """Add a `read_result` tool, with which the model reads the rest of a truncated result."""
    search: ToolSearch | bool = False
    on_event: Callable[[Event], object] | None = None
    tracing: Any = None
    """True, or an OpenTelemetry `TracerProvider`."""
    remote: Remote | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.registry, Registry):
            raise ToolDefinitionError(f"Executor takes a Registry, not a {type(self.registry).__name__}.")
        guards = [g if isinstance(g, Guard) else Guard(before=g) for g in _several(self.guards)]
        for name, value in (
            ("guards", guards),
            ("budget", self.budget),
            ("policies", self.policies),
            ("notify", self.notify),
        ):
            object.__setattr__(self, name, _several(value))
        for name, check in _CHECKS.items():
            check.require(f"Executor({name}=)", getattr(self, name))
        if len(self.registry):
            self._check_against_tools()

    @property
    def needs_tenant(self) -> bool:
        """Whether stateful tools must be refused, because there is a store and no tenant."""
        return self.store is not None and self.tenant is None

    @property
    def guard_list(self) -> tuple[Guard, ...]:
        return _several(self.guards)

    @property
    def budget_list(self) -> tuple[Budget, ...]:
        return _several(self.budget)

    @property
    def notify_list(self) -> tuple[Notify, ...]:
        return _several(self.notify)

    def _check_against_tools(self) -> None:
        specs = list(self.registry)
        if self.needs_tenant:
            for spec in specs:
                require_tenant(spec)
        for selection in (*self.guard_list, *self.budget_list):
            selection.check_against(specs)
        if self.caps and (unused := sorted(set(self.caps) - {spec.policy.kind for spec in specs})):
            raise ToolDefinitionError(f"Executor(caps=...) lists the kinds {unused}, which no tool has.")
        if self.remote is None and (remote := [spec.name for spec in specs if spec.policy.remote]):
            raise ToolDefinitionError(
                f"The tools {remote} are remote. Pass Executor(remote=CeleryRemote(...))."
            )


def _several(given: Any) -> tuple[Any, ...]:
    return () if given is None else one_or_many(given)


def _each(passes: Callable[[Any], object], expected: str) -> Check:
    return Check(lambda values: all(map(passes, values)), expected, shows_value=False)


_DURATION = Check(
    lambda value: SECONDS.passes(value) and value < 1e10, "a number of seconds from 0 to 10**10"
)
_CHECKS = {
    "notify": _each(callable, "a function, a Webhook or a SlackWebhook, or several"),
    "budget": _each(lambda value: isinstance(value, Budget), "a Budget, or several"),
    "policies": _each(is_async, "`async def policy(call, proceed)` functions"),
    "approver": FUNCTION.or_none(),
    "visible": SYNC_FUNCTION.or_none(),
    "on_event": SYNC_FUNCTION.or_none(),
    "concurrency": COUNT,
    "max_result_chars": COUNT,
    "caps": Check(
        lambda caps: isinstance(caps, Mapping) and all(map(COUNT.passes, caps.values())),
        "a mapping from a kind to a whole number above 0",
    ),
    "approval_ttl": _DURATION,
    "retention": _DURATION,
    "tenant": Check(
        lambda tenant: tenant != "" if isinstance(tenant, str) else SYNC_FUNCTION.passes(tenant),
        "a name, or a sync function of the context",
    ).or_none(),
    "search": Check(lambda search: isinstance(search, ToolSearch | bool), "True, False or a ToolSearch"),
    "remote": Check(lambda remote: hasattr(remote, "run"), "a CeleryRemote", shows_value=False).or_none(),
}
