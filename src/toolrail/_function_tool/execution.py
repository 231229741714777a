"""The three ways to execute an expression. In each, the tool's own call passes through the policies."""

from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from typing import Any, Literal

from toolrail import CallError, Executor, FunctionType, Runtime, ToolCall, ToolContext, ToolResult
from toolrail._function_tool.expression import SOURCE_NAME, FunctionExpression
from toolrail._function_tool.literals import JSON_WORDS, ExpressionError
from toolrail._function_tool.views import Function
from toolrail.extend import BLOCKING, Front, run_blocking

Via = Literal["call", "eval", "sandbox"]
Request = FunctionExpression | ToolCall
Variables = Mapping[str, Any]
EntryPoint = Callable[[ToolCall, ToolContext[Any] | None, Runtime], Coroutine[Any, Any, ToolResult]]


def entry_point(executor: Executor) -> EntryPoint:
    """Return the function that makes a Python caller's calls. An output guard needs generators read first."""
    front = Front(executor)
    if not any(guard.after or guard.redact for guard in executor.guard_list):
        return front.call_for_value

    async def reading_first(request: ToolCall, ctx: ToolContext[Any] | None, runtime: Runtime) -> ToolResult:
        result = await front.call_for_value(request, ctx, runtime, keeps_iterators=False)
        if result.error is None and isinstance(items := result.output, list):
            [spec] = executor.registry
            if spec.function_type is FunctionType.SYNC_GENERATOR:
                result.output = (item for item in items)
            elif spec.function_type is FunctionType.ASYNC_GENERATOR and not runtime.blocks:
                result.output = _as_async_iterator(items)
        return result

    return reading_first


async def _as_async_iterator(items: list[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


async def execute(
    runtime: Runtime,
    executor: Executor,
    request: Request,
    via: Via,
    variables: Variables,
    ctx: ToolContext | None,
) -> ToolResult:
    [name] = executor.registry.specs
    try:
        if isinstance(request, ToolCall) or via == "call":
            call = request if isinstance(request, ToolCall) else request.parse(variables)
            return await entry_point(executor)(call, ctx, runtime)
        source, names = request.source(), {**JSON_WORDS, **variables}
        if via == "eval":
            return await runtime.offload(_evaluated, executor, name, source, names, ctx)
        return await _sandboxed(runtime, executor, name, source, names, ctx)
    except CallError as error:
        return ToolResult.of_error(ToolCall(name), error)


def _evaluated(
    executor: Executor, name: str, source: str, variables: Variables, ctx: ToolContext | None
) -> ToolResult:
    results: list[ToolResult] = []

    def tool(*args: Any, **kwargs: Any) -> Any:
        result = run_blocking(entry_point(executor)(Function(name, args, kwargs), ctx, BLOCKING))
        results.append(result)
        return result.unwrap()

    try:
        value = eval(compile(source, SOURCE_NAME, "eval"), {**variables, name: tool})
    except CallError:
        raise
    except Exception as error:
        raise ExpressionError(f"The expression failed with {type(error).__name__}: {error}") from error
    return ToolResult(results[-1].call if results else ToolCall(name), "ok", value)


async def _sandboxed(
    runtime: Runtime,
    executor: Executor,
    name: str,
    source: str,
    variables: Variables,
    ctx: ToolContext | None,
) -> ToolResult:
    from toolrail.sandbox import sandbox_exec, sandbox_exec_async
    from toolrail.sandbox._result import failure_of, history_of

    if runtime.blocks:
        outcome = sandbox_exec(source, executor, ctx=ctx, variables=variables)
    else:
        outcome = await sandbox_exec_async(source, executor, ctx=ctx, variables=variables)
    # Report a denied or pending call even if the program caught its exception.
    if refused := [result for result in outcome.calls if result.status not in ("ok", "error")]:
        return refused[0]
    if outcome.error is not None:  # list the calls that ran, or a model would repeat them
        raise type(outcome.error)(failure_of(outcome, history_of(outcome.calls)))
    return ToolResult(outcome.calls[-1].call if outcome.calls else ToolCall(name), "ok", outcome.output)
