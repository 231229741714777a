"""`toolrail schema`"""

from typing import Any

import click

from toolrail._cli.callers import caller_options, check_view, provider_option, strict_option
from toolrail._cli.streams import write_json
from toolrail._cli.targets import TARGET_HELP, import_tools, is_executor, registry_of, target_options


@click.command(epilog=TARGET_HELP)
@target_options
@provider_option("Print what this API's `tools` takes")
@strict_option
@caller_options
def schema(
    target: str,
    include: tuple[str, ...],
    provider: str | None,
    strict: bool | None,
    user: str | None,
    run: str | None,
    state: dict[str, Any],
) -> None:
    """Print the tools as a model sees them, in JSON."""
    from toolrail import ToolContext
    from toolrail.extend import reserve_stdout

    out, ctx = reserve_stdout(), ToolContext(run, user, state)
    found = import_tools(target)
    registry = registry_of(found, target, include)
    if is_executor(found):
        check_view(found, ctx)
    if provider is None:
        specs = found.specs(ctx) if is_executor(found) else registry
        tools = [{"name": s.name, "description": s.description, "parameters": s.json_schema()} for s in specs]
    else:
        from toolrail.extend import Catalog
        from toolrail.providers import get_provider

        tools = (found if is_executor(found) else Catalog(registry)).tools(
            get_provider(provider), ctx, strict
        )
    write_json(out, tools, indent=True)
