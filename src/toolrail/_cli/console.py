"""`toolrail console`: the web console of a TARGET, on this machine."""

import getpass
from collections.abc import Sequence
from typing import Any

import click

from toolrail import ToolContext
from toolrail._cli.callers import state_option
from toolrail._cli.exits import Mistake
from toolrail._cli.targets import (
    TARGET_HELP,
    executor_of,
    import_tools,
    is_executor,
    store_option,
    target_options,
)

_OPERATOR = "console operator"


@click.command(epilog=TARGET_HELP)
@target_options
@store_option
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8750, show_default=True, help="0 picks a free one."
)
@click.option("--user", metavar="NAME", help="Who decides, for the record. By default, your login name.")
@click.option(
    "--role", "roles", multiple=True, metavar="ROLE", help="A role that you approve with. Repeatable."
)
@click.option("--tenant", metavar="NAME", help="Show only this tenant's calls.")
@click.option("--all-tenants", is_flag=True, help="Show every tenant's calls.")
@click.option("--allow-try", is_flag=True, help="Offer a form that makes real calls, through the policies.")
@state_option
def console(
    target: str,
    include: Sequence[str],
    store: str | None,
    port: int,
    user: str | None,
    roles: Sequence[str],
    tenant: str | None,
    all_tenants: bool,
    allow_try: bool,
    state: dict[str, Any],
) -> None:
    """Serve the web console on loopback, and print a link that signs you in."""
    from toolrail.console import ALL_TENANTS, Person, run_console

    if tenant is not None and all_tenants:
        raise Mistake("Pass --tenant or --all-tenants, not both.")
    found = import_tools(target)
    has_tenants = is_executor(found) and callable(found.tenant)
    if has_tenants and tenant is None and not all_tenants:
        raise Mistake(f"{target} serves several tenants. Pass --tenant NAME or --all-tenants.")
    executor = executor_of(found, target, include, store, None if has_tenants else tenant)
    if executor.store is None:
        raise Mistake(f"The console shows what is in a store, and {target} has none. Pass --store URL.")
    if all_tenants and isinstance(executor.tenant, str):
        raise Mistake(f"{target} serves only the tenant {executor.tenant!r}.")
    person = Person(
        user or getpass.getuser(), (*roles, _OPERATOR), tenant=ALL_TENANTS if tenant is None else tenant
    )
    run_console(
        executor,
        person,
        port=port,
        switch_role=_OPERATOR,
        try_role=_OPERATOR if allow_try else None,
        context=(lambda _: ToolContext(state=dict(state))) if state or allow_try else None,
    )
