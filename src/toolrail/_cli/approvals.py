"""`toolrail approvals`"""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import click

from toolrail import ApprovalError
from toolrail._cli.exits import Mistake
from toolrail._cli.records import (
    by_option,
    filter_options,
    given_target,
    local_time,
    open_executor,
    optional_target,
    parse_age,
    store_options,
    write_calls,
)
from toolrail._cli.streams import (
    cell,
    parse_json,
    parse_json_object,
    tell,
    write_json,
    write_table,
    write_text,
)
from toolrail._cli.targets import include_option

if TYPE_CHECKING:
    from toolrail import Approval

_DESCRIBED = ("tool", "arguments", "preview", "user")
_DETAILS = ("id", "status", "version", "why", "tenant", "run_id", "turn_id", "edits", "reason", "decided_by")
_STATUSES = ("open", "pending", "approved", "denied", "expired", "running", "done", "unknown", "all")
_STANDS_FOR: dict[str, tuple[Any, ...]] = {"open": ("pending", "unknown"), "all": (None,)}

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
@store_options
def approvals() -> None:
    """List and decide the approvals that wait in a store.

    Deciding runs nothing: the application runs an approved call when it resumes it.
    A TARGET, which is an executor or a gateway's file, names the store and the tenant.
    """


@approvals.command("list")
@optional_target
@store_options
@click.option(
    "--status",
    type=click.Choice(_STATUSES),
    default="open",
    help="By default the open ones, which wait for a person: pending and unknown.",
)
@filter_options
@click.option("--limit", type=click.IntRange(1), metavar="N", help="The most to print.  [default: all]")
@_json_option
def list_(status: str, limit: int | None, as_json: bool, **filters: Any) -> None:
    """List approvals, oldest first."""
    from toolrail.extend import reserve_stdout

    executor, out = open_executor(), reserve_stdout()
    wanted = _STANDS_FOR.get(status, (status,))
    found = [
        a for each in wanted for a in executor.approvals_sync(each, limit=limit and limit + 1, **filters)
    ]
    found.sort(key=lambda approval: (approval.created, approval.id))
    page = found[:limit]
    if as_json:
        write_json(out, [_fields(approval) for approval in page])
    elif page:
        write_calls(out, page)
    else:
        tell("No approvals." if status == "all" else f"No {status} approvals.")
    if len(page) < len(found):
        tell(f"There are more. Go on with --after {page[-1].id}")


@approvals.command()
@click.argument("id")
@optional_target
@store_options
@_json_option
def show(id: str, as_json: bool) -> None:
    """Show one approval in full."""
    from toolrail.extend import describe, reserve_stdout

    approval, out = open_executor().approval_sync(id), reserve_stdout()
    fields = _fields(approval)
    if as_json:
        write_json(out, fields)
        return
    fields |= {"approvers": _who_must(approval), "approved_by": _who_has(approval)}
    write_text(out, describe(replace(approval, why=None)))
    write_table(out, [[f"{k}:", cell(v)] for k, v in fields.items() if v is not None and k not in _DESCRIBED])


@approvals.command()
@click.argument("id")
@optional_target
@include_option
@store_options
@click.option("--arguments", metavar="JSON", help="Arguments to change.")
@by_option
@click.option("--role", "roles", metavar="NAME", multiple=True, help="A role of yours. Repeat it for more.")
@click.option(
    "--version",
    type=click.IntRange(1),
    metavar="N",
    default=1,
    show_default=True,
    help="The version that `show` printed. If the call has changed since, it is not approved.",
)
def approve(
    id: str,
    include: tuple[str, ...],
    arguments: str | None,
    by: str | None,
    roles: tuple[str, ...],
    version: int,
) -> None:
    """Let a pending call run when it is resumed.

    With a TARGET that has the tool, changed arguments are checked at once, and not only at the resume.
    """
    changes = None if arguments is None else parse_json_object(arguments, "--arguments")
    executor, target = open_executor(include, with_tools=changes is not None), given_target()
    seen = executor.approval_sync(id)
    if target is not None and changes is not None and seen.tool not in executor.registry.specs:
        raise Mistake(f"{target} has no tool {seen.tool!r}, so it cannot check these arguments.")
    try:
        approval = executor.approve_sync(id, changes, by, roles, version)
    except ApprovalError as error:
        if seen.status != "pending" or seen.version == version:
            raise
        raise ApprovalError(f"{error} Run `toolrail approvals show {id}`, and give its --version.") from None
    _report(approval)
    if approval.status == "pending":
        tell(f"It needs {_who_must(approval)}. Approved so far by: {_who_has(approval) or 'nobody'}.")


