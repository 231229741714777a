"""The nodes of a trace, and the feedback that flows back along it."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from toolrail._results import clip, register_result_type, render

MAX_QUOTED = 2000
"""How many characters of a step's input or output a gradient quotes."""
MAX_LABEL_CHARS = 60


@dataclass(frozen=True, slots=True)
class Gradient:
    """The feedback from one loss on one parameter."""

    feedback: str
    score: float
    context: str
    """The inputs and outputs of the steps that used the parameter."""


class Parameter:
    """A value in a trace: a text that can be trained, an input, or the output of a step."""

    data: Any
    inputs: Any = None
    """If this is the output of a step, that step's inputs."""
    max_length: int | None = None
    """The longest text that `optimize` may put in it."""

    def __init__(
        self, data: Any, *, trainable: bool = True, role: str = "", predecessors: Iterable["Parameter"] = ()
    ) -> None:
        self.data = data
        self.trainable = trainable
        self.role = role
        """What the value is for, in a few words. The reflection model reads it."""
        self.predecessors = list(dict.fromkeys(predecessors))
        self.gradients: list[Gradient] = []

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.data!r:.200}, trainable={self.trainable})"

    def __str__(self) -> str:
        return str(self.data)

    def trace(self) -> list["Parameter"]:
        """This node and all its ancestors, each once, nearest first."""
        nodes, seen = [self], {self}
        for node in nodes:
            fresh = [earlier for earlier in node.predecessors if earlier not in seen]
            nodes += fresh
            seen.update(fresh)
        return nodes

    def backward(self, feedback: str, score: float = 0.0) -> None:
        """Add one gradient to every trainable parameter in the trace."""
        for parameter, gradient in self._gradients(feedback, score).items():
            parameter.gradients.append(gradient)

    def to_mermaid(self) -> str:
        """The trace as a Mermaid flowchart. Trainable parameters have round ends."""
        index = {node: number for number, node in enumerate(reversed(self.trace()))}
        lines = ["flowchart TD"]
        for node, number in index.items():
            label = "<br>".join(_mermaid_text(part) for part in (node.role, quote(node.data)) if part) or " "
            lines.append(f'    n{number}(["{label}"])' if node.trainable else f'    n{number}["{label}"]')
        lines += [f"    n{index[each]} --> n{index[node]}" for node in index for each in node.predecessors]
        return "\n".join(lines)

    def _gradients(self, feedback: str, score: float) -> dict["Parameter", Gradient]:
        nodes = self.trace()
        uses: dict[Parameter, list[str]] = {node: [] for node in nodes if node.trainable}
        for step in reversed(nodes):
            used = [earlier for earlier in step.predecessors if earlier in uses]
            if used and step.inputs is not None:
                account = f"{step.role} was given {quote(step.inputs)} and gave {quote(step.data)}"
                for parameter in used:
                    uses[parameter].append(account)
        return {node: Gradient(feedback, score, "\n".join(accounts)) for node, accounts in uses.items()}


class Loss(Parameter):
    """The score of an output, from 0 (wrong) to 1 (right), and feedback that says why."""

    score: float
    feedback: str

    def __init__(self, output: Parameter, score: float, feedback: str = "") -> None:
        if not isinstance(output, Parameter):
            raise TypeError(f"A loss judges a Parameter, not a {type(output).__name__}. Call train() first.")
        if not isinstance(score, int | float | Real) or not 0 <= score <= 1:
            raise ValueError(f"A score is a number from 0 to 1, not {score!r:.80}.")
        if not isinstance(feedback, str):
            raise TypeError(f"Feedback is text, not a {type(feedback).__name__}.")
        super().__init__(feedback, trainable=False, role=f"loss, score {score:g}", predecessors=[output])
        self.score = float(score)
        self.feedback = feedback

    def backward(self, feedback: str | None = None, score: float | None = None) -> None:
        super().backward(feedback or self.feedback, self.score if score is None else score)


def put_texts(texts: Mapping[Parameter, str]) -> None:
    """Set the texts. Setting one can change those of tools derived from it, so repeat until all hold."""
    stale: list[Parameter] = []
    while stale != (stale := [each for each, text in texts.items() if each.data != text]):
        for parameter in stale:
            parameter.data = texts[parameter]


def quote(value: Any, limit: int = MAX_QUOTED) -> str:
    """Render a value for a model, without consuming any iterator in it."""
    return clip(render(_without_streams(value))[0], limit)


def _without_streams(value: Any, depth: int = 8) -> Any:
    if isinstance(value, Iterator | AsyncIterator):
        return "(a stream)"
    if depth and hasattr(type(value), "__traced_value__"):
        return _without_streams(value.__traced_value__(), depth - 1)
    if depth and type(value) is dict:
        return {key: _without_streams(item, depth - 1) for key, item in value.items()}
    if depth and type(value) in (list, tuple):
        return [_without_streams(item, depth - 1) for item in value]
    return value


def _mermaid_text(text: str) -> str:
    """Mermaid reads quotes, HTML and Markdown inside a label, so punctuation is written as entity codes."""
    text = " ".join(text.split())
    short = text if len(text) <= MAX_LABEL_CHARS else f"{text[:MAX_LABEL_CHARS]}..."
    return "".join(c if c.isalnum() or c in " ,.?" else f"#{ord(c)};" for c in short)


# A component left in training mode returns a Parameter to its tool. Guards and models read its data.
register_result_type(Parameter, lambda parameter: parameter.data)
