"""Joins what streams send in pieces, in linear time."""

from typing import Any, AnyStr

from toolrail.providers._wire import json_object

ENDED_EARLY = "the stream ended early"

_MAX_FAILED_PARSES = 8


class JsonFragments:
    """The arguments of one call, as they arrive."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._depth = 0
        self._failed_parses = 0
        self.whole = False
        """Whether the pieces so far are known to make one JSON object."""

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        if "{" in piece or "}" in piece:
            self._depth += piece.count("{") - piece.count("}")
            # Braces inside strings can fool the count, so the parses that it prompts are rationed.
            if self._depth <= 0 and self._failed_parses < _MAX_FAILED_PARSES and piece.rstrip()[-1] == "}":
                self._failed_parses += not self.check()
                return
        if self.whole and piece.strip():
            self.whole = False

    def check(self) -> bool:
        self.whole = json_object(self.text()) is not None
        return self.whole

    def text(self) -> str:
        return "".join(self._pieces)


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
