"""Improves prompts and tool descriptions from feedback in words."""

from typing import TYPE_CHECKING

from toolrail._data.exports import export_lazily

if TYPE_CHECKING:
    from toolrail.training._choices import optimize_descriptions as optimize_descriptions
    from toolrail.training._choices import score_choices as score_choices
    from toolrail.training._component import Component as Component
    from toolrail.training._component import FunGradComponent as FunGradComponent
    from toolrail.training._component import GradComponent as GradComponent
    from toolrail.training._model_call import ModelCall as ModelCall
    from toolrail.training._optimize import Report as Report
    from toolrail.training._optimize import optimize as optimize
    from toolrail.training._parameter import Gradient as Gradient
    from toolrail.training._parameter import Loss as Loss
    from toolrail.training._parameter import Parameter as Parameter
    from toolrail.training._reflection import ReflectionError as ReflectionError
    from toolrail.training._text_file import TextFileError as TextFileError
    from toolrail.training._text_file import load_texts as load_texts
    from toolrail.training._text_file import save_texts as save_texts

# Every FunctionTool imports this package, and most never train.
export_lazily(
    globals(),
    {
        "training._choices": "optimize_descriptions score_choices",
        "training._component": "Component FunGradComponent GradComponent",
        "training._model_call": "ModelCall",
        "training._optimize": "Report optimize",
        "training._parameter": "Gradient Loss Parameter",
        "training._reflection": "ReflectionError",
        "training._text_file": "TextFileError load_texts save_texts",
    },
)
