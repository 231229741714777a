"""The running state of one call. Guards and policies see it only through `Invocation`."""

from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from contextvars import ContextVar
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

from toolrail._core.caller import Caller, Tenant, caller_of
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
    """The validated arguments, as the caller gave them."""
    given: dict[str, Any]
    """What the function will be given: those, after guards and edits."""

    # The rest are class defaults, because a plain call sets none of them.
    tenant: Tenant | None = None
    revisions: tuple[Mapping[str, Any], ...] = ()
    """What `revise` was given, from which another process can arrive at `given`."""
    injected: Mapping[str, Any] = MappingProxyType({})
    scopes: Mapping[str, Scope] = MappingProxyType({})
    """The injectors that each attempt enters and leaves. They have no entry in `injected`."""
    invalid: InvalidArguments | None = None
    """Why a keyed call's arguments do not pass. That matters only if it has yet to run."""
    for_model: bool = True
    """Whether a model reads the result's text, which is then cut to size and given its `notice`."""
    notice: str = ""
    has_own_text: bool = False
    """Whether a policy wrote the result's text."""
    unguarded: ToolResult | None = None
    """The result before the guards changed it."""
    asking: bool = False
    """Whether an approver is being asked right now."""
    straggler: Outcome | None = None
    """The thread that still runs the tool, after the caller has stopped waiting for it."""
    effect: Literal["unknown", "failed", "succeeded"] | None = None
    """What became of the tool itself, whatever a policy then made of it. See `noting_effect`."""
    abandoned: bool = False
    """Whether its caller was told "unknown" while it was still running."""

    # Its place in the ledger.
    held: bool = False
    """Whether an earlier call of its reply waits for approval, so that this one must wait too."""
    place: str | None = None
    """Names this call as one that follows an approval. A reply that shares the approval shares the call."""
    stopped: bool = False
    """Whether an earlier call of its reply was not approved."""
    turn_id: str | None = None
    parent: str | None = None
    """The record of the program that makes this call."""
    record: "Record | None" = None
    out_of_reach: "Record | None" = None
    """The record under its key, if it was refused before it could go on from that."""
    claim: "Claim | None" = None
    draft: "Record | None" = None
    """The record that it would have, made before the tool can change its arguments."""
    identity: Identity | None = None
    resumes: bool = False
    """Whether it was named by its record's id, and not by a key."""
    is_rebuilt: bool = False
    """Whether its request was made from the arguments that its record shows."""
    is_out_of_turn: bool = False
    """Whether it is resumed by itself, so that nothing says how the calls before it ended."""
    is_replay: bool = False
    alias: str | None = None
    verified: bool = False
    """Whether the caller is known to be the record's."""
    joined: bool = False
    """Whether `record` is that of an equal call."""
    repeat_of: str | None = None
    """The record of another call, whose outcome is this one's answer."""
    is_final: bool = False
    """Whether a refusal closes its record, though it has an approval."""
    screened: tuple[Mapping[str, Any] | None, NeedsApproval | None] | None = None
    """The edits that the guards have seen, and why the call needs approval with those."""
    is_shown: bool = False
    """Whether the question on its record was made from this very call."""
    has_asked: bool = False
    not_approved: bool = False
    """Whether it needed an approval and did not run, which stops the calls after it."""
    cleared: Signal | None = None
    """Set once it has ended or is known to need no approval, for the calls that would overlap with it."""

    _id: str | None = None
    _caller: Caller | None = None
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
        """Whether to hand a generator back unread."""
        self.started = False
        self.known_ctx = ctx
        """None until someone needs a context, if the caller gave none."""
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
    def caller(self) -> Caller:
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
        """Whether anything in the context may reach the tool, other than as a value in `injected`."""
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
        """The context as the tool and its injectors get it."""
        ctx = for_call(self.ctx, self.id)
        if hold := innermost_hold.get():
            # Calls that the tool makes with this context, from any thread, will not wait for the tool itself.
            object.__setattr__(ctx, "_hold", hold)
        return ctx

    def parse_again(self) -> dict[str, Any]:
        """A fresh copy of `sent`, since a tool may change its arguments."""
        with suppress(InvalidArguments):  # the call may have changed what a validator checks, such as a file
            return self.spec.parser.parse(self.request.arguments, self.request.positional)[0]
        return self.sent

    def spare_arguments(self) -> dict[str, Any]:
        """`arguments` for code that might change them or use up an iterator."""
        revised = {name for revision in self.revisions for name in revision}
        return {**self.arguments, **{k: v for k, v in self.parse_again().items() if k not in revised}}

    def unvalidated(self) -> dict[str, Any]:
        """The arguments as they were sent, with each revision laid over them."""
        values = self.spec.parser.unvalidated(self.request.arguments, self.request.positional)
        for revision in self.revisions:
            values |= revision
        return values

    def revise(self, changes: Mapping[str, Any]) -> None:
        """Lay `changes` over the arguments and validate them."""
        current = self.arguments
        changed = {k: v for k, v in changes.items() if k not in current or v is not current[k]}
        if changed:
            parser = self.spec.parser
            try:
                checked, _ = parser.parse(self.given | changed)
            except InvalidArguments:  # what a validator has converted may not pass it again
                checked, _ = parser.parse(self.unvalidated() | changed)
            self.revisions += (changed,)
            # The others keep their values: a validator that converts must not convert twice.
            self.given = checked | {k: v for k, v in self.given.items() if k not in changed}

    def undo_revisions(self) -> None:
        self.given, self.revisions = self.sent, ()

    def tell(self, notice: str) -> None:
        """Have the model read this before the result."""
        self.notice = f"{self.notice} {notice}".lstrip()


def key_id(caller: Caller, key: str) -> str:
    """The id of the record that a key names. A key belongs to a tenant and a user."""
    return digest("key", caller.tenant, caller.user, str(key))[:24]


Handler = Callable[[CallState], Coroutine[Any, Any, ToolResult]]
"""The rest of a chain. It gives an "ok" result or raises `CallError`."""
