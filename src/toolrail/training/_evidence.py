"""Assigns the blame for one example's errors to texts. Each rewrite sees only its own text's evidence."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from toolrail.training._descriptions import Description
from toolrail.training._parameter import Gradient, Parameter, quote

MAX_REQUEST_CHARS = 500


class Trial(NamedTuple):
    """One example's run."""

    request: Any
    expected: Any
    output: Any
    gradients: Mapping[Parameter, Gradient]


class Evidence(NamedTuple):
    text: str
    blame: float
    """How much of the example's score this text may have lost."""
    heading: str = "This is how it did on some examples:"
    max_listed: int = 8
    """How many examples are shown under this heading."""


Explain = Callable[[Trial], Mapping[Parameter, Evidence]]


def from_feedback(trial: Trial) -> dict[Parameter, Evidence]:
    """The feedback goes to every text in the trace. If it names tools, the other tools are left out."""
    words = {word for each in trial.gradients.values() for word in re.findall(r"[\w-]+", each.feedback)}
    named = {each.tool for each in trial.gradients if isinstance(each, Description)} & words
    found = {}
    for parameter, gradient in trial.gradients.items():
        blame = 1 - gradient.score
        if isinstance(parameter, Description):
            if named and parameter.tool not in named:
                continue
            if parameter.tool not in named or parameter.parameter not in (None, *words):
                blame /= 4  # nothing points to this text, so the others are tried first
        found[parameter] = Evidence(_account(trial, gradient), blame)
    return found


def _account(trial: Trial, gradient: Gradient) -> str:
    """One sentence. Given labelled lines, a small model copies the labels into the prompt that it writes."""
    request, output = quote(trial.request, MAX_REQUEST_CHARS), quote(trial.output, MAX_REQUEST_CHARS)
    verdict = "right" if gradient.score >= 1 else "partly right" if gradient.score else "wrong"
    account = f'- For "{request}", the answer "{output}" was {verdict}. {gradient.feedback}'
    is_only_step = gradient.context.partition(" was given ")[2] == f"{request} and gave {output}"
    return account if is_only_step or not gradient.context else f"{account}\n  ({gradient.context})"
