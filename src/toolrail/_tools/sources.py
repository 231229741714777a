"""The built-in parameter sources: boto3 operations and pydantic models."""

import inspect
import sys
from typing import Annotated, Any

from toolrail._signature.sources import DeclaredParameters


def aws_operation(fn: Any) -> DeclaredParameters | None:
    client = sys.modules.get("botocore.client")
    if client is None or not isinstance(getattr(fn, "__self__", None), client.BaseClient):
        return None
    from toolrail._schema.aws import operation_schema

    return operation_schema(fn)


def pydantic_model(fn: Any) -> DeclaredParameters | None:
    """A model validates its own fields, and its validators must not run twice."""
    if not (isinstance(fn, type) and hasattr(fn, "__pydantic_validator__")):
        return None
    from toolrail._schema.adapters import whole_schema
    from toolrail._schema.records import must_be_rebuilt

    schema = whole_schema(fn, "validation")
    return _signature_of_fields(fn) if must_be_rebuilt(fn) and hasattr(fn, "model_fields") else schema


def _signature_of_fields(model: Any) -> inspect.Signature:
    """A SQLModel table converts nothing, so its fields are read as parameters."""
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Signature(
        [
            inspect.Parameter(field.alias or name, kind, annotation=Annotated[field.annotation, field])
            for name, field in model.model_fields.items()
        ]
    )
