"""Sends a tool's exception back to the caller, as the model's text and the names of its classes."""

import socket
from contextlib import suppress
from typing import Any

from toolrail._core.failures import NotEntered, ResultLost, logger, policy_failure, tool_failure
from toolrail._core.outcomes import pack_error, unpack_error
from toolrail._core.state import CallState
from toolrail._data.errors import CallError, OutcomeUnknown, ToolCrashed
from toolrail.remote._context import NotSent
from toolrail.remote._values import class_names, first_named


def pack_failure(call: CallState, error: BaseException) -> dict[str, Any]:
    # Anything else is a cancellation that the tool raised itself.
    failure = (tool_failure if isinstance(error, Exception | SystemExit) else policy_failure)(call, error)
    if isinstance(error, NotEntered):
        error = error.__cause__ or error
    advice = error if isinstance(error, NotSent) else "See its log."
    return pack_error(failure) | {
        "started": call.started,
        "result_lost": isinstance(failure, ResultLost),
        "classes": class_names([*type(error).__mro__, *type(failure.__cause__).__mro__]),
        "summary": f"{type(error).__name__} was raised on the worker {socket.gethostname()}. {advice}",
    }


def unpack_failure(call: CallState, packed: dict[str, Any]) -> CallError:
    """The error's cause stands in for the exception, so that `retry_on` can match it."""
    error = ResultLost() if packed["result_lost"] else unpack_error(packed)
    if isinstance(error, ToolCrashed | OutcomeUnknown):
        logger.error("The tool failed in a call of %s: %s", call.name, packed["summary"])
    names, spec = packed["classes"], call.spec
    declared: Any = first_named(names, [*spec.policy.retry_on]) or first_named(names, [*spec.errors])
    error.__cause__ = _stand_in(declared, packed["summary"])
    return error


def _stand_in(declared: type[BaseException] | None, text: str) -> BaseException:
    if declared is not None:
        with suppress(TypeError, AttributeError):  # Some, such as pydantic's, cannot be made empty.
            cause = declared.__new__(declared)
            cause.args = (text,)
            return cause
    return Exception(text)
