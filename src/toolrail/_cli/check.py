"""`toolrail check`"""

import gc
import json
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from toolrail import ToolDefinitionError
from toolrail._cli.callers import provider_option
from toolrail._cli.exits import FAILED, Mistake
from toolrail._cli.importing import users_lines
from toolrail._cli.streams import tell, write_table, write_text
from toolrail._cli.targets import TARGET_HELP, import_tools, is_executor, registry_of, target_options

if TYPE_CHECKING:
    from toolrail import ToolSpec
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
    from toolrail.extend import reserve_stdout

    out = reserve_stdout()
    failures: list[str] = []
    if past_failures:
        _collect_failures(failures)
    try:
        found = import_tools(target)
    except Mistake as mistake:
        if not past_failures and isinstance(mistake.__cause__, ToolDefinitionError):
            sys.exit(_check_past_failures(out, target, include, provider))
        if not past_failures:
            raise
        write_text(out, "\n".join([*failures, f"FAILED  {mistake.message}"]))
        sys.exit(FAILED)
    if not past_failures:
        _collect_failures(failures)
    gc.disable()  # all that is built here stays to the end, and looking through it takes half the time
    specs = [spec for spec in registry_of(found, target, include) if _builds(spec, failures)]
    searches = is_executor(found) and bool(found.search)
    fits = _fits(specs, provider, searches, failures) if provider else {}
    if specs:
        write_table(out, _table(specs, fits))
    if unchecked := sum(_effects(spec) == _UNCHECKED for spec in specs):
        write_text(out, f"{unchecked} unchecked: not idempotent, with no destinations= or require_approval=")
    if not (is_executor(found) and found.tenant is not None) and (advice := _why_name_tenant(specs)):
        write_text(out, advice)
    noted = sum(bool(spec.notes) for spec in specs)
    write_text(out, "\n".join([*failures, f"{len(specs)} built, {noted} with notes, {len(failures)} failed"]))
    if not specs and not failures:
        tell(f"{target} has no tools.")
    if failures or past_failures or not specs or (no_notes and noted):
        sys.exit(FAILED)


def _check_past_failures(out: BinaryIO, target: str, include: Iterable[str], provider: str | None) -> int:
    """An import stops at its first bad tool, and leaves half a module behind. Begin again, afresh.

    The first attempt is a plain one because a module may catch such an error itself.
    """
    import subprocess

    options = [f"--include={name}" for name in include] + ([f"--provider={provider}"] if provider else [])
    command = [sys.executable, "-P", "-m", "toolrail", "check", "--past-failures", *options, "--", target]
    return subprocess.call(command, stdout=out)


def _collect_failures(failures: list[str]) -> None:
    """From now on, every registry in this process notes a tool that it cannot build, and goes on."""
    from toolrail import Registry
    from toolrail.extend import one_or_many

    def note(error: ToolDefinitionError) -> None:
        stack = traceback.extract_stack()
        in_target = any(frame.name == import_tools.__name__ for frame in stack)
        places = users_lines(stack)[-1:] if in_target else []
        failures.append("\n  at ".join([f"FAILED  {error}", *places]))

    def forgiving(add: Callable[..., Any]) -> Callable[..., Any]:
        def add_or_note(*args: Any, **options: Any) -> Any:
            try:
                return add(*args, **options)
            except ToolDefinitionError as error:
                return note(error)

        return add_or_note

    def wrap_members(registry: Registry, obj: object, /, include: Any, **options: Any) -> list["ToolSpec"]:
        members = list(one_or_many(include))
        try:
            return wrap_object(registry, obj, members, **options)
        except ToolDefinitionError as error:
            first = error
        faults = {member: first for member in members if _is_about(first, member)}
        if not faults:
            note(first)
            return []
        for member in members:  # each alone, so that the time does not grow with the square of the faults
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


def _builds(spec: "ToolSpec", failures: list[str]) -> bool:
    """Also build what a tool leaves until its first call."""
    try:
        spec.json_schema()
        return spec.parser is not None
    except ToolDefinitionError as error:
        failures.append(f"FAILED  {error}")
        return False


def _fits(
    specs: list["ToolSpec"], provider: str, searches: bool, failures: list[str]
) -> dict[str, "ToolFit"]:
    from toolrail.providers import check_tools, get_provider

    known = get_provider(provider)
    if not searches:  # with search on, the tools never travel in one request
        try:
            return {fit.name: fit for fit in check_tools(specs, known)}
        except ToolDefinitionError as error:
            failures.append(f"FAILED  {error}")
    return {spec.name: check_tools([spec], known)[0] for spec in specs}


def _effects(spec: "ToolSpec") -> str:
    """What the tool's own options put between the model and its effects."""
    policy = spec.policy
    checks = {"approval": policy.require_approval, "destinations": policy.destinations is not None}
    names = ",".join(name for name, is_on in checks.items() if is_on)
    return names or ("idempotent" if policy.idempotent else _UNCHECKED)


def _why_name_tenant(specs: list["ToolSpec"]) -> str | None:
    from toolrail.extend import why_stateful

    reasons = [f"{spec.name!r} {why}" for spec in specs if (why := why_stateful(spec))]
    if not reasons:
        return None
    others = f", and {len(reasons) - 1} more may hold one tenant's state" if reasons[1:] else ""
    return f"With a store, name the tenant in Executor(tenant=) or --tenant: {reasons[0]}{others}"


def _table(specs: list["ToolSpec"], fits: dict[str, "ToolFit"]) -> list[list[str]]:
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
