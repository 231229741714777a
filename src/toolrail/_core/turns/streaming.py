"""Reads a streamed reply to its end."""

from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import suppress
from typing import Any

from toolrail._data.calls import ToolCall
from toolrail._runtime.runtime import Runtime
from toolrail.providers import SHAPE_ERRORS, Collector, Provider, Reply, ReplyError, get_provider, is_stream
from toolrail.providers._base import CallListener


async def collect(
    provider: str | Provider,
    stream: Any,
    runtime: Runtime,
    on_chunk: Callable[[Any], Any] | None = None,
    on_call: CallListener | None = None,
    on_failure: Callable[[Reply], None] | None = None,
) -> Reply:
    """Reads a sync or async stream, and returns its reply.

    `on_call` is called for each call once its arguments are complete. If reading fails, `on_failure` is
    called with the partial reply.
    """
    provider = get_provider(provider)
    if not is_stream(stream):
        raise ReplyError(
            f"This {type(stream).__name__} is not a stream. "
            "Await or enter what the SDK gave first, or pass a whole reply to answer()."
        )
    chunks = one_way(stream["stream"] if isinstance(stream, dict) else stream, is_async=not runtime.blocks)
    collector = None
    try:
        collector = provider.collector(on_call and _without_repeated_ids(on_call))
        if isinstance(stream, dict):  # boto3 puts the request's id beside the events
            collector.add(stream)
        return await _read(provider, collector, chunks, runtime, on_chunk)
    except BaseException:
        if on_failure and collector:
            with suppress(ReplyError, *SHAPE_ERRORS):
                on_failure(collector.finish())
        # An open stream holds its connection, and the model keeps generating billed tokens.
        if close := getattr(chunks, "aclose", None) or getattr(chunks, "close", None):
            with suppress(Exception):  # a failure to close must not hide the original error
                await runtime.call(close)
        raise


def one_way(stream: Any, is_async: bool) -> Any:
    """Hides the wrong kind of iteration: LiteLLM's streams offer both, but only one works."""
    if isinstance(stream, Iterable) and isinstance(stream, AsyncIterable):
        return _AsyncStream(stream) if is_async else _SyncStream(stream)
    return stream


class _SyncStream:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.close = getattr(stream, "close", None)

    def __iter__(self) -> Any:
        return iter(self._stream)


class _AsyncStream:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.close = getattr(stream, "aclose", None) or getattr(stream, "close", None)

    def __aiter__(self) -> Any:
        return aiter(self._stream)


def _without_repeated_ids(on_call: CallListener) -> CallListener:
    """Skips a call that reuses an id. It may later be dropped or renamed, so it must not start early."""
    ids: set[str] = set()

    def listen(place: int, call: ToolCall) -> None:
        if call.id not in ids:
            on_call(place, call)
        if call.id:
            ids.add(call.id)

    return listen


async def _read(
    provider: Provider,
    collector: Collector,
    chunks: Any,
    runtime: Runtime,
    on_chunk: Callable[[Any], Any] | None,
) -> Reply:
    recognised = False
    async for chunk in runtime.iterate(chunks):
        if on_chunk is not None:
            await runtime.call(on_chunk, chunk)
        try:
            recognised |= collector.add(chunk)
        except SHAPE_ERRORS as error:
            raise _malformed(provider, error) from error
    if not recognised:
        raise ReplyError(
            f"The stream held nothing from {provider.name}: it is empty, used up, or another API's."
        )
    try:
        return collector.finish()
    except SHAPE_ERRORS as error:
        raise _malformed(provider, error) from error


def _malformed(provider: Provider, error: Exception) -> ReplyError:
    return ReplyError(f"Cannot read this as a stream from {provider.name}: {error!r}.")
