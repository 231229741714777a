"""Decides which parameters the model sees, and under which names."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from toolrail._data.credentials import is_listed
from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.json_tree import Schema
from toolrail._schema.parameters import property_for
from toolrail._schema.properties import Property, object_schema, spellings_of
from toolrail._signature.interface import EMPTY, UNKNOWN, Interface, Kind, Param
from toolrail._tools.binding import Binding
from toolrail._tools.options import WITHHOLDING

if TYPE_CHECKING:
    from toolrail._arguments.parser import ArgumentParser
    from toolrail._schema.hidden_fields import HiddenFields


class Shape:
    """A callable's parameters with the tool's checked options applied."""

    def __init__(self, interface: Interface, options: Mapping[str, Any]) -> None:
        self._interface = interface
        self._is_open = options.get("open_kwargs", False)
        self._exposed: tuple[str, ...] = options.get("expose", ())
        self._withheld = (
            {name for option in WITHHOLDING for name in options.get(option, ())} if options else ()
        )
        self._field_defaults: dict[str, Callable[[], Any]] = {}
        self._hidden_fields: HiddenFields | None = None
        self._listed: set[str] = set()
        """The names and aliases of the parameters that the credential list hides."""
        self.notes = list(interface.notes)
        self.shown = self._show(options.get("rename", {}))
        """The parameters that the model sees, by the names that it uses."""
        new_names = {shown.parameter.name: name for name, shown in self.shown.items()}
        self.binding = Binding(interface.parameters, new_names, options, self._field_defaults)
        if interface.schema is None:
            self._extras = self._type_of_extras()
            self.schema = object_schema(self.shown, self._extras)
        else:
            self.schema = self._reshape(interface.schema, new_names)

    @cached_property
    def hidden_by_class(self) -> dict[Any, list[str]]:
        return {cls: names for each in self.shown.values() for cls, names in each.hidden_by_class}

    def defaults(self) -> dict[str, Any]:
        return {
            name: shown.default
            for name, shown in self.shown.items()
            if shown.default is not EMPTY and shown.default is not UNKNOWN
        }

    def positions(self) -> tuple[tuple[str, ...], str | None]:
        kinds = {name: shown.parameter.kind for name, shown in self.shown.items()}
        named = tuple(
            name
            for name, kind in kinds.items()
            if kind <= Kind.POSITIONAL_OR_KEYWORD or self._interface.schema is not None
        )
        return named, next((name for name, kind in kinds.items() if kind is Kind.VAR_POSITIONAL), None)

    def parser(self, tool_name: str) -> "ArgumentParser":
        from toolrail._arguments.parser import ArgumentParser
        from toolrail._arguments.validators import declared_validator, typed_validator

        interface, prerequisites = self._interface, self.binding.prerequisites
        if interface.schema is None:
            validator, enforced, traits = typed_validator(
                self.shown, self._extras, self.schema, self._exposed
            )
        else:
            validator, enforced, traits = declared_validator(
                self.schema, interface.target, self._is_open, self.binding.llm_to_python
            )
        names = {*(each.name for each in interface.parameters), *self._withheld, *interface.bound}
        reserved = frozenset((names | self._listed) - self.shown.keys())
        hidden_paths = self._hidden_fields.paths_in if self._hidden_fields else None
        if prerequisites or self._is_open or hidden_paths or (reserved and interface.schema is not None):
            from toolrail._arguments.name_rules import NameChecker

            allowed = {*self.shown, *self._exposed} if self._is_open else None
            validator = NameChecker(validator, reserved, prerequisites, allowed, hidden_paths)
        return ArgumentParser(tool_name, validator, enforced, traits, self.schema, *self.positions())

    def _show(self, rename: Mapping[str, str]) -> dict[str, Property]:
        shown: dict[str, Property] = {}
        for parameter in self._interface.parameters:
            if parameter.is_context or parameter.name in self._withheld:
                continue
            if parameter.name in ("self", "cls"):
                self._refuse_unbound_method(parameter)
            if parameter.marker:
                raise not_supplied(parameter)
            if (visible := self._property(parameter, parameter.name in rename)) is None:
                continue
            name = rename.get(parameter.name) or visible.alias or parameter.name
            if name in shown or name in self._withheld or name in self._interface.bound:
                raise ToolDefinitionError(
                    f"two parameters would be called {name!r}. Change one with rename=."
                )
            shown[name] = visible
        return shown

    def _property(self, parameter: Param, is_renamed: bool) -> Property | None:
        """Returns None for a parameter that is left out. `rename=` exposes a parameter, as `expose=` does."""
        name, notes_before = parameter.name, len(self.notes)
        shown = property_for(parameter, self._interface, self.notes, self._exposed)
        if shown is None or shown.default is EMPTY or is_renamed or name in self._exposed:
            return shown
        if spellings := self._listed_spellings(shown):
            self._listed.update(spellings)
            reason = "it has a credential or transport name"
        elif (shown.alias or name).startswith("_") and self._interface.schema is None:  # `_id` is common JSON
            reason = "it is private"
        else:
            return shown
        self.notes[notes_before:] = [f"{name!r} is left out: {reason} (see expose=)"]
        if shown.make_default:
            self._field_defaults[name] = shown.make_default
        return None

    def _listed_spellings(self, shown: Property) -> list[str]:
        """Returns all the names of an optional parameter if the credential list hides it, and else none."""
        name, target, declared = shown.parameter.name, self._interface.target, self._interface.schema
        spellings = [*spellings_of(name, shown.type_schema), shown.alias or name]
        if isinstance(target, type):
            from toolrail._signature.fields import attribute_name

            spellings.append(attribute_name(target, name))
        if not any(map(is_listed, spellings)):
            return []
        from toolrail._schema.hidden_fields import listed_name, may_require

        root = declared or shown.type_schema
        is_hidden = listed_name(spellings, self._exposed, shown.type_schema, root, not shown.is_guessed)
        return spellings if is_hidden and not (declared and may_require(declared, name)) else []

    def _refuse_unbound_method(self, parameter: Param) -> None:
        if parameter is not self._interface.parameters[0]:
            return
        holder = getattr(self._interface.target, "__qualname__", "").rpartition(".")[0]
        if holder and not holder.endswith("<locals>") and not inspect.ismethod(self._interface.fn):
            raise ToolDefinitionError(
                f"this method is not bound to an object, so nothing supplies {parameter.name!r}. Register "
                "obj.method with wrap() or wrap_object(), and not the function in the class body."
            )

    def _type_of_extras(self) -> Property | None:
        kwargs = self._interface.kwargs
        if not self._is_open:
            if kwargs:
                self.notes.append(f"**{kwargs.name} takes no undeclared names (see open_kwargs=)")
            return None
        extras = property_for(kwargs, self._interface, self.notes, self._exposed) if kwargs else None
        if extras is None:
            raise ToolDefinitionError("open_kwargs=True needs a function whose **kwargs take JSON values.")
        return extras

    def _reshape(self, declared: Schema, new_names: Mapping[str, str]) -> Schema:
        from toolrail._schema.hidden_fields import HiddenFields
        from toolrail._schema.reshaping import reshape_schema

        reshaped = reshape_schema(declared, new_names, self._is_open, self._listed)
        hidden = HiddenFields(reshaped, self._exposed)
        if names := ", ".join(sorted(hidden.names)):
            self._hidden_fields = hidden
            self.notes.append(f"its schema leaves out credential and transport keys: {names} (see expose=)")
        return hidden.schema


def not_supplied(parameter: Param) -> ToolDefinitionError:
    return ToolDefinitionError(
        f"parameter {parameter.name!r} is marked with {parameter.marker}, so the model must not set it. "
        f"Supply it with inject={{{parameter.name!r}: lambda ctx: ...}} or fixed=."
    )
