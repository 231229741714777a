"""A tool's description texts as parameters."""

import threading
from weakref import WeakKeyDictionary, ref

from toolrail._signature.prose import MAX_DESCRIPTION, MAX_PARAMETER_DESCRIPTION
from toolrail._tools.spec import ToolSpec
from toolrail.training._parameter import Parameter

_made: WeakKeyDictionary[ToolSpec, list["Description"]] = WeakKeyDictionary()
_making = threading.Lock()


class Description(Parameter):
    """The description of a tool, or of one of its parameters. Its `data` is the spec's own text."""

    def __init__(self, spec: ToolSpec, parameter: str | None = None) -> None:
        self._spec = ref(spec)  # a strong reference would keep the spec in `_made` for ever
        self.tool = spec.name
        self.parameter = parameter
        self.name = f"tool:{spec.name}" if parameter is None else f"tool:{spec.name}.{parameter}"
        self.max_length = MAX_DESCRIPTION if parameter is None else MAX_PARAMETER_DESCRIPTION
        self._last_text = ""
        self._revision = -1
        subject = "" if parameter is None else f"the parameter {parameter} of "
        super().__init__(self.data, role=f"description of {subject}the tool {spec.name}")

    @property
    def data(self) -> str:
        spec = self._spec()
        if spec is not None and (revision := spec.revision) != self._revision:
            self._last_text, self._revision = self._text_in(spec), revision
        return self._last_text

    @data.setter
    def data(self, text: str) -> None:
        spec = self._spec()
        if spec is None or text == self.data:
            return
        if self.parameter is None:
            spec.describe(text)
        else:
            spec.describe(parameters={self.parameter: text})

    def _text_in(self, spec: ToolSpec) -> str:
        if self.parameter is None:
            return spec.description
        shown = spec.json_schema()["properties"].get(self.parameter)
        return str(shown.get("description", "")) if isinstance(shown, dict) else ""


def descriptions_of(spec: ToolSpec) -> list[Description]:
    """The tool's own description, then one for each parameter: the same objects every time."""
    with _making:
        if spec not in _made:
            _made[spec] = [Description(spec, name) for name in (None, *spec.json_schema()["properties"])]
        return _made[spec]
