"""Records one step of a trace.

The code inside a step is ordinary code: it gets plain values, and the components that it calls return plain
values too. Their outputs are recorded, and become predecessors of the step's own.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Self

from toolrail._schema.json_tree import SCALAR_TYPES, copy_json
from toolrail.training._parameter import Parameter

MAX_SEARCH_DEPTH = 8

_running: ContextVar["TraceStep | None"] = ContextVar("toolrail_step", default=None)


class TraceStep:
    """Run the work inside `with step:`, on `step.args` and `step.kwargs`. Then call `finish`.

    A `sealed` step passes no feedback to the steps inside it.
    """

    def __init__(
        self, role: str, args: Sequence[Any], kwargs: Mapping[str, Any], sealed: bool = False
    ) -> None:
        self._role = role
        self._outer = _running.get()
        self._links: list[Parameter] = []
        self._sealed_off: list[Parameter] = []
        self._inner_steps = self._sealed_off if sealed else self._links
        self.args = [self.plain(value) for value in args]
        self.kwargs = {name: self.plain(value) for name, value in kwargs.items()}
        self._given = snapshot([*self.args, self.kwargs] if self.kwargs else self.args)

    def __enter__(self) -> Self:
        self._token = _running.set(self)
        return self

    def __exit__(self, *raised: object) -> None:
        _running.reset(self._token)

    def plain(self, value: Any) -> Any:
        """Unwrap the Parameters in `value`, and link this step to them."""
        return plain(value, self._links)

    def finish(self, output: Any, parameters: Iterable[Parameter]) -> Parameter:
        """The step's output as a node. Of `parameters`, those that no inner step used are linked directly."""
        node = Parameter(self.plain(output), trainable=False, role=self._role, predecessors=self._links)
        reached = set(node.trace()).union(*(step.trace() for step in self._sealed_off))
        node.predecessors += [parameter for parameter in parameters if parameter not in reached]
        inputs = self._given
        node.inputs = inputs[0] if len(inputs) == 1 and inputs[0] is not None else inputs
        if self._outer is not None:
            self._outer._inner_steps.append(node)
            self._outer._sealed_off.extend(self._sealed_off)
        return node


def plain(value: Any, found: list[Parameter], depth: int = MAX_SEARCH_DEPTH) -> Any:
    """Replace each Parameter in `value` with its data, and append the Parameter to `found`."""
    if isinstance(value, Parameter):
        found.append(value)
        return value.data
    kind = type(value)
    if not depth or kind not in (list, tuple, dict):
        return value
    items = value.values() if kind is dict else value
    if set(map(type, items)) <= SCALAR_TYPES.keys():
        return value
    before = len(found)
    rebuilt = [plain(item, found, depth - 1) for item in items]
    if len(found) == before:
        return value
    return dict(zip(value, rebuilt, strict=True)) if kind is dict else kind(rebuilt)


def snapshot(value: Any) -> Any:
    """Copy the containers in a value, since its owner may change it later, as with a message history."""
    return copy_json(value, MAX_SEARCH_DEPTH)


def for_caller(node: Any) -> Any:
    """Return the node, or only its data if the caller is code inside another step."""
    return node.data if _running.get() is not None and isinstance(node, Parameter) else node
