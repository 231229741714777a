"""Turns documentation markup into plain text."""

import re
from collections.abc import Iterable, Iterator

from toolrail._signature.prose import MAX_DESCRIPTION

_MAX_CLEANED = 3 * MAX_DESCRIPTION

_EXAMPLE_OR_DIRECTIVE = (">>>", ".. ")
_ADVICE = re.compile(r"\.\. (note|warning|caution|important|danger|attention)::\s*", re.IGNORECASE)
_HAS_BLOCK = re.compile(r">>>|\.\. |```|::")
_HAS_MARKUP = re.compile(r"[`*\\\b]|\]\(|\]_|::|</a>")
_LEAD_IN = re.compile(r"(?:(?<=\.)\s+|\n\n)(?:(?:for )?(?:example|instance)s?|e\.g\.):$", re.IGNORECASE)
_MARKUP = (
    (r"(?::[\w-]+){1,2}:`([^`<]+?)\s*<[^`>]+>`", r"\1"),  # :ref:`text <target>`
    (r"(?::[\w-]+){1,2}:`[~.!]*([^`]+)`", r"\1"),  # :class:`~name`
    (r"`([^`<]+?)\s*<[^`>]+>`_+", r"\1"),  # `text <url>`_
    (r"(`{1,2})([^`]+)\1_{0,2}(?!\w)", r"\2"),
    (r"``", ""),
    (r"(?<![\w*\\'\"/])(\*{1,2})(?=\w)([^*\n]*\w[:.]?)\1(?![\w*])", r"\2"),  # *emphasis*
    (r"(?<!\w)\[([^\]\n]+)\]\((?:https?://|[/#])[^)\s]+\)", r"\1"),
    (r"<a href=[^<>]+>([^<>]+)</a>", r"\1"),
    (r" ?\[\w+\]_|\x08", ""),
    (r"\\([*_])", r"\1"),
    (r"(?m) ?::$", ":"),
)


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip())


def without_blocks(lines: Iterable[str]) -> Iterator[str]:
    """Yield the lines outside doctests, code fences, literal blocks and directives."""
    in_fence = in_doctest = False
    block_indent: int | None = None
    for line in lines:
        text = line.strip()
        if block_indent is not None and text and indent_of(line) <= block_indent:
            block_indent = None
        in_doctest = text.startswith(">>>") or (in_doctest and bool(text))
        if text.startswith("```"):
            in_fence ^= text.count("```") == 1
        elif in_fence or in_doctest or (text and block_indent is not None):
            continue
        elif not text.startswith(_EXAMPLE_OR_DIRECTIVE):
            block_indent = indent_of(line) if text.endswith("::") else block_indent
            yield line
        elif advice := _ADVICE.match(text):
            yield f"{advice[1].title()}: {text[advice.end() :]}".rstrip()
        else:
            block_indent = indent_of(line)


def without_markup(text: str) -> str:
    if _HAS_MARKUP.search(text):
        for pattern, replacement in _MARKUP:
            text = re.sub(pattern, replacement, text)
    return text


def as_paragraphs(lines: list[str]) -> str:
    text = "\n".join(lines)
    if _HAS_BLOCK.search(text):
        text = "\n".join(without_blocks(lines))
    text = without_markup(text.strip()[:_MAX_CLEANED])
    if text.endswith(":"):  # the example that it introduced was removed
        text = _LEAD_IN.sub("", text).rstrip()
    return re.sub(r"\n{3,}", "\n\n", text) if "\n\n\n" in text else text


def as_one_line(lines: list[str]) -> str:
    if lines and not any(lines[1:]):
        return without_markup(lines[0].strip())
    return " ".join(as_paragraphs(lines).split())
