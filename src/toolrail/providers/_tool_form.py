"""One tool as a provider shows it, and the mapping of a call back to the tool's own schema."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from toolrail._data.calls import ToolCall
from toolrail._data.errors import ToolDefinitionError
from toolrail._tools.spec import ToolSpec
from toolrail.providers._base import Declaration, Provider
from toolrail.providers._rules import NotStrict, SchemaRules
from toolrail.providers._wire import close_arguments, open_arguments

if TYPE_CHECKING:  # a program that only calls tools never loads these
    from toolrail.providers._schemas.fitting import Fitted
    from toolrail.providers._schemas.nulls import ForcedNulls

_MAX_ALIAS = 56


class ToolForm:
    """Depends only on the tool and the provider, so any process can map a call back."""

    def __init__(self, spec: ToolSpec, provider: Provider) -> None:
        if provider.tool_names and not re.fullmatch(provider.tool_names, spec.name):
            raise ToolDefinitionError(
                f"Tool {spec.name!r}: {provider.name} needs a name like {provider.tool_names}. Pass name=."
            )
        self.spec = spec
        self.revision = spec.revision
        self._provider = provider

    def _fit(self, rules: SchemaRules) -> "Fitted":
        from toolrail.providers._schemas.fitting import fit_schema

        return fit_schema(self.spec.json_schema(), rules)

    @cached_property
    def loose(self) -> "Fitted":
        return self._fit(self._provider.rules)

    @cached_property
    def strict(self) -> "Fitted | str":
        """The strict form, or why there is none."""
        if self._provider.strict_rules is None:
            return f"{self._provider.name} has no strict mode"
        try:
            return self._fit(self._provider.strict_rules)
        except NotStrict as reason:
            return str(reason)

    @cached_property
    def aliases(self) -> dict[str, str]:
        """By parameter name, what is shown in place of a name that the provider refuses."""
        pattern = self._provider.parameter_names
        fitted = self.loose if isinstance(self.strict, str) else self.strict
        return _aliases(fitted.schema["properties"], pattern) if pattern else {}

    def declare(self, fitted: "Fitted") -> Declaration:
        schema = fitted.schema
        if aliases := self.aliases:
            schema = {**schema, "properties": {aliases.get(k, k): v for k, v in schema["properties"].items()}}
            if "required" in schema:
                schema["required"] = [aliases.get(name, name) for name in schema["required"]]
        description = self.spec.description
        if fitted.remark and fitted.remark != description:
            description = f"{description}\n\n{fitted.remark}".lstrip()
        return Declaration(self.spec.name, description, schema, fitted is self.strict)

    @cached_property
    def _nulls(self) -> "ForcedNulls | None":
        from toolrail.providers._schemas.nulls import ForcedNulls

        rules = self._provider.strict_rules
        if rules is None or not rules.all_required or isinstance(self.strict, str):
            return None
        return ForcedNulls(self.spec.json_schema()) or None

    def restore(self, call: ToolCall, strict: bool | None) -> ToolCall:
        """The call with its parameters' own names, and without the nulls that strict mode forced.

        `strict` says how the tool list was rendered. With None, the call itself has to show it.
        """
        nulls = None if strict is False else self._nulls
        sent = call.arguments
        if not self.aliases and (nulls is None or (isinstance(sent, str) and "null" not in sent)):
            return call
        arguments = open_arguments(sent) if isinstance(sent, str) else dict(sent)
        if arguments is None:
            return call  # the parser says what is wrong with it
        for name, alias in self.aliases.items():
            if alias in arguments and name not in arguments:
                arguments[name] = arguments.pop(alias)
        try:
            if nulls is not None and (strict or nulls.may_be_forced(arguments)):
                arguments = nulls.remove(arguments)
        except RecursionError:
            return call  # nested deeper than the parser accepts
        return ToolCall(
            call.name, close_arguments(arguments) if isinstance(sent, str) else arguments, call.id
        )


def _aliases(names: Iterable[str], pattern: str) -> dict[str, str]:
    taken = set(names)
    aliases = {}
    for name in names:
        if re.fullmatch(pattern, name):
            continue
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")[:_MAX_ALIAS]
        alias = stem = stem if stem[:1].isalpha() else f"arg{stem}"
        count = 1
        while alias in taken:
            count += 1
            alias = f"{stem}_{count}"
        taken.add(alias)
        aliases[name] = alias
    return aliases
