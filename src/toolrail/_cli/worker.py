"""`toolrail worker`"""

import sys

import click

from toolrail._cli.targets import Target


@click.command(epilog="TARGET is module:name or file.py:name, and names a registry or an executor.")
@click.argument("target")
@click.option(
    "--broker",
    metavar="URL",
    envvar="TOOLRAIL_BROKER",
    help="The Redis URL. By default, that of the executor's CeleryRemote.  [env: TOOLRAIL_BROKER]",
)
@click.option(
    "--kind", "kinds", metavar="KIND", multiple=True, help="Serve only this kind. Repeat it for more."
)
@click.option("--concurrency", type=click.IntRange(1), help="Calls at once.  [default: the number of cores]")
@click.option("--prefix", metavar="TEXT", help="The prefix of the queues and keys, as the callers have it.")
@click.option(
    "--loglevel",
    type=click.Choice(["DEBUG", "INFO", "WARNING", "ERROR"], case_sensitive=False),
    default="INFO",
    show_default=True,
)
def worker(
    target: str,
    broker: str | None,
    kinds: tuple[str, ...],
    concurrency: int | None,
    prefix: str | None,
    loglevel: str,
) -> None:
    """Run the remote tools on a Celery worker, until stopped."""
    from toolrail.remote import CeleryRemote, run_worker

    loaded = Target(target)
    registry, remote = loaded.registry, loaded.own_executor.remote if loaded.own_executor else None
    if broker is None and remote is None:
        raise click.UsageError("Name the broker with --broker URL, or give an executor that has remote=.")
    if prefix is None and isinstance(remote, CeleryRemote):
        prefix = remote.broker.prefix  # workers must use the callers' prefix, even with another --broker
    sys.exit(
        run_worker(
            registry, broker or remote, kinds=kinds, concurrency=concurrency, prefix=prefix, loglevel=loglevel
        )
    )
