"""Options for tools that are added together: an object's methods, an API's operations, a server's tools."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from toolrail._data.credentials import is_listed
from toolrail._data.errors import ToolDefinitionError
from toolrail._signature.interface import Interface
from toolrail._tools.option_checks import check_options, overlay
from toolrail._tools.options import WITHHOLDING
from toolrail._tools.spec import ToolSpec
from toolrail._tools.tool_names import near_name_hint

BY_PARAMETER = (*WITHHOLDING, "rename", "expose", "destinations")

Overrides = Mapping[str, Mapping[str, Any]] | Callable[[str], Mapping[str, Any]]
"""Options by member, or a function from a tool's name to its options."""


class ImportedTools(list[ToolSpec]):
    """The tools that were imported from an OpenAPI document or an MCP server."""

    def __init__(self, skipped: Mapping[str, str]) -> None:
        self.skipped = dict(skipped)
        """The reason why each skipped entry could not become a tool, by its name."""


class GroupOptions:
    """Shared options, and overrides by member. `noun` is what messages call a member, such as "method"."""

    def __init__(self, noun: str, prefix: str, overrides: Overrides, options: Mapping[str, Any]) -> None:
        self._options_of = overrides if callable(overrides) else None
        overrides = {} if callable(overrides) else overrides
        if not isinstance(prefix, str):
            raise ToolDefinitionError(f"prefix= must be a string, not {prefix!r}.")
        if not isinstance(overrides, Mapping) or not all(
            isinstance(own, Mapping) for own in overrides.values()
        ):
            raise ToolDefinitionError(f"overrides= must map each {noun}'s name to a dict of options.")
        for option in options.keys() & {"name", "description"}:
            raise ToolDefinitionError(f"{option}= cannot be shared. Give it for one {noun} in overrides=.")
        self._noun = noun
        self.overridden = overrides
        self.shared = check_options(options)

    def check_members(self, members: Collection[str]) -> None:
        """Refuse an override for a member that is not being added."""
        for member in self.overridden:
            if member not in members:
                hint = near_name_hint(str(member), members)
                raise ToolDefinitionError(f"overrides= names {member!r}, which include= does not list.{hint}")

    def check_parameters(self, interfaces: Collection[Interface]) -> None:
        """Refuse a shared option that names a parameter which no member has."""
        known = {parameter.name for each in interfaces for parameter in each.parameters}
        known.update(self.shared.get("rename", {}).values())
        for option in BY_PARAMETER:
            for name in set(self.shared.get(option, ())) - known:
                # One member's **kwargs would take a typo, and leave the real parameter of another exposed.
                hint = near_name_hint(name, known)
                if hint or not any(_applies(option, name, interface) for interface in interfaces):
                    raise ToolDefinitionError(
                        f"{option}= names {name!r}, which no listed {self._noun} has.{hint}"
                    )

    def options_for(
        self, keys: Iterable[str], interface: Interface, defaults: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return one member's options: `defaults`, then the shared ones, then its overrides under `keys`.

        A shared option leaves out the parameters that the member lacks, or that its overrides withhold.
        """
        own = check_options(self._options_of(defaults["name"])) if self._options_of else {}
        for key in keys:
            if key in self.overridden:
                own = overlay(own, check_options(self.overridden[key]))
        settled = {name for option in WITHHOLDING for name in own.get(option, ())}
        old_names = {new: old for old, new in self.shared.get("rename", {}).items()}
        options = check_options(defaults) | self.shared
        for option in self.shared.keys() & BY_PARAMETER:
            given = self.shared[option]
            read_as = old_names if option == "destinations" else {}
            names = [
                name
                for name in given
                if (declared := read_as.get(name, name)) not in settled
                and _applies(option, declared, interface)
            ]
            options[option] = {name: given[name] for name in names} if type(given) is dict else tuple(names)
            if given and not names:
                del options[option]
        return overlay(options, own)


def _applies(option: str, name: str, interface: Interface) -> bool:
    """Whether a shared option applies. A supplied value, such as a tenant, is passed to **kwargs too."""
    if option == "expose" and is_listed(name):  # it may be a field, at any depth
        return True
    return interface.accepts(name) if option in WITHHOLDING else interface.declares(name)
