"""A paused program as signed text.

Monty trusts any snapshot that it loads. So a checkpoint never leaves the store, and is loaded only if its
HMAC matches the program, the user and the approval that it waits for.
"""

import hmac
import io
import json
import pickle
import secrets
import zlib
from base64 import b64decode, b64encode
from typing import Any

from toolrail import CallDenied, ToolCall
from toolrail.sandbox._monty import VERSION as MONTY_VERSION
from toolrail.sandbox._state import ProgramState, Queued
from toolrail.sandbox._steps import Finished, Printed
from toolrail.sandbox._values import RICH_TYPES
from toolrail.stores import Store

FORMAT = f"1/monty-{MONTY_VERSION}"

_KEY_RECORD = "sandbox:signing-key"
_CLASSES = {
    (cls.__module__, cls.__name__): cls
    for cls in (ProgramState, Queued, ToolCall, Printed, Finished, *RICH_TYPES)
}


class Checkpoints:
    """The methods block on the store. `subject` is JSON data that the signature also covers."""

    def __init__(self, store: Store, signing_key: bytes | None) -> None:
        self._store = store
        self._signing_key = signing_key

    def seal(self, state: ProgramState, subject: Any) -> str:
        body = b64encode(zlib.compress(pickle.dumps(state, protocol=5), level=1)).decode()
        return f"{FORMAT}:{self._signature(body, subject)}:{body}"

    def open(self, text: str, subject: Any) -> ProgramState:
        written_as, _, signed = text.partition(":")
        signature, _, body = signed.partition(":")
        if written_as != FORMAT:
            raise CallDenied(
                "The program was not resumed: another version of the sandbox paused it. "
                "What it did before the pause was not undone."
            )
        if not hmac.compare_digest(
            signature.encode(errors="replace"), self._signature(body, subject).encode()
        ):
            raise CallDenied("The program was not resumed: its snapshot was changed, or is not its own.")
        state: ProgramState = _DataUnpickler(io.BytesIO(zlib.decompress(b64decode(body)))).load()
        for entry in state.queue:  # a program that was paused in a store of format 1 has no keys
            entry.request.key = getattr(entry.request, "key", None)
        return state

    def _signature(self, body: str, subject: Any) -> str:
        message = json.dumps([FORMAT, subject, body]).encode()
        return hmac.digest(self._signing_key or self._stored_key(), message, "sha256").hex()

    def _stored_key(self) -> bytes:
        while (key := self._store.get(_KEY_RECORD)) is None:
            self._store.swap(_KEY_RECORD, None, secrets.token_hex(32))
        return key.encode()


class _DataUnpickler(pickle.Unpickler):
    """Builds data only, so that even a forged checkpoint calls nothing on the host."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _CLASSES:
            raise CallDenied("The program was not resumed: its snapshot holds something that is not data.")
        return _CLASSES[module, name]
