"""What the commands that read or decide a store's records have in common."""

import os
import re
import time
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from toolrail._cli.exits import Mistake
from toolrail._cli.streams import cell, write_table
from toolrail._cli.targets import Command, import_tools, is_executor, registry_of

if TYPE_CHECKING:
    from toolrail import Approval, CallRecord, Executor
    from toolrail.stores import Store

MAX_ARGUMENTS_LISTED = 80
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}

by_option = click.option(
    "--by", metavar="NAME", envvar=["LOGNAME", "USER", "USERNAME"], help="Who decides.  [default: your login]"
)


def _keep(ctx: click.Context, option: click.Parameter, value: Any) -> None:
    if value is not None:
        ctx.meta[f"toolrail.{option.name}"] = value


def store_options(command: Command) -> Command:
    """Give a command `--store` and `--tenant`. `open_executor` reads them, here or on the command's group."""
    store = click.option(
        "--store",
        metavar="URL",
        expose_value=False,
        callback=_keep,
        help="The store: sqlite:///tools.db, postgresql://..., redis://...  [env: TOOLRAIL_STORE]",
    )
    tenant = click.option(
        "--tenant", metavar="NAME", expose_value=False, callback=_keep, help="Keep to this tenant."
    )
    return store(tenant(command))


optional_target = click.argument("target", required=False, expose_value=False, callback=_keep)
"""An executor or a gateway's file, which names the store and the tenant. `open_executor` reads it."""


def given_target() -> str | None:
    return click.get_current_context().meta.get("toolrail.target")


def open_executor(include: Sequence[str] = (), with_tools: bool = False) -> "Executor":
    """An executor on the command's store. It knows only the tools of the command's TARGET, if it has one."""
    from toolrail import Executor, Registry
    from toolrail.extend import reserve_stdout

    reserve_stdout()
    meta, target = click.get_current_context().meta, given_target()
    url, tenant = meta.get("toolrail.store"), meta.get("toolrail.tenant")
    if tenant == "":
        raise click.UsageError("--tenant is empty.")
    if target is None and include:
        raise click.UsageError("--include needs a TARGET.")
    found = Registry() if target is None else import_tools(target, with_tools)
    registry = registry_of(found, target or "", include)
    if not is_executor(found):
        return Executor(registry, store=_open_store(url), tenant=tenant or _every_tenant)
    if isinstance(found.tenant, str) and tenant not in (None, found.tenant):
        raise Mistake(f"{target} is for the tenant {found.tenant!r}, not {tenant!r}.")
    store = _open_store(found.store if url is None else url)
    return found.replace(store=store, tenant=tenant or found.tenant or _every_tenant)


def _every_tenant(_ctx: object) -> None:
    """An executor whose tenant is a function sees every tenant's records. These commands make no calls."""


def _open_store(given: "Store | str | None") -> "Store":
    from toolrail.stores import MemoryStore, open_store

    if given is None:
        given = os.environ.get("TOOLRAIL_STORE", "")
    if isinstance(given, str):
        if not given.strip():
            raise click.UsageError("Name the store with --store URL, or in TOOLRAIL_STORE.")
        if sqlite := re.fullmatch(r"(?i)sqlite(?:\+\w+)?:///(.*)", given.strip()):
            _require_file(os.path.abspath(os.path.expanduser(sqlite[1])))
    store = open_store(given)
    if isinstance(store, MemoryStore):
        raise Mistake("A memory store lives inside its own process. Name a SQLite, Postgres or Redis store.")
    click.get_current_context().call_on_close(store.close)
    return store


def _require_file(path: str) -> None:
    """Opening would create it, and an empty store would say that nothing waits."""
    if not os.path.isfile(path) or not os.path.getsize(path):
        raise Mistake(f"There is no store at {path}. (An absolute path takes four slashes: sqlite:////.)")


def parse_age(text: str) -> float | None:
    """The seconds in an age such as 90m."""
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


def filter_options(command: Command) -> Command:
    """Give a command the keywords that `Executor.history` and `Executor.approvals` share."""
    options = [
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
        click.option("--after", metavar="ID", help="Go on from the last one on the page before."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def write_calls(out: BinaryIO, calls: "Sequence[Approval | CallRecord]", **more: Sequence[Any]) -> None:
    """A table of calls, with `more` columns. A column that would be empty is left out."""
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
    write_table(out, list(zip(*shown, strict=True)))


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_ARGUMENTS_LISTED else f"{text[:MAX_ARGUMENTS_LISTED]}... (cut)"
