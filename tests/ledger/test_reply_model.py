"""Random conversations in every API's format, checked against the tools' own list of effects."""

import json
import random
from dataclasses import dataclass, field

import pytest

from tests.providers.dialects import DIALECTS, Call
from toolrail import Budget, Executor, Registry, ToolContext
from toolrail.testing import Clock

TTL = 3600
NOTES = [None, "é\n", 1.0, 1.5, 1e22, 10**20, {"b": None, "a": []}, {}]
REPLY_IDS = {"gemini": "responseId", "ollama": "created_at"}
SKIPPED = "an earlier call of this reply was not approved"


def sdk_object(provider, raw):
    if provider == "openai-chat":
        from openai.types.chat import ChatCompletion

        return ChatCompletion.construct(**raw)
    if provider == "openai-responses":
        from openai.types.responses import Response

        return Response.construct(**raw)
    if provider == "anthropic":
        from anthropic.types import Message

        return Message.construct(**raw)
    if provider == "gemini":
        from google.genai.types import GenerateContentResponse

        return GenerateContentResponse.model_validate_json(json.dumps(raw))
    if provider == "ollama":
        from ollama import ChatResponse

        return ChatResponse(**raw)
    return raw


@dataclass(eq=False)
class Sent:
    """One reply of the model, and what has been seen of it."""

    id: str | None
    calls: list
    ctx: ToolContext
    copy: list | None = None
    turn_id: str | None = None
    was_whole: bool = False
    effects: dict = field(default_factory=dict)


