"""Deterministic models whose answers depend only on the text that they are shown."""

import json
import re

from toolrail import Registry


def words(text):
    return set(re.findall(r"[a-z]{4,}", text.lower()))


def chooser(prompt, request, tools):
    """Calls the tool whose description shares most words with the request, as an OpenAI reply."""
    best = max(tools, key=lambda tool: len(words(request) & words(tool["function"]["description"])))[
        "function"
    ]
    number = int(re.search(r"\d+", request)[0])
    [(name, parameter)] = best["parameters"]["properties"].items()
    value = number * 100 if "cents" in words(parameter.get("description", "")) else number
    call = {"name": best["name"], "arguments": json.dumps({name: value})}
    message = {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": call}]}
    return {"choices": [{"message": message, "finish_reason": "tool_calls"}]}


def current_text(prompt):
    return re.search(r"<current>\n(.*?)\n</current>", prompt, re.DOTALL)[1]


def listed_under(heading, prompt):
    found = re.search(rf"{heading}.*:\n((?:- .*\n)+)", prompt)
    return found[1] if found else ""


def reflector(prompt):
    """Gives a tool the words of the requests that should have reached it, and takes away the others'."""
    kept = words(current_text(prompt))
    if "the parameter" in prompt:
        kept |= {"cents"} if re.search(r"-> (\d+)00, not \1\n", prompt) else set()
    kept -= words(listed_under("the wrong tool", prompt))
    kept |= words(listed_under("the right tool", prompt))
    return f"Here it is.\n<new>{' '.join(sorted(kept))}</new>"


def shop(ran=None):
    """Tools with a misleading description each."""
    registry = Registry()

    @registry.tool
    def op_a(number: int):
        """Parcel, money and other things."""
        ran.append("op_a")

    @registry.tool(require_approval=True)
    def op_b(number: int):
        """Legacy entry point."""
        ran.append("op_b")

    return registry


TRAIN = [
    ("send money back for order 1", "op_b"),
    ("where is parcel 2", "op_a"),
    ("refund the money of 3", "op_b"),
    ("track parcel 4", "op_a"),
]
VALIDATION = [("refund 5", "op_b"), ("money back on 6", "op_b"), ("parcel 7 is late", "op_a")]
HELD_OUT = [("please refund 8", "op_b"), ("I want my money back, 9", "op_b"), ("find parcel 10", "op_a")]
