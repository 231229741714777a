"""Asks a model for a better text, given the feedback on the present one."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from toolrail._data.errors import ToolrailError
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail.training._parameter import Parameter

Reflect = Callable[[str], Any]
"""Takes a prompt and gives the model's text, or an awaitable of it."""

_PROMPT = """\
A program shows the text below to a language model. It is the {role}.

<current>
{text}
</current>

The program was tried on some examples. A score of 1 is right and 0 is wrong.

{cases}

Rewrite the text so that the wrong examples come out right and the right ones stay right. Say what holds in \
general, without quoting the examples. Keep whatever is true in the text, and any placeholders.{limit}
Answer with only the new text, between <new> and </new>."""


class ReflectionError(ToolrailError):
    """The reflection model raised (see `__cause__`), or gave no text."""


def propose(reflect: Reflect, parameter: Parameter, text: str, cases: Sequence[Mapping[str, Any]]) -> str:
    """The model's new text, or `text` if its answer was cut off or is too long to use."""
    limit = parameter.max_length
    prompt = _PROMPT.format(
        role=parameter.role or "instruction",
        text=text,
        cases="\n\n".join("\n".join(f"{k}: {v}" for k, v in case.items() if v != "") for case in cases),
        limit=f" Use at most {limit} characters." if limit else "",
    )
    try:
        answer = run_blocking(BLOCKING.call(reflect, prompt))
    except Exception as error:
        raise ReflectionError(f"The reflection model failed: {type(error).__name__}: {error}") from error
    if not isinstance(answer, str) or not answer.strip():
        raise ReflectionError(f"The reflection model must give text, and gave {answer!r:.80}.")
    proposal = _new_text_in(answer)
    return proposal if proposal and len(proposal) <= (limit or len(proposal)) else text


def _new_text_in(answer: str) -> str:
    before, closed, _ = answer.rpartition("</new>")
    if closed and "<new>" in before:
        return before.rpartition("<new>")[2].strip()
    answer = answer.rpartition("</think>")[2].strip()  # some servers leave a model's reasoning in its text
    if "<new>" in answer or "<think>" in answer:  # it was cut off
        return ""
    fenced = re.fullmatch(r"```\w*\n((?:(?!```).)*)```", answer, re.DOTALL)
    return re.sub(r"</?(?:current|new)>", "", fenced[1] if fenced else answer).strip()
