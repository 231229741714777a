"""The opt-in tool with which a model reads the rest of a result that was cut."""

import secrets
from typing import Annotated

from annotated_types import Ge

from toolrail._core.caller import Tenant, caller_of
from toolrail._core.digests import digest
from toolrail._core.failures import logger
from toolrail._core.state import CallState
from toolrail._core.storage import on_store
from toolrail._data.context import ToolContext
from toolrail._data.errors import ToolError
from toolrail._tools.registry import Registry
from toolrail.stores import Store

KEEP_SECONDS = 3600


class Pager:
    def __init__(self, store: Store, tenant: Tenant | None, page_chars: int) -> None:
        self._store = store
        self._tenant = tenant
        self._page_chars = page_chars
        self.spec = Registry().wrap(self.read_result, kind="toolrail", parallel_safe=True, idempotent=True)

    async def keep(self, call: CallState, text: str) -> str:
        """Store a full text, and return the sentence that tells the model how to read the rest."""
        result_id = secrets.token_hex(8)
        try:
            key = self._key(result_id, call.ctx)
            await on_store(call.runtime, self._store, self._store.cache, key, text, KEEP_SECONDS)
        except Exception as error:
            logger.warning("The result of %s was not kept for paging: %r", call.request.name, type(error))
            return ""
        return self._hint(result_id, self._page_chars)

    def read_result(self, result_id: str, offset: Annotated[int, Ge(0)], ctx: ToolContext) -> str:
        """Read more of a tool result that was cut short.

        Args:
            result_id: The id in the notice at the cut.
            offset: How many characters to skip.
        """
        text = self._store.cached(self._key(result_id, ctx))
        if text is None:
            raise ToolError("That result is not kept. It may have expired, or the id may be wrong.")
        if offset >= len(text):
            raise ToolError(f"The result has only {len(text)} characters.")
        end = offset + self._page_chars
        if end >= len(text):
            return text[offset:]
        return f"{text[offset:end]}\n[{len(text) - end} more characters. {self._hint(result_id, end)}]"

    def _key(self, result_id: str, ctx: ToolContext) -> str:
        tenant, user, _ = caller_of(self._tenant, ctx)
        return f"page:{digest(result_id, tenant, user)}"

    def _hint(self, result_id: str, offset: int) -> str:
        return f'To read on, call read_result with result_id "{result_id}" and offset {offset}.'
