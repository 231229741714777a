"""A stream that toolrail stops reading is closed, so that its connection is given back."""

import asyncio
import inspect

import pytest

from tests.providers.dialects import DIALECTS
from tests.providers.loopback import Loopback
from tests.providers.sdks import asker
from tests.providers.shop import shop
from toolrail import Executor, ReplyError, run_turns

CHAT = DIALECTS["openai-chat"]


def stop_reading(chunk):
    raise BrokenPipeError


def is_closed(stream):
    if isinstance(stream, dict):
        return stream["stream"]._raw_stream.closed
    if inspect.isgenerator(stream):
        return stream.gi_frame is None
    return stream.ag_frame is None if inspect.isasyncgen(stream) else stream.response.is_closed


@pytest.mark.parametrize("use_async", [False, True], ids=["sync client", "async client"])
async def test_each_sdks_stream_is_closed_when_a_hook_raises(dialect, use_async):
    executor = Executor(shop())
    with Loopback(dialect.name, [dialect.stream(text="word " * 2_000)]) as server:
        ask = asker(dialect.name, server.url, stream=True, use_async=use_async)
        stream = ask([dialect.user("Hi")], executor.tools(dialect.name))
        stream = await stream if inspect.isawaitable(stream) else stream
        with pytest.raises(BrokenPipeError):
            await executor.answer_stream(dialect.name, stream, on_chunk=stop_reading)
        assert is_closed(stream)


def test_a_sync_caller_closes_a_stream_that_reports_an_error():
    stream = (chunk for chunk in [{"error": "Overloaded"}, CHAT.chunk({})])
    with pytest.raises(ReplyError, match="Overloaded"):
        Executor(shop()).answer_stream_sync(CHAT.name, stream)
    assert is_closed(stream)


async def test_cancelling_the_loop_closes_the_stream_and_is_not_hidden_by_its_failure():
    reading, closed = asyncio.Event(), []

    class Stalled:
        def __aiter__(self):
            return self

        async def __anext__(self):
            reading.set()
            await asyncio.Future()

        async def close(self):
            closed.append(True)
            raise ConnectionError

    task = asyncio.create_task(run_turns(Executor(shop()), CHAT.name, lambda *_: Stalled(), []))
    await reading.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert closed
