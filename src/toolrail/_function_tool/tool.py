"""One function as a tool that Python code calls directly."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self, Unpack, get_args

from toolrail import (
    Approver,
    Approvers,
    Budget,
    Executor,
    FunctionType,
    GuardLike,
    Registry,
    Runtime,
    ToolCall,
    ToolContext,
    ToolDefinitionError,
    ToolOptions,
    ToolSpec,
)
from toolrail._function_tool import execution
from toolrail._function_tool.execution import Request, Variables, Via
from toolrail._function_tool.expression import FunctionExpression
from toolrail._function_tool.specs import specs_of, written_function
from toolrail._function_tool.views import Function, FunctionDefinition, FunctionOutput, output_of
from toolrail._tools.building import spec_in
from toolrail._tools.function_type import detect_function_type
from toolrail.extend import ASYNC, BLOCKING, Store, Tenant, run_blocking, with_copied_tools
from toolrail.training._component import Component, component_behind, data_of
from toolrail.training._copying import Memo, copy_texts, rebound
from toolrail.training._descriptions import descriptions_of
from toolrail.training._parameter import Parameter
from toolrail.training._step import TraceStep, for_caller


class FunctionTool(Component):
    """Describes a function to a model, and runs it through validation and the policies.

    It takes every option of `Registry.wrap`. `approver`, `guards`, `budget`, `store` and `tenant` set up
    the tool's own `executor`. In a registry it keeps its options, but its own guards or budget are refused.
    """

    def __init__(  # type: ignore[misc]  # `require_approval` is also in the options, but has a position here
        self,
        fn: Callable[..., Any],
        definition: FunctionDefinition | None = None,
        require_approval: bool | Approvers | Callable[..., Any] = False,
        pre_execute_callback: Callable[..., Any] | None = None,
        *,
        component: Component | None = None,
        approver: Approver | None = None,
        guards: GuardLike | Iterable[GuardLike] = (),
        budget: Budget | Iterable[Budget] | None = None,
        store: Store | str | None = None,
        tenant: Tenant | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        if component is not None and not isinstance(component, Component):
            raise ToolDefinitionError(f"component= takes a Component, not a {type(component).__name__}.")
        chosen: dict[str, Any] = dict(options)
        if require_approval is not False:
            chosen["require_approval"] = require_approval
        if pre_execute_callback is not None and (require_approval or _needs_approval(fn)):
            chosen.setdefault("preview", pre_execute_callback)
        self._declared = definition, chosen
        self.pre_execute_callback = pre_execute_callback
        self.component = component_behind(fn) if component is None else component
        executor = partial(
            Executor, approver=approver, guards=guards, budget=budget, store=store, tenant=tenant
        )
        self._bind(fn, executor)
        self.function_type = self.detect_function_type(fn)

    def _bind(self, fn: Callable[..., Any], make_executor: Callable[..., Executor]) -> None:
        self.fn = fn
        self._specs = specs_of(fn, *self._declared)
        registry = Registry()
        self._name = registry.add(self._specs.run).name
        self.executor = make_executor(registry=registry)
        self._execute = execution.entry_point(self.executor)

    def __deepcopy__(self, memo: Memo) -> Self:
        """The copy has its own descriptions and components, but shares the original's budget."""
        twin = memo[id(self)] = copy.copy(self)
        twin._bind(rebound(self.fn, memo), partial(with_copied_tools, self.executor))
        copy_texts(self._specs.shown, twin._specs.shown)
        if twin.fn is not self.fn:  # a function that was not rebound still uses the original
            twin.component = copy.deepcopy(self.component, memo)
        return twin

    def __repr__(self) -> str:
        return f"<FunctionTool {self._name}>"

    @classmethod
    def detect_function_type(cls, fn: Callable[..., Any]) -> FunctionType:
        """Raises `ValueError` if `fn` is not callable."""
        if isinstance(fn, FunctionTool | ToolSpec):
            return fn.function_type
        return detect_function_type(written_function(fn))

    @property
    def definition(self) -> FunctionDefinition:
        """The tool's current name, description and schema, with any trained text."""
        spec = self._specs.shown
        return FunctionDefinition(spec.name, spec.description, spec.json_schema())

    @property
    def description(self) -> Parameter:
        """The description, as the parameter that training changes."""
        return descriptions_of(self._specs.shown)[0]

    @property
    def require_approval(self) -> bool | Approvers | Callable[..., Any]:
        return self._specs.run.policy.require_approval

    @property
    def __tool_spec__(self) -> ToolSpec:
        """The spec for a registry. Raises if the tool has guards or a budget, which would be lost."""
        own = {"guards=": self.executor.guard_list, "budget=": self.executor.budget_list}
        if lost := " and ".join(option for option, given in own.items() if given):
            raise ToolDefinitionError(
                f"Tool {self._name!r} has its own {lost}, which another executor would skip. "
                f"Move {lost} to the Executor that will run it, or offer the tool's own `executor`."
            )
        return self._shown_spec()

    def _shown_spec(self) -> ToolSpec:
        """For showing the tool to a model, never for running it."""
        if self._specs.unfit:
            raise ToolDefinitionError(self._specs.unfit)
        return self._specs.shown

    def call(self, /, *args: Any, **kwargs: Any) -> FunctionOutput:
        """Run the function and wait. A generator comes back unread, and an async generator as a list."""
        if self.training:
            output: FunctionOutput = self.forward(*args, **kwargs).data
            return output
        request = Function(self._name, args, kwargs)
        return output_of(run_blocking(self._execute(request, None, BLOCKING)), request)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """A `FunctionOutput`, or in training mode a `Parameter` whose data is one."""
        if self.training:
            return for_caller(self.forward(*args, **kwargs))
        request = self._request(args, kwargs)
        return output_of(run_blocking(self._execute(request, None, BLOCKING)), request)

    bicall = __call__

    async def acall(self, /, *args: Any, **kwargs: Any) -> Any:
        """The async form of calling the tool. A generator of either kind comes back unread."""
        if self.training:
            return for_caller(await self._traced_call(ASYNC, args, kwargs))
        request = self._request(args, kwargs)
        return output_of(await self._execute(request, None, ASYNC), request)

    def forward(self, /, *args: Any, **kwargs: Any) -> Parameter:
        """Call, and return a `Parameter` linked to the arguments, the descriptions and the component."""
        return run_blocking(self._traced_call(BLOCKING, args, kwargs))

    def execute(
        self,
        expression: FunctionExpression | ToolCall | str,
        via: Via = "call",
        *,
        variables: Mapping[str, Any] | None = None,
        ctx: ToolContext | None = None,
    ) -> Any:
        """Run a call given as text or as a `Function`. `via="eval"` is only for text that you trust."""
        return run_blocking(self._execute_request(BLOCKING, expression, via, variables or {}, ctx))

    async def aexecute(
        self,
        expression: FunctionExpression | ToolCall | str,
        via: Via = "call",
        *,
        variables: Mapping[str, Any] | None = None,
        ctx: ToolContext | None = None,
    ) -> Any:
        """`execute`, for async code."""
        return await self._execute_request(ASYNC, expression, via, variables or {}, ctx)

    def _request(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Function:
        """Unwrap the outputs of earlier steps, so that calls chain the same way in and out of training."""
        for value in (*args, *kwargs.values()):
            if isinstance(value, _WRAPPERS):
                return Function(
                    self._name, [*map(_unwrapped, args)], {k: _unwrapped(v) for k, v in kwargs.items()}
                )
        return Function(self._name, args, kwargs)

    async def _traced_call(
        self, runtime: Runtime, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Parameter:
        with TraceStep(self._name, args, kwargs, sealed=self.component is None) as step:
            request = self._request(step.args, step.kwargs)
            result = await self._execute(request, None, runtime)
        return self._finish(step, output_of(result, request))

    async def _execute_request(
        self, runtime: Runtime, expression: Any, via: Via, variables: Variables, ctx: ToolContext | None
    ) -> Any:
        if via not in _VIA_CHOICES:
            raise ValueError(f'via= must be "call", "eval" or "sandbox", not {via!r}.')
        if not self.training:
            return await self._answer(runtime, expression, via, variables, ctx)
        with TraceStep(self._name, [expression], variables, sealed=self.component is None) as step:
            output = await self._answer(runtime, step.args[0], via, step.kwargs, ctx)
        return for_caller(self._finish(step, output))

    async def _answer(
        self, runtime: Runtime, expression: Any, via: Via, variables: Variables, ctx: ToolContext | None
    ) -> FunctionOutput:
        request = expression if isinstance(expression, Request) else FunctionExpression(data_of(expression))
        values = {name: _unwrapped(value) for name, value in variables.items()}
        return output_of(await execution.execute(runtime, self.executor, request, via, values, ctx), request)

    def _finish(self, step: TraceStep, output: FunctionOutput) -> Parameter:
        output.result.output = step.plain(output.result.output)
        return step.finish(output, self.parameters())

    def _attributes(self) -> dict[str, Any]:
        return {"spec": self._specs.shown, "component": self.component, "owner": component_behind(self.fn)}

    def _check_can_optimize(self) -> None:
        inner = self.component.parameters() if self.component else []
        if self._specs.run.policy.cache_ttl and any(parameter.trainable for parameter in inner):
            raise ToolDefinitionError(
                f"Tool {self._name!r} has cache_ttl=, so new texts in its component would be scored on "
                "cached results. Leave cache_ttl= off while you optimize."
            )


_VIA_CHOICES = get_args(Via)
_WRAPPERS = (Parameter, FunctionOutput)


def _needs_approval(fn: Any) -> bool:
    return (spec := spec_in(fn)) is not None and bool(spec.policy.require_approval)


def _unwrapped(wrapper: Any) -> Any:
    value = data_of(wrapper)
    return value.output if isinstance(value, FunctionOutput) and value.error is None else value


def find_instance_name_from_self(instance: object) -> str | None:
    """The name of a variable that holds `instance`, in the nearest calling frame that has one, or None.

    `self` and `cls` do not count, so a method can ask what its own object is called.
    """
    frame = inspect.currentframe()
    while frame is not None and (frame := frame.f_back) is not None:
        for name, value in list(frame.f_locals.items()):
            if value is instance and name.isidentifier() and name not in ("self", "cls"):
                return name
    return None
