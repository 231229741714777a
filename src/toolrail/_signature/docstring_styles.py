"""Reads Google, NumPy, Sphinx and free-form docstrings.

The libraries for this parse a docstring once for each style, which alone costs more than the rest
of defining a tool.
"""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import dropwhile
from operator import not_

from toolrail._signature.interface import DocEntry, Docstring
from toolrail._signature.markup import as_one_line, as_paragraphs, indent_of, without_markup

# These limits bound the time that the patterns below can take. Descriptions are cut far shorter.
_MAX_READ = 200_000
_MAX_LINE = 2_000
_MAX_CALL_LINES = 20

_PARAMETER_TITLES = frozenset(
    {"args", "arguments", "parameters", "params", "attributes", "options", "optional arguments"}
    | {"keyword args", "keyword arguments", "keyword parameters", "kwargs", "other parameters"}
)
_ADVICE_TITLES = frozenset({"note", "warning", "caution", "important"})
_TITLES = _PARAMETER_TITLES | {
    *("returns", "return", "yields", "yield", "raises", "throws", "warns", "example", "examples"),
    *("usage", "see also", "references", "todo", "methods", "example usage"),
}
_TITLE = re.compile(r"(#+ )?\**([A-Za-z][A-Za-z ]{2,20}?)\**(:+\**|$)\s*(.*)")
_FIELD = re.compile(r":(\w+)(?: +([^`]*?))?:(?:\s+(.*)|$)|@(\w+)(?: +(\S+?))?:\s*(.*)")
_PARAMETER_FIELDS = frozenset({"param", "parameter", "arg", "argument", "key", "keyword", "kwarg"})
_NAME = r"[`*\\]*(\w+)[`*]*"
_GOOGLE_ENTRY = re.compile(rf"(?:[-*] +)?{_NAME}\s*+(?:\((.*?)\)\s*+)?(?::|--?(?= )|—)\s*+(.*)")
_SHARED_ENTRY = re.compile(r"(\w+(?:(?:,? and |, )\w+)+):\s*+(.*)")  # "width, height: In pixels."
_NUMPY_ENTRY = re.compile(r"([`*\\\w]+(?:, *[`*\\\w]+)*)\s*(?::\s*(.*))?")
_SENTENCE_ENTRY = re.compile(r"(?:[-*] +)?(?:[Tt]he |If |Optional )?(?:``?|\*|')(\w+)(?:``?|\*|') +\w")
_CALL_LINE = re.compile(r"(?:\w+\.)*(\w+)\((.*?)\)\s*(?:(?:-+>|=>).*?)?(?:\s-- (.*))?")


def parse_any_style(text: str, name: str | None, parameters: Collection[str]) -> Docstring:
    doc = Docstring()
    lines = _dedented(text[:_MAX_READ])
    if name and lines and f"{name}(" in lines[0]:
        lines = _take_call_lines(doc, lines, name)
    prose: list[str] = []
    for index, (style, title, body) in enumerate(_sections(lines)):
        if style == "sphinx":
            _read_fields(doc, body)
        elif title in _PARAMETER_TITLES:
            _read_parameter_section(doc, style, title, body)
        elif style == "prose":
            rest = _take_loose_entries(doc, body, parameters) if len(body) > 2 else body
            if index == 0 or not any(prose) or _is_advice(rest):
                prose += rest
    doc.description = as_paragraphs(prose)
    return doc


def _dedented(text: str) -> list[str]:
    """Return the lines of `inspect.cleandoc(text)`, in half its time. A blank line becomes empty."""
    first, *rest = text.expandtabs().rstrip().splitlines() or [""]
    margin = min([len(line) - len(body) for line in rest if (body := line.lstrip())], default=0)
    lines = [first.lstrip()[:_MAX_LINE], *[line[margin : margin + _MAX_LINE].rstrip() for line in rest]]
    return lines if lines[0] else list(dropwhile(not_, lines))


def _read_parameter_section(doc: Docstring, style: str, title: str, lines: list[str]) -> None:
    section = Docstring()
    if style == "numpy":
        _read_numpy(section, lines)
    else:
        _read_google(section, lines)
    if title != "attributes":
        doc.entries |= section.entries
        return
    for name, entry in section.entries.items():
        doc.entries.setdefault(name, DocEntry(entry.text, entry.type_text, is_keyword=False))


def _is_advice(lines: list[str]) -> bool:
    return bool(lines) and lines[0].strip().partition(":")[0].lower() in _ADVICE_TITLES


def _take_call_lines(doc: Docstring, lines: list[str], name: str) -> list[str]:
    for _ in range(_MAX_CALL_LINES):
        if not (lines and f"{name}(" in lines[0]):
            break
        last = next((i for i, line in enumerate(lines[:8]) if ")" in line), 0)
        call = _CALL_LINE.fullmatch(" ".join(line.strip() for line in lines[: last + 1]))
        if not call or call[1] != name:
            break
        doc.call_line = call[2] if doc.call_line is None else doc.call_line
        lines = ([call[3]] if call[3] else []) + lines[last + 1 :]
    return lines


