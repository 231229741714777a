"""Which tools a guard, a budget or a policy applies to."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from toolrail._data.errors import ToolDefinitionError
from toolrail._tools.spec import ToolSpec


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Each filter that is given must match. With none, every tool is selected."""

    names: str | Iterable[str] = ()
    kinds: str | Iterable[str] = ()
    tags: str | Iterable[str] = ()

    def __post_init__(self) -> None:
        for field in ("names", "kinds", "tags"):
            given = getattr(self, field)
            object.__setattr__(self, field, (given,) if isinstance(given, str) else tuple(sorted(given)))

    def selects(self, spec: ToolSpec) -> bool:
        return (
            (not self.names or spec.name in self.names)
            and (not self.kinds or spec.policy.kind in self.kinds)
            and (not self.tags or not spec.policy.tags.isdisjoint(self.tags))
        )

    def check_against(self, specs: Collection[ToolSpec]) -> None:
        """Refuse a filter that matches nothing, since a misspelt one would silently protect nothing."""
        known = {
            "names": {spec.name for spec in specs},
            "kinds": {spec.policy.kind for spec in specs},
            "tags": {tag for spec in specs for tag in spec.policy.tags},
        }
        label = type(self).__name__
        for field, values in known.items():
            if missing := sorted(set(getattr(self, field)) - values):
                raise ToolDefinitionError(
                    f"{label}({field}=...) lists {missing}, which no tool has. "
                    "Correct the spelling, or register the tools before making the executor."
                )
        if not any(map(self.selects, specs)):
            raise ToolDefinitionError(f"No tool matches all of a {label}'s filters at once: {self!r}.")
