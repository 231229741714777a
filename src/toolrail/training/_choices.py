"""Scores a model's choice of calls, without running them, and improves a registry's descriptions by it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple, Unpack

from toolrail import CallError, Registry, ToolCall, ToolDefinitionError
from toolrail._tools.tool_names import repair_name
from toolrail.extend import BLOCKING, run_blocking, to_plain
from toolrail.providers import Provider
from toolrail.training._descriptions import descriptions_of
from toolrail.training._evidence import MAX_REQUEST_CHARS, Evidence, Trial
from toolrail.training._model_call import ModelCall
from toolrail.training._optimize import Options, Report, optimize_with, pairs_in
from toolrail.training._parameter import Parameter, quote

Expected = ToolCall | str | Sequence[ToolCall | str] | None
"""The calls that a request should produce. A bare name takes any valid arguments, and None means no call."""

SCORE_OF_THE_RIGHT_TOOL = 0.5

_RIGHT_FOR = "It is the right tool for requests like these:"
_WRONG_FOR = "It is the wrong tool for requests like these:"
_VALUES = "These are some requests, and the value that it must have for each:"


class Choice(NamedTuple):
    """A call that a model made, or that an example expects."""

    tool: str
    arguments: Mapping[str, Any] | None = None
    """Validated, with defaults."""
    fault: str = ""
    """Why the executor would refuse the call."""


def optimize_descriptions(
    registry: Registry,
    model: Callable[..., Any],
    examples: Iterable[tuple[Any, Expected]],
    *,
    prompt: str = "",
    provider: str | Provider = "openai-chat",
    **options: Unpack[Options],
) -> Report:
    """Rewrite tool and parameter descriptions so that `model(prompt, request, tools)` chooses better."""
    chooser = _chooser(registry, model, prompt, provider)
    if (validation := options.get("validation")) is not None:
        options["validation"] = _prepared(registry, validation)
    pairs = _prepared(registry, examples)
    explain, loss = partial(_explain, registry, chooser), partial(_loss, registry, chooser)
    return optimize_with(explain, chooser, pairs, loss, options)


def score_choices(
    registry: Registry,
    model: Callable[..., Any],
    examples: Iterable[tuple[Any, Expected]],
    *,
    prompt: str = "",
    provider: str | Provider = "openai-chat",
) -> float:
    """The mean score of the model's choices with the present descriptions: one model call an example."""
    chooser, pairs = _chooser(registry, model, prompt, provider), _prepared(registry, examples)
    if not pairs:
        raise ToolDefinitionError("There are no examples to score.")
    replies = ((run_blocking(BLOCKING.call(chooser, request)), wanted) for request, wanted in pairs)
    return fmean(_loss(registry, chooser, reply, wanted)[0] for reply, wanted in replies)


def _chooser(
    registry: Registry, model: Callable[..., Any], prompt: str, provider: str | Provider
) -> ModelCall:
    if not isinstance(registry, Registry):
        raise ToolDefinitionError(f"The tools must be in a Registry, not in a {type(registry).__name__}.")
    return ModelCall(model, Parameter(prompt, trainable=False), registry, provider)


def _prepared(registry: Registry, examples: Iterable[tuple[Any, Expected]]) -> list[tuple[Any, list[Choice]]]:
    """Check every example before any model call is paid for."""
    prepared = []
    for number, (request, expected) in enumerate(pairs_in(examples), 1):
        calls = expected if isinstance(expected, list | tuple) else [] if expected is None else [expected]
        wanted = [_choice(registry, call) for call in calls]
        if fault := next((choice.fault for choice in wanted if choice.fault), None):
            raise ToolDefinitionError(f"Example {number} ({quote(request, 60)}) cannot be met. {fault}")
        prepared.append((request, wanted))
    return prepared


def _choice(registry: Registry, call: ToolCall | str) -> Choice:
    if not isinstance(call, ToolCall | str):
        return Choice("", fault=f"A call is a ToolCall or a tool's name, not a {type(call).__name__}.")
    name = call if isinstance(call, str) else call.name
    try:
        spec = registry.get(name if name in registry else repair_name(name, registry.specs) or name)
        name = spec.name
        if isinstance(call, str):
            return Choice(name)
        if call.refusal is not None:
            raise call.refusal
        return Choice(name, {**spec.defaults, **spec.parser.parse(call.arguments, call.positional)[0]})
    except CallError as error:
        return Choice(name, fault=str(error))


