"""Keeps descriptions short."""

import re

MAX_DESCRIPTION = 1024
MAX_PARAMETER_DESCRIPTION = 512


def shorten(text: str, limit: int) -> str:
    """Cut text to `limit` characters, at the end of a sentence if there is one in the second half."""
    if len(text) <= limit:
        return text
    ends = [match.end() for match in re.finditer(r"[.!?](?=\s)|。|\S(?=\n\n)", text[: limit + 1])]
    ends = [end for end in ends if limit // 2 <= end <= limit]
    return text[: ends[-1]] if ends else text[: limit - 1].rsplit(" ", 1)[0] + "…"
