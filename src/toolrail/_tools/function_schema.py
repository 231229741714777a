"""A function's schema on its own, for programs that need no registry or executor."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.defaults import may_be_secret, shown_default
from toolrail._schema.json_tree import copy_json
from toolrail._signature.interface import EMPTY, UNKNOWN
from toolrail._signature.type_forms import without_metadata
from toolrail._tools.building import build_spec
from toolrail._tools.spec import ToolSpec

SchemaTypes = Literal["json-schema", "basic"]

_BASIC_TYPES = {"int": "number", "float": "number", "str": "string", "bool": "boolean"}


@dataclass(frozen=True, slots=True)
class ParameterSchema:
    name: str
    type: str
    """As Python writes it, such as `list[str]`."""
    description: str | None
    default: Any
    """`inspect.Parameter.empty` when there is none, or it is not known, or it may be a secret."""
    required: bool

    def __str__(self) -> str:
        # The repr of an object, such as a client's settings, may hold anything.
        is_shown = self.default is None or shown_default(self.name, self.default) is not None
        default = repr(self.default) if is_shown else "..."
        return f"{self.name}: {self.type}" + ("" if self.required else f" = {default}")


@dataclass(frozen=True, slots=True)
class FunctionSchema:
    """The name, description and parameters of one function, as a model sees them."""

    name: str
    description: str
    signature: str
    output: str
    """The return type, as Python writes it."""
    parameters: list[ParameterSchema]
    json_schema: dict[str, Any] = field(repr=False)

    @classmethod
    def from_callable(
        cls, function: Callable[..., Any] | ToolSpec, *, name: str | None = None
    ) -> "FunctionSchema":
        """Return the schema of anything that `Registry.wrap` accepts."""
        spec = build_spec(function, {} if name is None else {"name": name})
        schema = spec.json_schema()
        parameters = [_parameter(spec, shown, schema) for shown in schema["properties"]]
        output = "Any" if spec.result else _type_name(spec.interface.returns)
        signature = f"({', '.join(map(str, parameters))}) -> {output}"
        return cls(spec.name, spec.description, signature, output, parameters, schema)

    @classmethod
    def from_pydantic(cls, model: type[Any], *, name: str | None = None) -> "FunctionSchema":
        """Return the schema of a function that takes the model's fields as its parameters."""
        if not (isinstance(model, type) and hasattr(model, "__pydantic_validator__")):
            raise ToolDefinitionError(f"from_pydantic() takes a pydantic model class, not {model!r:.80}.")
        return cls.from_callable(model, name=name)

    def to_dict(self, types: SchemaTypes = "json-schema") -> dict[str, Any]:
        """Return the form that OpenAI Chat Completions, LiteLLM and Ollama take in `tools=`.

        With `types="basic"`, each parameter is only a number, a string, a boolean or an object.
        """
        if types not in get_args(SchemaTypes):
            raise ValueError(f'types= must be "json-schema" or "basic", not {types!r}.')
        parameters = copy_json(self.json_schema) if types == "json-schema" else self._basic_schema()
        parameters.setdefault("required", [])
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}

    def _basic_schema(self) -> dict[str, Any]:
        properties = {
            each.name: {"description": each.description or "", "type": _BASIC_TYPES.get(each.type, "object")}
            for each in self.parameters
        }
        required = [each.name for each in self.parameters if each.required]
        return {"type": "object", "properties": properties, "required": required}


def get_schemas(
    callables: Iterable[Callable[..., Any] | ToolSpec], types: SchemaTypes = "json-schema"
) -> list[dict[str, Any]]:
    """Return `FunctionSchema.to_dict()` for each function or pydantic model."""
    return [FunctionSchema.from_callable(each).to_dict(types) for each in callables]


def _parameter(spec: ToolSpec, name: str, schema: dict[str, Any]) -> ParameterSchema:
    shown = schema["properties"][name]
    default = spec.defaults.get(name, EMPTY)
    return ParameterSchema(
        name=name,
        type=_type_name(spec.annotation_of(name)),
        description=shown.get("description") if isinstance(shown, dict) else None,
        default=EMPTY if default is UNKNOWN or may_be_secret(name, default) else default,
        required=name in schema.get("required", ()),
    )


def _type_name(annotation: Any) -> str:
    annotation = without_metadata(annotation)
    if annotation is EMPTY:
        return "Any"
    if isinstance(annotation, str):
        return annotation
    return annotation.__name__ if isinstance(annotation, type) else inspect.formatannotation(annotation)
