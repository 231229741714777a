"""After a cancellation or an error, the history holds every call that ran, and each API accepts it."""

import asyncio

import pytest

from tests.providers.dialects import DIALECTS, calls
from tests.providers.sdks import check_types
from toolrail import Executor, Registry, ToolCall, ToolContext, run_turns, run_turns_sync
from toolrail.testing import ScriptedModel

EAST, WEST, WAIT = ToolCall("book", {"pier": "East"}), ToolCall("book", {"pier": "West"}), ToolCall("wait")


class Harbour:
    def __init__(self, settings=None, **options):
        self.ran, self.waiting, registry = [], asyncio.Event(), Registry()

        @registry.tool(**options)
        async def book(pier: str) -> str:
            self.ran.append(pier)
            return f"Booked {pier}."

        @registry.tool(**options)
        async def wait() -> None:
            await self.stall()

        @registry.tool
        def interrupt() -> None:
            raise KeyboardInterrupt

        self.executor = Executor(registry, tenant="main", **(settings or {}))

    async def stall(self, *_):
        self.waiting.set()
        await asyncio.Future()

    async def cancel(self, provider, ask, messages, **options):
        task = asyncio.create_task(run_turns(self.executor, provider, ask, messages, **options))
        await self.waiting.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


@pytest.mark.parametrize("stored", [False, True], ids=["no store", "store"])
async def test_a_cancelled_turn_answers_each_call_with_what_happened(dialect, stored, sqlite_url):
    harbour, messages = Harbour({"store": sqlite_url if stored else None}), [dialect.user("Book.")]
    model = ScriptedModel(dialect.name, [[EAST, WAIT, WEST], "Done."])
    await harbour.cancel(dialect.name, model, messages, ctx=ToolContext("run"))
    booked, waited, skipped = (text for _, text in dialect.answers(messages))
    assert (harbour.ran, booked) == (["East"], "Booked East.")
    assert "may have taken effect" in waited and "did not run" in skipped
    check_types(dialect.name, messages, harbour.executor.tools(dialect.name))
    assert (await run_turns(harbour.executor, dialect.name, model, messages)).stop == "done"


async def test_parallel_calls_that_had_ended_keep_their_results():
    harbour, messages = Harbour(parallel_safe=True), []
    await harbour.cancel("ollama", ScriptedModel("ollama", [[EAST, WEST, WAIT]]), messages)
    assert [text[:11] for _, text in DIALECTS["ollama"].answers(messages)] == [
        "Booked East",
        "Booked West",
        "The turn wa",
    ]


async def test_nothing_is_added_when_no_call_had_started():
    harbour, messages = Harbour(require_approval=True), []
    harbour.executor = harbour.executor.replace(approver=harbour.stall)
    await harbour.cancel("ollama", ScriptedModel("ollama", [[EAST, WEST]]), messages)
    assert (messages, harbour.ran) == ([], [])


def test_ctrl_c_leaves_the_calls_that_ran_in_the_history(dialect):
    harbour, messages = Harbour(), []
    model = ScriptedModel(dialect.name, [[EAST, ToolCall("interrupt"), WEST]])
    with pytest.raises(KeyboardInterrupt):
        run_turns_sync(harbour.executor, dialect.name, model, messages)
    booked, interrupted, skipped = (text for _, text in dialect.answers(messages))
    assert booked == "Booked East." and "may have" in interrupted and "did not run" in skipped


async def test_a_call_that_started_early_is_kept_when_its_stream_breaks(dialect):
    harbour, messages = Harbour(parallel_safe=True, idempotent=True), []
    chunks = dialect.stream(calls(("book", {"pier": "East"}), ("book", {"pier": "West"})))

    async def stream():
        for chunk in chunks:
            yield chunk
            for _ in range(20):
                await asyncio.sleep(0)
            if harbour.ran:
                raise ConnectionError

    with pytest.raises(ConnectionError):
        await run_turns(harbour.executor, dialect.name, lambda m, t: stream(), messages, early=True)
    assert [text for _, text in dialect.answers(messages)] == ["Booked East."]
    check_types(dialect.name, messages, harbour.executor.tools(dialect.name))


@pytest.mark.parametrize("first", ["whole", "streamed"])
def test_made_up_ids_do_not_make_a_reply_new(first):
    harbour, ctx, chat = Harbour(), ToolContext("run"), DIALECTS["openai-chat"]
    message = {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "book", "arguments": EAST.arguments}}],
    }
    reply = {"choices": [{"message": message, "finish_reason": "tool_calls"}]}
    if first == "whole":
        harbour.executor.answer_sync(chat.name, reply, ctx)
    else:
        harbour.executor.answer_stream_sync(
            chat.name, [{**chat.chunk(message, "tool_calls"), "id": None}], ctx
        )
    turn = harbour.executor.answer_sync(chat.name, reply, ctx)
    assert harbour.ran == ["East"]
    assert turn.messages[1]["tool_call_id"] == turn.messages[0]["tool_calls"][0]["id"]


def test_a_reply_whose_stream_was_cut_can_be_finished_from_the_whole_reply():
    harbour, responses = Harbour(), DIALECTS["openai-responses"]
    asked = calls(("book", EAST.arguments), ("book", WEST.arguments))
    cut = harbour.executor.answer_stream_sync(responses.name, responses.stream(asked)[:-1])
    whole = harbour.executor.answer_sync(responses.name, responses.reply(asked))
    assert [result.status for result in cut.results + whole.results] == ["ok", "error", "ok", "ok"]
    assert harbour.ran == ["East", "West"]
