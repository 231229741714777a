"""Reads a pydantic model class that is itself the tool."""

import inspect
from typing import Annotated, Any

from toolrail._schema.adapters import whole_schema
from toolrail._schema.records import must_be_rebuilt
from toolrail._signature.sources import DeclaredParameters


def model_parameters(model: Any) -> DeclaredParameters:
    """Return the model's JSON Schema. The model validates its own fields, and must not do so twice.

    A class such as a SQLModel table validates nothing, so its fields are returned as a signature instead.
    """
    schema = whole_schema(model, "validation")
    if not (must_be_rebuilt(model) and hasattr(model, "model_fields")):
        return schema
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Signature(
        [
            inspect.Parameter(field.alias or name, kind, annotation=Annotated[field.annotation, field])
            for name, field in model.model_fields.items()
        ]
    )
