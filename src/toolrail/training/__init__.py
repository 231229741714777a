"""Improves prompts and tool descriptions from feedback in words."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from toolrail.training._component import Component, FunGradComponent, GradComponent
from toolrail.training._parameter import Gradient, Loss, Parameter

if TYPE_CHECKING:
    from toolrail.training._choices import optimize_descriptions, score_choices
    from toolrail.training._model_call import ModelCall
    from toolrail.training._optimize import ReflectionError, Report, optimize
    from toolrail.training._text_file import TextFileError, load_texts, save_texts

__all__ = [
    "Component",
    "FunGradComponent",
    "GradComponent",
    "Gradient",
    "Loss",
    "ModelCall",
    "Parameter",
    "ReflectionError",
    "Report",
    "TextFileError",
    "load_texts",
    "optimize",
    "optimize_descriptions",
    "save_texts",
    "score_choices",
]

# Every FunctionTool imports this package, so what only training needs loads on first use.
_LAZY = {
    "_choices": ("optimize_descriptions", "score_choices"),
    "_model_call": ("ModelCall",),
    "_optimize": ("ReflectionError", "Report", "optimize"),
    "_text_file": ("TextFileError", "load_texts", "save_texts"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
