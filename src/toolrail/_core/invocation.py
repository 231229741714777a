"""One call on its way down a tool's chain of policies."""

from collections.abc import Callable, Coroutine, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from toolrail._data.calls import ToolCall, ToolResult
from toolrail._data.context import ToolContext
from toolrail._data.errors import InvalidArguments
from toolrail._runtime.jobs import Outcome
from toolrail._runtime.runtime import Runtime
from toolrail._tools.spec import ToolSpec

if TYPE_CHECKING:
    from toolrail._core.steps.approval.record import Approval


class Invocation:
    """A validated call, as guards and policies see it: `name`, `arguments`, `ctx`, `spec` and `runtime`."""

    spec: ToolSpec
    sent: dict[str, Any]
    """The validated arguments, as the caller gave them."""
    given: dict[str, Any]
    """What the function will be given: those, after guards and edits."""
    revisions: tuple[Mapping[str, Any], ...] = ()
    """What `revise` was given, from which another process can arrive at `given`."""
    injected: Mapping[str, Any] = MappingProxyType({})

    # These are class defaults because few calls set or read them.
    clips = True
    """Whether the result's text is for a model, and so is cut at the size limit."""
    invalid: InvalidArguments | None = None
    """Why a recorded call's arguments no longer pass. That matters only if it has yet to run."""
    caller_checked = False
    """Set for the calls of a paused turn, whose caller is checked before any of them changes the context."""
    asking = False
    """Whether an approver is being asked right now."""
    straggler: Outcome | None = None
    """The thread that still runs the tool, after the caller has stopped waiting for it."""
    unguarded: ToolResult | None = None
    """The result before the guards or the size limit changed it."""

    def __init__(
        self,
        request: ToolCall,
        ctx: ToolContext | None,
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
        self.held = False
        """Whether to record the call for later, as an earlier one waits for approval."""
        self.record: Approval | None = None
        self.started = False
        self.known_ctx = ctx
        """None until someone needs a context, if the caller gave none."""
        try:
            self.run_id = None if ctx is None else ctx.run_id
        except AttributeError:
            raise TypeError(f"ctx must be a ToolContext, not a {type(ctx).__name__}.") from None

    @property
    def ctx(self) -> ToolContext:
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


Handler = Callable[[Invocation], Coroutine[Any, Any, ToolResult]]
"""The rest of a chain. It gives an "ok" result or raises `CallError`."""
