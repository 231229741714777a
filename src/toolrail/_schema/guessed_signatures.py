"""Parameters that a signature does not show."""

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.interface import UNKNOWN, Interface, Kind, Parameter


def guess_parameters(interface: Interface) -> list[Parameter]:
    raise ToolDefinitionError("its signature cannot be read. Declare the parameters with wrap_schema().")


def guess_keywords(interface: Interface, kwargs: Parameter) -> None:
    for name in interface.doc.entries:
        if name != kwargs.name and not interface.declares(name):
            interface.parameters.append(Parameter(name, Kind.KEYWORD_ONLY, kwargs.annotation, UNKNOWN))
