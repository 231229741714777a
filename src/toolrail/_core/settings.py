"""What an executor is given, declared and checked once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from inspect import iscoroutinefunction
from typing import Any

from toolrail._core.caller import Tenant, require_tenant
from toolrail._core.events import Event
from toolrail._core.invocation import Invocation
from toolrail._core.ledger.views import Approval
from toolrail._core.steps.attempt import Remote
from toolrail._core.steps.budget import Budget
from toolrail._core.steps.guards import Guard
from toolrail._core.steps.policies import Policy
from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolDefinitionError
from toolrail._data.notification import Notify
from toolrail._tools.registry import Embed, Registry
from toolrail._tools.spec import ToolSpec
from toolrail.stores import Store

Approver = Callable[[Approval], Any]
"""Gives a bool or a `Decision`, or an awaitable of one."""
GuardLike = Guard | Callable[[Invocation], Any]


@dataclass(frozen=True, slots=True)
class ToolSearch:
    """The settings of `Executor(search=)`."""

    always: Iterable[str] = ()
    """The tools that are listed from the start."""
    limit: int = 5
    """How many tools one search gives."""
    embed: Embed | None = None
    """Turns a list of texts into vectors, for hybrid ranking. The default is the registry's."""
    native: bool = True
    """Whether to use the provider's own deferred loading, where it has one."""

    def __post_init__(self) -> None:
        always = (self.always,) if isinstance(self.always, str) else self.always
        names = tuple(always) if isinstance(always, Iterable) else (always,)
        if not all(isinstance(name, str) for name in names):
            raise ToolDefinitionError("ToolSearch(always=) takes the names of tools.")
        if type(self.limit) is not int or self.limit < 1:
            raise ToolDefinitionError(f"ToolSearch(limit=) takes a positive integer, not {self.limit!r}.")
        if self.embed is not None and not callable(self.embed):
            raise ToolDefinitionError("ToolSearch(embed=) takes a function from a list of texts to vectors.")
        object.__setattr__(self, "always", names)


@dataclass(frozen=True, eq=False, repr=False)
class Settings:
    registry: Registry
    _: KW_ONLY
    store: Store | str | None = None
    """A store or its URL. Every call is recorded in it, and budgets, caps and the cache are shared."""
    approver: Approver | None = None
    approval_ttl: float = 86_400
    """Seconds within which a pending call must be decided and resumed."""
    retention: float = 30 * 86_400
    """Seconds for which a call's record is kept after it has ended."""
    notify: Notify | Iterable[Notify] | None = None
    """Told of calls that are pending, decided, expired or unknown. A function, or a webhook."""
    guards: GuardLike | Iterable[GuardLike] = ()
    """A plain function is a `before` hook on every tool."""
    budget: Budget | Iterable[Budget] | None = None
    caps: Mapping[str, int] = field(default_factory=dict)
    """The most calls of each `kind` that run at once."""
    policies: Iterable[Policy] = ()
    visible: Callable[[ToolSpec, ToolContext[Any]], bool] | None = None
    """Which tools a caller is shown, and so may call."""
    tenant: Tenant | None = None
    """The tenant's name, or a function that gives it from the context."""
    concurrency: int = 16
    """The most parallel-safe calls of one batch that run at once."""
    repair: bool = True
    text_calls: bool = False
    """Run the calls that a model wrote into its text, for a server that has no parser for them."""
    max_result_chars: int = 100_000
    paging: bool = False
    """Add a tool with which the model reads the rest of a result that was cut."""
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
        self._check_types()
        if len(self.registry):
            self._check_against_tools()

    @property
    def needs_tenant(self) -> bool:
        """Whether a tool that carries state must be refused, as nothing says whose it is."""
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

    def _check_types(self) -> None:
        _require("notify", all(map(callable, self.notify_list)), "a function, a Webhook or a SlackWebhook")
        _require("budget", all(isinstance(b, Budget) for b in self.budget_list), "a Budget, or several")
        _require(
            "policies", all(map(_is_async, self.policies)), "`async def policy(call, proceed)` functions"
        )
        _require("approver", self.approver is None or callable(self.approver), "a function")
        for name in ("visible", "on_event"):
            hook = getattr(self, name)
            _require(name, hook is None or (callable(hook) and not _is_async(hook)), "a sync function")
        for name in ("concurrency", "max_result_chars"):
            _require(name, _is_count(getattr(self, name)), "a whole number above 0")
        caps_fit = isinstance(self.caps, Mapping) and all(map(_is_count, self.caps.values()))
        _require("caps", caps_fit, "a mapping from a kind to a whole number above 0")
        for name in ("approval_ttl", "retention"):
            seconds = getattr(self, name)
            _require(
                name, type(seconds) in (int, float) and 0 < seconds < 1e10, "a positive number of seconds"
            )
        tenant = self.tenant
        is_named = (
            tenant != "" if isinstance(tenant, str | None) else callable(tenant) and not _is_async(tenant)
        )
        _require("tenant", is_named, "a name, or a sync function of the context")
        _require("search", isinstance(self.search, ToolSearch | bool), "True, False or a ToolSearch")
        _require("remote", self.remote is None or hasattr(self.remote, "run"), "a CeleryRemote")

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
    if given is None:
        return ()
    return tuple(given) if isinstance(given, Iterable) else (given,)


def _is_async(hook: Any) -> bool:
    return iscoroutinefunction(hook) or iscoroutinefunction(getattr(hook, "__call__", None))  # noqa: B004


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _require(name: str, holds: bool, expected: str) -> None:
    if not holds:
        raise ToolDefinitionError(f"Executor({name}=...) takes {expected}.")
