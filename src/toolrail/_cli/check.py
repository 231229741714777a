"""`toolrail check`"""

import gc
import json
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from toolrail import Registry, ToolDefinitionError, ToolSpec, extend
from toolrail._cli.exits import FAILED, InputError
from toolrail._cli.importing import import_target, users_lines
from toolrail._cli.options import TARGET_HELP, provider_option, target_options
from toolrail._cli.streams import tell, write_table, write_text
from toolrail._cli.targets import Target

if TYPE_CHECKING:
    from toolrail.providers import ToolFit

_UNCHECKED = "unchecked"


@click.command(epilog=TARGET_HELP)
@target_options
@provider_option("Also say which tools lose strict mode, and why, with this API")
@click.option("--no-notes", is_flag=True, help="Also fail when anything was guessed or left out.")
@click.option("--past-failures", is_flag=True, hidden=True)
def check(
    target: str, include: tuple[str, ...], provider: str | None, no_notes: bool, past_failures: bool
) -> None:
    """List the tools with their effects, notes and sizes, and fail if one cannot be built."""
    extend.reserve_stdout()
    failures: list[str] = []
    if past_failures:
        _collect_failures(failures)
    try:
        loaded = Target(target, include)
    except InputError as error:
        if not past_failures and isinstance(error.__cause__, ToolDefinitionError):
            sys.exit(_check_past_failures(target, include, provider))
        if not past_failures:
            raise
        write_text("\n".join([*failures, f"FAILED  {error.message}"]))
        sys.exit(FAILED)
    if not past_failures:
        _collect_failures(failures)
    gc.disable()  # nothing built here becomes garbage, and collections would take half the time
    specs = [spec for spec in loaded.registry if _builds(spec, failures)]
    own = loaded.own_executor
    fits = _fits(specs, provider, bool(own and own.search), failures) if provider else {}
    if specs:
        write_table(_table(specs, fits))
    if unchecked := sum(_effects(spec) == _UNCHECKED for spec in specs):
        write_text(f"{unchecked} unchecked: not idempotent, with no destinations= or require_approval=")
    if (own is None or own.tenant is None) and (advice := _why_name_tenant(specs)):
        write_text(advice)
    noted = sum(bool(spec.notes) for spec in specs)
    write_text("\n".join([*failures, f"{len(specs)} built, {noted} with notes, {len(failures)} failed"]))
    if not specs and not failures:
        tell(f"{target} has no tools.")
    if failures or past_failures or not specs or (no_notes and noted):
        sys.exit(FAILED)


def _check_past_failures(target: str, include: Iterable[str], provider: str | None) -> int:
    """Check again in a new process, since an import stops at its first bad tool and leaves half a module.

    The first import must be unpatched, because a module may catch a `ToolDefinitionError` itself.
    """
    import subprocess

    options = [f"--include={name}" for name in include] + ([f"--provider={provider}"] if provider else [])
    command = [sys.executable, "-P", "-m", "toolrail", "check", "--past-failures", *options, "--", target]
    return subprocess.call(command, stdout=extend.reserve_stdout())


