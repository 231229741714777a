"""`toolrail approvals`"""

import os
import re
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from toolrail._cli.exits import Mistake
from toolrail._cli.streams import parse_json, parse_json_object, tell, write_json, write_table, write_text

if TYPE_CHECKING:
    from toolrail._core.steps.approval.book import ApprovalBook
    from toolrail._core.steps.approval.record import Approval

MAX_ARGUMENTS_LISTED = 80
_DESCRIBED = ("tool", "arguments", "preview", "user")
_DETAILS = ("id", "status", "tenant", "run_id", "edits", "reason", "decided_by")
_STATUSES = ("open", "pending", "approved", "denied", "expired", "running", "done", "unknown", "all")
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_SQLITE = "sqlite:///"

_store_option = click.option(
    "--store", metavar="URL", help="The store: sqlite:///tools.db, redis://...  [env: TOOLRAIL_STORE]"
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_by_option = click.option(
    "--by", metavar="NAME", envvar=["LOGNAME", "USER", "USERNAME"], help="Who decides.  [default: your login]"
)


@click.group()
@_store_option
def approvals(store: str | None) -> None:
    """List and decide the approvals that wait in a store.

    Deciding runs nothing: the application runs an approved call when it resumes it.
    """


def _open_book(url: str | None) -> "ApprovalBook":
    from toolrail._core.steps.approval.book import ApprovalBook
    from toolrail.stores import open_store

    ctx = click.get_current_context()
    url = (url or (ctx.parent and ctx.parent.params["store"]) or os.environ.get("TOOLRAIL_STORE", "")).strip()
    if not url:
        raise click.UsageError("Name the store with --store URL, or in TOOLRAIL_STORE.")
    if url == "memory://":
        raise Mistake("A memory store lives inside its own process. Give a sqlite:/// or redis:// URL.")
    if url.startswith(_SQLITE):
        # Opening would create it, and an empty store would say that nothing waits.
        path = os.path.abspath(os.path.expanduser(url.removeprefix(_SQLITE)))
        if not os.path.isfile(path) or not os.path.getsize(path):
            raise Mistake(f"There is no store at {path}. (An absolute path takes four slashes: sqlite:////.)")
    store = open_store(url)
    ctx.call_on_close(store.close)
    return ApprovalBook(store)


@approvals.command("list")
@_store_option
@click.option(
    "--status",
    type=click.Choice(_STATUSES),
    default="open",
    help="By default the open ones, which wait for a person: pending and unknown.",
)
@click.option("--user", metavar="NAME", help="Only this user's.")
@_json_option
def list_(store: str | None, status: str, user: str | None, as_json: bool) -> None:
    """List approvals, oldest first."""
    wanted = {"open": ("pending", "unknown"), "all": _STATUSES}.get(status, (status,))
    found = [a for a in _open_book(store).list() if a.status in wanted and user in (None, str(a.user))]
    if as_json:
        write_json(sys.stdout.buffer, [_fields(approval) for approval in found])
    elif found:
        rows = [_row(approval) for approval in found]
        has_tenants = any(approval.tenant is not None for approval in found)
        columns = [column for column in rows[0] if has_tenants or column != "TENANT"]
        write_table(sys.stdout.buffer, [columns, *([row[column] for column in columns] for row in rows)])
    else:
        tell("No approvals." if status == "all" else f"No {status} approvals.")


@approvals.command()
@click.argument("id")
@_store_option
@_json_option
def show(id: str, store: str | None, as_json: bool) -> None:
    """Show one approval in full."""
    from toolrail._core.steps.approval.terminal import describe

    approval = _open_book(store).to_decide(id)
    fields = _fields(approval)
    if as_json:
        write_json(sys.stdout.buffer, fields)
        return
    rest = [[f"{k}:", _cell(v)] for k, v in fields.items() if v is not None and k not in _DESCRIBED]
    write_text(sys.stdout.buffer, describe(approval))
    write_table(sys.stdout.buffer, rest)


@approvals.command()
@click.argument("id")
@_store_option
@click.option(
    "--arguments", metavar="JSON", help="Arguments to change. They are checked when the call resumes."
)
@_by_option
def approve(id: str, store: str | None, arguments: str | None, by: str | None) -> None:
    """Let a pending call run when it is resumed."""
    from toolrail._core.steps.approval.record import Decision

    changes = None if arguments is None else parse_json_object(arguments, "--arguments")
    _report(_open_book(store).decide(id, Decision(True, None, changes, by)))


@approvals.command()
@click.argument("id")
@_store_option
@click.option("--reason", metavar="TEXT", help="What the model is told.")
@_by_option
def deny(id: str, store: str | None, reason: str | None, by: str | None) -> None:
    """Refuse a call that has not run yet."""
    from toolrail._core.steps.approval.record import Decision

    _report(_open_book(store).decide(id, Decision(False, reason, None, by)))


@approvals.command()
@click.argument("id")
@_store_option
@click.option("--ran/--did-not-run", default=None, help="What you found. One of the two is required.")
@click.option("--output", metavar="JSON", help="With --ran, the result to give the model.")
def settle(id: str, store: str | None, ran: bool | None, output: str | None) -> None:
    """Say whether a call whose outcome is unknown took effect."""
    if ran is None:
        raise click.UsageError("Say what became of the call: --ran, or --did-not-run to let it be resumed.")
    if output is not None and not ran:
        raise click.UsageError("A call that did not run has no --output.")
    result = None if output is None else parse_json(output, "--output")
    _report(_open_book(store).settle(id, ran, result))


@approvals.command()
@_store_option
@click.option("--older-than", metavar="AGE", default="30d", show_default=True, help="Such as 90m, 12h or 7d.")
def prune(store: str | None, older_than: str) -> None:
    """Delete old closed approvals, and whatever has expired."""
    age = re.fullmatch(r"(\d+(?:\.\d+)?)([smhd]?)", older_than)
    if age is None or (not age[2] and float(age[1])):
        raise Mistake(f"--older-than takes a number and a unit (s, m, h or d), not {older_than!r}.")
    count = _open_book(store).prune(float(age[1]) * _SECONDS_IN[age[2] or "s"])
    click.echo(f"Records deleted: {count}")


def _report(approval: "Approval") -> None:
    click.echo(f"{approval.id} ({approval.tool}) is {approval.status}.")


def _fields(approval: "Approval") -> dict[str, Any]:
    times = {"created": _time(approval.created), "expires": _time(approval.expires)}
    return {name: getattr(approval, name) for name in (*_DETAILS, *_DESCRIBED)} | times


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def _cell(value: Any) -> str:
    from toolrail._core.steps.approval.terminal import escaped, printable

    return "-" if value is None else escaped(value) if isinstance(value, str) else printable(value)


def _row(approval: "Approval") -> dict[str, str]:
    arguments = _cell(approval.arguments | (approval.edits or {}))
    if len(arguments) > MAX_ARGUMENTS_LISTED:
        arguments = f"{arguments[:MAX_ARGUMENTS_LISTED]}... (see `show`)"
    return {
        "ID": approval.id,
        "STATUS": approval.status,
        "ASKED": _time(approval.created),
        "USER": _cell(approval.user),
        "TENANT": _cell(approval.tenant),
        "TOOL": approval.tool,
        "ARGUMENTS": arguments,
    }
