"""The running state of one call. Guards and policies see it only through `Invocation`."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

from toolrail._core.caller import CallerId, Tenant, caller_of
from toolrail._core.digests import Identity, digest, new_id
from toolrail._data.approvers import NeedsApproval
from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.context import ToolContext, for_call
from toolrail._data.errors import InvalidArguments
from toolrail._runtime.jobs import Outcome, Signal
from toolrail._runtime.runtime import Runtime
from toolrail._tools.scopes import Scope
from toolrail._tools.spec import ToolSpec

if TYPE_CHECKING:
    from toolrail._core.ledger.claim import Claim
    from toolrail._core.ledger.record import Record
    from toolrail._runtime.locks import Hold

innermost_hold: "ContextVar[Hold | None]" = ContextVar("toolrail_hold", default=None)
"""The last lock that the current call, or a call that encloses it, has taken."""


class CallState:
    spec: ToolSpec
    sent: dict[str, Any]
    """The validated arguments, before guards and edits."""
    given: dict[str, Any]
    """The arguments for the function: `sent` after guards and edits."""

    # The rest are class defaults, because a plain call sets none of them.
    tenant: Tenant | None = None
    revisions: tuple[Mapping[str, Any], ...] = ()
    """The changes made by `revise`, so that a worker process can rebuild `given`."""
    injected: Mapping[str, Any] = MappingProxyType({})
    scopes: Mapping[str, Scope] = MappingProxyType({})
    """Injectors that are context managers. Each attempt enters them, so they are not in `injected`."""
    invalid: InvalidArguments | None = None
    """The validation error, if any. It is raised only if the call has no stored result."""
    for_model: bool = True
    """Whether a model reads the result's text, which is then truncated and prefixed with `notice`."""
    notice: str = ""
    has_own_text: bool = False
    """Whether a policy wrote the result's text."""
    unguarded: ToolResult | None = None
    """The result before the guards changed it."""
    asking: bool = False
    """Whether an approver is being asked right now."""
    abandoned_thread: Outcome | None = None
    """The thread that is still running the tool after a timeout or cancellation."""
    effect: Literal["unknown", "failed", "succeeded"] | None = None
    """The tool's own outcome, before a policy changed it. See `noting_effect`."""
    abandoned: bool = False
    """Whether its caller was told "unknown" while it was still running."""

    # Its place in a reply or a program. `turns` and fronts set these.
    turn_id: str | None = None
    parent: str | None = None
    """The record id of the program that made this call."""
    held: bool = False
    """Whether an earlier call of its reply waits for approval, so that this one must wait too."""
    stopped: bool = False
    """Whether an earlier call of its reply was not approved."""
    places: Sequence[str] = ()
    """Name the call by each approval before it. Replies that share an approval share the calls after it."""
    cleared: Signal | None = None
    """Set when the call ends or is known to need no approval. Parallel calls after it wait for this."""
    not_approved: bool = False
    """Whether it needed an approval and did not run, which stops the calls after it."""

    # Its record. `gate` sets these.
    record: "Record | None" = None
    claim: "Claim | None" = None
    draft: "Record | None" = None
    """The record to write afterwards. It is made first, since the tool may mutate its arguments."""
    identity: Identity | None = None
    verified: bool = False
    """Whether the caller has been checked against the record."""
    is_replay: bool = False
    """Whether it was answered from its own record, without running."""
    joined: bool = False
    """Whether `record` belongs to an earlier, equal call."""
    alias: str | None = None
    """The id of the alias record that leads from its key to the record that it joined."""
    repeat_of: str | None = None
    """The id of the record whose outcome answers this call."""
    refused_record: "Record | None" = None
    """The record with this call's key, when the call was refused before it could use that record."""

    # Set when it is loaded by its record's id.
    resumes: bool = False
    """Whether the call was loaded by record id, as in `resume`."""
    is_rebuilt: bool = False
    """Whether the request was rebuilt from the record's displayed arguments."""
    is_out_of_turn: bool = False
    """Whether the call is resumed outside its turn, so the outcome of earlier calls is not known."""

    # Its approval.
    screened: tuple[Mapping[str, Any] | None, NeedsApproval | None] | None = None
    """Caches the guards' verdict: the edits that they saw, and why the call needs approval."""
    is_shown: bool = False
    """Whether the record's approval request was made from this call object, so it needs no comparing."""
    has_asked: bool = False
    """Whether the executor's approver has been asked, which happens at most once for each call."""
    is_final: bool = False
    """Whether a refusal closes the record, even if it has an approval."""

    _id: str | None = None
    _caller: CallerId | None = None
    _reads_context: bool = False

    def __init__(
        self,
        request: ToolCall,
        ctx: ToolContext[Any] | None,
        runtime: Runtime,
        renders: bool = True,
        keeps_iterators: bool = False,
    ) -> None:
        self.request = request
        self.runtime = runtime
        self.renders = renders
        """Whether anyone will read `ToolResult.text`."""
        self.keeps_iterators = keeps_iterators
        """Whether to return a generator unread."""
        self.started = False
        self.known_ctx = ctx
        """The caller's context. If there is none, `ctx` makes one on first use."""
        try:
            self.run_id = None if ctx is None else ctx.run_id
        except AttributeError:
            raise TypeError(f"ctx must be a ToolContext, not a {type(ctx).__name__}.") from None

    @property
    def id(self) -> str:
        """The id of its record, and its idempotency key."""
        if self._id is None:
            key = self.request.key
            self._id = new_id() if key is None else key_id(self.caller, key)
        return self._id

    @id.setter
    def id(self, value: str) -> None:
        self._id = value

    @property
    def caller(self) -> CallerId:
        if self._caller is None:
            self._caller = caller_of(self.tenant, self.ctx)
        return self._caller

    @property
    def is_keyed(self) -> bool:
        """Whether the same call may come again, and must then get the same answer."""
        return self.resumes or self.request.key is not None

    @property
    def record_id(self) -> str | None:
        return None if self.record is None else self.record.id

    @property
    def was_revised(self) -> bool:
        return bool(self.revisions or (self.record and self.record.edits))

    @property
    def reads_context(self) -> bool:
        """Whether the tool can read the context, directly or through a context-manager injector."""
        return self._reads_context or self.spec.takes_context

    @reads_context.setter
    def reads_context(self, value: bool) -> None:
        self._reads_context = value

    @property
    def ctx(self) -> ToolContext[Any]:
        if self.known_ctx is None:
            self.known_ctx = ToolContext()
        return self.known_ctx

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def arguments(self) -> Mapping[str, Any]:
        """The validated arguments under the model's names, with their defaults. Read-only."""
        return MappingProxyType({**self.spec.defaults, **self.given})

    def tools_context(self) -> ToolContext[Any]:
        """The copy of the context for the tool and its injectors."""
        ctx = for_call(self.ctx, self.id)
        if hold := innermost_hold.get():
            # This lets the tool make nested calls from any thread without waiting for its own locks.
            object.__setattr__(ctx, "_hold", hold)
        return ctx

    def parse_again(self) -> dict[str, Any]:
        """Return a fresh copy of `sent`, since a tool may mutate its arguments."""
        with suppress(InvalidArguments):  # the tool may have changed what a validator checks, such as a file
            return self.spec.parser.parse(self.request.arguments, self.request.positional)[0]
        return self.sent

    def spare_arguments(self) -> dict[str, Any]:
        """A copy of `arguments`, for code that might mutate them or consume an iterator."""
        revised = {name for revision in self.revisions for name in revision}
        return {**self.arguments, **{k: v for k, v in self.parse_again().items() if k not in revised}}

    def unvalidated(self) -> dict[str, Any]:
        """The raw arguments, with the revisions applied."""
        values = self.spec.parser.unvalidated(self.request.arguments, self.request.positional)
        for revision in self.revisions:
            values |= revision
        return values

    def revise(self, changes: Mapping[str, Any]) -> None:
        """Validate `changes` and apply them to the arguments."""
        current = self.arguments
        changed = {k: v for k, v in changes.items() if k not in current or v is not current[k]}
        if changed:
            parser = self.spec.parser
            try:
                checked, _ = parser.parse(self.given | changed)
            except InvalidArguments:  # a converted value may not pass its validator a second time
                checked, _ = parser.parse(self.unvalidated() | changed)
            self.revisions += (changed,)
            # Unchanged arguments keep their values, so that no validator converts one twice.
            self.given = checked | {k: v for k, v in self.given.items() if k not in changed}

    def undo_revisions(self) -> None:
        self.given, self.revisions = self.sent, ()

    def tell(self, notice: str) -> None:
        """Add a notice for the model to read before the result."""
        self.notice = f"{self.notice} {notice}".lstrip()


def key_id(caller: CallerId, key: str) -> str:
    """The record id for an idempotency key. Keys are scoped to a tenant and a user."""
    return digest("key", caller.tenant, caller.user, str(key))[:24]


Handler = Callable[[CallState], Coroutine[Any, Any, ToolResult]]
"""The rest of a chain. It returns an "ok" result or raises `CallError`."""
