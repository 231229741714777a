"""The sandbox's entry points. Monty is imported on first use."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from toolrail import Executor, Registry, Runtime, ToolContext, ToolDefinitionError
from toolrail.extend import ASYNC, BLOCKING, run_blocking
from toolrail.sandbox._limits import SandboxLimits
from toolrail.sandbox._result import SandboxResult

_DEFAULT_LIMITS = SandboxLimits()


def sandbox_exec(
    code: str,
    executor: Executor | Registry | None = None,
    *,
    ctx: ToolContext | None = None,
    variables: Mapping[str, Any] | None = None,
    limits: SandboxLimits | None = None,
) -> SandboxResult:
    """Run untrusted Python, with the executor's tools as its functions and copies of `variables` as globals.

    The program's errors are returned, not raised. This blocks, and also works inside a running loop.
    """
    return run_blocking(_run(BLOCKING, code, executor, ctx, variables, limits))


async def sandbox_exec_async(
    code: str,
    executor: Executor | Registry | None = None,
    *,
    ctx: ToolContext | None = None,
    variables: Mapping[str, Any] | None = None,
    limits: SandboxLimits | None = None,
) -> SandboxResult:
    """`sandbox_exec`, for async code. Cancelling it kills the program."""
    return await _run(ASYNC, code, executor, ctx, variables, limits)


def code_mode(
    tools: Executor | Registry,
    *,
    name: str = "run_python",
    limits: SandboxLimits | None = None,
    signing_key: str | bytes | None = None,
) -> Executor:
    """An executor with one tool, which runs a program that calls `tools` under their own policies.

    `signing_key` signs paused programs. The default is a random key that is kept in the store.
    """
    from toolrail.sandbox._code_mode.executor import CodeExecutor  # needs the extra

    return CodeExecutor(_as_executor(tools), name, _as_limits(limits), signing_key)


async def _run(
    runtime: Runtime,
    code: str,
    tools: Executor | Registry | None,
    ctx: ToolContext | None,
    variables: Mapping[str, Any] | None,
    limits: SandboxLimits | None,
) -> SandboxResult:
    from toolrail.sandbox._program import Program  # needs the extra

    if not isinstance(code, str):
        raise ToolDefinitionError(f"The sandbox takes code as a str, not a {type(code).__name__}.")
    if not isinstance(variables, Mapping | None):
        raise ToolDefinitionError(f"variables= takes a mapping, not a {type(variables).__name__}.")
    executor = _without_tools() if tools is None else _as_executor(tools)
    return await Program(code, executor, ctx, _as_limits(limits), runtime).run(variables or {})


def _as_executor(tools: Executor | Registry) -> Executor:
    if not isinstance(tools, Executor | Registry):
        raise ToolDefinitionError(
            f"The sandbox takes an Executor or a Registry, not a {type(tools).__name__}."
        )
    return tools if isinstance(tools, Executor) else Executor(tools)


def _as_limits(limits: SandboxLimits | None) -> SandboxLimits:
    if not isinstance(limits, SandboxLimits | None):
        raise ToolDefinitionError(f"limits= takes a SandboxLimits, not a {type(limits).__name__}.")
    return limits or _DEFAULT_LIMITS


@cache
def _without_tools() -> Executor:
    return Executor(Registry())
