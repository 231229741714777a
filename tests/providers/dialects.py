"""Each API's side of a conversation, written from its SDK's types and apart from toolrail's readers."""

import json
import random
from typing import NamedTuple


class Call(NamedTuple):
    name: str
    arguments: dict
    id: str


class Shown(NamedTuple):
    description: str
    schema: dict
    strict: bool


def calls(*pairs):
    return [Call(name, arguments, f"call_{index}") for index, (name, arguments) in enumerate(pairs)]


def pieces(text, rng):
    """`text` in random pieces."""
    start = 0
    while start < len(text):
        size = rng.randint(1, 9)
        yield text[start : start + size]
        start += size


class Dialect:
    text_arguments = False

    def user(self, text):
        return {"role": "user", "content": text}

    def shown(self, tools):
        entries = [entry for tool in tools for entry in self.entries(tool) if "name" in entry]
        return {
            entry["name"]: Shown(entry.get("description", ""), self.schema(entry), entry.get("strict", False))
            for entry in entries
        }

    def entries(self, tool):
        return [tool.get("function", tool)]

    def schema(self, entry):
        return entry["parameters"]

    def stream(self, asked=(), text="", cut=False, seed=0):
        return list(self.chunks(self.reply(asked, text, cut), random.Random(seed)))


class Chat(Dialect):
    name = "openai-chat"
    text_arguments = True

    def reply(self, asked=(), text="", cut=False):
        message = {"role": "assistant", "content": text or None}
        if asked:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
                for name, arguments, id in asked
            ]
        reason = "length" if cut else "tool_calls" if asked else "stop"
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return {"id": "c1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}

    def chunk(self, delta, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return {
            "id": "c1",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": "m",
            "choices": [choice],
        }

    def chunks(self, reply, rng):
        [choice] = reply["choices"]
        yield self.chunk({"role": "assistant"})
        for piece in pieces(choice["message"]["content"] or "", rng):
            yield self.chunk({"content": piece})
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            function = call["function"]
            yield self.chunk(
                {"tool_calls": [{**call, "index": index, "function": {**function, "arguments": ""}}]}
            )
            for piece in pieces(function["arguments"], rng):
                yield self.chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        yield self.chunk({}, choice["finish_reason"])

    def echo(self, reply):
        return [reply["choices"][0]["message"]]

    def answers(self, messages):
        return [(m["tool_call_id"], m["content"]) for m in messages if m["role"] == "tool"]


class Responses(Dialect):
    name = "openai-responses"
    text_arguments = True

    def reply(self, asked=(), text="", cut=False):
        output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"}]
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            message = {"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary"}
            output.append({**message, "status": "completed", "content": content})
        for name, arguments, id in asked:
            call = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
            output.append({**call, "arguments": json.dumps(arguments), "status": "completed"})
        details = {"incomplete_details": {"reason": "max_output_tokens"}} if cut else {}
        status = "incomplete" if cut else "completed"
        return {"id": "r1", "object": "response", "model": "m", "status": status, "output": output, **details}

    def chunks(self, reply, rng):
        yield {"type": "response.created", "response": {**reply, "status": "in_progress", "output": []}}
        for index, item in enumerate(reply["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            blank = {"reasoning": {"encrypted_content": None}, "message": {"content": []}}.get(item["type"])
            start = {**item, "status": "in_progress", **(blank or {"arguments": ""})}
            yield {"type": "response.output_item.added", "output_index": index, "item": start}
            for piece in pieces(item.get("arguments", ""), rng):
                yield {"type": "response.function_call_arguments.delta", "delta": piece, **place}
            for part in item.get("content", ()):
                place["content_index"] = 0
                yield {"type": "response.content_part.added", "part": {**part, "text": ""}, **place}
                for piece in pieces(part["text"], rng):
                    yield {"type": "response.output_text.delta", "delta": piece, "logprobs": [], **place}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": f"response.{reply['status']}", "response": reply}

    def echo(self, reply):
        return reply["output"]

    def answers(self, messages):
        return [(m["call_id"], m["output"]) for m in messages if m.get("type") == "function_call_output"]


class Anthropic(Dialect):
    name = "anthropic"

    def schema(self, entry):
        return entry["input_schema"]

    def reply(self, asked=(), text="", cut=False):
        content = [{"type": "thinking", "thinking": "Let me look.", "signature": "c2ln"}]
        content += [{"type": "text", "text": text}] if text else []
        content += [{"type": "tool_use", "id": id, "name": name, "input": value} for name, value, id in asked]
        reason = "max_tokens" if cut else "tool_use" if asked else "end_turn"
        head = {"id": "m1", "type": "message", "role": "assistant", "model": "m"}
        return {
            **head,
            "content": content,
            "stop_reason": reason,
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }

    def chunks(self, reply, rng):
        yield {"type": "message_start", "message": {**reply, "content": [], "stop_reason": None}}
        for index, block in enumerate(reply["content"]):
            if block["type"] == "tool_use":
                blank = {"input": {}}
                text = json.dumps(block["input"]) if block["input"] else ""
                deltas = [{"type": "input_json_delta", "partial_json": p} for p in ("", *pieces(text, rng))]
            else:
                key = block["type"]
                blank = {key: ""}
                deltas = [{"type": f"{key}_delta", key: piece} for piece in pieces(block[key], rng)]
            if "signature" in block:
                blank["signature"] = ""
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            yield {"type": "content_block_start", "index": index, "content_block": {**block, **blank}}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": reply["stop_reason"]},
            "usage": reply["usage"],
        }
        yield {"type": "message_stop"}

    def echo(self, reply):
        return [{"role": "assistant", "content": reply["content"]}]

    def answers(self, messages):
        blocks = [block for m in messages if isinstance(m["content"], list) for block in m["content"]]
        return [(b["tool_use_id"], b["content"]) for b in blocks if b["type"] == "tool_result"]


class Gemini(Dialect):
    name = "gemini"

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def entries(self, tool):
        return tool["functionDeclarations"]

    def schema(self, entry):
        return (
            entry.get("parametersJsonSchema") or entry["parameters_json_schema"]
        )  # the SDK sends the latter

    def reply(self, asked=(), text="", cut=False):
        parts = [{"functionCall": {"id": id, "name": name, "args": value}} for name, value, id in asked]
        if parts:
            parts[0]["thoughtSignature"] = "_-8Ac2ln"  # not UTF-8 once decoded
        parts = [{"text": text}, *parts] if text else parts
        return self.chunk(parts, "MAX_TOKENS" if cut else "STOP")

    def chunk(self, parts, reason=None):
        candidate = {
            "content": {"role": "model", "parts": parts},
            **({"finishReason": reason} if reason else {}),
        }
        return {"candidates": [candidate], "modelVersion": "gemini-3-pro"}

    def chunks(self, reply, rng):
        [candidate] = reply["candidates"]
        for part in candidate["content"]["parts"]:
            for piece in [{"text": piece} for piece in pieces(part.get("text", ""), rng)] or [part]:
                yield self.chunk([piece])
        yield self.chunk([{"text": ""}], candidate["finishReason"])

    def echo(self, reply):
        return [reply["candidates"][0]["content"]]

    def answers(self, messages):
        sent = [
            part["functionResponse"] for m in messages for part in m["parts"] if "functionResponse" in part
        ]
        return [(answer.get("id"), *answer["response"].values()) for answer in sent]


class Interactions(Dialect):
    name = "gemini-interactions"

    def user(self, text):
        return {"type": "user_input", "content": [{"type": "text", "text": text}]}

    def reply(self, asked=(), text="", cut=False):
        steps = [
            {"type": "thought", "signature": "c2ln", "summary": [{"type": "text", "text": "Let me look."}]}
        ]
        steps += [{"type": "model_output", "content": [{"type": "text", "text": text}]}] if text else []
        steps += [
            {"type": "function_call", "id": id, "name": name, "arguments": value} for name, value, id in asked
        ]
        status = "incomplete" if cut else "requires_action" if asked else "completed"
        return {"id": "i1", "status": status, "steps": steps}

    def chunks(self, reply, rng):
        yield {"event_type": "interaction.created", "interaction": {"id": "i1", "status": "in_progress"}}
        for index, step in enumerate(reply["steps"]):
            start = {"type": step["type"]}
            if step["type"] == "function_call":
                start = {**step, "arguments": {}}
                split = pieces(json.dumps(step["arguments"]), rng)
                deltas = [{"type": "arguments_delta", "arguments": piece} for piece in split]
            else:
                [part] = step.get("content") or step["summary"]
                deltas = [{"type": "text", "text": piece} for piece in pieces(part["text"], rng)]
            if step["type"] == "thought":
                deltas = [{"type": "thought_summary", "content": delta} for delta in deltas]
                deltas.append({"type": "thought_signature", "signature": step["signature"]})
            yield {"event_type": "step.start", "index": index, "step": start}
            yield from ({"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas)
            yield {"event_type": "step.stop", "index": index}
        yield {"event_type": "interaction.completed", "interaction": {"id": "i1", "status": reply["status"]}}

    def echo(self, reply):
        return reply["steps"]

    def answers(self, messages):
        return [(m["call_id"], m["result"]) for m in messages if m["type"] == "function_result"]


class Bedrock(Dialect):
    name = "bedrock"

    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def entries(self, tool):
        return [tool["toolSpec"]]

    def schema(self, entry):
        return entry["inputSchema"]["json"]

    def reply(self, asked=(), text="", cut=False):
        content = [{"reasoningContent": {"reasoningText": {"text": "Let me look.", "signature": "c2ln"}}}]
        content += [{"text": text}] if text else []
        content += [{"toolUse": {"toolUseId": id, "name": name, "input": value}} for name, value, id in asked]
        reason = "max_tokens" if cut else "tool_use" if asked else "end_turn"
        return {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": reason}

    def chunks(self, reply, rng):
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(reply["output"]["message"]["content"]):
            place = {"contentBlockIndex": index}
            if use := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
                yield {"contentBlockStart": {"start": start, **place}}
                deltas = [{"toolUse": {"input": piece}} for piece in pieces(json.dumps(use["input"]), rng)]
            elif "text" in block:
                deltas = [{"text": piece} for piece in pieces(block["text"], rng)]
            else:
                reasoning = block["reasoningContent"]["reasoningText"]
                deltas = [{"reasoningContent": {"text": piece}} for piece in pieces(reasoning["text"], rng)]
                deltas.append({"reasoningContent": {"signature": reasoning["signature"]}})
            yield from ({"contentBlockDelta": {"delta": delta, **place}} for delta in deltas)
            yield {"contentBlockStop": place}
        yield {"messageStop": {"stopReason": reply["stopReason"]}}

    def echo(self, reply):
        return [reply["output"]["message"]]

    def answers(self, messages):
        sent = [block["toolResult"] for m in messages for block in m["content"] if "toolResult" in block]
        return [(answer["toolUseId"], answer["content"][0]["text"]) for answer in sent]


class Ollama(Dialect):
    name = "ollama"

    def reply(self, asked=(), text="", cut=False):
        message = {"role": "assistant", "content": text, "thinking": "Let me look."}
        if asked:
            message["tool_calls"] = [
                {"function": {"name": name, "arguments": value}} for name, value, _ in asked
            ]
        return {"model": "m", "message": message, "done": True, "done_reason": "length" if cut else "stop"}

    def chunks(self, reply, rng):
        message = reply["message"]
        parts = [{key: piece} for key in ("thinking", "content") for piece in pieces(message[key], rng)]
        parts += [{"tool_calls": [call]} for call in message.get("tool_calls", ())]
        for part in parts:
            yield {"model": "m", "message": {"role": "assistant", "content": "", **part}, "done": False}
        yield {**reply, "message": {"role": "assistant", "content": ""}}

    def echo(self, reply):
        return [reply["message"]]

    def answers(self, messages):
        return [(None, m.get("content", "")) for m in messages if m["role"] == "tool"]


DIALECTS = {
    d.name: d for d in (Chat(), Responses(), Anthropic(), Gemini(), Interactions(), Bedrock(), Ollama())
}
