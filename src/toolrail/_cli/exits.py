"""How a command ends: its exit codes, and one line in place of a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import click

from toolrail import ToolDefinitionError, ToolrailError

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


class Mistake(click.ClickException):
    """Something that the user gave cannot be used."""

    exit_code = 2


def harmless(text: str) -> str:
    """Prose with its invisible and control characters spelled out. Line ends and tabs are kept."""
    return re.sub(_NOT_PLAIN, _spell_out, text.replace("\r\n", "\n"))


def _spell_out(run: re.Match[str]) -> str:
    from toolrail.extend import escaped, is_visible

    def spelled(found: re.Match[str]) -> str:
        return found[0] if is_visible(found[1]) or found[0] in _SPACES else escaped(found[0])

    return run[0] if is_visible(run[0]) else re.sub(f"(.)(?:{_JOINER})?", spelled, run[0])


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
        from toolrail.extend import discard_stdout

        discard_stdout()  # or Python would complain as it flushes at exit
        raise click.exceptions.Exit(OUTPUT_CLOSED) from None
    except OSError as error:
        raise click.ClickException(harmless(str(error))) from error
    except KeyboardInterrupt:
        click.echo("\nInterrupted.", err=True)
        raise click.exceptions.Exit(INTERRUPTED) from None
