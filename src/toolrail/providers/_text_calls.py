"""Finds the calls that a model wrote into its text, as open models do when the server has no parser.

Detection is loose, since a false alarm costs only a request. Parsing is strict, since its calls run.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace

from toolrail._arguments.json_input import Unreadable, read_leniently
from toolrail._data.calls import ToolCall
from toolrail.providers._base import Provider
from toolrail.providers._call_ids import make_call_id
from toolrail.providers._reply import Reply
from toolrail.providers._wire import arguments_text, close_arguments, open_arguments

_NAME = r"[A-Za-z_][\w.-]{0,127}+"
_TAG = r"(?:\w{1,20}:)?(?:tool_calls?|function_calls?|TOOLCALL)"
_BAR_TOKEN = r"\|(?:python_tag|python_start|tool_call\w{0,20})\|>"
_TOKEN = rf"<{_BAR_TOKEN}|\[TOOL_CALLS\]"
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_ARGUMENTS_KEY = rf"""["'](?:{"|".join(_ARGUMENT_KEYS)})["']\s*+:"""
_CALL_START = rf"\s*+(?:[\[{{]|<[^/]|```|{_NAME}(?:[\[{{(:]|\s*+(?:[{{]|<arg_key>|</{_TAG}>)))"

# A chat template's markup marks a call whatever tool it names, and even if the rest is broken.
# Each pattern starts with a literal, which `re` finds ten times faster than an alternation.
_MARKUP = (
    re.compile(
        rf'<(?:(?:{_TAG}>|{_BAR_TOKEN}){_CALL_START}|function={_NAME}>|invoke name="|｜tool▁call▁begin｜>)'  # noqa: RUF001
    ),
    re.compile(rf"\[TOOL_CALLS\]{_CALL_START}"),
    re.compile(r"to=functions\.\w"),
)
# Without markup, the text has to name one of the tools.
_JSON_NAME = re.compile(
    rf"""["'](?:name|tool|tool_name|function)["']\s*+:\s*+["'](?:functions\.)?({_NAME})["']\s*+"""
    rf"(?:,\s*+({_ARGUMENTS_KEY})|}})"
)
_JSON_ARGUMENTS = re.compile(_ARGUMENTS_KEY)
_BARE_CALL = rf'({_NAME})(?:\(\s*+(?:\w++\s*+=|\))|\s*+{{\s*+")'
_CALL_AT_START = re.compile(rf"\A(?:```\w*+\s*+)?{_BARE_CALL}")
_CALL_IN_LIST = re.compile(rf"\[(?<![^\n]\[){_BARE_CALL}")  # at the start of a line

_FIRST_CALL = re.compile(
    rf'<{_TAG}>|{_TOKEN}|<function=|(?:```\w*+\s*+)?(?:\[\s*+)?{{\s*+"'
    rf"|{_CALL_IN_LIST.pattern}|{_CALL_AT_START.pattern}"
)
_BETWEEN_CALLS = re.compile(
    rf"(?:[\s,;]|</?{_TAG}>|</function>|{_TOKEN}|<\|(?:python_end|eom_id|eot_id)\|>|```\w*+|[\[\]])*+"
)
_NAME_THEN_JSON = re.compile(
    rf"(?:<function=({_NAME})>|({_NAME})(?:\[CALL_ID\]\w++)?(?:\[ARGS\])?)\s*+(?={{)"
)
_XML_FUNCTION = re.compile(rf"<function=({_NAME})>\s*+")
_XML_PARAMETER = re.compile(r"<parameter=([^<>]++)>\n?((?:(?!<parameter=).)*?)\n?</parameter>\s*+", re.S)
_PYTHON_CALL = re.compile(rf"({_NAME})\(")
_PYTHON_TOKEN = re.compile(r""""(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?|(\w++)\s*+=|\w++|\s++|.""", re.S)
_DECODER = json.JSONDecoder()

_Found = tuple[ToolCall, int]
"""A call, and the position after it."""


def check_text(provider: Provider, reply: Reply, is_tool: Callable[[str], bool], reads: bool) -> Reply:
    """Mark a final answer that holds a call as malformed, or with `reads`, turn its text into calls."""
    if reply.calls or reply.stop != "done":
        return reply
    _, _, answer = reply.text.rpartition("</think>")
    answer = answer.strip() or reply.text  # a call in the reasoning counts only if nothing follows it
    if not _holds_call(answer, is_tool):
        return reply
    if not (reads and (read := _read(answer))):
        return replace(reply, stop="malformed")
    text, calls = read
    for place, call in enumerate(calls):
        call.id = make_call_id(reply.id, place) if provider.needs_call_ids else None
    made_ids = frozenset(call.id for call in calls if call.id)
    return replace(reply, echo=provider.model_turn(text, calls), calls=calls, text=text, made_ids=made_ids)


def _holds_call(text: str, is_tool: Callable[[str], bool]) -> bool:
    if any(markup.search(text) for markup in _MARKUP):
        return True
    if any(
        match and is_tool(match[1]) for match in (_CALL_AT_START.match(text), *_CALL_IN_LIST.finditer(text))
    ):
        return True
    arguments = _JSON_ARGUMENTS.search(text) if "{" in text else None
    return arguments is not None and any(
        is_tool(match[1]) and (match[2] or arguments.start() < match.start())
        for match in _JSON_NAME.finditer(text)
    )


def _read(text: str) -> tuple[str, list[ToolCall]] | None:
    """Returns the prose and the calls after it, or None if prose follows a call, which may be a quotation."""
    if (first := _FIRST_CALL.search(text)) is None:
        return None
    calls, position = [], first.start()
    try:
        while (position := _skip(text, position)) < len(text):
            call, position = _read_call(text, position)
            arguments_text(call).encode()  # raises for a lone surrogate, which no request can carry
            calls.append(call)
    except (ValueError, RecursionError, Unreadable):
        return None
    return (text[: first.start()].rstrip(), calls) if calls else None


def _skip(text: str, position: int) -> int:
    match = _BETWEEN_CALLS.match(text, position)
    return match.end() if match else position


def _read_call(text: str, position: int) -> _Found:
    if text[position] == "{":
        _, end = _DECODER.raw_decode(text, position)
        return _from_json(text[position:end]), end
    if head := _NAME_THEN_JSON.match(text, position):
        _, end = _DECODER.raw_decode(text, head.end())
        return ToolCall(head[1] or head[2], text[head.end() : end]), end
    if head := _XML_FUNCTION.match(text, position):
        return _read_xml(head[1], text, head.end())
    if head := _PYTHON_CALL.match(text, position):
        return _read_python(head[1], text, head.end())
    raise ValueError("not a call")


def _from_json(text: str) -> ToolCall:
    fields = open_arguments(text) or {}
    if isinstance(fields.get("function"), dict):
        fields = fields["function"]
    keys = fields.keys() - {"name", "type", "id"}
    if not isinstance(fields.get("name"), str) or len(keys) > 1 or not keys.issubset(_ARGUMENT_KEYS):
        raise ValueError("not a call")
    arguments = fields[keys.pop()] if keys else {}
    return ToolCall(fields["name"], arguments if isinstance(arguments, str) else close_arguments(arguments))


def _read_xml(name: str, text: str, position: int) -> _Found:
    """Qwen's form has no types. Each value stays text, and argument repair converts it."""
    arguments: dict[str, str] = {}
    while (parameter := _XML_PARAMETER.match(text, position)) and parameter[1] not in arguments:
        arguments[parameter[1]], position = parameter[2], parameter.end()
    if not text.startswith("</function>", position):
        raise ValueError("the call is not closed")
    return ToolCall(name, close_arguments(arguments)), position


def _read_python(name: str, text: str, position: int) -> _Found:
    """Llama's `name(key=literal)`, rewritten as a dict for the argument parser. Nothing is evaluated."""
    pieces: list[str] = []
    depth = 1
    for token in _PYTHON_TOKEN.finditer(text, position):
        depth += (token[0] == "(") - (token[0] == ")")
        if not depth:
            arguments, _ = read_leniently(f"{{{''.join(pieces)}}}")
            return ToolCall(name, close_arguments(arguments)), token.end()
        pieces.append(f'"{token[1]}":' if token[1] else token[0])
    raise ValueError("the call is not closed")