@approvals.command()
@click.argument("id")
@optional_target
@store_options
@click.option("--reason", metavar="TEXT", help="What the model is told.")
@by_option
@click.option(
    "--version", type=click.IntRange(1), metavar="N", help="Deny it only if this is still its version."
)
def deny(id: str, reason: str | None, by: str | None, version: int | None) -> None:
    """Refuse a call that has not run yet."""
    _report(open_executor().deny_sync(id, reason, by, version))


@approvals.command()
@click.argument("id")
@optional_target
@store_options
@click.option("--ran/--did-not-run", default=None, help="What you found. One of the two is required.")
@click.option("--output", metavar="JSON", help="With --ran, the result to give the model.")
@by_option
def settle(id: str, ran: bool | None, output: str | None, by: str | None) -> None:
    """Say whether a call whose outcome is unknown took effect."""
    if ran is None:
        raise click.UsageError("Say what became of the call: --ran, or --did-not-run to let it run again.")
    if output is not None and not ran:
        raise click.UsageError("A call that did not run has no --output.")
    result = None if output is None else parse_json(output, "--output")
    settled = open_executor().settle_sync(id, ran=ran, output=result, by=by)
    _report(settled, None if ran else "did not run, and may be made again")


@approvals.command(short_help="Name the tenant of an approval from an older store.")
@click.argument("id")
@click.argument("owner", metavar="TENANT")
@optional_target
@store_options
@by_option
def assign(id: str, owner: str, by: str | None) -> None:
    """Name the tenant of an approval that was made in a store of format 1."""
    _report(open_executor().assign_sync(id, owner, by), f"belongs to {owner}")


@approvals.command()
@optional_target
@store_options
@click.option("--older-than", metavar="AGE", default="30d", show_default=True, help="Such as 90m, 12h or 7d.")
def prune(older_than: str) -> None:
    """Delete old calls that have ended, from the history too."""
    from toolrail.extend import reserve_stdout

    if (age := parse_age(older_than)) is None:
        raise Mistake(f"--older-than takes a number and a unit (s, m, h or d), not {older_than!r}.")
    write_text(reserve_stdout(), f"Records deleted: {open_executor().prune_sync(age)}")


def _report(approval: "Approval", outcome: str | None = None) -> None:
    from toolrail.extend import reserve_stdout

    write_text(
        reserve_stdout(), cell(f"{approval.id} ({approval.tool}) {outcome or f'is {approval.status}'}.")
    )


def _fields(approval: "Approval") -> dict[str, Any]:
    return {name: getattr(approval, name) for name in (*_DETAILS, *_DESCRIBED)} | {
        "approvers": approval.approvers and asdict(approval.approvers),
        "approved_by": list(approval.approved_by),
        "created": local_time(approval.created),
        "expires": local_time(approval.expires),
    }


def _who_must(approval: "Approval") -> str | None:
    if approval.approvers is None:
        return "anyone" if approval.status == "pending" else None
    may_be_anyone = approval.approvers.allow_self or approval.user is None
    return str(approval.approvers) + ("" if may_be_anyone else f", other than {approval.user}")


def _who_has(approval: "Approval") -> str | None:
    return ", ".join(name or "(no name)" for name in approval.approved_by) or None
