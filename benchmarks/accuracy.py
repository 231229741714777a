"""Does a model make the right call more often through toolrail than through its peers' own tools?

    python benchmarks/accuracy.py http://127.0.0.1:11434/v1 MODEL [LIBRARY ...]

Each request goes through each library's own loop, with default settings but for three tries. A try is right
if the right tool's result, as the library sends it to the model, is the labelled value. A request for a
callable that the library refuses is a failure. The server must speak OpenAI's Chat Completions.
Needs humanize and rich, and takes about ten minutes with a small model on two cores.
"""

import argparse
import ast
import asyncio
import json
import logging
import math
import os
import sys
import warnings
from contextlib import suppress
from statistics import fmean

from timing import Targets  # first, as it keeps the peers off the network

# isort: split
import agents
import pydantic_ai
from accuracy_requests import GROUPS
from openai import APIError, AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from toolrail import Executor, Registry, run_turns

TRIES = 3
MAX_TOKENS = 64


class Toolrail:
    def tool(self, fn):
        return Registry().wrap(fn)

    async def run(self, client, model, tools, request):
        async def ask(messages, tools):
            return await client.chat.completions.create(model=model, messages=messages, tools=tools)

        registry = Registry()
        for tool in tools:
            registry.add(tool)
        await run_turns(Executor(registry), "openai-chat", ask, [{"role": "user", "content": request}])


class PydanticAI:
    def tool(self, fn):
        return pydantic_ai.Tool(fn, max_retries=TRIES)

    async def run(self, client, model, tools, request):
        chat = OpenAIChatModel(model, provider=OpenAIProvider(openai_client=client))
        await pydantic_ai.Agent(chat, tools=tools, retries=TRIES).run(request)


class AgentsSDK:
    def tool(self, fn):
        try:
            return agents.function_tool(fn)
        except agents.UserError:  # its error advises this
            return agents.function_tool(fn, strict_mode=False)

    async def run(self, client, model, tools, request):
        chat = agents.OpenAIChatCompletionsModel(model, client)
        await agents.Runner.run(agents.Agent("helper", model=chat, tools=tools), request)


LIBRARIES = {"toolrail": Toolrail(), "pydantic-ai": PydanticAI(), "agents-sdk": AgentsSDK()}


class Done(Exception):
    """Ends a library's loop."""


class Judge:
    """Sits between a library and the model, and reads the results that the library sends."""

    def __init__(self, url):
        self.client = AsyncOpenAI(
            base_url=url, api_key=os.environ.get("MODEL_API_KEY", "none"), max_retries=0
        )
        self._create = self.client.chat.completions.create
        self.client.chat.completions.create = self._intercept

    async def run(self, library, model, tools, request, right=None):
        """Which try gave `right`, a tool's name and value. Without that, it only counts the tokens."""
        self._right, self._tries, self._right_at, self._outage = right, 0, math.inf, None
        self.last_sent = []
        with suppress(Exception):  # a library that raises has failed this request
            await library.run(self.client, model, tools, request)
        if self._outage:
            raise self._outage
        return self._right_at

    async def _intercept(self, *, model, messages, tools=(), **_):
        self.last_sent = messages
        if self._right and any(
            name == self._right[0] and says(text, self._right[1]) for name, text in results(messages)
        ):
            self._right_at = self._tries
            raise Done
        if self._tries == TRIES:
            raise Done
        self._tries += 1
        limit, offered = MAX_TOKENS if self._right else 1, {"tools": tools} if tools else {}
        try:
            reply = await self._create(
                model=model, messages=messages, temperature=0, max_tokens=limit, **offered
            )
        except APIError as error:
            self._outage = None if getattr(error, "status_code", None) else error
            raise
        self.prompt_tokens = reply.usage.prompt_tokens
        if not self._right:
            raise Done
        return reply


def results(messages):
    names = {call["id"]: call["function"]["name"] for one in messages for call in one.get("tool_calls") or ()}
    return [(names[one["tool_call_id"]], one["content"]) for one in messages if one["role"] == "tool"]


def says(text, value):
    """Whether the text is the value, as plain text, JSON or a Python literal."""
    for read in str, json.loads, ast.literal_eval:
        with suppress(ValueError, SyntaxError, TypeError):
            if same(read(text), value):
                return True
    return False


def same(got, value):
    if isinstance(value, list | tuple):
        return isinstance(got, list | tuple) and len(got) == len(value) and all(map(same, got, value))
    if isinstance(value, float):
        return math.isclose(got, value)
    return got == value


def accepted_by(library):
    tools = {}
    for fn in (fn for group in GROUPS for fn in group):
        with suppress(Exception):
            tools[fn] = library.tool(fn)
    return tools


async def measure(judge, model, library, tools, common, verbose):
    """The try at which each request came right, by callable; and the tokens of the tool lists."""
    await judge.run(library, model, [], "Hello.")
    bare = judge.prompt_tokens
    tries, tokens = [], {"all": 0, "common": 0}
    for group in GROUPS:
        for scope, wanted in ("common", common), ("all", tools):
            if offered := [tools[fn] for fn in group if fn in wanted]:
                await judge.run(library, model, offered, "Hello.")
                tokens[scope] += judge.prompt_tokens - bare
        for fn, requests in group.items():
            for request, args, kwargs in requests:
                right = fn.__name__, fn(*args, **kwargs)
                at = await judge.run(library, model, offered, request, right) if fn in tools else math.inf
                tries.append((fn, at))
                if verbose and at > 1 and fn in tools:
                    print(f"{fn.__name__}, right at try {at}: {json.dumps(judge.last_sent)}", flush=True)
    return tries, tokens


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("libraries", nargs="*", default=list(LIBRARIES))
    parser.add_argument("--verbose", action="store_true", help="print what was sent for each failure")
    args = parser.parse_args()
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    accepted = {name: accepted_by(library) for name, library in LIBRARIES.items()}
    common = set.intersection(*map(set, accepted.values()))
    judge, rows = Judge(args.url), {"all": {}, "common": {}}
    for name in args.libraries:
        tries, tokens = await measure(
            judge, args.model, LIBRARIES[name], accepted[name], common, args.verbose
        )
        for scope, row in rows.items():
            ats = [at for fn, at in tries if scope == "all" or fn in common]
            first, within = fmean(at == 1 for at in ats), fmean(at <= TRIES for at in ats)
            count = len(accepted[name] if scope == "all" else common)
            row[name] = 1 - within, tokens[scope]
            print(
                f"{name}, {scope} callables ({count} accepted, {len(ats)} requests): first try {first:.1%}, "
                f"within three {within:.1%}, {tokens[scope]:,} tokens",
                flush=True,
            )
    targets = Targets()
    for scope, row in rows.items():
        if (ours := row.pop("toolrail", None)) and row:
            failures, tokens = min(row.values())
            targets.at_most(f"{scope}: failures / the best peer's", ours[0] / max(failures, 1e-9), 0.5)
            if scope == "common":  # otherwise the lists hold different tools
                targets.at_most("common: tokens / that peer's", ours[1] / tokens, 1)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