class World:
    def __init__(self, seed, provider, url, clock):
        self.rng = rng = random.Random(seed)
        self.provider, self.dialect, self.clock, self.url = provider, DIALECTS[provider], clock, url
        self.has_reply_ids, self.has_call_ids = (
            rng.random() < 0.6,
            provider != "ollama" and rng.random() < 0.7,
        )
        self.run_id, self.note = rng.choice(["run", "run", None]), rng.choice(NOTES)
        self.effects, self.replies, self.log, self.denied = [], [], [], set()
        self.made, self.refused, self.was_pruned = set(), set(), False
        registry = Registry()
        for name, options in {
            "pay": {},
            "refund": {"require_approval": True},
            "once": {"once": True},
        }.items():
            inject = {"key": lambda ctx: ctx.idempotency_key}
            registry.wrap(self.tool(name), name=name, inject=inject, **options)
        budget = Budget(calls=rng.choice([2, 1000]), window=60)
        self.replicas = [
            Executor(registry, store=url, tenant="main", approval_ttl=TTL, budget=budget)
            for _ in range(2 if url else 1)
        ]

    def tool(self, name):
        def tool(n: int, key: str, ctx: ToolContext, note: object = None) -> int:
            assert key == ctx.idempotency_key
            self.effects.append((name, n, ctx.user, key))
            return len(self.effects) - 1

        return tool

    @property
    def executor(self):
        return self.rng.choice(self.replicas)

    def identified(self, raw, id):
        if self.provider == "bedrock":
            return raw | {"ResponseMetadata": {"RequestId": id}}
        return raw | {REPLY_IDS.get(self.provider, "id"): id}

    def deliver(self, sent, form):
        cut = form.startswith("cut")
        raw = self.identified(self.dialect.reply(sent.calls, cut=cut), sent.id)
        if form.endswith("stream"):
            chunks = list(self.dialect.chunks(raw, self.rng))
            if self.provider == "gemini-interactions":
                for chunk in chunks[0], chunks[-1]:
                    chunk["interaction"]["id"] = sent.id
            elif self.provider in ("openai-chat", "gemini", "ollama"):
                chunks = [self.identified(chunk, sent.id) for chunk in chunks]
            stream = iter(chunks)
            if self.provider == "bedrock":
                stream = self.identified({"stream": stream}, sent.id)
            return self.executor.answer_stream_sync(self.provider, stream, sent.ctx)
        if form == "sdk":
            raw = sdk_object(self.provider, raw)
        if form == "copy":
            first = sent.copy[0]
            raw = {
                "openai-responses": {"output": sent.copy},
                "gemini": {"candidates": [{"content": first}]},
                "gemini-interactions": {"steps": sent.copy},
                "bedrock": {"output": {"message": first}},
                "ollama": {"message": first},
            }.get(self.provider, first)
        return self.executor.answer_sync(self.provider, raw, sent.ctx)

    def answer(self, sent):
        forms = ["whole", "stream", "sdk"] + ["copy"] * 2 * bool(sent.copy)
        form = self.rng.choice(forms + ["cut", "cut stream"] * (not sent.was_whole))
        before = len(self.effects)
        self.log.append((form, sent.id, sent.ctx.user, [(c.name, c.arguments["n"]) for c in sent.calls]))
        turn = self.deliver(sent, form)
        sent.was_whole |= form in ("whole", "stream", "sdk")
        sent.copy = turn.messages[: len(self.dialect.echo(self.dialect.reply(sent.calls)))]
        sent.turn_id = turn.id or sent.turn_id
        self.check(sent, turn, before)

    def check(self, sent, turn, before):
        self.log.append([(result.status, result.text[-60:]) for result in turn.results])
        assert sent.was_whole or turn.results[-1].status != "ok", "a cut-off call ran"
        is_stopped = False
        for index, (call, result) in enumerate(zip(sent.calls, turn.results, strict=True)):
            if result.status == "ok":
                effect = self.effects[result.output]
                assert effect[:3] == (call.name, call.arguments["n"], sent.ctx.user), "another call's result"
                assert sent.effects.setdefault(index, result.output) == result.output, "a call ran twice"
                is_new = result.output >= before
                assert not (is_stopped and is_new and call.name != "refund"), "it ran after a denial"
                if call.name == "pay":
                    assert list(sent.effects.values()).count(result.output) == 1, "two calls, one effect"
            else:
                assert index not in sent.effects, "a call that ran is reported as not run"
                if SKIPPED in result.text:
                    assert sent.ctx.user in self.refused, "skipped for nothing"
            if call.name == "refund" and result.status == "denied":
                is_stopped = True
                self.refused.add(sent.ctx.user)  # its later calls stay skipped, even if it runs in the end
        shown = {result.output for result in turn.results if result.status == "ok"}
        assert shown >= set(range(before, len(self.effects))), "an effect was not reported"

    def new_reply(self):
        rng, number = self.rng, len(self.made)
        asked = [
            (rng.choice(["pay", "pay", "refund", "refund", "once"]), rng.randint(1, 2)) for _ in range(3)
        ]
        asked, user = asked[: rng.randint(1, 3)], rng.choice(["ann", "ann", "ann", "bob"])
        if (name := (user, *asked, number if self.has_call_ids else None)) in self.made:
            return  # its copy could not be told from the earlier reply's
        self.made.add(name)
        calls = [
            Call(tool, {"n": n, "note": self.note}, f"c{number}_{index}" if self.has_call_ids else None)
            for index, (tool, n) in enumerate(asked)
        ]
        sent = Sent(f"r{number}" if self.has_reply_ids else None, calls, ToolContext(self.run_id, user))
        self.answer(sent)
        if self.run_id or self.has_call_ids or self.has_reply_ids:
            self.replies.append(sent)
            if not (self.run_id or self.has_call_ids):
                sent.copy = None

    def again(self):
        if self.replies:
            sent = self.rng.choice(self.replies)
            if not (self.run_id or self.has_call_ids):
                sent.copy = None  # a copy with no ids and no run counts as new
            self.answer(sent)

    def resume_turn(self):
        if paused := [sent for sent in self.replies if sent.turn_id]:
            sent, before = self.rng.choice(paused), len(self.effects)
            self.log.append(("resume_turn", sent.id, [(c.name, c.arguments["n"]) for c in sent.calls]))
            self.check(sent, self.executor.resume_turn_sync(sent.turn_id, sent.ctx), before)

    def decide(self):
        if pending := self.url and self.executor.approvals_sync():
            approval = self.rng.choice(pending)
            action = self.rng.choice(["approve", "edit", "resume", "deny"])
            self.log.append((action, approval.user, approval.arguments["n"]))
            if action == "deny":
                self.executor.deny_sync(approval.id)
                self.denied.add(approval.id)
                return
            self.executor.approve_sync(approval.id, {"note": "edited"} if action == "edit" else None)
            if action == "resume":
                self.executor.resume_sync(approval.id, ToolContext(approval.run_id, approval.user))

    def wait(self):
        self.log.append(("wait", seconds := self.rng.choice([61, 61, TTL * 0.6])))
        self.clock.advance(seconds)

    def prune(self):
        """Only a turn that still waits is protected from pruning."""
        if self.url and self.rng.random() < 0.3:
            waiting = {each.turn_id for each in self.executor.approvals_sync()}
            self.replies = [sent for sent in self.replies if sent.turn_id and sent.turn_id in waiting]
            self.log.append("prune")
            self.executor.prune_sync(0)
            self.was_pruned = True

    def run(self, steps):
        moves = [self.new_reply, self.again, self.resume_turn, self.decide] * 2 + [self.wait, self.prune]
        for _ in range(steps):
            self.rng.choice(moves)()
        keys = [effect[3] for effect in self.effects]
        assert len(set(keys)) == len(keys) and not self.denied & set(keys)
        if self.url and not self.was_pruned:
            ran = [
                each.id for each in self.executor.history_sync(status="ok", limit=1000) if not each.repeat_of
            ]
            assert sorted(ran) == sorted(keys), "the history is not true"


def converse(seed, provider, url):
    with Clock() as clock:
        world = World(seed, provider, url, clock)
        try:
            world.run(30)
        except Exception as error:
            setting = (
                seed,
                provider,
                bool(url),
                world.has_reply_ids,
                world.has_call_ids,
                world.run_id,
                world.note,
            )
            error.add_note("\n".join(map(str, [setting, *world.log])))
            raise
        finally:
            for executor in world.replicas:
                if url:
                    executor.store.close()


@pytest.mark.parametrize("has_store", [False, True])
@pytest.mark.parametrize("provider", DIALECTS)
def test_random_conversations(provider, has_store, tmp_path):
    for number in range(5):
        converse(f"{provider}{number}", provider, f"sqlite:///{tmp_path}/{number}.db" if has_store else None)