def _pair_up(
    registry: Registry, chooser: ModelCall, reply: Any, wanted: list[Choice]
) -> tuple[list[tuple[Choice, Choice | None]], list[Choice]]:
    """Each expected call with the model's call of that tool, if any; and the calls left over."""
    made = [_choice(registry, call) for call in chooser.calls_in(reply)]
    # Exact matches pair off first, so that the order of parallel calls does not matter.
    wanted = sorted(wanted, key=lambda choice: choice.arguments is None)
    exact = [_take(made, choice, _meets) for choice in wanted]
    pairs = [
        (choice, match or _take(made, choice, lambda one, other: one.tool == other.tool))
        for choice, match in zip(wanted, exact, strict=True)
    ]
    return pairs, made


def _loss(registry: Registry, chooser: ModelCall, reply: Any, wanted: list[Choice]) -> tuple[float, str]:
    pairs, extra = _pair_up(registry, chooser, reply, wanted)
    points = [1 if _meets(made, choice) else SCORE_OF_THE_RIGHT_TOOL for choice, made in pairs if made]
    most = max(len(wanted), len(points) + len(extra))
    return sum(points) / most if most else 1.0, ""


def _explain(registry: Registry, chooser: ModelCall, trial: Trial) -> dict[Parameter, Evidence]:
    """A tool's description is shown the requests that it is for, and a parameter's the values it needs."""
    pairs, extra = _pair_up(registry, chooser, trial.output, trial.expected)
    request = f"- {quote(trial.request, MAX_REQUEST_CHARS)}"
    found: dict[Parameter, Evidence] = {}
    for choice in extra:
        if choice.tool in registry:
            # Shown many of these, a small model describes them and not the tool.
            found[descriptions_of(registry.get(choice.tool))[0]] = Evidence(request, 0.5, _WRONG_FOR, 2)
    for choice, made in pairs:
        of_tool, *of_parameters = descriptions_of(registry.get(choice.tool))
        found[of_tool] = Evidence(request, float(made is None), _RIGHT_FOR)
        for text in of_parameters:
            name = text.parameter or ""
            if choice.arguments is not None:
                is_wrong = made is not None and name in _wrong_arguments(made, choice)
                line = f"{request} -> {_shown(choice.arguments, name)}"
                if made and is_wrong and made.arguments is not None:
                    line += f", not {_shown(made.arguments, name)}"
                found[text] = Evidence(line, float(is_wrong), _VALUES)
            elif made and name in _wrong_arguments(made, choice):
                found[text] = Evidence(
                    f"{request} -> {made.fault}", 1, "These requests led to invalid calls:"
                )
    return found


def _take(made: list[Choice], wanted: Choice, fits: Callable[[Choice, Choice], bool]) -> Choice | None:
    index = next((index for index, choice in enumerate(made) if fits(choice, wanted)), None)
    return None if index is None else made.pop(index)


def _meets(made: Choice, wanted: Choice) -> bool:
    return made.tool == wanted.tool and not _wrong_arguments(made, wanted)


def _wrong_arguments(made: Choice, wanted: Choice) -> set[str]:
    if made.fault:  # the error names the parameters at fault
        return set(re.findall(r"[\w-]+", made.fault))
    if wanted.arguments is None:
        return set()
    given, expected = made.arguments or {}, wanted.arguments
    return {
        name
        for name in {*expected, *given}
        if name not in given or name not in expected or not _same(given[name], expected[name])
    }


def _same(one: Any, other: Any) -> bool:
    # `==` knows that sets have no order and that 1.50 is 1.5. The JSON forms cover objects that lack it.
    return (one == other) is True or bool(to_plain(one) == to_plain(other))


def _shown(arguments: Mapping[str, Any], name: str) -> str:
    return quote([arguments[name]])[1:-1] if name in arguments else "left out"
