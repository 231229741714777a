"""Each official SDK as an `ask(messages, tools)` function, and its own types as a check on requests."""

from collections.abc import Iterator
from functools import cache

from pydantic import BaseModel, TypeAdapter


def asker(provider, url, stream=False, use_async=False):
    if provider.startswith("openai"):
        import openai

        client = (openai.AsyncOpenAI if use_async else openai.OpenAI)(
            base_url=url, api_key="k", max_retries=0
        )
        if provider == "openai-chat":
            return lambda m, t: client.chat.completions.create(model="m", messages=m, tools=t, stream=stream)
        return lambda m, t: client.responses.create(model="m", input=m, tools=t, stream=stream)
    if provider == "anthropic":
        import anthropic

        kind = anthropic.AsyncAnthropic if use_async else anthropic.Anthropic
        client = kind(base_url=url, api_key="k", max_retries=0)
        return lambda m, t: client.messages.create(
            model="m", max_tokens=9, messages=m, tools=t, stream=stream
        )
    if provider.startswith("gemini"):
        return _gemini_asker(provider, url, stream, use_async)
    if provider == "bedrock":
        client = _bedrock_client(url)
        converse = client.converse_stream if stream else client.converse
        return lambda m, t: converse(modelId="m", messages=m, toolConfig={"tools": t})
    import ollama

    client = (ollama.AsyncClient if use_async else ollama.Client)(host=url)
    return lambda m, t: client.chat(model="m", messages=m, tools=t, stream=stream)


def _gemini_asker(provider, url, stream, use_async):
    from google import genai

    client = genai.Client(api_key="k", vertexai=False, http_options={"base_url": url})

    def ask(messages, tools):
        api = client.aio if use_async else client
        if provider == "gemini-interactions":
            return api.interactions.create(model="m", input=messages, tools=tools, stream=stream)
        generate = api.models.generate_content_stream if stream else api.models.generate_content
        return generate(model="m", contents=messages, config={"tools": tools})

    return ask


@cache
def _boto_session():
    import boto3

    # With its own keys and region, boto3 looks for no others.
    return boto3.Session(aws_access_key_id="test", aws_secret_access_key="test", region_name="us-east-1")


def _bedrock_client(url):
    return _boto_session().client("bedrock-runtime", endpoint_url=url)


@cache
def _converse_shape():
    return _bedrock_client("http://127.0.0.1").meta.service_model.operation_model("Converse").input_shape


def sent_messages(provider, request):
    return request.get("messages") or request.get("input") or request["contents"]


def sent_tools(provider, request):
    return request["toolConfig"]["tools"] if provider == "bedrock" else request["tools"]


def check_types(provider, messages, tools):
    """Raise unless the SDK's own request types take these, with no key left over."""
    if provider == "bedrock":
        from botocore.validate import validate_parameters

        request = {"modelId": "m", "messages": messages, "toolConfig": {"tools": tools}}
        validate_parameters(request, _converse_shape())
        return
    if provider == "ollama":  # the client wraps each image before it checks a message
        messages = [{**m, "images": [{"value": image} for image in m.get("images", ())]} for m in messages]
    for adapter, values in zip(_adapters(provider), (messages, tools), strict=True):
        for value in values:
            _drain(adapter.validate_python(value, extra="forbid"))


@cache
def _adapters(provider):
    if provider == "openai-chat":
        from openai.types.chat import ChatCompletionMessageParam as Message
        from openai.types.chat import ChatCompletionToolParam as Tool
    elif provider == "openai-responses":
        from openai.types.responses import ResponseInputItemParam as Message
        from openai.types.responses import ToolParam as Tool
    elif provider == "anthropic":
        from anthropic.types import MessageParam as Message
        from anthropic.types import ToolParam as Tool
    elif provider == "gemini":
        from google.genai.types import Content as Message
        from google.genai.types import Tool
    elif provider == "gemini-interactions":
        from google.genai.interactions import Step as Message
        from google.genai.interactions import Tool
    else:
        from ollama import Message, Tool

        return TypeAdapter(Message), TypeAdapter(Tool)
    return TypeAdapter(Message), TypeAdapter(Tool)


def _drain(value):
    """pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, BaseModel):  # the Interactions types keep what they do not know
        assert not value.model_extra and not getattr(value, "is_unknown", False), value
        _drain(dict(value))
    if isinstance(value, dict | list | Iterator):
        for item in value.values() if isinstance(value, dict) else value:
            _drain(item)
