"""Declares tools to a provider within its limits, and maps calls back to the tools' own schemas."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from toolrail._data.calls import ToolCall
from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.json_tree import copy_json
from toolrail._tools.spec import ToolSpec
from toolrail.providers._base import Declaration, Provider
from toolrail.providers._rules import NotStrict
from toolrail.providers._schemas.fitting import Fitted, fit_schema
from toolrail.providers._schemas.nulls import PlaceholderNulls
from toolrail.providers._wire import close_arguments, open_arguments, without

_MAX_ALIAS = 56
_TOO_MANY = "one request may have only {} {} parameters in strict tools"


@dataclass(frozen=True, slots=True)
class ToolFit:
    """How well one tool fits a provider."""

    name: str
    strict: bool
    reason: str | None
    """Why the tool is not strict."""
    moved: tuple[str, ...]
    """The constraints that appear only in descriptions, as "path: keyword"."""
    aliases: dict[str, str]
    """The parameters that are shown under another name."""


class ToolForm:
    """One tool as one provider sees it. It depends on nothing else, so any process can map a call back."""

    def __init__(self, spec: ToolSpec, provider: Provider) -> None:
        if provider.tool_names and not re.fullmatch(provider.tool_names, spec.name):
            raise ToolDefinitionError(
                f"Tool {spec.name!r}: {provider.name} needs a name like {provider.tool_names}. Pass name=."
            )
        self.spec = spec
        self.revision = spec.revision
        self._provider = provider
        self._fields = dict(provider.tool_fields.get(spec.name, {}))
        self._declarations: dict[bool, Declaration] = {}

    def wants_strict(self, list_is_strict: bool) -> bool:
        """The tool's own entry in `tool_fields` overrides the mode of the list."""
        return bool(self._fields.get("strict", list_is_strict))

    @cached_property
    def loose(self) -> Fitted:
        return fit_schema(self.spec.json_schema(), self._provider.rules)

    @cached_property
    def strict(self) -> Fitted | str:
        """The schema for strict mode, or the reason why there is none."""
        if self._provider.strict_rules is None:
            return f"{self._provider.name} has no strict mode"
        # A function cannot tell an omitted argument from its default. A model's constructor can, and so
        # can the server or handler behind a declared schema.
        interface = self.spec.interface
        is_function = interface.schema is None and not isinstance(interface.target, type)
        try:
            return fit_schema(self.spec.json_schema(), self._provider.strict_rules, is_function)
        except NotStrict as reason:
            return str(reason)

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The name that is shown for each parameter whose own name the provider refuses."""
        pattern = self._provider.parameter_names
        return _aliases(self.loose.schema["properties"], pattern) if pattern else {}

    def declaration(self, strict: bool) -> Declaration:
        if strict in self._declarations:
            return self._declarations[strict]
        fitted = self.strict if strict and not isinstance(self.strict, str) else self.loose
        schema = fitted.schema
        if aliases := self.aliases:
            schema = {**schema, "properties": {aliases.get(k, k): v for k, v in schema["properties"].items()}}
            if "required" in schema:
                schema["required"] = [aliases.get(name, name) for name in schema["required"]]
        description = self.spec.description
        if fitted.remark and fitted.remark != description:
            description = f"{description}\n\n{fitted.remark}".lstrip()
        declared = Declaration(
            self.spec.name, description, schema, strict, without(self._fields, ("strict",))
        )
        return self._declarations.setdefault(strict, declared)

    @cached_property
    def _nulls(self) -> PlaceholderNulls | None:
        rules = self._provider.strict_rules
        if rules is None or not rules.all_required or isinstance(self.strict, str):
            return None
        return PlaceholderNulls(self.spec.json_schema()) if self.strict.size.optional else None

    def restore(self, call: ToolCall, list_is_strict: bool) -> ToolCall:
        """Returns the call with its parameters' own names, and without strict mode's placeholder nulls."""
        sent = call.arguments
        is_text = isinstance(sent, str)
        nulls = self._nulls
        if nulls is not None and (not self.wants_strict(list_is_strict) or (is_text and "null" not in sent)):
            nulls = None
        if nulls is None and not self.aliases:
            return call
        try:
            arguments = open_arguments(sent) if isinstance(sent, str) else copy_json(dict(sent))
            if arguments is None:
                return call  # the argument parser reports the error
            for name, alias in self.aliases.items():
                if alias in arguments and name not in arguments:
                    arguments[name] = arguments.pop(alias)
            if nulls is not None:
                nulls.remove(arguments)
        except RecursionError:
            return call  # the argument parser refuses this depth too
        return ToolCall(call.name, close_arguments(arguments) if is_text else arguments, call.id)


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


def declare_tools(forms: Sequence[ToolForm], provider: Provider, strict: bool) -> list[Declaration]:
    return [form.declaration(reason is None) for form, _, reason in _choose_modes(forms, provider, strict)]


def report_fits(forms: Sequence[ToolForm], provider: Provider) -> list[ToolFit]:
    return [
        ToolFit(form.spec.name, reason is None, reason, fitted.moved, form.aliases)
        for form, fitted, reason in _choose_modes(forms, provider, strict=True)
    ]


def check_count(count: int, provider: Provider) -> None:
    if count > provider.limits.tools:
        raise ToolDefinitionError(
            f"{provider.name} takes at most {provider.limits.tools:,} tools, and this list has {count:,}. "
            "Pass search=True to the Executor so that the model finds tools as it needs them, "
            "or use registry.subset()."
        )


def _choose_modes(
    forms: Iterable[ToolForm], provider: Provider, strict: bool
) -> Iterator[tuple[ToolForm, Fitted, str | None]]:
    """Yields each tool, its schema, and why it is not strict.

    Earlier tools get strict mode first, so adding a tool never changes how the others are declared.
    """
    limits = provider.limits
    tools = optional = unions = 0
    for form in forms:
        fitted = form.strict if form.wants_strict(strict) else "strict mode is off for it"
        if isinstance(fitted, str):
            yield form, form.loose, fitted
        elif tools >= limits.strict_tools:
            yield form, form.loose, f"one request may have only {limits.strict_tools} strict tools"
        elif optional + fitted.size.optional > limits.strict_optional_parameters:
            yield form, form.loose, _TOO_MANY.format(limits.strict_optional_parameters, "optional")
        elif unions + fitted.size.unions > limits.strict_union_parameters:
            yield form, form.loose, _TOO_MANY.format(limits.strict_union_parameters, "union")
        else:
            tools, optional, unions = (
                tools + 1,
                optional + fitted.size.optional,
                unions + fitted.size.unions,
            )
            yield form, fitted, None
