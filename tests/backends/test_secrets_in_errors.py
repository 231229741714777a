"""Hidden values that an exception quotes."""

import pytest
from pydantic import BaseModel, Secret, SecretBytes, SecretStr, field_validator

from toolrail import Executor, Registry, ToolCall, ToolError


def text_of(error, hidden):
    def unlock(pin):
        raise error

    registry = Registry()
    registry.wrap(unlock, inject={"pin": lambda ctx: hidden}, errors=(ValueError, KeyError))
    return Executor(registry).call_sync(ToolCall("unlock")).text


@pytest.mark.parametrize(
    ("error", "hidden", "text"),
    [
        (ValueError("bad pin 482, try 14820"), "482", "ValueError: bad pin [hidden], try 14820"),
        (ValueError("bad pin 482"), {"card": ["482"]}, "ValueError: bad pin [hidden]"),
        (KeyError("a\\b"), "a\\b", "KeyError: '[hidden]'"),
        (ValueError("?q=key%3Dsk-123456"), "sk-123456", "ValueError: ?q=key%3D[hidden]"),
        (ValueError("ab is hidden"), ["ab", "hidden", "", " "], "ValueError: [hidden] is [hidden]"),
        (ToolError("Only EUR is accepted."), "EUR", "Only EUR is accepted."),
        (ToolError("bad pin 482"), SecretStr("482"), "bad pin [hidden]"),
        (ToolError("bad pin 482"), SecretBytes(b"482"), "bad pin [hidden]"),
        (ToolError("bad pin 482"), Secret[int](482), "bad pin [hidden]"),
    ],
)
def test_a_short_secret_does_not_reach_the_model(error, hidden, text):
    assert text_of(error, hidden) == text


@pytest.mark.parametrize(
    ("nights", "pin", "text"),
    [
        (0, "1234", "Invalid arguments for Stay:\n- nights: must not be 0"),
        (1, "0", "Stay failed with an internal error. The details were logged."),
    ],
)
def test_a_model_that_is_the_tool_reports_only_its_shown_fields(nights, pin, text):
    class Stay(BaseModel):
        nights: int
        pin: str

        @field_validator("*")
        @classmethod
        def not_zero(cls, value):
            if not int(value):
                raise ValueError("must not be 0")
            return value

    registry = Registry()
    registry.wrap(Stay, fixed={"pin": pin})
    assert Executor(registry).call_sync(ToolCall("Stay", {"nights": nights})).text == text
