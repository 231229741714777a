"""Draws a graph as a Mermaid flowchart."""

from collections.abc import Iterable

LABEL_LENGTH = 60


def flowchart(nodes: Iterable[tuple[Iterable[str], bool]], edges: Iterable[tuple[int, int]]) -> str:
    """A node is the lines of its label, and whether it has round ends. An edge joins two nodes by index."""
    lines = ["flowchart TD"]
    for number, (parts, is_round) in enumerate(nodes):
        label = "<br>".join(_escaped(part) for part in parts if part) or " "
        lines.append(f'    n{number}(["{label}"])' if is_round else f'    n{number}["{label}"]')
    lines += [f"    n{start} --> n{end}" for start, end in edges]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    """Mermaid reads quotes, HTML and Markdown inside a label, so all punctuation goes in as entity codes."""
    text = " ".join(text.split())
    short = text if len(text) <= LABEL_LENGTH else f"{text[:LABEL_LENGTH]}..."
    return "".join(c if c.isalnum() or c in " ,.?" else f"#{ord(c)};" for c in short)