def _sections(lines: list[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Yield (style, title, lines) for each section, starting with the opening prose."""
    style, title, title_indent = "prose", "", 0
    body: list[str] = []
    is_indented = False  # if the section's entries are indented, a line at the margin ends it
    has_inline_entry = False
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if not line:
            body.append(line)
        elif style != "prose" and line[: title_indent + 1].isspace():
            is_indented = is_indented or not any(body[has_inline_entry:])
            body.append(line)
        elif _is_underline(text := line.strip()):
            continue
        elif start := _section_start(text, following, style):
            yield style, title, body
            style, title, body = start
            title_indent, is_indented, has_inline_entry = indent_of(line), False, bool(body)
            body = [line] if style == "sphinx" else body
        elif style == "google" and is_indented:
            yield style, title, body
            style, title, body = "prose", "", [line]
        else:
            body.append(line)
    yield style, title, body


def _is_underline(text: str) -> bool:
    return text.startswith(("---", "===", "~~~")) and not text.strip("-=~")


def _section_start(text: str, following: str, style: str) -> tuple[str, str, list[str]] | None:
    if text[0] in ":@" and _FIELD.fullmatch(text):
        return "sphinx", "", []
    if _is_underline(following.strip()):
        title = text.lower().rstrip(":")
        is_section = title in _TITLES or title in ("notes", "warnings") or style != "prose"
        return ("numpy", title, []) if is_section else None
    if style == "numpy" or not (":" in text or text[0] == "#") or not (header := _TITLE.fullmatch(text)):
        return None
    title = header[2].lower()
    # Among entries that are not indented, "options: ..." is a parameter.
    if title not in _TITLES or (header[4] and not header[2][0].isupper()):
        return None
    return "google", title, [header[4]] if header[4] else []


def _entries(
    lines: list[str], match_head: Callable[[str], re.Match[str] | None]
) -> list[tuple[re.Match[str], list[str]]]:
    """Return each line that starts an entry, with its continuation lines."""
    found: list[tuple[re.Match[str], list[str]]] = []
    head_indent = 0
    more: list[str] = []
    for line in lines:
        text = line.lstrip()
        indent = len(line) - len(text)
        if text and (not found or indent <= head_indent) and (head := match_head(text)):
            found.append((head, more := []))
            head_indent = indent
        elif text and indent <= head_indent and more[-1:] == [""]:
            more = []  # a new paragraph belongs to no entry
        else:
            more.append(line)
    return found


def _read_google(doc: Docstring, lines: list[str], is_nested: bool = False) -> None:
    for head, more in _entries(
        lines, lambda text: _GOOGLE_ENTRY.fullmatch(text) or _SHARED_ENTRY.fullmatch(text)
    ):
        if head.re is _SHARED_ENTRY:
            for name in re.split(r",? and |, ", head[1]):
                doc.entries.setdefault(name, DocEntry(as_one_line([head[2], *more]), is_keyword=False))
            continue
        name, type_text, text = head.groups("")
        doc.entries.setdefault(
            name, DocEntry(as_one_line([text, *more]) if more else without_markup(text), type_text)
        )
        if (
            more
            and not is_nested
            and head.string.startswith("**")
            and not head.string.startswith(f"**{name}**")
        ):
            _read_google(doc, more, is_nested=True)  # the names that **kwargs takes


def _read_numpy(doc: Docstring, lines: list[str]) -> None:
    for head, more in _entries(lines, _NUMPY_ENTRY.fullmatch):
        for stars, name in re.findall(r"(\**)(\w+)", head[1]):
            is_keyword = not stars and bool(head[2] or any(more))
            doc.entries.setdefault(name, DocEntry(as_one_line(more), head[2] or "", is_keyword))


def _read_fields(doc: Docstring, lines: list[str]) -> None:
    for head, more in _entries(lines, _FIELD.fullmatch):
        kind, subject, text = head.groups("")[:3] if head[1] else head.groups("")[3:]
        type_text, _, name = subject.strip().rpartition(" ")
        name = name.lstrip("\\*")
        if name and kind in _PARAMETER_FIELDS:
            entry = doc.entries.setdefault(name, DocEntry())
            entry.text, entry.type_text = as_one_line([text, *more]), type_text or entry.type_text
        elif name and kind in ("type", "paramtype"):
            doc.entries.setdefault(name, DocEntry()).type_text = " ".join([text, *more]).strip()


def _take_loose_entries(doc: Docstring, lines: list[str], parameters: Collection[str]) -> list[str]:
    """Move the sentences about single parameters into `doc`, and return the remaining lines."""
    rest = lines[:1]
    taken: dict[str, tuple[str, list[str]]] = {}
    current = rest
    for previous, line, following in zip(lines, lines[1:], [*lines[2:], ""], strict=False):
        head = _loose_head(previous, line, following)
        if head and head[0] in parameters and head[0] not in taken:
            name, type_text, text = head
            current = [text]
            taken[name] = (type_text, current)
        else:
            current = current if line.strip() else rest
            current.append(line)
    for name, (type_text, entry_lines) in taken.items():
        doc.remarks[name] = as_one_line(entry_lines)
        doc.entries.setdefault(name, DocEntry(type_text=type_text))
    return rest


def _loose_head(previous: str, line: str, following: str) -> tuple[str, str, str] | None:
    """Read `name -- text`, a name above indented text, or a sentence about *name* as (name, type, text)."""
    text = line.strip()
    if listed := _GOOGLE_ENTRY.fullmatch(text):
        return listed[1], listed[2] or "", listed[3]
    if text.isidentifier() and indent_of(following) > indent_of(line):
        return text, "", ""
    sentence = _SENTENCE_ENTRY.match(text) if _is_stop(previous) else None
    return (sentence[1], "", text.lstrip("- ")) if sentence else None


def _is_stop(line: str) -> bool:
    return not line.strip() or line.endswith((".", ":"))
