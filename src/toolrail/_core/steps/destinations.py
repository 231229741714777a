"""Finds destinations in text, and compares different spellings of them."""

import html
import re
from collections.abc import Iterator

_OPENING = "\"'`([{<*“‘«"  # noqa: RUF001
_CLOSING = "\"'`)]}>*”’».,;:!?"  # noqa: RUF001

_SEPARATOR = re.compile(r'[\s<>"]+|\]\(')
_ADDRESS = re.compile(r"[A-Za-z0-9._%+'-]+@[A-Za-z0-9.-]+")
_URL = re.compile(r"((?:[A-Za-z]+://|[Ww]{3}\.)[A-Za-z0-9.:-]+)([/?#].*)?", re.DOTALL)
# Chat and mail programs also make a link of a bare name such as evil.com, or of any name that has a path.
_LINK = re.compile(
    r"//[^/]|\bwww\.|\b(?:https?|ftp|mailto|tel|sms|data|javascript):.|.@[^@]*?[^@.]\.[^.]|\w\.(?:[^\W\d]{2,20}|\d{1,3})(?::\d+)?[/?#]"
    r"|\w\.(?:com|net|org|edu|gov|info|biz|io|ai|app|dev|xyz|top|site|online|link|me|ly|shop|store|cloud)\b"
    r"|\w\.(?:co|us|uk|de|fr|nl|it|es|ch|eu|ca|au|br|jp|ru|cn|tv|cc|gg|tk)\b|\b\d{1,3}(?:\.\d{1,3}){3}\b",
    re.IGNORECASE,
)
_ENDS_WORD = re.compile(rf"(?:['’]s)?[{re.escape(_CLOSING)}]*(?:\s|$)")  # noqa: RUF001
_REFERENCE = re.compile(r"&#[xX]?[0-9A-Fa-f]{1,8};?|&[A-Za-z]{1,32};")
_LONGEST_PLAIN_WORD = 2000


def links_in(text: str) -> Iterator[str]:
    """Each whole word that holds a link or an e-mail address."""
    if "&" in text:  # as a browser or a Markdown viewer would read it
        text = _REFERENCE.sub(lambda found: html.unescape(found[0]), text)
    if "." in text or ":" in text or "//" in text:
        for word in _SEPARATOR.split(text):
            if word.isalnum() or not (word := word.lstrip(_OPENING).rstrip(_CLOSING)):
                continue
            # The pattern could be slow on a huge word, so any such word with "." or "//" counts as a link.
            if ("." in word or "//" in word) if len(word) > _LONGEST_PLAIN_WORD else _LINK.search(word):
                yield word


def folded(value: str) -> str:
    """Lower-case an e-mail address or a URL's host, in ASCII only. Anything else is unchanged."""
    if "@" in value and _ADDRESS.fullmatch(value):
        return value.lower()
    if "." in value and (url := _URL.fullmatch(value)):
        return url[1].lower() + ("" if url[2] in (None, "/") else url[2])
    return value


def is_said_in(value: str, text: str) -> bool:
    """Whether a value appears in a text as whole words, ignoring the punctuation around them."""
    if not value or value != value.strip() or value[0] in _OPENING or value[-1] in _CLOSING:
        return False
    wanted = folded(value)
    can_fold = ("@" in value and _ADDRESS.fullmatch(value)) or ("." in value and _URL.fullmatch(value))
    searched, sought = (_lowered(text), _lowered(wanted)) if can_fold else (text, value)
    start = searched.find(sought)
    while start >= 0:
        end = start + len(sought)
        if can_fold and text.startswith("/", end):
            end += 1
        if _starts_word(text, start) and _ENDS_WORD.match(text, end) and folded(text[start:end]) == wanted:
            return True
        start = searched.find(sought, start + 1)
    return False


def _lowered(text: str) -> str:
    """Lower-case ASCII letters only, since `str.lower` can change the length of other text."""
    return (
        text.lower()
        if text.isascii()
        else text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")
    )


def _starts_word(text: str, start: int) -> bool:
    while start and text[start - 1] in _OPENING:
        start -= 1
    return not start or text[start - 1].isspace()
