"""The state that travels with a question to the client and comes back with its answer."""

import json
import secrets
import time
from typing import NamedTuple

from mcp import MCPError
from mcp.server.request_state import AESGCMRequestStateCodec, InvalidRequestState
from mcp.types import INVALID_PARAMS

from toolrail._core.steps.approval.record import from_record, to_record
from toolrail.stores import Store

ANSWER_SECONDS = 600
"""How long a person has to answer."""

_KEY_RECORD = "mcp:state-key"
_CLOCK_SKEW_SECONDS = 600


class Asked(NamedTuple):
    resume_id: str
    decide_id: str
    """The approval that the person is shown. It differs when a tool paused on a call of its own."""
    runs: int
    """How often it had been taken up. Each time it may come back with other arguments, or as "unknown"."""


class RequestStates:
    """Seals and redeems states. Every method blocks on the store.

    The key is kept in the store, so replicas that share approvals accept each other's states.
    """

    def __init__(self, store: Store) -> None:
        self.store = store

    def seal(self, asked: Asked, binding: str) -> str:
        """`binding` is a digest of the request and its caller."""
        claims = [secrets.token_hex(16), time.time() + ANSWER_SECONDS, binding, *asked]
        return self._codec().seal(json.dumps(claims).encode())

    def redeem(self, state: str, binding: str) -> Asked:
        """Use a state up. Of any number of racing requests, on any replicas, one succeeds."""
        try:
            nonce, expires, bound_to, *asked = json.loads(self._codec().unseal(state))
        except InvalidRequestState:
            raise _refusal("is not one that this server made") from None
        if bound_to != binding:
            raise _refusal("belongs to another call or caller")
        if time.time() >= expires:
            raise _refusal("has expired")
        if not self.store.swap(
            f"mcp:used:{nonce}", None, to_record({}), ANSWER_SECONDS + _CLOCK_SKEW_SECONDS
        ):
            raise _refusal(f"was already used, for approval {asked[0]}. That call may have run")
        return Asked(*asked)

    def _codec(self) -> AESGCMRequestStateCodec:
        while (record := self.store.get(_KEY_RECORD)) is None:
            self.store.swap(_KEY_RECORD, None, to_record({"key": secrets.token_hex(32)}))
        return AESGCMRequestStateCodec([from_record(record)["key"]])


def _refusal(why: str) -> MCPError:
    return MCPError(INVALID_PARAMS, f"The requestState {why}.", {"reason": "invalid_request_state"})
