"""How a command ends: its exit codes, and one line in place of a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import click

from toolrail._data.errors import ToolDefinitionError, ToolrailError
from toolrail._runtime.standard_streams import discard_stdout

FAILED = 1
INTERRUPTED = 130
OUTPUT_CLOSED = 141
EXIT_CODE_OF = {"ok": 0, "error": FAILED, "denied": 3, "pending": 4, "unknown": 5}

EXIT_CODES = """\b
Exit codes:
  0    done
  1    the call, the check or the request failed
  2    the command line, its input or its TARGET is wrong
  3    the call was denied
  4    the call waits for approval
  5    it is not known whether the call took effect
  130  interrupted
  141  the reader of the output left early"""

# Control characters but tab and line feed, the marks that reorder text, and halves of surrogate pairs.
_HARMFUL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


class Mistake(click.ClickException):
    """Something that the user gave cannot be used."""

    exit_code = 2


def harmless(text: str) -> str:
    """Text that cannot move a terminal's cursor or reorder its lines. Line ends and tabs are kept."""
    return re.sub(_HARMFUL, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def _escape_logs() -> None:
    """A crashed tool's traceback often quotes what the model sent."""
    import logging

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return harmless(super().format(record))

    if logging.lastResort is not None:
        logging.lastResort.setFormatter(Formatter())


@contextmanager
def reporting_mistakes() -> Iterator[None]:
    _escape_logs()
    try:
        yield
    except (ToolDefinitionError, ImportError) as error:  # an ImportError names a missing extra
        raise Mistake(harmless(str(error))) from error
    except ToolrailError as error:
        raise click.ClickException(harmless(str(error))) from error
    except BrokenPipeError:  # not FAILED, since the call may well have run
        discard_stdout()  # or Python would complain as it flushes at exit
        raise click.exceptions.Exit(OUTPUT_CLOSED) from None
    except OSError as error:
        raise click.ClickException(harmless(str(error))) from error
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        raise click.exceptions.Exit(INTERRUPTED) from None
