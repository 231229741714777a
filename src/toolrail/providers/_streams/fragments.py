"""Joins the fragments of a stream, in linear time."""

import json
from typing import Any, AnyStr

from toolrail.providers._wire import canonical_arguments, json_object

_MAX_FAILED_PARSES = 8
_DECODER = json.JSONDecoder()


class JsonFragments:
    """The arguments of one call, as they arrive."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._depth = 0
        self._failed_parses = 0
        self.whole = False
        """Whether the pieces so far are known to form one JSON object."""
        self.is_empty_object = False
        """Whether that object is `{}`, which some servers send before the real arguments."""

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        if self.whole and piece.strip():
            self.whole = self.is_empty_object = False
        if "{" in piece or "}" in piece:
            self._depth += piece.count("{") - piece.count("}")
            # Braces inside strings can fool the count, so the number of trial parses is limited.
            if self._depth <= 0 and self._failed_parses < _MAX_FAILED_PARSES and piece.rstrip()[-1] == "}":
                self._failed_parses += not self.check()

    def check(self) -> bool:
        self.whole = json_object(text := self.text()) is not None
        if self.whole:
            self._pieces, self.is_empty_object = [text], text.strip() == "{}"
        return self.whole

    def text(self) -> str:
        """Returns the joined pieces, without any text that the server sent twice."""
        joined = "".join(self._pieces)
        if self.whole or len(self._pieces) < 2 or _is_json_so_far(joined):
            return joined
        text = without_repeats(_latest_snapshot(self._pieces))
        return joined if json_object(text) is None else text


def _is_json_so_far(text: str) -> bool:
    """Whether the text is JSON or the start of JSON. Such text is never deduplicated."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
    except (ValueError, RecursionError):
        pass  # past the parser's limits, which the executor reports
    return True


def _latest_snapshot(pieces: list[str]) -> str:
    """Some servers send all the text so far, in every piece or in the last one."""
    kept: list[str] = []
    length = 0
    for piece in pieces:
        if length <= len(piece) and piece.startswith("".join(kept)):
            kept, length = [], 0
        kept.append(piece)
        length += len(piece)
    return "".join(kept)


def without_repeats(text: str) -> str:
    """If `text` is one object repeated, or one object and `{}`, returns that object. Otherwise `text`."""
    objects: dict[str, str] = {}
    position = 0
    try:
        while (start := text.find("{", position)) >= 0 and not text[position:start].strip():
            _, position = _DECODER.raw_decode(text, start)
            objects.setdefault(canonical_arguments(text[start:position]), text[start:position])
    except (ValueError, RecursionError):
        return text
    if len(objects) > 1:
        objects.pop("{}", None)
    return objects.popitem()[1] if len(objects) == 1 and not text[position:].strip() else text


class Fields:
    """A dict whose text fields and lists arrive in pieces."""

    def __init__(self, start: dict[str, Any] | None = None) -> None:
        self.settled = dict(start or {})
        self._texts: dict[str, list[Any]] = {}
        self._lists: dict[str, list[Any]] = {}

    def add(self, key: str, piece: Any) -> None:
        """Append to a text, bytes or a list, update a dict, or set anything else."""
        if isinstance(piece, (str, bytes)):
            self._texts.setdefault(key, []).append(piece)
        elif isinstance(piece, list):
            self._lists.setdefault(key, []).extend(piece)
        elif isinstance(piece, dict):
            self.settled[key] = {**(self.settled.get(key) or {}), **piece}
        elif piece is not None:
            self.settled[key] = piece

    def joined(self) -> dict[str, Any]:
        start = self.settled
        texts = {key: _join(start.get(key), pieces) for key, pieces in self._texts.items()}
        lists = {key: [*(start.get(key) or ()), *pieces] for key, pieces in self._lists.items()}
        return {**start, **texts, **lists}


def _join(start: AnyStr | None, pieces: list[AnyStr]) -> AnyStr:
    empty = pieces[0][:0]
    return (start or empty) + empty.join(pieces)
