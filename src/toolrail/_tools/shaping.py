"""Decides which parameters the model sees, and under which names."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.credentials import CREDENTIAL_NAMES, TRANSPORT_NAMES, is_listed, listed_name
from toolrail._schema.parameters import property_for
from toolrail._schema.properties import Property, object_schema
from toolrail._signature.interface import EMPTY, UNKNOWN, Interface, Kind, Param
from toolrail._signature.markers import marker_of
from toolrail._tools.binding import Binding
from toolrail._tools.options import WITHHOLDING
from toolrail._tools.tool_names import near_name_hint

if TYPE_CHECKING:
    from toolrail._arguments.parser import ArgumentParser


class Shape:
    """A callable's parameters with the tool's options applied."""

    def __init__(self, interface: Interface, options: Mapping[str, Any]) -> None:
        self._interface = interface
        self._parameters = {parameter.name: parameter for parameter in interface.parameters}
        self._is_open = options.get("open_kwargs", False)
        self._variadic = next((p.name for p in interface.parameters if p.kind is Kind.VAR_POSITIONAL), None)
        self._exposed: tuple[str, ...] = options.get("expose", ())
        self._field_defaults: dict[str, Callable[[], Any]] = {}
        self._hidden_paths: Callable[[dict[str, Any]], Iterable[tuple[str | int, ...]]] | None = None
        self.notes = list(interface.notes)

        self._withheld = self._check_names(options) if options else {}
        if self._variadic or interface.undeclared:
            self._check_supplied(options)
        self._shown = self._show(self._withheld, options.get("rename", {}))
        if self._exposed:
            self._check_exposed()
        self._extras = self._type_of_extras()
        new_names = {shown.parameter.name: name for name, shown in self._shown.items()}
        self.binding = self._make_binding(options, new_names)
        self._prerequisites = (
            self.binding.prerequisites(new_names, _supplied(options)) if self.binding.by_position else {}
        )
        self.defaults = {
            name: shown.default
            for name, shown in self._shown.items()
            if shown.default is not EMPTY and shown.default is not UNKNOWN
        }
        if interface.schema is None:
            self.schema = object_schema(self._shown, self._extras, self._exposed)
        else:
            from toolrail._schema.hidden_fields import HiddenFields
            from toolrail._schema.reshaping import reshape_schema

            hidden = HiddenFields(reshape_schema(interface.schema, new_names, self._is_open), self._exposed)
            self.schema = hidden.schema
            if hidden.names:
                self._hidden_paths = hidden.paths_in
                names = ", ".join(hidden.names)
                self.notes.append(
                    f"its schema leaves out credential and transport keys: {names} (see expose=)"
                )

    @property
    def unresolved(self) -> list[Param]:
        """The parameters whose annotation names something unknown."""
        return [shown.parameter for shown in self._shown.values() if not shown.is_resolved]

    def parser(self, tool_name: str) -> "ArgumentParser":
        from toolrail._arguments.parser import ArgumentParser
        from toolrail._arguments.validators import declared_validator, typed_validator

        if self._interface.schema is None:
            validator, enforced, traits = typed_validator(
                self._shown, self._extras, self.schema, self._exposed
            )
        else:
            target = self._interface.target
            validator, enforced, traits = declared_validator(self.schema, target, self._is_open)
        is_closed = self._interface.schema is None and not self._is_open
        reserved = frozenset(
            {*self._parameters, *self._withheld, *self._interface.bound} - self._shown.keys()
        )
        if self._prerequisites or self._is_open or self._hidden_paths or (reserved and not is_closed):
            from toolrail._arguments.name_rules import NameChecker

            allowed = {*self._shown, *self._exposed} if self._is_open else None
            validator = NameChecker(validator, reserved, self._prerequisites, allowed, self._hidden_paths)
        return ArgumentParser(tool_name, validator, enforced, traits, self.schema, *self.positions())

    def annotation_of(self, name: str) -> Any:
        shown = self._shown[name]
        is_written = shown.parameter.annotation is not EMPTY and not shown.parameter.is_variadic
        return shown.parameter.annotation if is_written else shown.annotation

    def positions(self) -> tuple[tuple[str, ...], str | None]:
        kinds = {name: shown.parameter.kind for name, shown in self._shown.items()}
        named = tuple(
            name
            for name, kind in kinds.items()
            if kind <= Kind.POSITIONAL_OR_KEYWORD or self._interface.schema is not None
        )
        return named, next((name for name, kind in kinds.items() if kind is Kind.VAR_POSITIONAL), None)

    def _check_names(self, options: Mapping[str, Any]) -> dict[str, str]:
        """The option that withholds each parameter from the model."""
        withheld: dict[str, str] = {}
        for option in (*WITHHOLDING, "rename"):
            for name in options.get(option, ()):
                if withheld.get(name, option) != option:
                    raise ToolDefinitionError(
                        f"{name!r} is in both {withheld[name]}= and {option}=. Keep one."
                    )
                self._check_name(option, name)
                if option in WITHHOLDING:
                    withheld[name] = option
        return withheld

    def _check_supplied(self, options: Mapping[str, Any]) -> None:
        from toolrail._schema.reshaping import declares_names_elsewhere

        for name, parameter in self._interface.undeclared.items():
            if parameter.marker and name not in _supplied(options):
                raise _not_supplied(parameter)
            if (
                parameter.default is EMPTY
                and name not in _supplied(options)
                and not declares_names_elsewhere(self._interface.schema or {})
            ):
                raise ToolDefinitionError(
                    f"the function requires {name!r}, which the schema does not declare. "
                    "Declare it, or supply it with fixed= or inject=."
                )
        if self._variadic and not isinstance(options.get("fixed", {}).get(self._variadic, ()), list | tuple):
            raise ToolDefinitionError(f"fixed= must give a list for *{self._variadic}.")

    def _check_name(self, option: str, name: str) -> None:
        if name in self._interface.bound:
            raise ToolDefinitionError(f"{option}= names {name!r}, which the partial already binds.")
        parameter = self._parameters.get(name)
        if parameter is None:
            self._check_undeclared(option, name)
        elif parameter.is_context:
            raise ToolDefinitionError(f"{option}= names {name!r}, but the ToolContext is given at call time.")
        elif option == "hide" and marker_of(parameter.default):
            raise _not_supplied(parameter)
        elif option == "hide" and not parameter.may_be_omitted:
            raise ToolDefinitionError(
                f"hide= needs a plain default, not Field(), and {name!r} has none. Use fixed= or inject=."
            )

    def _check_undeclared(self, option: str, name: str) -> None:
        """**kwargs takes any name, but a near miss is a typo that would leave the real parameter exposed."""
        exposed = [other.name for other in self._parameters.values() if not other.is_context]
        hint = near_name_hint(name, exposed)
        if option != "rename" and self._interface.accepts(name) and not hint:
            return
        known = hint or f" Its parameters are: {', '.join(exposed) or 'none'}."
        raise ToolDefinitionError(f"{option}= names {name!r}, which is not a parameter.{known}")

    def _show(self, withheld: Mapping[str, str], rename: Mapping[str, str]) -> dict[str, Property]:
        shown: dict[str, Property] = {}
        for parameter in self._parameters.values():
            if parameter.is_context or parameter.name in withheld:
                continue
            if parameter.name in ("self", "cls"):
                self._refuse_unbound_method(parameter)
            if parameter.marker:
                raise _not_supplied(parameter)
            if (visible := self._property(parameter, is_renamed=parameter.name in rename)) is None:
                continue
            name = rename.get(parameter.name) or visible.alias or parameter.name
            if name in shown or name in withheld or name in self._interface.bound:
                raise ToolDefinitionError(
                    f"two parameters would be called {name!r}. Change one with rename=."
                )
            shown[name] = visible
        return shown

    def _property(self, parameter: Param, is_renamed: bool) -> Property | None:
        """None for a parameter that is left out. Naming one in `rename=` exposes it, as `expose=` does."""
        name, notes_before = parameter.name, len(self.notes)
        shown = property_for(parameter, self._interface, self.notes, self._exposed)
        if shown is None or shown.default is EMPTY or is_renamed or name in self._exposed:
            return shown
        declared = self._interface.schema
        schema = shown.type_schema if declared is None else declared["properties"].get(name)
        if listed_name((name, shown.alias or name), schema, self._exposed):
            reason = "it has a credential or transport name"
        elif declared is None and (shown.alias or name)[0] == "_":  # in JSON, `_id` is an ordinary name
            reason = "it is private"
        else:
            return shown
        self.notes[notes_before:] = [f"{name!r} is left out: {reason} (see expose=)"]
        if shown.make_default:
            self._field_defaults[name] = shown.make_default
        return None

    def _check_exposed(self) -> None:
        for name in self._exposed:
            if not (is_listed(name) or self._interface.accepts(name)):
                hint = near_name_hint(name, [*self._parameters, *CREDENTIAL_NAMES, *TRANSPORT_NAMES])
                raise ToolDefinitionError(f"expose= names {name!r}, which is not a parameter.{hint}")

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
        if self._interface.schema is not None:
            return None
        if not self._is_open:
            if kwargs:
                self.notes.append(f"**{kwargs.name} takes no undeclared names (see open_kwargs=)")
            return None
        extras = property_for(kwargs, self._interface, self.notes, self._exposed) if kwargs else None
        if extras is None:
            raise ToolDefinitionError("open_kwargs=True needs a function whose **kwargs take JSON values.")
        return extras

    def _make_binding(self, options: Mapping[str, Any], new_names: Mapping[str, str]) -> Binding:
        last_kind = Kind.POSITIONAL_OR_KEYWORD if self._variadic else Kind.POSITIONAL_ONLY
        parameters = self._interface.parameters
        return Binding(
            llm_to_python={new: old for old, new in new_names.items() if new != old},
            fixed=options.get("fixed", {}),
            context_names=tuple([each.name for each in parameters if each.is_context]),
            by_position=tuple([each for each in parameters if each.kind <= last_kind]),
            variadic=self._variadic,
            field_defaults=self._field_defaults,
        )


def _not_supplied(parameter: Param) -> ToolDefinitionError:
    return ToolDefinitionError(
        f"parameter {parameter.name!r} is marked with {parameter.marker}, so the model must not set it. "
        f"Supply it with inject={{{parameter.name!r}: lambda ctx: ...}} or fixed=."
    )


def _supplied(options: Mapping[str, Any]) -> set[str]:
    return {*options.get("fixed", ()), *options.get("inject", ())}
