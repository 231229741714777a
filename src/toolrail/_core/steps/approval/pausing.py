"""A tool that pauses itself until one of its own calls is decided.

It lists `ToolPaused` in `errors=`, and raises it with that call's approval id and a checkpoint. The caller
gets "pending" with the id of a new record, and deciding that id decides the call. Resuming it runs the tool
again, at most once, with the record's `checkpoint` and `waits_for` on `call.record`. So does making an
equal call while it is paused, which would otherwise repeat all that the tool did before the pause.
"""

from collections.abc import Iterable
from dataclasses import replace

from toolrail._core.invocation import Handler, Invocation
from toolrail._core.steps.approval.book import KEEP_SECONDS, ApprovalBook
from toolrail._core.steps.approval.drafts import Drafts
from toolrail._core.steps.approval.gate import ApprovalGate
from toolrail._core.steps.approval.record import Approval
from toolrail._core.steps.storage import on_store
from toolrail._data.calls import ToolResult
from toolrail._data.errors import ToolPaused


def pausing(book: ApprovalBook, drafts: Drafts, proceed: Handler) -> Handler:
    def record(draft: Approval, call_key: str) -> str:
        # It outlives the call's approval, so that the tool hears of an expiry as it would of a denial.
        added = book.add(replace(draft, expires=draft.expires + drafts.ttl))
        for key in f"waiting:{draft.waits_for}", f"open:{call_key}":
            _point(book, key, added.id, drafts.ttl)
        return added.id

    async def run(call: Invocation) -> ToolResult:
        try:
            return await proceed(call)
        except ToolPaused as paused:
            draft = drafts.automatic(call, waits_for=paused.approval_id, checkpoint=paused.checkpoint)
            paused.checkpoint = ""  # it is for the store alone
            paused.approval_id = await on_store(call.runtime, book.store, record, draft, drafts.key(call))
            raise

    take_up = ApprovalGate(book, None, drafts, (), lambda _: None, run)

    async def step(call: Invocation) -> ToolResult:
        if call.record is None and not call.revisions:  # this gate has no guards to revise it again
            call.record, _ = await on_store(call.runtime, book.store, book.open_for, drafts.key(call))
            if call.record is not None:
                return await take_up(call)
        return await run(call)

    return step


def asked_together(book: ApprovalBook, awaited: str, others: Iterable[str], ttl: float) -> None:
    """Note that whatever pauses for one approval also waits for some others. Blocks."""
    for other in others:
        _point(book, f"beside:{other}", awaited, ttl)


def waiting_for(book: ApprovalBook, approval_id: str) -> str | None:
    """The record of the tool that most lately paused for an approval. Blocks."""
    get = book.store.get
    return get(f"waiting:{approval_id}") or get(f"waiting:{get(f'beside:{approval_id}')}")


def _point(book: ApprovalBook, key: str, approval_id: str, ttl: float) -> None:
    book.store.swap(key, book.store.get(key), approval_id, 2 * ttl + KEEP_SECONDS)
