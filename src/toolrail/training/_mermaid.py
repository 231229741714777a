"""Draws a trace."""

from toolrail.training._parameter import Parameter, quote

LABEL_LENGTH = 60


def draw(last: Parameter) -> str:
    ids = {node: f"n{number}" for number, node in enumerate(reversed(last.trace()))}
    lines = ["flowchart TD"]
    for node, name in ids.items():
        label = "<br>".join(_escaped(part) for part in (node.role, quote(node.data)) if part) or " "
        lines.append(f'    {name}(["{label}"])' if node.trainable else f'    {name}["{label}"]')
    lines += [f"    {ids[earlier]} --> {name}" for node, name in ids.items() for earlier in node.predecessors]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    """Mermaid reads quotes, HTML and Markdown inside a label, so all punctuation goes in as entity codes."""
    text = " ".join(text.split())
    short = text if len(text) <= LABEL_LENGTH else f"{text[:LABEL_LENGTH]}..."
    return "".join(c if c.isalnum() or c in " ,.?" else f"#{ord(c)};" for c in short)
