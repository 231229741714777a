"""Chooses each tool's form within the limits of one request."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from toolrail._data.errors import ToolDefinitionError
from toolrail.providers._base import Declaration, Provider
from toolrail.providers._tool_form import ToolForm

if TYPE_CHECKING:
    from toolrail.providers._schemas.fitting import Fitted
from toolrail.providers._wire import without


@dataclass(frozen=True, slots=True)
class ToolFit:
    """How well one tool fits a provider."""

    name: str
    strict: bool
    reason: str | None
    """Why the tool is not strict."""
    moved: tuple[str, ...]
    """The constraints that the model reads only in descriptions, as "path: keyword"."""
    aliases: dict[str, str]
    """The parameters that are shown under another name."""


def declare_tools(forms: Sequence[ToolForm], provider: Provider, strict: bool) -> list[Declaration]:
    declarations = []
    for form, fitted, _ in _choose(forms, provider, strict):
        declaration = form.declare(fitted)
        if fields := provider.tool_fields.get(declaration.name):
            declaration = replace(declaration, fields=without(dict(fields), ("strict",)))
        declarations.append(declaration)
    return declarations


def report_fits(forms: Sequence[ToolForm], provider: Provider) -> list[ToolFit]:
    return [
        ToolFit(form.spec.name, reason is None, reason, fitted.moved, form.aliases)
        for form, fitted, reason in _choose(forms, provider, strict=True)
    ]


def check_count(count: int, provider: Provider) -> None:
    if count > provider.limits.tools:
        raise ToolDefinitionError(
            f"{provider.name} takes at most {provider.limits.tools:,} tools, and this list has {count:,}. "
            "Pass search=True to the Executor so that the model finds tools as it needs them, "
            "or use registry.subset()."
        )


def _choose(
    forms: Iterable[ToolForm], provider: Provider, strict: bool
) -> Iterator[tuple[ToolForm, "Fitted", str | None]]:
    """Earlier tools get strict mode first, so a new tool never changes how the others are shown."""
    limits = provider.limits
    left = {
        "strict tools": limits.strict_tools,
        "optional parameters in strict tools": limits.strict_optional_parameters,
        "union parameters in strict tools": limits.strict_union_parameters,
    }
    allowed = dict(left)
    for form in forms:
        fitted = form.strict if provider.is_strict(form.spec.name, strict) else "strict mode is off for it"
        if isinstance(fitted, str):
            yield form, form.loose, fitted
            continue
        needs = dict(zip(left, (1, fitted.tally.optional, fitted.tally.unions), strict=True))
        if short := next((what for what in left if needs[what] > left[what]), None):
            yield form, form.loose, f"one request may have only {allowed[short]} {short}"
        else:
            left = {what: left[what] - needs[what] for what in left}
            yield form, fitted, None
