"""`toolrail history`"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from toolrail._cli.records import filter_options, open_executor, optional_target, store_options, write_calls
from toolrail._cli.streams import tell

if TYPE_CHECKING:
    from toolrail import CallRecord

TABLE_ROWS = 100
_STATUSES = ("ok", "error", "denied", "pending", "unknown", "running", "disabled", "enabled")


@click.command()
@optional_target
@store_options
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
    from toolrail.extend import export_history, reserve_stdout, whole_history

    executor, out = open_executor(), reserve_stdout()
    if format == "table":
        limit = limit or TABLE_ROWS
    # One more than is printed shows whether there is another page.
    page: Iterable[CallRecord] = whole_history(executor.history_sync, limit and limit + 1, **filters)
    last = None
    if limit is not None:
        found = list(page)
        page, last = found[:limit], found[limit - 1] if len(found) > limit else None
    if format != "table":
        out.writelines(line.encode() for line in export_history(page, format))
        out.flush()
    elif rows := list(page):
        write_calls(out, rows, PEOPLE=[_people(record) for record in rows])
    else:
        tell("No calls.")
    if last is not None:
        tell(f"There are more. Go on with --after {last.id}")


def _people(record: "CallRecord") -> str | None:
    return ", ".join(f"{entry.action} by {entry.by}" for entry in record.log if entry.by) or None
