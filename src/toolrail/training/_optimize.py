"""Improves a component's texts, and reports on it."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Required, TypedDict, Unpack

from toolrail import ToolDefinitionError
from toolrail.extend import BLOCKING, escaped, needs_extra, run_blocking
from toolrail.training._budget import CallBudget
from toolrail.training._component import Component
from toolrail.training._evidence import Explain, from_feedback
from toolrail.training._model_call import ModelCall
from toolrail.training._parameter import Loss, Parameter
from toolrail.training._reflection import Reflect
from toolrail.training._search import Search
from toolrail.training._step import snapshot

Judge = Callable[[Any, Any], Any]
"""(output, expected) -> (score, feedback), or an awaitable of that."""

DEFAULT_BUDGET = 200


class Options(TypedDict, total=False):
    reflect: Required[Reflect]
    """The model that rewrites texts: a function from a prompt to its answer."""
    validation: Iterable[tuple[Any, Any]]
    """The examples that decide what is kept. By default, every second one of `examples`."""
    max_model_calls: int
    progress: bool
    seed: int


@dataclass(frozen=True, repr=False)
class Report:
    """What `optimize` achieved. Print it."""

    before: float
    """The mean validation score at the start."""
    after: float
    changes: dict[str, tuple[str, str]]
    """The old and the new text of each parameter that changed."""
    model_calls: int

    @property
    def diff(self) -> str:
        lines: list[str] = []
        for name, (old, new) in self.changes.items():
            lines += difflib.unified_diff(old.splitlines(), new.splitlines(), name, name, lineterm="")
        # A model wrote this text, and it is about to be printed.
        return "\n".join(map(escaped, lines))

    def __repr__(self) -> str:
        scores = f"Validation score {self.before:.3f} -> {self.after:.3f}, in {self.model_calls} model calls."
        return f"{scores}\n{self.diff or 'No text changed.'}"


def optimize(
    component: Component, examples: Iterable[tuple[Any, Any]], *, loss: Judge, **options: Unpack[Options]
) -> Report:
    """Rewrite the component's trainable texts, keeping only what raises the validation score.

    An example is `(request, expected)`. It runs as `component(request)`, and `loss(output, expected)` returns
    its score from 0 to 1 and feedback in words.
    """
    return optimize_with(from_feedback, component, examples, loss, options)


def optimize_with(
    explain: Explain, component: Component, examples: Iterable[tuple[Any, Any]], loss: Judge, options: Options
) -> Report:
    with needs_extra("train"):
        from tqdm.auto import tqdm

    _check(component, loss, options)
    train, validation = _split(examples, options.get("validation"))
    limit = options.get("max_model_calls", DEFAULT_BUDGET)
    if type(limit) is not int or limit < len(validation):
        raise _too_small(limit, validation)
    parameters = _trainable_texts(component)
    old = {name: each.data for name, each in parameters.items()}
    bar = tqdm(total=limit, desc="optimize", unit="call", disable=not options.get("progress", True))
    budget = CallBudget(limit, bar.update)
    with bar, _training(component, budget):
        search = Search(
            parameters.values(),
            lambda example: _judged(component, loss, *example),
            explain,
            options["reflect"],
            budget,
            lambda score: bar.set_postfix_str(f"validation {score:.3f}"),
        )
        search.run(train, validation, options.get("seed", 0))
    if not search.scores:
        raise _too_small(limit, validation)
    changes = {name: (old[name], each.data) for name, each in parameters.items() if each.data != old[name]}
    return Report(search.scores[0], search.scores[-1], changes, budget.spent)


def pairs_in(examples: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    pairs = list(examples)
    for number, pair in enumerate(pairs, 1):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ToolDefinitionError(
                f"Example {number} must be a pair (request, expected), not {pair!r:.80}."
            )
    return pairs


def _check(component: Component, loss: Judge, options: Options) -> None:
    if not isinstance(component, Component):
        raise ToolDefinitionError(
            f"optimize() takes a Component, not a {type(component).__name__}. "
            "For a Registry, use optimize_descriptions()."
        )
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(
            f"There is no option {min(unknown)!r}. There are: {', '.join(Options.__annotations__)}."
        )
    if not callable(loss) or not callable(options.get("reflect")):
        raise ToolDefinitionError("loss= and reflect= must be functions.")
    if not _trainable_texts(component):
        raise ToolDefinitionError(f"This {type(component).__name__} holds no trainable text.")
    for part in component.components():
        part._check_can_optimize()


def _split(examples: Iterable[Any], held_out: Iterable[Any] | None) -> tuple[list[Any], list[Any]]:
    pairs = pairs_in(examples)
    train, validation = (pairs[::2], pairs[1::2]) if held_out is None else (pairs, pairs_in(held_out))
    if not train or not validation:
        raise ToolDefinitionError(
            "Optimizing needs at least one example to learn from and one to validate on."
        )
    return train, validation


def _too_small(budget: object, validation: Sequence[Any]) -> ToolDefinitionError:
    return ToolDefinitionError(
        f"max_model_calls={budget!r} is not enough to score the {len(validation)} validation examples once."
    )


def _trainable_texts(component: Component) -> dict[str, Parameter]:
    named = component.named_parameters()
    return {name: each for name, each in named.items() if each.trainable and isinstance(each.data, str)}


@contextmanager
def _training(component: Component, budget: CallBudget) -> Iterator[None]:
    modes = [(part, part.training) for part in component.components()]
    model_calls = [part for part, _ in modes if isinstance(part, ModelCall)]
    try:
        component.train()
        for model_call in model_calls:
            model_call._budget = budget
        yield
    finally:
        for part, mode in modes:
            part.training = mode
        for model_call in model_calls:
            model_call._budget = None


def _judged(component: Component, loss: Judge, request: Any, expected: Any) -> Loss:
    output = run_blocking(BLOCKING.call(component, snapshot(request)))
    if not isinstance(output, Parameter):
        raise ToolDefinitionError(
            f"{type(component).__name__} returned a {type(output).__name__} in training mode, "
            "so its trace is lost. "
            "Return a Parameter, or make it a GradComponent."
        )
    verdict = run_blocking(BLOCKING.call(loss, output.data, expected))
    if not isinstance(verdict, tuple) or len(verdict) != 2:
        raise ToolDefinitionError(f"loss= must return (score, feedback), not {verdict!r:.80}.")
    try:
        return Loss(output, *verdict)
    except (TypeError, ValueError) as error:  # or the search would blame the texts that it is trying
        raise ToolDefinitionError(f"loss= returned an invalid value. {error}") from None
