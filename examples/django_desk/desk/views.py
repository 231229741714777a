import json
import re

from django.http import JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from desk.tools import executor
from toolrail import ToolCall, ToolContext, run_turns_sync
from toolrail.testing import ScriptedModel


def model_for(text):
    """Stands in for `lambda messages, tools: client.chat.completions.create(...)`, so no key is needed."""
    steps = [
        ToolCall("refund", {"invoice": int(invoice), "cents": int(cents)})
        for cents, invoice in re.findall(r"(\d+) cents of invoice (\d+)", text)
    ]
    return ScriptedModel("openai-chat", [*steps, ToolCall("my_refunds"), "Is there anything else?"])


@require_POST
def chat(request, chat_id):
    text = json.loads(request.body)["text"]
    ctx = ToolContext(chat_id, request.headers["X-User"])  # The header stands in for `request.user`.
    loop = run_turns_sync(executor, "openai-chat", model_for(text), [{"role": "user", "content": text}], ctx)
    return JsonResponse({"answer": loop.text, "messages": loop.messages})


urlpatterns = [path("chats/<chat_id>", chat)]
