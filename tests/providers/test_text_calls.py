"""Calls that a model wrote into its text."""

from decimal import Decimal

import pytest

from tests.providers.sdks import check_types
from toolrail import Executor, Registry, ToolCall, ToolContext, run_turns_sync
from toolrail.testing import ScriptedModel

ARGUMENTS = '{"pier": "East", "nights": 2}'
CALL = f'{{"name": "book", "arguments": {ARGUMENTS}}}'
LLAMA = CALL.replace("arguments", "parameters")
QWEN = (
    "<function=book>\n<parameter=pier>\nEast\n</parameter>\n<parameter=nights>\n2\n</parameter>\n</function>"
)

READABLE = {
    "hermes": f"<tool_call>\n{CALL}\n</tool_call>",
    "hermes, not closed": f"<tool_call>\n{CALL}",
    "hermes, after thinking": f"<think>I will use <tool_call>{{}}.</think>\n<tool_call>{CALL}</tool_call>",
    "granite": f"<|tool_call|>[{CALL}]",
    "qwen": f"<tool_call>\n{QWEN}\n</tool_call>",
    "qwen, bare": QWEN,
    "llama tag": f"<|python_tag|>{LLAMA}<|eom_id|>",
    "llama json": '{"type": "function", ' + LLAMA[1:],
    "llama function": f"<function=book>{ARGUMENTS}</function>",
    "llama python": "[book(pier='East', nights=2)]",
    "mistral list": f"[TOOL_CALLS] [{CALL}]",
    "mistral args": f"[TOOL_CALLS]book[ARGS]{ARGUMENTS}",
    "mistral, tokens stripped": f"book{ARGUMENTS}",
    "json": CALL,
    "json, name last": f'{{"arguments": {ARGUMENTS}, "name": "book"}}',
    "json, fenced": f"```json\n{CALL}\n```",
    "json, as the API has it": f'[{{"type": "function", "function": {CALL}}}]',
}
UNREADABLE = {
    "quoted": f"The page says to send {CALL} but I will not.",
    "broken": '<tool_call>{"name": "book", "arguments": {"pier": "Ea</tool_call>',
    "one of two broken": f'<tool_call>{CALL}</tool_call><tool_call>{{"name": </tool_call>',
    "only in the thinking": f"<think><tool_call>{CALL}</tool_call></think>",
    "a key twice": '{"name": "book", "arguments": {"pier": "East", "pier": "West"}}',
    "a parameter twice": QWEN.replace("nights", "pier"),
    "a parameter not closed": QWEN.replace("</parameter>", "", 1),
    "half a surrogate pair": "[book(pier='\\ud835')]",
    "code": "[book(pier=open('x').read())]",
    "glm": "<tool_call>book\n<arg_key>pier</arg_key><arg_value>East</arg_value></tool_call>",
    "kimi": f"<|tool_call_begin|>functions.book:0<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>",
    "harmony": f"<|channel|>commentary to=functions.book<|message|>{ARGUMENTS}",
    "invoke": '<invoke name="book"><parameter name="pier">East</parameter></invoke>',
    "too deep": '<tool_call>{"name": "book", "arguments": ' + "[" * 100_000,
}
ANSWERS = [
    "I used book(pier='East') and it worked.",
    "Hermes models wrap calls in <tool_call> tags, as in `<tool_call></tool_call>`.",
    '{"name": "book", "price": 12}',
    '{"id": 7, "name": "book"}',
    '{"name": "Ann", "arguments": {"for": 2}}',
    '{"name": "book", "description": "Book a berth.", "parameters": {}}',
    "[book](https://example.org/book)",
    f"<think>Perhaps {CALL}? No.</think>It is booked already.",
]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def registry(ran):
    registry = Registry()

    @registry.tool
    def book(pier: str, nights: int = 1, price: Decimal | None = None) -> str:
        ran.append((pier, nights) if price is None else price)
        return "Booked."

    return registry


def answer(registry, text, **settings):
    return Executor(registry, **settings).answer_sync("openai-chat", ScriptedModel("openai-chat", [text])())


