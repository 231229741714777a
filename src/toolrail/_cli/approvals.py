"""`toolrail approvals`"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import click

from toolrail import Approval, ApprovalError
from toolrail._cli.exits import InputError
from toolrail._cli.options import include_option
from toolrail._cli.records import (
    by_option,
    filter_options,
    local_time,
    open_executor,
    parse_age,
    remembered,
    store_options,
    store_or_target,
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
from toolrail.extend import describe

_DESCRIBED = ("tool", "arguments", "preview", "user")
_DETAILS = (
    "id",
    "status",
    "version",
    "attempt",
    "why",
    "tenant",
    "run_id",
    "turn_id",
    "edits",
    "reason",
    "decided_by",
)
_STATUSES = ("open", "pending", "approved", "denied", "expired", "running", "done", "unknown", "all")
_STATUS_GROUPS: dict[str, tuple[Any, ...]] = {"open": ("pending", "unknown"), "all": (None,)}

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
@store_options
def approvals() -> None:
    """List and decide the approvals that wait in a store.

    Deciding runs nothing: the application runs an approved call when it resumes it.
    A TARGET, which is an executor or a gateway's file, names the store and the tenant.
    """


@approvals.command("list")
@store_or_target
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
    executor = open_executor()
    wanted = _STATUS_GROUPS.get(status, (status,))
    found = [
        a for each in wanted for a in executor.approvals_sync(each, limit=limit and limit + 1, **filters)
    ]
    found.sort(key=lambda approval: (approval.created, approval.id))
    page = found[:limit]
    if as_json:
        write_json([_fields(approval) for approval in page])
    elif page:
        write_calls(page)
    else:
        tell("No approvals." if status == "all" else f"No {status} approvals.")
    if len(page) < len(found):
        tell(f"There are more. Go on with --after {page[-1].id}")


@approvals.command()
@click.argument("id")
@store_or_target
@_json_option
def show(id: str, as_json: bool) -> None:
    """Show one approval in full."""
    approval = open_executor().approval_sync(id)
    fields = _fields(approval)
    if as_json:
        write_json(fields)
        return
    fields |= {"approvers": _required_approvers(approval), "approved_by": _approvers_so_far(approval)}
    write_text(describe(replace(approval, why=None)))
    write_table([[f"{k}:", cell(v)] for k, v in fields.items() if v is not None and k not in _DESCRIBED])


@approvals.command()
@click.argument("id")
@store_or_target
@include_option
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
    executor, target = open_executor(include, with_tools=changes is not None), remembered("target")
    seen = executor.approval_sync(id)
    if target is not None and changes is not None and seen.tool not in executor.registry.specs:
        raise InputError(f"{target} has no tool {seen.tool!r}, so it cannot check these arguments.")
    with _if_unchanged(seen, "version", version):
        approval = executor.approve_sync(id, changes, by, roles, version)
    _report(approval)
    if approval.status == "pending":
        so_far = _approvers_so_far(approval) or "nobody"
        tell(f"It needs {_required_approvers(approval)}. Approved so far by: {so_far}.")


@approvals.command()
@click.argument("id")
@store_or_target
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
@store_or_target
@click.option("--ran/--did-not-run", default=None, help="What you found. One of the two is required.")
@click.option("--output", metavar="JSON", help="With --ran, the result to give the model.")
@by_option
@click.option(
    "--attempt",
    type=click.IntRange(1),
    metavar="N",
    default=1,
    show_default=True,
    help="The attempt that `show` printed. If the call has run again since, it is not settled.",
)
def settle(id: str, ran: bool | None, output: str | None, by: str | None, attempt: int) -> None:
    """Say whether a call whose outcome is unknown took effect."""
    if ran is None:
        raise click.UsageError("Say what became of the call: --ran, or --did-not-run to let it run again.")
    if output is not None and not ran:
        raise click.UsageError("A call that did not run has no --output.")
    result = None if output is None else parse_json(output, "--output")
    executor = open_executor()
    with _if_unchanged(executor.approval_sync(id), "attempt", attempt):
        settled = executor.settle_sync(id, ran=ran, output=result, by=by, attempt=attempt)
    _report(settled, None if ran else "did not run, and may be made again")


@approvals.command(short_help="Name the tenant of an approval from an older store.")
@click.argument("id")
@click.argument("owner", metavar="TENANT")
@store_or_target
@by_option
def assign(id: str, owner: str, by: str | None) -> None:
    """Name the tenant of an approval that was made in a store of format 1."""
    _report(open_executor().assign_sync(id, owner, by), f"belongs to {owner}")


@approvals.command()
@store_or_target
@click.option("--older-than", metavar="AGE", default="30d", show_default=True, help="Such as 90m, 12h or 7d.")
def prune(older_than: str) -> None:
    """Delete old calls that have ended, from the history too."""
    if (age := parse_age(older_than)) is None:
        raise InputError(f"--older-than takes a number and a unit (s, m, h or d), not {older_than!r}.")
    write_text(f"Records deleted: {open_executor().prune_sync(age)}")


@contextmanager
def _if_unchanged(approval: Approval, option: str, given: int) -> Iterator[None]:
    """Explain the error of a decision on an old version or attempt. The ledger makes the check."""
    try:
        yield
    except ApprovalError as error:
        if approval.status not in _STATUS_GROUPS["open"] or getattr(approval, option) == given:
            raise
        advice = f"Run `toolrail approvals show {approval.id}`, and give its --{option}."
        raise ApprovalError(f"{error} {advice}") from None


def _report(approval: Approval, outcome: str | None = None) -> None:
    write_text(cell(f"{approval.id} ({approval.tool}) {outcome or f'is {approval.status}'}."))


def _fields(approval: Approval) -> dict[str, Any]:
    return {name: getattr(approval, name) for name in (*_DETAILS, *_DESCRIBED)} | {
        "approvers": approval.approvers and asdict(approval.approvers),
        "approved_by": list(approval.approved_by),
        "created": local_time(approval.created),
        "expires": local_time(approval.expires),
    }


def _required_approvers(approval: Approval) -> str | None:
    if approval.approvers is None:
        return "anyone" if approval.status == "pending" else None
    may_be_anyone = approval.approvers.allow_self or approval.user is None
    return str(approval.approvers) + ("" if may_be_anyone else f", other than {approval.user}")


def _approvers_so_far(approval: Approval) -> str | None:
    return ", ".join(name or "(no name)" for name in approval.approved_by) or None
