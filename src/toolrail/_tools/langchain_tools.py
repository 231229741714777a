"""Reads a LangChain tool: its name, description and schema, and a function that invokes it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, Tool, ToolException
from langchain_core.tools.base import get_all_basemodel_annotations
from pydantic import ValidationError, v1

from toolrail._data.errors import ToolError
from toolrail._schema.adapters import whole_schema
from toolrail._signature.docstrings import parse_docstring
from toolrail._signature.interface import EMPTY, UNKNOWN, Interface, Kind, Param
from toolrail._signature.markers import marker_in
from toolrail._signature.scopes import AnnotationScope
from toolrail._tools.callables import read_callable
from toolrail._tools.declared import read_schema


def read_langchain_tool(tool: BaseTool) -> Interface:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    injected = _injected(tool)
    call_id = next((each.name for each in injected if _is_call_id(each.annotation)), None)
    invoke = _invoker(tool, call_id)
    invoke.__name__ = re.sub(r"\W", "_", tool.name, flags=re.ASCII)
    written = read_callable(function or tool._run, guesses=False)
    interface = Interface(invoke, invoke, written.owner)
    read_schema(interface, _schema_of(tool))
    markers = {each.name: each.marker for each in written.parameters}
    for parameter in interface.parameters:  # LangChain ignores other frameworks' markers
        parameter.marker = markers.get(parameter.name)
    interface.parameters += injected
    doc = parse_docstring(tool.description)
    interface.doc.description = doc.description if doc.entries else tool.description
    for name, body in (interface.schema or {})["properties"].items():
        if name in doc.entries and isinstance(body, dict):
            body.setdefault("description", doc.entries[name].text)
    return interface


def _takes_one_string(tool: BaseTool) -> bool:
    return isinstance(tool, Tool) and tool.args_schema is None


def _schema_of(tool: BaseTool) -> dict[str, Any]:
    declared: Any = tool.tool_call_schema
    if _takes_one_string(tool):
        return {"properties": tool.args, "required": list(tool.args)}
    if not isinstance(declared, dict):
        declared = (
            declared.schema() if issubclass(declared, v1.BaseModel) else whole_schema(declared, "validation")
        )
    return {key: value for key, value in declared.items() if key not in ("title", "description")}


def _injected(tool: BaseTool) -> list[Param]:
    """Return the arguments that LangChain keeps out of the model's schema."""
    if isinstance(tool.args_schema, dict) or _takes_one_string(tool):
        return []
    model: Any = tool.get_input_schema()
    is_v1 = issubclass(model, v1.BaseModel)
    found = []
    for name, annotation in get_all_basemodel_annotations(model).items():
        if marker := marker_in(annotation, AnnotationScope(model)):
            is_required = model.__fields__[name].required if is_v1 else model.model_fields[name].is_required()
            found.append(
                Param(name, Kind.KEYWORD_ONLY, annotation, EMPTY if is_required else UNKNOWN, marker)
            )
    return found


def _is_call_id(annotation: Any) -> bool:
    metadata = getattr(annotation, "__metadata__", ())
    return any(each is InjectedToolCallId or isinstance(each, InjectedToolCallId) for each in metadata)


def _invoker(tool: BaseTool, call_id: str | None) -> Callable[..., Any]:
    # LangChain returns a handled error as if it were the result, so the handling is done here instead.
    raising = tool
    if tool.handle_tool_error or tool.handle_validation_error:
        raising = tool.model_copy(update={"handle_tool_error": False, "handle_validation_error": False})

    def as_input(arguments: dict[str, Any]) -> Any:
        if call_id is None:
            return arguments
        return {"type": "tool_call", "name": tool.name, "id": arguments[call_id], "args": arguments}

    def invoke(**arguments: Any) -> Any:
        with _as_tool_errors(tool):
            return _content(raising.invoke(as_input(arguments)))

    async def ainvoke(**arguments: Any) -> Any:
        with _as_tool_errors(tool):
            return _content(await raising.ainvoke(as_input(arguments)))

    return ainvoke if getattr(tool, "coroutine", None) and not getattr(tool, "func", None) else invoke


def _content(output: Any) -> Any:
    if not isinstance(output, ToolMessage):
        return output
    if output.status == "error":
        raise ToolError(output.text)
    return output.content


@contextmanager
def _as_tool_errors(tool: BaseTool) -> Iterator[None]:
    """Let the model read a `ToolException`, and the validation errors of the tool's own schema."""
    try:
        yield
    except ToolException as error:
        handler = tool.handle_tool_error
        text = handler(error) if callable(handler) else handler if isinstance(handler, str) else error
        raise ToolError(str(text)) from error
    except (ValidationError, v1.ValidationError) as error:
        checked = error.title if isinstance(error, ValidationError) else error.model.__name__
        if checked != tool.get_input_schema().__name__:
            raise
        lines = [
            f"- {'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in error.errors()
        ]
        raise ToolError("\n".join(["Invalid arguments:", *lines])) from error
