"""`toolrail disable` and `toolrail enable`"""

import click

from toolrail._cli.records import by_option, given_target, open_executor, optional_target, store_options
from toolrail._cli.streams import cell, tell, write_text
from toolrail._cli.targets import include_option


@click.command()
@click.argument("name")
@optional_target
@include_option
@store_options
@by_option
def disable(name: str, include: tuple[str, ...], by: str | None) -> None:
    """Switch a tool off on every replica, for one --tenant or for all.

    With a TARGET, a NAME that is none of its tools is refused.
    """
    from toolrail.extend import reserve_stdout

    executor = open_executor(include, with_tools=True)
    is_known = given_target() is not None or executor.history_sync(tool=name, limit=1)
    executor.disable_sync(name, by)
    write_text(reserve_stdout(), f"{_switch(name, executor.tenant)} is off.")
    if not is_known:
        tell(f"The history has no call of {cell(name)}. Check its spelling.")


@click.command()
@click.argument("name")
@optional_target
@store_options
@by_option
def enable(name: str, by: str | None) -> None:
    """Switch a disabled tool on again."""
    from toolrail.extend import reserve_stdout

    executor = open_executor()
    tenant = executor.tenant if isinstance(executor.tenant, str) else None
    off = executor.disabled_sync()
    if (tenant, name) not in off and (None, name) not in off:
        listed = "; ".join(_switch(tool, whose) for whose, tool in off) or "nothing"
        raise click.ClickException(f"{_switch(name, tenant)} is not off. Switched off: {listed}.")
    executor.enable_sync(name, by)
    write_text(reserve_stdout(), f"{_switch(name, tenant)} is on.")
    for whose, tool in executor.disabled_sync():
        if tool == name:
            tell(f"{_switch(tool, whose)} is still off.")


def _switch(tool: str, tenant: object) -> str:
    return cell(f"{tool} for {tenant}" if isinstance(tenant, str) else f"{tool} for every tenant")
