"""From the text that a model wrote to the script that runs, and from a failure back to that text."""

import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

from toolrail._data.errors import ToolDefinitionError
from toolrail._results import NoJsonForm, clip, to_plain
from toolrail._results.plain import encodable
from toolrail.sandbox._awaits import ADAPTED_WORDS, adapt, parse
from toolrail.sandbox._mistakes import hint_for, refusal_of
from toolrail.sandbox._steps import Failed, Script
from toolrail.sandbox._values import Untransferable, as_data

MOST_FRAMES = 8
LONGEST_LINE = 200
LONGEST_MESSAGE = 10_000

_FENCED = re.compile(r"```\w*[ \t]*\n(.*)```", re.DOTALL)
_WORD = re.compile(r"\w+")


def tidy(code: str) -> str:
    """The program without a BOM, carriage returns, a Markdown fence or a margin."""
    code = encodable(code).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if fenced := _FENCED.fullmatch(code.strip()):
        code = fenced[1]
    return textwrap.dedent(code) if code.lstrip("\n").startswith((" ", "\t")) else code


def script_of(code: str, variables: Mapping[str, Any], is_tool: Callable[[str], bool]) -> Script | Failed:
    """Only the variables and tools that the program names go in."""
    words = set(_WORD.findall(code))
    tools = {word for word in words if word not in variables and is_tool(word)}
    inputs = {name: _variable(name, variables[name]) for name in words if name in variables}
    tree = parse(code) if tools or not words.isdisjoint(ADAPTED_WORDS) else None
    if tree is None:
        return Script(code, "", inputs, sorted(tools))
    return refusal_of(tree, tools) or Script(*adapt(code, tree, words, tools), inputs, sorted(tools))


def _variable(name: str, value: Any) -> Any:
    try:
        return as_data(value, lambda other: to_plain(other, strict=True))[0]
    except Untransferable as problem:
        raise ToolDefinitionError(f"The variable {name!r} {problem}.") from None
    except NoJsonForm as problem:
        raise ToolDefinitionError(f"The variable {name!r} cannot enter the sandbox. {problem}") from None


def traceback_of(failure: Failed, code: str) -> str:
    lines = code.split("\n")
    frames = [
        f"  line {number}: {lines[number - 1].strip()[:LONGEST_LINE]}\n"
        for number in failure.lines[-MOST_FRAMES:]
        if 0 < number <= len(lines)
    ]
    heading = "Traceback (most recent call last):\n" if frames else ""
    return heading + "".join(frames) + clip(failure.message, LONGEST_MESSAGE) + hint_for(failure.message)
