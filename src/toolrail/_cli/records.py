"""`toolrail history`, `disable` and `enable`, and what they share with `approvals`."""

import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from datetime import datetime
from typing import Any

import click

from toolrail import Approval, CallRecord, Executor, Registry
from toolrail._cli.exits import InputError
from toolrail._cli.options import combined, include_option
from toolrail._cli.streams import cell, tell, write_table, write_text
from toolrail._cli.targets import Target
from toolrail.extend import export_history, reserve_stdout, whole_history
from toolrail.stores import MemoryStore, existing_only, open_store

TABLE_ROWS = 100
MAX_ARGUMENTS_LISTED = 80
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_SWITCHES = ("disabled", "enabled")
_STATUSES = ("ok", "error", "denied", "pending", "unknown", "running", *_SWITCHES)


def parse_age(text: str) -> float | None:
    """The seconds in an age such as 90m, or None if the text is no age."""
    age = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)([smhd])", "0s" if text == "0" else text)
    return float(age[1]) * _SECONDS_IN[age[2]] if age else None


def _parse_time(_ctx: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if (age := parse_age(text)) is not None:
        return time.time() - age
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter(
            "give an age such as 12h or 7d, or a time such as 2030-01-31T09:00."
        ) from None


def _remember(ctx: click.Context, option: click.Parameter, value: Any) -> None:
    """Keep the value for `open_executor`, as the option may come before or after a subcommand's name."""
    if value is not None:
        ctx.meta[f"toolrail.{option.name}"] = value


def remembered(name: str) -> str | None:
    return click.get_current_context().meta.get(f"toolrail.{name}")


store_options = combined(
    click.option(
        "--store",
        metavar="URL",
        expose_value=False,
        callback=_remember,
        help="The store: sqlite:///tools.db, postgresql://..., redis://...  [env: TOOLRAIL_STORE]",
    ),
    click.option(
        "--tenant", metavar="NAME", expose_value=False, callback=_remember, help="Only this tenant."
    ),
)
store_or_target = combined(
    click.argument("target", required=False, expose_value=False, callback=_remember), store_options
)
by_option = click.option(
    "--by", metavar="NAME", envvar=["LOGNAME", "USER", "USERNAME"], help="Who decides.  [default: your login]"
)
filter_options = combined(
    click.option("--tool", metavar="NAME", help="Only this tool's calls."),
    click.option("--user", metavar="NAME", help="Only this user's."),
    click.option("--run", "run_id", metavar="ID", help="Only this run's."),
    click.option(
        "--since",
        metavar="TIME",
        callback=_parse_time,
        help="From an age, such as 7d, or an ISO date or time. That is local unless it has an offset.",
    ),
    click.option("--until", metavar="TIME", callback=_parse_time, help="Up to but not including this."),
    click.option("--after", metavar="ID", help="Continue after the last id of the previous page."),
)
"""The keywords that `Executor.history` and `Executor.approvals` share."""


def open_executor(include: Sequence[str] = (), with_tools: bool = False) -> Executor:
    """An executor on the command's store, which must exist. It has the tools of the TARGET, if any."""
    reserve_stdout()  # before the import, which may print
    name, url, tenant = map(remembered, ("target", "store", "tenant"))
    if tenant == "":
        raise click.UsageError("--tenant is empty.")
    if name is None and include:
        raise click.UsageError("--include needs a TARGET.")
    with existing_only() if url is None else nullcontext():  # the target opens its own store on import
        target = None if name is None else Target(name, include, with_tools)
    own = target.own_executor if target else None
    if own and isinstance(own.tenant, str) and tenant not in (None, own.tenant):
        raise InputError(f"{name} is for the tenant {own.tenant!r}, not {tenant!r}.")
    given = url if url is not None else (own and own.store) or os.environ.get("TOOLRAIL_STORE", "")
    if isinstance(given, str) and not given.strip():
        raise click.UsageError("Name the store with --store URL, or in TOOLRAIL_STORE.")
    with existing_only():
        store = open_store(given)
    if isinstance(store, MemoryStore):
        raise InputError(
            "A memory store lives inside its own process. Name a SQLite, Postgres or Redis store."
        )
    click.get_current_context().call_on_close(store.close)
    if own:
        return own.replace(store=store, tenant=tenant or own.tenant or _every_tenant)
    return Executor(target.registry if target else Registry(), store=store, tenant=tenant or _every_tenant)


def _every_tenant(_ctx: object) -> None:
    """An executor whose tenant is a function sees every tenant's records. These commands make no calls."""


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def write_calls(calls: Sequence[Approval | CallRecord], **more: Sequence[Any]) -> None:
    """Print a table of calls, with `more` columns. Empty columns are left out."""
    columns: dict[str, Sequence[Any]] = {
        "ID": [call.id for call in calls],
        "STATUS": [call.status for call in calls],
        "TIME": [local_time(call.created) for call in calls],
        "USER": [call.user for call in calls],
        "TENANT": [call.tenant for call in calls],
        "RUN": [call.run_id for call in calls],
        "TOOL": [call.tool for call in calls],
        **more,
        "ARGUMENTS": [_shortened(cell(call.arguments)) for call in calls],
    }
    shown = [[name, *map(cell, values)] for name, values in columns.items() if set(values) != {None}]
    write_table(list(zip(*shown, strict=True)))


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_ARGUMENTS_LISTED else f"{text[:MAX_ARGUMENTS_LISTED]}... (cut)"


@click.command()
@store_or_target
@click.option("--status", type=click.Choice(_STATUSES), help="Only the calls with this status.")
@filter_options
@click.option(
    "--limit",
    type=click.IntRange(1),
    metavar="N",
    help=f"The most calls to print.  [default: {TABLE_ROWS} in a table, else all]",
)
@click.option(
    "--format",
    type=click.Choice(["table", "jsonl", "csv"]),
    default="table",
    show_default=True,
    help="JSON Lines and CSV hold every field, with the whole log.",
)
def history(limit: int | None, format: Any, **filters: Any) -> None:
    """List the recorded calls, newest first.

    \b
      toolrail history --user ann --since 7d --format csv > ann.csv
    """
    if format == "table":
        limit = limit or TABLE_ROWS
    # Fetching one extra record shows whether there is another page.
    page: Iterable[CallRecord] = whole_history(open_executor().history_sync, limit and limit + 1, **filters)
    last = None
    if limit is not None:
        found = list(page)
        page, last = found[:limit], found[limit - 1] if len(found) > limit else None
    if format != "table":
        reserve_stdout().writelines(line.encode() for line in export_history(page, format))
        reserve_stdout().flush()
    elif rows := list(page):
        write_calls(rows, PEOPLE=[_people(record) for record in rows])
    else:
        tell("No calls.")
    if last is not None:
        tell(f"There are more. Go on with --after {last.id}")


def _people(record: CallRecord) -> str | None:
    return ", ".join(f"{entry.action} by {entry.by}" for entry in record.log if entry.by) or None


@click.command()
@click.argument("name")
@store_or_target
@include_option
@by_option
def disable(name: str, include: tuple[str, ...], by: str | None) -> None:
    """Switch a tool off on every replica, for one --tenant or for all."""
    executor = open_executor(include)
    switch = _describe_switch(name, executor.tenant)
    executor.disable_sync(name, by)
    # With a wrong store, tenant or name it has stopped nothing, which must not pass for success.
    is_declared = name in executor.registry and remembered("tenant") is None
    records = whole_history(executor.history_sync, tool=name)
    if not (is_declared or any(record.status not in _SWITCHES for record in records)):
        raise click.ClickException(
            f"{switch} is off, but the history has no call of it. "
            "Check the spelling, the tenant and the store."
        )
    write_text(f"{switch} is off.")


@click.command()
@click.argument("name")
@store_or_target
@by_option
def enable(name: str, by: str | None) -> None:
    """Switch a disabled tool on again."""
    executor = open_executor()
    tenant = executor.tenant if isinstance(executor.tenant, str) else None
    off = executor.disabled_sync()
    if (tenant, name) not in off and (None, name) not in off:
        listed = "; ".join(_describe_switch(tool, whose) for whose, tool in off) or "nothing"
        raise click.ClickException(f"{_describe_switch(name, tenant)} is not off. Switched off: {listed}.")
    executor.enable_sync(name, by)
    write_text(f"{_describe_switch(name, tenant)} is on.")
    for whose, tool in executor.disabled_sync():
        if tool == name:
            tell(f"{_describe_switch(tool, whose)} is still off.")


def _describe_switch(tool: str, tenant: object) -> str:
    return cell(f"{tool} for {tenant}" if isinstance(tenant, str) else f"{tool} for every tenant")
