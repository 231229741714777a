"""`toolrail schema`"""

from typing import Any

import click

from toolrail import ToolContext, extend
from toolrail._cli.options import TARGET_HELP, context_options, provider_option, strict_option, target_options
from toolrail._cli.streams import write_json
from toolrail._cli.targets import Target, apply_rule


@click.command(epilog=TARGET_HELP)
@target_options
@provider_option("Print what this API's `tools` takes")
@strict_option
@context_options
def schema(target: str, include: tuple[str, ...], provider: Any, strict: bool | None, **context: Any) -> None:
    """Print the tools as a model sees them, in JSON."""
    extend.reserve_stdout()
    loaded, ctx = Target(target, include), ToolContext(context["run"], context["user"], context["state"])
    own = loaded.own_executor
    specs = apply_rule("visible", own.specs, ctx) if own else loaded.registry
    if provider is None:
        tools = [{"name": s.name, "description": s.description, "parameters": s.json_schema()} for s in specs]
    else:
        tools = loaded.executor().tools(provider, ctx, strict)
    write_json(tools, indent=True)
