"""The `once` option: a value under which only one call may take effect."""

from toolrail._core.digests import Canonical, digest
from toolrail._core.failures import log_failure
from toolrail._core.identity import match_of
from toolrail._core.state import CallState
from toolrail._data.errors import CallDenied


async def once_value(call: CallState) -> str | None:
    """For the arguments that would run, so that no edit gets round it. A rule that fails denies the call."""
    rule = call.spec.policy.once
    if not callable(rule):
        return digest("once", match_of(call)) if rule else None
    try:
        value = await call.runtime.call(rule, call.arguments, call.ctx)
        if value is None or not Canonical(value).is_data:
            raise TypeError(f"The rule gave a {type(value).__name__}, not a value such as an id.")
    except Exception as error:
        log_failure(call, "The `once` rule", error)
        raise CallDenied(f"{call.name} was not run: its `once` rule failed.") from error
    return digest("once", call.caller.tenant, call.name, Canonical(value, sort_keys=True).text)
