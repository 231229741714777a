"""Makes a model's program do in Monty what it would do in Python, or refuses it before it starts.

Edits keep every line where it is, so tracebacks match the text that the model wrote. Helpers go in a separate
prelude, under names that start with `_tr_`.
"""

import ast
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

from toolrail import ToolDefinitionError
from toolrail._results.plain import encodable
from toolrail.extend import NoJsonForm, clip, to_plain
from toolrail.sandbox._rewriting.awaits import Awaits
from toolrail.sandbox._rewriting.checks import check, hint_for
from toolrail.sandbox._rewriting.iterators import TO_DATA, Iterators
from toolrail.sandbox._rewriting.source import ProgramSource, UnsupportedCode
from toolrail.sandbox._steps import Failed, Script
from toolrail.sandbox._values import Untransferable, as_data

MAX_CODE_CHARS = 200_000
MAX_BRACES = 5_000
"""The host parses each program too, and Python takes quadratic time over the fields of an f-string."""
MAX_FRAMES = 8
MAX_LINE_CHARS = 200
MAX_MESSAGE_CHARS = 10_000

_FENCED = re.compile(r"```\w*[ \t]*\n(.*)```", re.DOTALL)
_WORD = re.compile(r"\w+")
# In Python, `$` also matches before a final newline. Escapes and character classes are skipped.
_PATTERN = r"""
import re as _tr_re
def _tr_pattern(pattern, isinstance=isinstance, str=str):
    if not isinstance(pattern, str) or "$" not in pattern:
        return pattern
    parts = _tr_re.findall(r"(?s)\\.|\[\^?\]?(?:\\.|[^\]])*\]|.", pattern)
    return "".join([r"(?=$|\n\Z)" if part == "$" else part for part in parts])
"""


def _tidy(code: str) -> str:
    """The program without a BOM, carriage returns, a Markdown fence or common indentation."""
    code = encodable(code).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if fenced := _FENCED.fullmatch(code.strip()):
        code = fenced[1]
    return textwrap.dedent(code) if code.lstrip("\n").startswith((" ", "\t")) else code


def script_of(code: str, variables: Mapping[str, Any], is_tool: Callable[[str], bool]) -> Script | Failed:
    """Only the variables and tools that the program mentions enter the sandbox."""
    if len(code) > MAX_CODE_CHARS:
        return Failed(f"The program was not run: it is longer than {MAX_CODE_CHARS:,} characters.")
    if code.count("{") > MAX_BRACES:
        return Failed(f"The program was not run: it has more than {MAX_BRACES:,} opening braces.")
    code = _tidy(code)
    words = set(_WORD.findall(code))
    tools = {word for word in words if word not in variables and is_tool(word)}
    inputs = {name: _variable(name, variables[name]) for name in words if name in variables}
    try:
        return Script(*_adapt(ProgramSource(code, tools), code), inputs, sorted(tools))
    except UnsupportedCode as refusal:
        return Failed(f"The program was not run: {refusal}", [refusal.line])
    except SyntaxError as error:
        return Failed(f"SyntaxError: {error.msg}", [error.lineno or 0])
    except (ValueError, RecursionError, MemoryError):
        return Failed("SyntaxError: the program is nested too deeply, or holds a null byte.")


def _adapt(source: ProgramSource, code: str) -> tuple[str, str]:
    """Return the edited program and its prelude. Raises `UnsupportedCode`."""
    check(source)
    iterators = Iterators(source)
    prelude = Awaits(source).adapt(convert=TO_DATA if iterators.may_leave else "")
    _adapt_str_methods(source)
    if "$" in code:
        prelude += _adapt_patterns(source)
    prelude += iterators.adapt()
    return source.edited(), prelude


def _adapt_str_methods(source: ProgramSource) -> None:
    """Monty has no unbound methods, and `key=str.lower` is common."""
    for node in source.nodes if "str" not in source.bound else ():
        match node:
            case ast.Attribute(value=ast.Name(id="str"), attr=name) if name.isalpha() and name != "maketrans":
                source.replace(node, f"(lambda text, *args: text.{name}(*args))")


def _adapt_patterns(source: ProgramSource) -> str:
    calls = [call for call in source.calls if source.name_in("re", call.func) not in (None, "escape")]
    for call in calls:
        for pattern in call.args[:1]:
            source.wrap(pattern, "_tr_pattern(", ")")
    return _PATTERN if calls else ""


def _variable(name: str, value: Any) -> Any:
    try:
        return as_data(value, lambda other: to_plain(other, strict=True))[0]
    except Untransferable as problem:
        raise ToolDefinitionError(f"The variable {name!r} {problem}.") from None
    except NoJsonForm as problem:
        raise ToolDefinitionError(f"The variable {name!r} cannot enter the sandbox. {problem}") from None


def traceback_of(failure: Failed, code: str) -> str:
    lines = _tidy(code).split("\n") if failure.lines else []
    frames = [
        f"  line {number}: {lines[number - 1].strip()[:MAX_LINE_CHARS]}\n"
        for number in failure.lines[-MAX_FRAMES:]
        if 0 < number <= len(lines)
    ]
    heading = "Traceback (most recent call last):\n" if frames else ""
    return heading + "".join(frames) + clip(failure.message, MAX_MESSAGE_CHARS) + hint_for(failure.message)
