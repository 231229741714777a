"""A tool that pauses itself until one of its own calls is decided.

It lists `ToolPaused` in `errors=`, and raises it with that call's approval id and a checkpoint. The caller
gets "pending" with the id of a new record, and deciding that id decides the call. Resuming it runs the tool
again, at most once, with the record's `checkpoint` and `waits_for` on `call.record`.
"""

from dataclasses import replace

from toolrail._data.calls import ToolResult
from toolrail._data.errors import ToolPaused
from toolrail._policies.approval.book import KEEP_SECONDS, ApprovalBook
from toolrail._policies.approval.drafts import Drafts
from toolrail._policies.approval.record import Approval
from toolrail._policies.invocation import Handler, Invocation
from toolrail._policies.storage import on_store


def pausing(book: ApprovalBook, drafts: Drafts, proceed: Handler) -> Handler:
    def record(draft: Approval) -> str:
        # It outlives the call's approval, so that the tool hears of an expiry as it would of a denial.
        added = book.add(replace(draft, expires=draft.expires + drafts.ttl))
        key, ttl = f"waiting:{draft.waits_for}", 2 * drafts.ttl + KEEP_SECONDS
        book.store.swap(key, book.store.get(key), added.id, ttl)
        return added.id

    async def step(call: Invocation) -> ToolResult:
        try:
            return await proceed(call)
        except ToolPaused as paused:
            draft = drafts.automatic(call, waits_for=paused.approval_id, checkpoint=paused.checkpoint)
            paused.checkpoint = ""  # it is for the store alone
            paused.approval_id = await on_store(call.runtime, book.store, record, draft)
            raise

    return step


def waiting_for(book: ApprovalBook, approval_id: str) -> str | None:
    """The record of the tool that most lately paused for an approval. Blocks."""
    return book.store.get(f"waiting:{approval_id}")
