"""What a program may use."""

from dataclasses import dataclass

from toolrail._data.errors import ToolDefinitionError

MAX_CODE_CHARS = 200_000
MAX_BRACES = 5_000
"""The host parses each program too, and Python takes quadratic time over the fields of an f-string."""
MOST_SECONDS = 86_400
LEAST_MEMORY = 1 << 20


@dataclass(frozen=True, slots=True, kw_only=True)
class SandboxLimits:
    """The limits of one program. They span its pauses, and none can be turned off."""

    timeout: float = 60
    """Wall-clock seconds, tools and sleeps included. Waiting for an approval does not count."""
    compute: float = 10
    """Seconds of running the program's own code."""
    memory: int = 128 << 20
    """Bytes."""
    output: int = 100_000
    """How many printed characters are kept."""
    calls: int = 1000
    """How many tool calls it may make."""

    def __post_init__(self) -> None:
        for name in ("timeout", "compute"):
            value = getattr(self, name)
            if type(value) not in (int, float) or not 0 < value <= MOST_SECONDS:
                raise ToolDefinitionError(
                    f"SandboxLimits({name}={value!r}): give seconds above 0, up to {MOST_SECONDS:,}."
                )
        for name, least in ("memory", LEAST_MEMORY), ("output", 0), ("calls", 0):
            value = getattr(self, name)
            if type(value) is not int or not least <= value < 1 << 60:
                raise ToolDefinitionError(
                    f"SandboxLimits({name}={value!r}): give a whole number of at least {least:,}."
                )


_DEFAULTS = SandboxLimits()


def limits_or_defaults(limits: object) -> SandboxLimits:
    if limits is None:
        return _DEFAULTS
    if not isinstance(limits, SandboxLimits):
        raise ToolDefinitionError(f"limits= takes a SandboxLimits, not a {type(limits).__name__}.")
    return limits
