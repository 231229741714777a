"""Reads a docstring. One pattern matches the commonest form, and `docstring_styles` reads any other."""

import re
from collections.abc import Collection

from toolrail._signature.interface import DocEntry, Docstring

_TEXT = r"""\w[\w ,.;'"()/?!%$&+=-]{0,500}+(?<![ ])"""  # part of one line, with no markup
_ENTRY = re.compile(r" +(\w+): (.*)")
# A summary, and then "Args:" and "Returns:" with one line for each entry.
_SIMPLE = re.compile(
    rf"""\n?\ *+(?P<summary>{_TEXT})
    (?:\n\n(?P<margin>\ *)Args:(?P<entries>(?:\n(?P=margin)\ {{4}}\w{{1,99}}:\ {_TEXT})++)
       (?:\n\n(?P=margin)Returns:\n(?P=margin)\ {{4}}{_TEXT})?
    )?\s*""",
    re.VERBOSE,
)


def parse_docstring(text: object, name: str | None = None, parameters: Collection[str] = ()) -> Docstring:
    """Parse a docstring. With `parameters`, also find the sentences that describe one of them."""
    if not isinstance(text, str):
        return Docstring()
    if (simple := _SIMPLE.fullmatch(text)) and f"{name}(" not in text:
        doc = Docstring(simple["summary"])
        for key, said in _ENTRY.findall(simple["entries"] or ""):
            doc.entries.setdefault(key, DocEntry(said))
        return doc
    from toolrail._signature.docstring_styles import parse_any_style

    return parse_any_style(text, name, parameters)
