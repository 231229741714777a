"""The TARGET of a command: its tools, and the executor that runs them."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import toolrail
from toolrail import Registry, ToolContext, ToolDefinitionError
from toolrail._cli.exits import InputError
from toolrail._cli.importing import import_target
from toolrail._tools.building import spec_in
from toolrail.extend import reserve_stdout


def is_gateway(target: str) -> bool:
    return target.lower().endswith(".toml")


class Target:
    """Creating it imports the user's code. A gateway starts its sources only if `with_tools` is true."""

    def __init__(self, name: str, include: Sequence[str] = (), with_tools: bool = True) -> None:
        self.name = name
        self._include = include
        if is_gateway(name):
            from toolrail._cli.gateway import Gateway

            self._found: Any = Gateway(name).executor(with_tools)
        else:
            self._found = import_target(name)
        self.own_executor = _executor_in(self._found)
        """The executor that the target is or has. None for a registry, a module or a plain callable."""
        if include and (self.own_executor or isinstance(self._found, Registry)):
            raise InputError(f"--include is for a module or an object, and {name} already lists its tools.")

    @cached_property
    def registry(self) -> Registry:
        found = self.own_executor.registry if self.own_executor else self._found
        if isinstance(found, Registry):
            return found
        registry = Registry()
        if self._include:
            registry.wrap_object(found, self._include)
        elif spec := spec_in(found):
            registry.add(spec)
        elif callable(found):
            registry.wrap(found)
        else:
            raise InputError(self._why_no_tools())
        return registry

    def executor(self, store: str | None = None, tenant: str | None = None) -> "toolrail.Executor":
        """The target's own executor, or one with default settings, after `--store` and `--tenant`."""
        own = self.own_executor
        given: dict[str, Any] = {k: v for k, v in (("store", store), ("tenant", tenant)) if v is not None}
        # The tools would act for one tenant while the calls were recorded under another.
        if own and tenant is not None and own.tenant not in (None, tenant):
            source = "reads it from --user or --state" if callable(own.tenant) else f"names {own.tenant!r}"
            raise InputError(f"--tenant cannot replace the tenant of {self.name}, which {source}.")
        try:
            if own is None:
                return toolrail.Executor(self.registry, **given)
            return own.replace(**given) if given else own
        except ToolDefinitionError as error:
            if "Executor(tenant=" not in str(error) or tenant is not None:
                raise
            raise InputError(f"{error}\nOn the command line, give --tenant NAME.") from error

    def _why_no_tools(self) -> str:
        if not inspect.ismodule(self._found):
            return (
                f"{self.name} is a {type(self._found).__name__}, not a registry, an executor or a callable. "
                "To make tools of its methods, list them with --include."
            )
        members = vars(self._found).items()
        names = [name for name, value in members if isinstance(value, Registry | toolrail.Executor)]
        choices = " or ".join(f"{self.name.rstrip(':')}:{name}" for name in names or ["NAME"])
        return (
            f"{self.name} is a module. Name something in it, as in {choices}, "
            "or list functions with --include."
        )


def _executor_in(found: Any) -> "toolrail.Executor | None":
    if isinstance(found, Registry) or inspect.isfunction(found) or inspect.ismodule(found):
        return None  # tested first, so that `schema` and `check` need not import the executor
    if isinstance(found, toolrail.Executor):
        return found
    if isinstance(found, toolrail.FunctionTool):
        found._shown_spec()  # raises if no model could call it
        return found.executor
    return None


def load_for_calls(
    target: str,
    include: Sequence[str],
    user: str | None,
    run: str | None,
    state: dict[str, Any],
    tenant: str | None,
    store: str | None,
) -> "tuple[toolrail.Executor, ToolContext]":
    """The executor and the context that `calling_options` describe."""
    reserve_stdout()  # before the import, which may print
    executor, ctx = Target(target, include).executor(store, tenant), ToolContext(run, user, state)
    apply_rule("visible", executor.specs, ctx)
    if callable(executor.tenant):
        apply_rule("tenant", executor.tenant, ctx)
    return executor, ctx


def apply_rule(name: str, rule: Callable[[ToolContext], Any], ctx: ToolContext) -> Any:
    """Call an executor's rule. It often fails only because the command line left part of the context out."""
    try:
        return rule(ctx)
    except Exception as error:
        raise InputError(
            f"The executor's `{name}` rule raised {error!r}. Does it need --user or --state?"
        ) from error