def _collect_failures(failures: list[str]) -> None:
    """Patch `Registry`, so that a tool that cannot be built is added to `failures` instead of raising."""

    def note(error: ToolDefinitionError) -> None:
        stack = traceback.extract_stack()
        is_importing = any(frame.name == import_target.__name__ for frame in stack)
        places = users_lines(stack)[-1:] if is_importing else []
        failures.append("\n  at ".join([f"FAILED  {error}", *places]))

    def forgiving(add: Callable[..., Any]) -> Callable[..., Any]:
        def add_or_note(*args: Any, **options: Any) -> Any:
            try:
                return add(*args, **options)
            except ToolDefinitionError as error:
                return note(error)

        return add_or_note

    def wrap_members(registry: Registry, obj: object, /, include: Any, **options: Any) -> list[ToolSpec]:
        members = list(extend.one_or_many(include))
        try:
            return wrap_object(registry, obj, members, **options)
        except ToolDefinitionError as error:
            first = error
        faults = {member: first for member in members if _is_about(first, member)}
        if not faults:
            note(first)
            return []
        for member in members:  # one at a time, since retrying the rest after each failure is quadratic
            try:
                wrap_object(Registry(), obj, [member], **_options_for([member], options))
            except ToolDefinitionError as error:
                faults |= {member: error} if _is_about(error, member) else {}
        for fault in faults.values():
            note(fault)
        others = [member for member in members if member not in faults]
        return wrap_members(registry, obj, others, **_options_for(others, options)) if others else []

    wrap_object = Registry.wrap_object
    patches = {"wrap": forgiving(Registry.wrap), "wrap_schema": forgiving(Registry.wrap_schema)}
    for name, method in (patches | {"wrap_object": wrap_members}).items():
        setattr(Registry, name, method)


def _is_about(error: ToolDefinitionError, member: str) -> bool:
    return f".{member}': " in str(error)


def _options_for(members: list[str], options: dict[str, Any]) -> dict[str, Any]:
    overrides = options.get("overrides") or {}
    return options | {"overrides": {name: overrides[name] for name in members if name in overrides}}


def _builds(spec: ToolSpec, failures: list[str]) -> bool:
    """Build the schema and the validator too, which are otherwise built on first use."""
    try:
        spec.json_schema()
        return spec.parser is not None
    except ToolDefinitionError as error:
        failures.append(f"FAILED  {error}")
        return False


def _fits(specs: list[ToolSpec], provider: str, searches: bool, failures: list[str]) -> dict[str, "ToolFit"]:
    from toolrail.providers import check_tools, get_provider

    known = get_provider(provider)
    if not searches:  # with search on, the tools never travel in one request
        try:
            return {fit.name: fit for fit in check_tools(specs, known)}
        except ToolDefinitionError as error:
            failures.append(f"FAILED  {error}")
    return {spec.name: check_tools([spec], known)[0] for spec in specs}


def _effects(spec: ToolSpec) -> str:
    """The options of the tool that guard its side effects."""
    policy = spec.policy
    checks = {"approval": policy.require_approval, "destinations": policy.destinations is not None}
    names = ",".join(name for name, is_on in checks.items() if is_on)
    return names or ("idempotent" if policy.idempotent else _UNCHECKED)


def _why_name_tenant(specs: list[ToolSpec]) -> str | None:
    reasons = [f"{spec.name!r} {why}" for spec in specs if (why := extend.why_stateful(spec))]
    if not reasons:
        return None
    others = f", and {len(reasons) - 1} more may hold one tenant's state" if reasons[1:] else ""
    return f"With a store, name the tenant in Executor(tenant=) or --tenant: {reasons[0]}{others}"


def _table(specs: list[ToolSpec], fits: dict[str, "ToolFit"]) -> list[list[str]]:
    rows = [["TOOL", "PARAMETERS", "BYTES", "EFFECTS", *(["STRICT"] if fits else []), "NOTES"]]
    for spec in specs:
        parameters = spec.json_schema()
        shown = {"name": spec.name, "description": spec.description, "parameters": parameters}
        size = len(json.dumps(shown, separators=(",", ":"), ensure_ascii=False).encode(errors="replace"))
        cells = [spec.name, str(len(parameters["properties"])), f"{size:,}", _effects(spec)]
        notes = list(spec.notes)
        if fit := fits.get(spec.name):
            cells.append("yes" if fit.strict else "no")
            notes += [f"not strict: {fit.reason}"] if fit.reason else []
            notes += [f"moved to the description: {', '.join(fit.moved)}"] if fit.moved else []
        first, *more = notes or [""]
        rows += [[*cells, first], *([""] * len(cells) + [note] for note in more)]
    return rows
