"""The resources that a program may use."""

from dataclasses import dataclass

from toolrail._data.checks import SECONDS, Check

MAX_SECONDS = 86_400
MIN_MEMORY = 1 << 20

_DURATION = Check(lambda n: SECONDS.passes(n) and n <= MAX_SECONDS, f"seconds above 0, up to {MAX_SECONDS:,}")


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
        checks = {"timeout": _DURATION, "compute": _DURATION, "memory": _at_least(MIN_MEMORY)}
        for name in ("timeout", "compute", "memory", "output", "calls"):
            checks.get(name, _at_least(0)).require(f"SandboxLimits({name}=)", getattr(self, name))


def _at_least(least: int) -> Check:
    return Check(lambda n: type(n) is int and least <= n < 1 << 60, f"a whole number of at least {least:,}")
