"""When the loop stops, and what it leaves in the history."""

import pytest

from tests.providers.dialects import DIALECTS, calls
from tests.providers.shop import shop, track
from toolrail import Executor, ToolCall, run_turns, run_turns_sync
from toolrail.testing import ScriptedModel

CLAUDE = DIALECTS["anthropic"]
TRACK = calls(("track", {"parcel_id": 7}))


@pytest.fixture(params=["sync", "async"])
def play(request):
    async def play(executor, dialect, replies, messages, **options):
        script = iter(replies)

        def ask(messages, tools):
            reply = next(script)
            if isinstance(reply, Exception):
                raise reply
            return reply

        run = run_turns if request.param == "async" else run_turns_sync
        outcome = run(executor, dialect.name, ask, messages, **options)
        return await outcome if request.param == "async" else outcome

    return play


async def test_it_stops_at_the_step_limit_with_every_call_answered(play):
    seen = []
    outcome = await play(
        Executor(shop()), CLAUDE, [CLAUDE.reply(TRACK)] * 9, [], max_steps=3, on_turn=seen.append
    )
    assert (outcome.stop, len(CLAUDE.answers(outcome.messages)), seen) == ("max_steps", 3, outcome.turns)


async def test_a_paused_turn_is_sent_back(play):
    paused = {**CLAUDE.reply(text="Searching."), "stop_reason": "pause_turn"}
    outcome = await play(Executor(shop()), CLAUDE, [paused, CLAUDE.stream(text="Found it.")], [])
    assert (outcome.stop, outcome.text, len(outcome.messages)) == ("done", "Found it.", 2)


async def test_a_cut_call_is_tried_again_and_cut_text_ends_the_loop(play):
    replies = [CLAUDE.reply(TRACK, cut=True), CLAUDE.reply(text="It is in", cut=True)]
    outcome = await play(Executor(shop()), CLAUDE, replies, [])
    assert (outcome.stop, len(outcome.turns)) == ("cut", 2)


async def test_calls_that_ran_stay_in_the_history_when_a_request_fails(play):
    messages = []
    with pytest.raises(ConnectionError):
        await play(Executor(shop()), CLAUDE, [CLAUDE.reply(TRACK), ConnectionError()], messages)
    assert CLAUDE.answers(messages) == [("call_0", "parcel 7 is in Utrecht")]


async def test_a_pending_approval_stops_it_and_another_executor_finishes_the_turn(play, dialect, tmp_path):
    def executor():
        return Executor(
            shop(track, require_approval=True), store=f"sqlite:///{tmp_path}/tools.db", search=True
        )

    reply = dialect.reply(
        calls(("call_tool", {"name": "track", "arguments": {"parcel_id": 7}})), "One moment."
    )
    outcome = await play(executor(), dialect, [reply], [])
    assert (outcome.stop, outcome.messages) == ("pending", [])

    elsewhere = executor()
    await elsewhere.approve(outcome.pending[0].approval_id)
    turn = await elsewhere.resume_turn(outcome.turns[-1].id)
    unpaused = await Executor(shop(track), search=True).answer(dialect.name, reply)
    assert turn.messages == unpaused.messages


async def test_the_loop_goes_on_after_a_streamed_turn_pauses_twice(play, dialect, tmp_path):
    ran = []

    def pay(amount: int):
        ran.append(amount)
        return f"paid {amount}"

    registry = shop(track)
    registry.wrap(pay, require_approval=True)
    executor = Executor(registry, store=f"sqlite:///{tmp_path}/tools.db", tenant="main")
    messages = [dialect.user("Pay.")]
    asked = calls(("track", {"parcel_id": 7}), ("pay", {"amount": 1}), ("pay", {"amount": 2}))
    turn = (await play(executor, dialect, [dialect.stream(asked, "On it.")], messages)).turns[-1]
    while turn.pending:
        await executor.approve(turn.pending[0].approval_id)
        turn = await executor.resume_turn(turn)
    messages += turn.messages

    outcome = await play(executor, dialect, [dialect.reply(text="Paid.")], messages)
    echo = dialect.echo(dialect.reply(asked, "On it."))
    assert (outcome.stop, ran, messages[1 : 1 + len(echo)]) == ("done", [1, 2], echo)
    assert [text for _, text in dialect.answers(messages)] == ["parcel 7 is in Utrecht", "paid 1", "paid 2"]