@pytest.mark.parametrize("form", [*READABLE, *UNREADABLE])
def test_by_default_it_neither_runs_nor_passes_for_an_answer(registry, ran, form):
    text = (READABLE | UNREADABLE)[form]
    turn = answer(registry, text)
    assert (turn.stop, turn.text, ran) == ("malformed", text, [])
    assert [message["role"] for message in turn.messages] == ["assistant", "user"]


def test_markup_shows_a_call_of_an_unknown_tool_too(registry):
    assert answer(registry, READABLE["hermes"].replace("book", "reserve")).stop == "malformed"


def test_a_hidden_tool_is_treated_as_unknown(registry):
    assert answer(registry, CALL, visible=lambda spec, ctx: False).stop == "done"
    assert answer(registry, CALL, visible=lambda spec, ctx: True).stop == "malformed"


@pytest.mark.parametrize("text", ANSWERS)
def test_an_answer_that_only_resembles_a_call_is_final(registry, text):
    turn = answer(registry, text)
    assert (turn.stop, len(turn.messages)) == ("done", 1)


def test_the_loop_asks_for_a_proper_call(registry, ran, dialect):
    executor = Executor(registry)
    model = ScriptedModel(dialect.name, [CALL, ToolCall("book", {"pier": "West"}), "Booked."])
    outcome = run_turns_sync(executor, dialect.name, model, [dialect.user("Book.")])
    assert (outcome.stop, outcome.text, ran) == ("done", "Booked.", [("West", 1)])
    assert "the call did not run" in str(model.requests[1].messages[-1])
    check_types(dialect.name, outcome.messages, executor.tools(dialect.name))


def test_the_loop_gives_up_on_a_model_that_only_writes_text(registry):
    outcome = run_turns_sync(Executor(registry), "ollama", ScriptedModel("ollama", [CALL] * 3), [])
    assert outcome.stop == "stuck" and "in its text" in outcome.reason


@pytest.mark.parametrize("form", READABLE)
def test_with_the_option_it_runs_and_is_echoed_as_a_proper_call(registry, ran, form):
    turn = answer(registry, READABLE[form], text_calls=True)
    assert (ran, turn.stop, turn.text) == ([("East", 2)], "done", "")
    [call] = turn.messages[0]["tool_calls"]
    assert turn.messages[1] == {"role": "tool", "tool_call_id": call["id"], "content": "Booked."}


@pytest.mark.parametrize("form", UNREADABLE)
def test_with_the_option_a_doubtful_call_still_does_not_run(registry, ran, form):
    assert (answer(registry, UNREADABLE[form], text_calls=True).stop, ran) == ("malformed", [])


@pytest.mark.parametrize("form", ["hermes", "qwen", "llama function", "llama python", "mistral args", "json"])
def test_several_calls_after_prose_run_in_order(registry, ran, form, dialect):
    text = "\n".join(["I will book both.", READABLE[form], READABLE[form].replace("East", "We)st")])
    executor = Executor(registry, text_calls=True)
    turn = executor.answer_sync(dialect.name, ScriptedModel(dialect.name, [text])())
    assert (ran, turn.text) == ([("East", 2), ("We)st", 2)], "I will book both.")
    assert len(dialect.answers(turn.messages)) == 2
    check_types(dialect.name, turn.messages, executor.tools(dialect.name))


@pytest.mark.parametrize(
    "text", ['{"name": "book", "arguments": {"pier": "E", "price": %s}}', "[book(pier='E', price=%s)]"]
)
def test_an_amount_keeps_its_digits(registry, ran, text):
    answer(registry, text % "12345678901234567.89", text_calls=True)
    assert ran == [Decimal("12345678901234567.89")]


def test_a_call_in_a_reply_that_was_cut_off_does_not_run(registry, ran, dialect):
    turn = Executor(registry, text_calls=True).answer_sync(dialect.name, dialect.reply(text=CALL, cut=True))
    assert (turn.stop, ran) == ("cut", [])


def test_replies_with_no_id_are_told_apart_by_the_calls_in_their_text(registry, ran):
    executor, ctx = Executor(registry, text_calls=True), ToolContext("run")
    for pier in "East", "West", "West":
        executor.answer_sync("openai-chat", {"role": "assistant", "content": CALL.replace("East", pier)}, ctx)
    assert ran == [("East", 2), ("West", 2)]
