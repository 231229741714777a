"""Checks before a call and on its result."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from toolrail._core.failures import log_failure
from toolrail._core.invocation import Invocation
from toolrail._core.policy_types import Guard
from toolrail._core.state import CallState, Handler
from toolrail._data.approvers import NeedsApproval
from toolrail._data.calls import ToolResult
from toolrail._data.errors import CallDenied, CallError, InvalidArguments, ToolError
from toolrail._results import render_keeping


async def screen(call: CallState, guards: Sequence[Guard]) -> list[NeedsApproval]:
    """Run the `before` hooks in order, applying their changes. Returns their requests for approval."""
    questions = []
    for guard in guards:
        if guard.before is None:
            continue
        try:
            verdict = await call.runtime.call(guard.before, Invocation(call))
            if verdict is None or verdict is True:
                continue
            if isinstance(verdict, NeedsApproval):
                questions.append(verdict)
                continue
            if verdict is False:
                raise CallDenied(f"{call.name} was blocked by a guard and did not run.")
            if not isinstance(verdict, Mapping):
                raise TypeError(f"A guard gave a {type(verdict).__name__}, not None, a bool or a mapping.")
            call.revise(verdict)
        except Exception as error:
            raise _blocked(call, error, f"{call.name} was blocked by a guard and did not run.") from error
    return questions


def filtering(guards: Sequence[Guard], proceed: Handler) -> Handler:
    """Apply the `after` and `redact` hooks to every result: fresh, cached or stored."""
    redactors = [guard.redact for guard in guards if guard.redact]

    async def redacted(call: CallState, text: str) -> str:
        for redact in redactors:
            text = await call.runtime.call(redact, text)
            if not isinstance(text, str):
                raise TypeError(f"A guard's redact= gave a {type(text).__name__}, not a str.")
        return text

    async def filtered(call: CallState, result: ToolResult) -> ToolResult:
        for guard in guards:
            if guard.after is not None:
                before = render_keeping(result.output)[1] if call.has_own_text else None
                output = await call.runtime.call(guard.after, Invocation(call), result.output)
                result = replace(result, output=result.output if output is None else output)
                if call.renders:  # even if it returned None, the hook may have mutated the output
                    result.output, text, result.media = render_keeping(result.output)
                    result.text = result.text if text == before else text
        call.notice = call.notice and await redacted(call, call.notice)
        if (text := await redacted(call, result.text)) != result.text:
            result = replace(result, text=text, output=_reread(text, result.output))
        return result

    async def step(call: CallState) -> ToolResult:
        if redactors:
            call.renders = True
        try:
            result = await proceed(call)
            call.unguarded = replace(result)
        except CallError as error:
            try:
                notice, call.notice = call.notice, ""
                text, call.notice = await redacted(call, str(error)), notice and await redacted(call, notice)
            except Exception as failure:
                log_failure(call, "A guard", failure)
                text = f"A guard withheld the text of this {error.status!r} result."
            restated = error.restated(text)
            raise restated from restated.__cause__
        try:
            return await filtered(call, result)
        except Exception as error:
            call.notice, notice = "", f"{call.name} ran, but a guard withheld its result."
            raise _blocked(call, error, notice, prefix=f"{notice} ") from error

    return step


def _reread(text: str, output: Any) -> Any:
    """Rebuild the output from redacted text, since some fronts pass on the output and not the text."""
    try:
        return text if isinstance(output, str) else json.loads(text)
    except ValueError:
        return text


def _blocked(call: CallState, error: Exception, notice: str, prefix: str = "") -> CallDenied:
    if isinstance(error, CallDenied | ToolError):
        return CallDenied(f"{prefix}{error}" if str(error) else notice)
    log_failure(call, "A guard's rewrite" if isinstance(error, InvalidArguments) else "A guard", error)
    return CallDenied(notice)
