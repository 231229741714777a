"""Each model API's wire format, as pure functions. No SDK is imported."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Literal

from toolrail._data.calls import ToolResult
from toolrail._data.errors import ToolDefinitionError
from toolrail._tools.spec import ToolSpec
from toolrail.providers._base import CallListener, Collector, Declaration, EchoedCall, Provider
from toolrail.providers._call_ids import repair_calls
from toolrail.providers._reply import Finish, Reply, ReplyError, classify_finish
from toolrail.providers._rules import RequestLimits, SchemaRules
from toolrail.providers._tool_forms import ToolFit, ToolForm, check_count, report_fits
from toolrail.providers._wire import get

__all__ = [
    "PROVIDER_NAMES",
    "CallListener",
    "Collector",
    "Declaration",
    "EchoedCall",
    "Finish",
    "Provider",
    "ProviderName",
    "Reply",
    "ReplyError",
    "RequestLimits",
    "SchemaRules",
    "ToolFit",
    "check_tools",
    "classify_finish",
    "get_provider",
    "register_provider",
]

ProviderName = Literal[
    "openai-chat", "openai-responses", "anthropic", "gemini", "gemini-interactions", "bedrock", "ollama"
]
"""The built-in providers. For your own provider, pass the object, since a type checker rejects its name."""

_BUILT_IN = {
    "openai-chat": "OpenAIChat",
    "openai-responses": "OpenAIResponses",
    "anthropic": "Anthropic",
    "gemini": "Gemini",
    "gemini-interactions": "GeminiInteractions",
    "bedrock": "Bedrock",
    "ollama": "Ollama",
}
PROVIDER_NAMES = tuple(_BUILT_IN)

# The errors raised by reading data of the wrong shape.
SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError, RecursionError)

# The instruction comes before the reason, since a small model otherwise apologises instead of retrying.
_AFTER_TEXT_CALL = (
    "Use the tool with those arguments, if my request needs it. Written as text, the call did not run."
)
_AFTER_LOST_CALL = "Use the tool again, with valid arguments. The call could not be read, so it did not run."

_registered: dict[str, Provider] = {}


def get_provider(provider: str | Provider) -> Provider:
    """Returns the provider with this name. A `Provider` is returned as it is."""
    if not isinstance(provider, str):
        if isinstance(provider, Provider):
            return _checked(provider)
    elif provider in _BUILT_IN:
        return _built_in(provider)
    elif provider in _registered:
        return _registered[provider]
    known = ", ".join([*_BUILT_IN, *_registered])
    raise ToolDefinitionError(f"There is no provider {provider!r:.80}. Use one of {known}, or a Provider.")


@cache
def _built_in(name: str) -> Provider:
    module = import_module(f"{__name__}._apis.{name.replace('-', '_')}")
    provider: Provider = getattr(module, _BUILT_IN[name])()
    return provider


def register_provider(provider: Provider) -> None:
    """Register a provider under its name, so that paused turns and the command line can find it."""
    _registered[_checked(provider).name] = provider


def _checked(provider: Provider) -> Provider:
    if not isinstance(provider, Provider) or not isinstance(getattr(provider, "name", None), str):
        raise ToolDefinitionError("A provider must be an instance of Provider that has a name.")
    if provider.name in _BUILT_IN and provider is not _built_in(provider.name):
        raise ToolDefinitionError(f"Provider {provider.name!r} is built in. Give yours another name.")
    return provider


def check_tools(tools: Iterable[ToolSpec], provider: str | Provider) -> list[ToolFit]:
    """Reports whether each tool would be strict if all were sent in one request, and if not, why."""
    provider = get_provider(provider)
    forms = [ToolForm(spec, provider) for spec in tools]
    check_count(len(forms), provider)
    return report_fits(forms, provider)


def read_reply(provider: Provider, raw: Any) -> Reply:
    """Parse a reply and repair its call ids and names. Raises `ReplyError` with the likely cause."""
    try:
        return repair_calls(provider, raw if isinstance(raw, Reply) else provider.read(raw))
    except SHAPE_ERRORS as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise ReplyError(
            f"Cannot read this as a reply from {provider.name}: {_diagnose(raw, problem)}."
        ) from error


def write_messages(provider: Provider, reply: Reply, results: Sequence[ToolResult]) -> list[Any]:
    """Returns the messages to append. After a malformed call, the last one asks for a proper call."""
    messages = provider.messages(reply, results)
    if reply.stop != "malformed":
        return messages
    # Bedrock and many chat templates refuse two user messages in a row.
    echo = messages or provider.model_turn("(A tool call that could not be read.)")
    was_lost = not reply.text or classify_finish(reply.stop_reason) == "malformed"
    return [*echo, *provider.user_turn(_AFTER_LOST_CALL if was_lost else _AFTER_TEXT_CALL)]


def _diagnose(raw: Any, problem: str) -> str:
    if isinstance(raw, str | bytes):
        return "it is text. Pass the SDK's object, or the parsed JSON"
    if hasattr(raw, "__await__"):
        return "it has not been awaited"
    if is_stream(raw) and not isinstance(raw, list):
        return "it is a stream. Pass it to answer_stream"
    if hasattr(raw, "__enter__") or hasattr(raw, "__aenter__"):
        return "it has not been entered. Use it in a `with` block, or ask with stream=True"
    if error := get(raw, "error"):
        return f"it is an error: {error!s:.500}"
    for name in _BUILT_IN:
        try:
            _built_in(name).read(raw)
        except (*SHAPE_ERRORS, ReplyError):
            continue
        return f"it looks like a reply from {name}"
    return f"this {type(raw).__name__} has another shape ({problem})"


def is_stream(raw: Any) -> bool:
    """Whether an SDK returned a stream of chunks instead of a whole reply."""
    if isinstance(raw, dict):
        return "stream" in raw  # boto3 puts its events under this key
    iterable = hasattr(raw, "__iter__") or hasattr(raw, "__aiter__")
    return iterable and not hasattr(raw, "model_dump") and not isinstance(raw, str | bytes)
