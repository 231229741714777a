"""The TARGET of a command: its options, and the executor that it stands for."""

import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

import click

from toolrail._cli.exits import Mistake
from toolrail._cli.importing import import_target

if TYPE_CHECKING:
    from toolrail import Executor
    from toolrail._tools.registry import Registry

Command = TypeVar("Command", bound=Callable[..., Any])

TARGET_HELP = (
    "TARGET is module:name or file.py:name, and names a registry, an executor or one callable. "
    "With --include it names a module or an object. It can also be a gateway's .toml file. "
    "Loading it runs its code."
)


def _split_names(_ctx: click.Context, _option: click.Parameter, given: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(",".join(given).replace(",", " ").split()))


include_option = click.option(
    "--include",
    "-i",
    multiple=True,
    metavar="NAMES",
    callback=_split_names,
    help="The members of a module or an object to make tools of. Repeat it, or use commas.",
)


def target_options(command: Command) -> Command:
    """Give a command the parameters `target` and `include`."""
    return click.argument("target")(include_option(command))


store_option = click.option(
    "--store",
    metavar="URL",
    help="Use this store, not the executor's own: sqlite:///tools.db, postgresql://..., redis://...",
)
tenant_option = click.option(
    "--tenant", metavar="NAME", help="The tenant that the calls belong to, if the executor names none."
)


def is_gateway(target: str) -> bool:
    return target.lower().endswith(".toml")


def import_tools(target: str, with_tools: bool = True) -> Any:
    """What a TARGET names. A `FunctionTool` stands for its executor, which holds its policies.

    A gateway starts its sources only `with_tools`.
    """
    if is_gateway(target):
        from toolrail._cli.gateway import Gateway

        return Gateway(target).executor(with_tools)
    found = import_target(target)
    if not _is_a(found, "toolrail._function_tool.tool", "FunctionTool"):
        return found
    found._shown_spec()  # raises if no model could call it
    return found.executor


def load_executor(
    target: str, include: Sequence[str] = (), store: str | None = None, tenant: str | None = None
) -> "Executor":
    """The target's own executor, or one with the default settings."""
    return executor_of(import_tools(target), target, include, store, tenant)


def executor_of(
    found: Any, target: str, include: Sequence[str], store: str | None, tenant: str | None
) -> "Executor":
    from toolrail import Executor, ToolDefinitionError

    given: dict[str, Any] = {k: v for k, v in (("store", store), ("tenant", tenant)) if v is not None}
    is_own = isinstance(found, Executor) and not include
    # Its tools would act for one tenant while the calls were recorded under another.
    if is_own and tenant is not None and found.tenant not in (None, tenant):
        source = "reads it from --user or --state" if callable(found.tenant) else f"names {found.tenant!r}"
        raise Mistake(f"--tenant cannot replace the tenant of {target}, which {source}.")
    try:
        if is_own:
            return found.replace(**given) if given else found  # type: ignore[no-any-return]
        return Executor(registry_of(found, target, include), **given)
    except ToolDefinitionError as error:
        if "Executor(tenant=" not in str(error) or tenant is not None:
            raise
        raise Mistake(f"{error}\nOn the command line, give --tenant NAME.") from error


def registry_of(found: object, target: str, include: Sequence[str]) -> "Registry":
    from toolrail._tools.building import spec_in
    from toolrail._tools.registry import Registry

    if (own := _own_registry(found)) is not None:
        if include:
            raise Mistake(f"--include is for a module or an object, and {target} already lists its tools.")
        return own
    registry = Registry()
    if include:
        registry.wrap_object(found, include)
    elif spec := spec_in(found):
        registry.add(spec)
    elif callable(found):
        registry.wrap(found)
    else:
        raise Mistake(_what_to_name(found, target))
    return registry


def _own_registry(found: object) -> "Registry | None":
    from toolrail._tools.registry import Registry

    if isinstance(found, Registry):
        return found
    return found.registry if is_executor(found) else None


def is_executor(found: object) -> "TypeGuard[Executor]":
    return _is_a(found, "toolrail._core.executor", "Executor")


def _is_a(found: object, module: str, name: str) -> bool:
    """Without loading the class's module, which a target that is one has done already."""
    return module in sys.modules and isinstance(found, getattr(sys.modules[module], name))


def _what_to_name(found: object, target: str) -> str:
    if not isinstance(found, ModuleType):
        return (
            f"{target} is a {type(found).__name__}, not a registry, an executor or a callable. "
            "To make tools of its methods, list them with --include."
        )
    names = [name for name, value in vars(found).items() if _own_registry(value) is not None] or ["NAME"]
    choices = " or ".join(f"{target.rstrip(':')}:{name}" for name in names)
    return f"{target} is a module. Name something in it, as in {choices}, or list functions with --include."
