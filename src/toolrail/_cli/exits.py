"""Exit codes, and one-line error messages in place of tracebacks."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import click

from toolrail import ToolDefinitionError, ToolrailError, extend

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

_NOT_PLAIN = r"[^\t\n -~]+"
# Emoji and several scripts need one joiner or variation selector after a character.
_JOINER = "\ufe0f\u200d|[\u200c\u200d\ufe0f]"
_SPACES = "\xa0\u2009\u202f\u3000"


class InputError(click.ClickException):
    """The command line, its input or its TARGET is wrong."""

    exit_code = 2


def escape_controls(text: str) -> str:
    """Spell out invisible and control characters, for a terminal. Line ends and tabs are kept."""
    return re.sub(_NOT_PLAIN, _spell_out, text.replace("\r\n", "\n"))


def _spell_out(run: re.Match[str]) -> str:
    def spelled(found: re.Match[str]) -> str:
        return found[0] if extend.is_visible(found[1]) or found[0] in _SPACES else extend.escaped(found[0])

    return run[0] if extend.is_visible(run[0]) else re.sub(f"(.)(?:{_JOINER})?", spelled, run[0])


def _escape_logs() -> None:
    """Escape log output too, since a crashed tool's traceback often quotes what the model sent."""
    import logging

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return escape_controls(super().format(record))

    if logging.lastResort is not None:
        logging.lastResort.setFormatter(Formatter())


@contextmanager
def reporting_errors() -> Iterator[None]:
    _escape_logs()
    try:
        yield
    except (ToolDefinitionError, ImportError) as error:  # an ImportError names a missing extra
        raise InputError(escape_controls(str(error))) from error
    except ToolrailError as error:
        from toolrail.stores import StoreNotFound

        kind = InputError if isinstance(error, StoreNotFound) else click.ClickException
        raise kind(escape_controls(str(error))) from error
    except BrokenPipeError:  # not FAILED, since the call may have run
        extend.discard_stdout()  # or Python would complain as it flushes at exit
        raise click.exceptions.Exit(OUTPUT_CLOSED) from None
    except OSError as error:
        raise click.ClickException(escape_controls(str(error))) from error
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        raise click.exceptions.Exit(INTERRUPTED) from None