@pytest.mark.parametrize("mended", range(3), ids=["before the pause", "at the pause", "after the pause"])
def test_a_resumed_turn_echoes_mended_arguments_as_json(mended, tmp_path):
    registry = shop(track)
    registry.wrap(track, name="gated", require_approval=True)
    executor = Executor(registry, store=f"sqlite:///{tmp_path}/tools.db")
    reply = DIALECTS["openai-chat"].reply(
        calls(*[(name, {"parcel_id": 7}) for name in ("track", "gated", "track")])
    )
    reply["choices"][0]["message"]["tool_calls"][mended]["function"]["arguments"] = "{'parcel_id': 8}"
    paused = executor.answer_sync("openai-chat", reply)
    executor.approve_sync(paused.pending[0].approval_id)
    turn = executor.resume_turn_sync(paused)
    assert [result.status for result in turn.results] == ["ok"] * 3
    assert turn.messages[0] == paused.messages[0]
    assert "invalid_json" in turn.messages[0]["tool_calls"][mended]["function"]["arguments"]


LOST, FOUND = ToolCall("track", {"parcel_id": -1}), ToolCall("track", {"parcel_id": 7})


def test_a_model_that_repeats_a_failing_call_is_stopped(dialect):
    outcome = run_turns_sync(Executor(shop()), dialect.name, ScriptedModel(dialect.name, [LOST] * 3), [])
    assert (outcome.stop, len(dialect.answers(outcome.messages))) == ("stuck", 3)
    assert outcome.reason == "The model made the same failing call of 'track' (No such parcel.) 3 times."


@pytest.mark.parametrize(
    ("steps", "options", "stop"),
    [
        ([LOST, ToolCall("nope")] * 3, {}, "stuck"),
        ([FOUND, LOST] * 3, {}, "stuck"),
        ([LOST, ToolCall("track", '{ "parcel_id":-1 }'), LOST], {}, "stuck"),
        ([[LOST, LOST, LOST]], {}, "done"),
        ([ToolCall("track", {"parcel_id": -n}) for n in range(1, 6)], {}, "done"),
        ([step for n in range(5) for step in (LOST, ToolCall("track", {"parcel_id": n}))], {}, "done"),
        ([FOUND] * 5, {}, "done"),
        ([LOST] * 5, {"max_repeats": None}, "done"),
        ([LOST], {"max_repeats": 1}, "stuck"),
    ],
    ids=[
        "alternating",
        "same-result-between",
        "respelt",
        "one-turn",
        "other-arguments",
        "progress",
        "polling",
        "off",
        "once",
    ],
)
def test_only_repeats_without_progress_count(steps, options, stop):
    model = ScriptedModel("openai-chat", [*steps, "Done."])
    assert run_turns_sync(Executor(shop()), "openai-chat", model, [], **options).stop == stop


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "gemini"])
@pytest.mark.parametrize("changes", [False, True])
def test_claudes_signed_thinking_is_dropped_when_the_tool_list_changes(provider, changes):
    dialect, shown, messages, sent = DIALECTS[provider], {"track"}, [], []
    executor = Executor(shop(), visible=lambda spec, ctx: spec.name in shown)

    def ask(messages, tools):
        sent.append(str(messages))
        return dialect.reply(TRACK)

    run_turns_sync(executor, provider, ask, messages, max_steps=2)
    shown.add("refund" if changes else "track")
    run_turns_sync(executor, provider, ask, messages, max_steps=2)
    kept = [0, 1, 0, 1] if changes and provider != "gemini" else [0, 1, 2, 3]
    assert [each.count("c2ln") for each in sent] == kept
    assert len(dialect.answers(messages)) == 4
