"""How a command ends: its exit codes, and one line in place of a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from toolrail._data.errors import ToolDefinitionError, ToolrailError

FAILED = 1
INTERRUPTED = 130
EXIT_CODE_OF = {"ok": 0, "error": FAILED, "denied": 3, "pending": 4, "unknown": 5}

EXIT_CODES = """\b
Exit codes:
  0    done
  1    the call, the check or the request failed
  2    the command line, its input or its TARGET is wrong
  3    the call was denied
  4    the call waits for approval
  5    it is not known whether the call took effect
  130  interrupted"""


class Mistake(click.ClickException):
    """Something that the user gave cannot be used."""

    exit_code = 2


@contextmanager
def reporting_mistakes() -> Iterator[None]:
    try:
        yield
    except (ToolDefinitionError, ImportError) as error:  # an ImportError names a missing extra
        raise Mistake(str(error)) from error
    except ToolrailError as error:
        raise click.ClickException(str(error)) from error
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        raise click.exceptions.Exit(INTERRUPTED) from None
