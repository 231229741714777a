"""Asks a model for a better text, given the feedback on the present one."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from toolrail import ToolrailError
from toolrail.extend import BLOCKING, run_blocking
from toolrail.training._descriptions import Description
from toolrail.training._evidence import Evidence
from toolrail.training._parameter import Parameter

Reflect = Callable[[str], Any]
"""Takes a prompt and returns the model's text, or an awaitable of it."""

_PROMPT = """\
This is the {role}.
<current>
{text}
</current>

{evidence}

{task}{limit} Answer with only the new text."""
# Having read <current>, a model may put its whole answer in a tag of its own.
_TAGGED = re.compile(r"[<\u2329\u3008](\w+)\W(.*)[<\u2329\u3008]/\1\W", re.DOTALL)

# Each attempt at a text uses the next task, or a model at temperature 0 would repeat a failed rewrite.
_TOOL_TASKS = (
    "Write a better description, in a sentence or two. Start with a verb, and say what the tool does for "
    "such requests. Keep any specific facts from the current one, and drop what is vague or wrong.",
    "Write a description that says when to use the tool, in the words that such requests use, and their "
    "synonyms. Be brief, and keep any specific facts from the current one.",
    "Say what the tool does, in as few words as you can.",
)
_PARAMETER_TASKS = (
    "Write a better description, in a sentence or two. Say what the value is, and its unit or format. "
    "Keep any specific facts from the current one.",
    "Write a short description that says how to get the value from a request, with one example.",
)
_TEXT_TASKS = (
    "Rewrite it as a brief instruction that gets every answer right. Name the task in one sentence. End with "
    'a sentence that starts "Answer with exactly" and gives the form of the answer, or its allowed values. '
    "Give no examples. Keep any placeholders and rules.",
    "Repeat the text, and add a sentence or two that say what the answer must be. Give no examples.",
    "Rewrite it as a short instruction, followed by a few short examples of an input and its right answer. "
    "Keep any placeholders and rules.",
)


class ReflectionError(ToolrailError):
    """The reflection model raised (see `__cause__`), or returned no text."""


def propose(
    reflect: Reflect, parameter: Parameter, text: str, evidence: Sequence[Evidence], attempt: int
) -> str:
    """The model's new text, or `text` if its answer was cut off or is too long to use."""
    limit, tasks = parameter.max_length, _tasks_for(parameter)
    prompt = _PROMPT.format(
        role=parameter.role or "instruction",
        text=text,
        evidence=_listed(evidence),
        task=tasks[attempt % len(tasks)],
        limit=f" Use at most {limit} characters." if limit and len(text) > limit / 2 else "",
    )
    try:
        answer = run_blocking(BLOCKING.call(reflect, prompt))
    except Exception as error:
        raise ReflectionError(f"The reflection model failed: {type(error).__name__}: {error}") from error
    if not isinstance(answer, str) or not answer.strip():
        raise ReflectionError(f"The reflection model must give text, and gave {answer!r:.80}.")
    proposal = _new_text_in(answer)
    if (tagged := _TAGGED.fullmatch(proposal)) and f"<{tagged[1]}>" not in text:
        proposal = tagged[2].strip()
    return proposal if proposal and len(proposal) <= (limit or len(proposal)) else text


def _tasks_for(parameter: Parameter) -> tuple[str, ...]:
    if not isinstance(parameter, Description):
        return _TEXT_TASKS
    return _TOOL_TASKS if parameter.parameter is None else _PARAMETER_TASKS


def _listed(evidence: Sequence[Evidence]) -> str:
    groups: dict[str, list[str]] = {}
    for each in sorted(evidence, key=lambda each: -each.blame):
        texts = groups.setdefault(each.heading, [])
        if len(texts) < each.max_listed:
            texts.append(each.text)
    return "\n\n".join("\n".join([heading, *texts]).strip() for heading, texts in groups.items())


def _new_text_in(answer: str) -> str:
    before, closed, _ = answer.rpartition("</new>")
    if closed and "<new>" in before:
        return before.rpartition("<new>")[2].strip()
    answer = answer.rpartition("</think>")[2].strip()  # some servers leave a model's reasoning in its text
    if "<new>" in answer or "<think>" in answer:  # it was cut off
        return ""
    fenced = re.fullmatch(r"```\w*\n((?:(?!```).)*)```", answer, re.DOTALL)
    return re.sub(r"</?(?:current|new)>", "", fenced[1] if fenced else answer).strip()
