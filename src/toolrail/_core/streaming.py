"""Reads a streamed reply to its end."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from toolrail._runtime.runtime import Runtime
from toolrail.providers import SHAPE_ERRORS, Provider, Reply, ReplyError, get_provider, is_stream
from toolrail.providers._base import CallListener


async def collect(
    provider: str | Provider,
    stream: Any,
    runtime: Runtime,
    on_chunk: Callable[[Any], Any] | None = None,
    on_call: CallListener | None = None,
) -> Reply:
    """The reply in a sync or async stream. `on_call` hears of each call once its arguments are complete."""
    provider = get_provider(provider)
    if not is_stream(stream):
        raise ReplyError(
            f"This {type(stream).__name__} is not a stream. "
            "Await or enter what the SDK gave first, or pass a whole reply to answer()."
        )
    chunks = stream["stream"] if isinstance(stream, dict) else stream
    try:
        return await _read(provider, chunks, runtime, on_chunk, on_call)
    except BaseException:
        # Left open, the connection stays taken and the model goes on writing tokens that are paid for.
        if close := getattr(chunks, "aclose", None) or getattr(chunks, "close", None):
            with suppress(Exception):  # it must not hide why the reading stopped
                await runtime.call(close)
        raise


async def _read(
    provider: Provider,
    chunks: Any,
    runtime: Runtime,
    on_chunk: Callable[[Any], Any] | None,
    on_call: CallListener | None,
) -> Reply:
    collector = provider.collector(on_call)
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
