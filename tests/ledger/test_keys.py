"""A key names a call, and a reply's calls have keys."""

import json
import threading
from dataclasses import replace
from decimal import Decimal
from functools import partial
from uuid import UUID

import numpy
import pytest
from pydantic import BaseModel, FilePath, SecretStr, computed_field, field_validator

from tests.probes import anthropic_reply, at_once
from toolrail import (
    Budget,
    Executor,
    Guard,
    Registry,
    ToolCall,
    ToolContext,
    ToolDefinitionError,
    ToolError,
    run_turns_sync,
)
from toolrail.extend import Canonical


def keyed(key, **arguments):
    return ToolCall("pay", arguments, key=key)


def test_a_key_gives_its_stored_result_and_is_charged_once(executor_of, registry, pay, ann, ran):
    registry.wrap(pay)
    executor = executor_of(budget=Budget(calls=1))
    first = executor.call(keyed("k", invoice=7), ann)
    again = executor.call(
        ToolCall("pay", '{"cents": 100, "invoice": "7"}', key="k"), replace(ann, run_id="later")
    )
    assert [(r.text, r.reused) for r in (first, again)] == [("paid 7", False), ("paid 7", True)]
    assert ran == [7]


def test_a_key_that_comes_back_with_other_arguments_is_an_error(executor_of, registry, pay, ann, ran):
    registry.wrap(pay)
    executor = executor_of()
    executor.call(keyed("k", invoice=7), ann)
    for other in (keyed("k", invoice=8), keyed("k", invoice="eight")):
        assert "already used" in executor.call(other, ann).text
    assert (executor.call(keyed("k", invoice=7), ann).reused, ran) == (True, [7])


@pytest.mark.parametrize("other", [{"user": "bob"}, {"state": {"tenant": "globex"}}])
def test_a_key_belongs_to_its_tenant_and_user(executor_of, registry, pay, ann, ran, other):
    registry.wrap(pay)
    executor = executor_of()
    assert [executor.call(keyed("k", invoice=7), ctx).reused for ctx in (ann, replace(ann, **other))] == [
        False
    ] * 2


def test_racing_replicas_run_a_key_once(driven, registry, store, pay, ann, ran):
    registry.wrap(pay)
    replicas = [driven(registry, store=store, tenant="main") for _ in range(6)]
    results = at_once(
        *(partial(each.call, keyed("k", invoice=7), replace(ann, run_id=None)) for each in replicas)
    )
    assert ({result.text for result in results}, sum(r.reused for r in results), ran) == ({"paid 7"}, 5, [7])


def test_a_replay_is_not_refused_as_a_new_call_would_be(replica, registry, ann, tmp_path):
    @registry.tool
    def remove(path: FilePath):
        path.unlink()
        return "removed"

    (path := tmp_path / "file").touch()
    call = ToolCall("remove", {"path": str(path)}, key="k")
    assert replica().call(call, ann).text == "removed"
    replica().disable("remove")
    assert replica(guards=lambda call: False).call(call, ann).text == "removed"


def test_a_stored_result_passes_the_redactors(replica, registry, pay, ann):
    registry.wrap(pay)
    replica().call(keyed("k", invoice=7), ann)
    assert replica(guards=Guard(redact=str.upper)).call(keyed("k", invoice=7), ann).text == "PAID 7"


def test_a_call_cannot_wait_for_itself(registry):
    @registry.tool
    def again():
        return executor.call_sync(ToolCall("again", key="k")).text

    executor = Executor(registry)
    assert "inside the one that it repeats" in executor.call_sync(ToolCall("again", key="k")).text


def test_a_reply_answered_twice_runs_once(executor_of, registry, pay, ann, ran):
    registry.wrap(pay)
    executor = executor_of()
    reply = anthropic_reply(
        ("pay", {"invoice": 1}), ("pay", {"invoice": 1}), ("pay", {"invoice": 2, "cents": -1})
    )
    first, again = (executor.answer("anthropic", reply | {"id": "msg_1"}, ann) for _ in range(2))
    assert (again.messages, ran) == (first.messages, [1, 1, 2])
    executor.answer("anthropic", reply | {"id": "msg_2"}, ann)  # a new reply that reuses the call ids
    assert ran == [1, 1, 2] * 2


@pytest.mark.parametrize("run_id", ["chat", None])
@pytest.mark.parametrize("is_copy_first", [False, True])
def test_a_reply_and_its_copy_in_the_history_run_once(
    executor_of, registry, pay, ann, ran, run_id, is_copy_first
):
    registry.wrap(pay)
    executor, ann = executor_of(), replace(ann, run_id=run_id)
    reply = anthropic_reply(("pay", {"invoice": 1}), ("pay", {"invoice": 2})) | {"id": "msg_1"}
    copy = {"role": "assistant", "content": reply["content"]}
    first, second = (copy, reply) if is_copy_first else (reply, copy)
    assert executor.answer("anthropic", first, ann).messages[0] == copy
    assert [result.reused for result in executor.answer("anthropic", second, ann).results] == [True, True]
    assert ran == [1, 2]
    executor.answer("anthropic", copy, replace(ann, user="bob"))
    assert ran == [1, 2] * 2


def test_the_copy_of_a_reply_whose_call_ids_were_made_up_runs_nothing(executor_of, registry, pay, ann, ran):
    registry.wrap(pay)
    executor = executor_of()
    call = {"type": "function", "function": {"name": "pay", "arguments": '{"invoice": 1}'}}
    turn = executor.answer("openai-chat", {"role": "assistant", "tool_calls": [call]}, ann)
    assert turn.messages[0]["tool_calls"][0]["id"]
    assert (executor.answer("openai-chat", turn.messages[0], ann).results[0].reused, ran) == (True, [1])


@pytest.mark.parametrize(
    ("name", "arguments"), [("pay", '{"invoice": '), ("pay", "{'invoice': 2}"), ("a b", "{}")]
)
def test_a_copy_in_which_a_call_was_rewritten_runs_nothing(replica, registry, pay, ann, ran, name, arguments):
    registry.wrap(pay)
    functions = [{"name": "pay", "arguments": '{"invoice": 1}'}, {"name": name, "arguments": arguments}]
    calls = [{"id": f"c{n}", "type": "function", "function": each} for n, each in enumerate(functions)]
    choice = {"message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "tool_calls"}
    turn = replica().answer("openai-chat", {"id": "r", "choices": [choice]}, ann)
    before = list(ran)
    assert (replica().answer("openai-chat", turn.messages[0], ann).results[0].reused, ran) == (True, before)


@pytest.mark.parametrize("reason", ["max_tokens", "refusal"])
def test_a_call_that_was_cut_off_does_not_run_from_its_copy(executor_of, registry, pay, ann, ran, reason):
    registry.wrap(pay)
    executor, reply = executor_of(), anthropic_reply(("pay", {"invoice": 1})) | {"id": "msg_1"}
    turn = executor.answer("anthropic", reply | {"stop_reason": reason}, ann)
    assert (executor.answer("anthropic", turn.messages[0], ann).results[0].status, ran) == ("error", [])
    assert (executor.answer("anthropic", reply, ann).results[0].status, ran) == ("ok", [1])


def test_a_reply_that_was_cut_short_and_is_fetched_whole_runs_only_the_rest(replica, registry, pay, ann, ran):
    registry.wrap(pay)
    calls = [("pay", {"invoice": 1}), ("pay", {"invoice": 23})]
    cut = anthropic_reply(calls[0], ("pay", {"invoice": 2})) | {"id": "msg_1", "stop_reason": "max_tokens"}
    replica().answer("anthropic", cut, ann)
    replica().answer("anthropic", anthropic_reply(*calls) | {"id": "msg_1"}, ann)
    assert ran == [1, 23]


def test_a_copy_stands_for_one_reply_only(replica, registry, pay, ann, ran):
    registry.wrap(pay)
    content = {"role": "model", "parts": [{"functionCall": {"name": "pay", "args": {"invoice": 1}}}]}
    copy = {"candidates": [{"content": content, "finishReason": "STOP"}]}
    replies = [copy, *(copy | {"responseId": id} for id in "aba"), copy]
    reused = [replica().answer("gemini", reply, ann).results[0].reused for reply in replies]
    assert (reused, ran) == ([False, True, False, True, True], [1, 1])


def test_pruning_does_not_part_a_paused_turn_from_its_copy(replica, registry, pay, ann, ran):
    registry.wrap(pay, require_approval=lambda args, ctx: args["invoice"] == 2)
    reply = anthropic_reply(("pay", {"invoice": 1}), ("pay", {"invoice": 2})) | {"id": "msg_1"}
    turn = replica().answer("anthropic", reply, ann)
    replica().prune(0)
    assert (replica().answer("anthropic", turn.messages[0], ann).id, ran) == (turn.id, [1])


def test_a_reply_that_the_loop_answered_is_not_run_again(registry, pay, ann, ran):
    registry.wrap(pay)
    executor, reply = Executor(registry), anthropic_reply(("pay", {"invoice": 1})) | {"id": "msg_1"}
    run_turns_sync(executor, "anthropic", lambda messages, tools: reply, [], ann, max_steps=2)
    assert ran == [1, 1]  # a server that reuses its ids
    assert (executor.answer_sync("anthropic", reply, ann).results[0].reused, ran) == (True, [1, 1])


def test_a_refusal_does_not_stick_to_a_reply_with_no_ids(clock, executor_of, registry, pay, ann, ran):
    registry.wrap(pay)
    executor = executor_of(budget=Budget(calls=1, window=60))
    executor.ask("pay", ann, invoice=0)
    call = {"function": {"name": "pay", "arguments": {"invoice": 1}}}
    again = partial(
        executor.answer, "ollama", {"message": {"role": "assistant", "tool_calls": [call]}, "done": True}, ann
    )
    assert [again().results[0].status for _ in range(2)] == ["denied"] * 2
    clock.advance(61)
    assert ([again().results[0].reused for _ in range(2)], ran) == ([False, True], [0, 1])


def test_registries_that_share_records_through_replace_need_a_tenant(pay):
    base, registry = Executor(Registry()), Registry()
    registry.wrap(pay)  # a closure
    with pytest.raises(ToolDefinitionError, match="Name the tenant"):
        base.replace(registry=registry)
    assert base.replace(registry=registry, tenant="acme").run_sync("pay", {"invoice": 1}) == "paid 1"


def test_a_reply_is_the_same_streamed_or_whole(replica, registry, pay, ann, ran):
    registry.wrap(pay)
    call = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": '{"invoice": 1}'}}
    delta = {"role": "assistant", "tool_calls": [call | {"index": 0}]}
    choice = {"index": 0, "finish_reason": "tool_calls"}
    replica().answer_stream("openai-chat", iter([{"id": "r", "choices": [choice | {"delta": delta}]}]), ann)
    whole = {"id": "r", "choices": [choice | {"message": {"role": "assistant", "tool_calls": [call]}}]}
    assert (replica().answer("openai-chat", whole, ann).results[0].reused, ran) == (True, [1])


def test_a_reply_with_no_ids_is_a_replay_only_within_its_run_and_says_so(driven, registry, pay, ann, ran):
    registry.wrap(pay)
    executor = driven(registry)
    reply = {
        "message": {
            "role": "assistant",
            "tool_calls": [{"function": {"name": "pay", "arguments": {"invoice": 1}}}],
        }
    }
    texts = [
        executor.answer("ollama", reply | {"done": True}, ctx).results[0].text
        for ctx in (None, None, ann, ann)
    ]
    assert (texts[:3], ran) == (["paid 1"] * 3, [1] * 3)
    assert "stored result" in texts[3]


def test_a_reply_that_used_an_equal_calls_approval_can_be_replayed(replica, registry, pay, ann, ran):
    registry.wrap(pay, require_approval=True)
    replica().approve(replica().ask("pay", ann, invoice=1).approval_id)
    reply = anthropic_reply(("pay", {"invoice": 1}))
    assert [replica().answer("anthropic", reply, ann).results[0].status for _ in range(2)] == ["ok", "ok"]
    assert (ran, replica().approvals()) == ([1], [])


def test_answering_a_paused_reply_again_resumes_it(replica, registry, pay, ann, ran):
    registry.wrap(pay, require_approval=lambda args, ctx: args["invoice"] == 2)
    reply = anthropic_reply(*(("pay", {"invoice": n}) for n in (1, 2, 3)))
    first, again = (replica().answer("anthropic", reply, ann) for _ in range(2))
    [approval] = replica().approvals()
    assert first.id == again.id == approval.turn_id
    replica().approve(approval.id)
    assert [result.status for result in replica().answer("anthropic", reply, ann).results] == ["ok"] * 3
    assert (replica().resume_turn(first.id, ann).id, ran) == (None, [1, 2, 3])


def test_the_idempotency_key_is_one_for_a_calls_attempts_and_resumes(replica, registry, ann):
    seen = []

    @registry.tool(
        require_approval=True,
        inject={"key": lambda ctx: f"refund-{ctx.idempotency_key}"},
        retries=1,
        retry_on=ConnectionError,
        backoff=0,
    )
    def refund(key: str, ctx: ToolContext):
        seen.append((key, ctx.idempotency_key))
        if len(seen) % 2:
            raise ConnectionError

    ids = []
    for resume in (replica().resume, lambda id, ctx: replica().ask("refund", ctx)):
        ids.append(replica().approve(replica().ask("refund", ann).approval_id).id)
        assert resume(ids[-1], ann).status == "ok"
    assert seen == [(f"refund-{id}", id) for id in ids for _ in range(2)]
    assert (ids[0] != ids[1], ann.idempotency_key) == (True, None)


def test_a_plain_call_has_an_idempotency_key_on_any_thread(driven, registry):
    @registry.tool
    def key(ctx: ToolContext):
        return at_once(lambda: ctx.idempotency_key)[0]

    assert len({driven(registry).run("key") for _ in range(3)} - {None}) == 3


class TestOnce:
    def test_true_is_for_the_arguments_within_a_run(self, executor_of, registry, pay, ann, ran):
        registry.wrap(pay, once=True)
        executor = executor_of()
        results = [executor.ask("pay", ctx, invoice=7) for ctx in (ann, ann, replace(ann, run_id="other"))]
        assert [(result.output, result.reused) for result in results] == [
            ("paid 7", n == 1) for n in range(3)
        ]
        assert "only once" in results[1].text

    def test_a_rule_is_for_the_tenant_whoever_asks(self, executor_of, registry, pay, ann, ran):
        registry.wrap(pay, once=lambda args, ctx: args["invoice"])
        executor, bob = executor_of(), ToolContext("other", "bob", ann.state)
        executor.ask("pay", ann, invoice=7)
        assert executor.ask("pay", bob, invoice=7).reused
        assert "already done" in executor.ask("pay", bob, invoice=7, cents=5).text
        assert not executor.ask("pay", replace(ann, state={"tenant": "globex"}), invoice=7).reused
        assert ran == [7, 7]

    @pytest.mark.parametrize(("cents", "then", "runs"), [(-1, "ok", 2), (-2, "unknown", 1)])
    def test_only_a_clean_failure_may_be_tried_again(
        self, executor_of, registry, pay, ann, ran, cents, then, runs
    ):
        registry.wrap(pay, once=lambda args, ctx: args["invoice"])
        executor = executor_of()
        executor.ask("pay", ann, invoice=7, cents=cents)
        assert (executor.ask("pay", replace(ann, user="bob"), invoice=7).status, len(ran)) == (then, runs)

    def test_it_is_used_up_by_the_tools_effect_and_not_by_the_result(self, replica, registry, pay, ann, ran):
        async def policy(call, proceed):
            if call.ctx.state.get("dry"):
                return "would pay"
            await proceed()
            raise ToolError("The receipt could not be filed.")

        registry.wrap(pay, once=True)
        executor = replica(policies=[policy])
        executor.ask("pay", replace(ann, state=ann.state | {"dry": True}), invoice=7)
        assert ([executor.ask("pay", ann, invoice=7).status for _ in range(2)], ran) == (["error"] * 2, [7])

    def test_no_edit_or_second_approval_gets_round_it(self, replica, registry, pay, ann, ran):
        registry.wrap(pay, once=lambda args, ctx: args["invoice"], require_approval=True)
        executor = replica()
        first, second = (executor.ask("pay", ann, invoice=n).approval_id for n in (7, 8))
        executor.approve(first), executor.approve(second, {"invoice": 7})
        assert [executor.resume(id, ann).reused for id in (first, second)] == [False, True]
        assert executor.ask("pay", ann, invoice=7).reused  # and nobody is asked about it again
        assert (ran, executor.approvals(), executor.approvals("approved")) == ([7], [], [])

    def test_racing_users_run_it_once(self, driven, registry, store, ran):
        meeting = threading.Barrier(5)

        def invoice_of(args, ctx):
            return args["invoice"]

        registry.wrap(lambda invoice: ran.append(invoice), name="pay", once=invoice_of)

        def ask(user):
            executor = driven(registry, store=store, tenant="main")
            meeting.wait()
            return executor.ask("pay", ToolContext(user=user), invoice=7).status

        assert (at_once(*(partial(ask, user) for user in "abcde")), ran) == (["ok"] * 5, [7])

    @pytest.mark.parametrize(
        "rule", [lambda args, ctx: args["typo"], lambda args, ctx: None, lambda *_: object()]
    )
    def test_a_rule_that_fails_denies(self, driven, registry, pay, ran, rule):
        registry.wrap(pay, once=rule)
        assert (driven(registry).ask("pay", invoice=7).status, ran) == ("denied", [])


def test_recording_a_call_does_not_use_up_its_arguments(replica, registry, ann):
    registry.wrap(lambda numbers: json.dumps(list(numbers)), name="total")
    assert replica().run("total", {"numbers": iter([1, 2])}, ann) == "[1, 2]"


class Payment(BaseModel):
    cents: int
    currency: str = "EUR"

    @field_validator("cents")
    @classmethod
    def is_positive(cls, cents):
        assert cents > 0
        return cents


@pytest.mark.parametrize(
    ("kind", "spellings", "other"),
    [
        (Decimal, [10, "10.00", 10.0, "1E1"], "10.01"),
        (
            Payment,
            [{"cents": 5}, {"currency": "EUR", "cents": 5}, {"cents": "5"}],
            {"cents": 5, "currency": "USD"},
        ),
        (dict[UUID, Decimal], [{UUID(int=1).hex: 2}, {str(UUID(int=1)): "2.0"}], {UUID(int=2).hex: 2}),
    ],
)
def test_equal_arguments_are_equal_however_they_are_spelled(
    executor_of, registry, ann, ran, kind, spellings, other
):
    @registry.tool(once=True)
    def pay(what: kind):
        ran.append(what)

    executor = executor_of()
    for spelling in [*spellings, other]:
        executor.ask("pay", ann, what=spelling)
    assert len(ran) == 2


@pytest.mark.parametrize("inject", [{}, {"who": lambda ctx: ctx.user}])
def test_a_once_result_stays_with_its_user_if_the_tool_can_tell_users_apart(
    executor_of, registry, ann, ran, inject
):
    def by_context(invoice: int, ctx: ToolContext):
        ran.append(invoice)
        return f"{ctx.user}'s IBAN"

    def by_injection(invoice: int, who: str):
        ran.append(invoice)
        return f"{who}'s IBAN"

    tool = by_injection if inject else by_context
    registry.wrap(tool, name="refund", inject=inject, once=lambda args, ctx: args["invoice"])
    executor = executor_of()
    executor.ask("refund", ann, invoice=7)
    assert executor.ask("refund", replace(ann, run_id="later"), invoice=7).output == "ann's IBAN"
    bobs = executor.ask("refund", replace(ann, user="bob"), invoice=7)
    assert (bobs.status, "IBAN" in bobs.text, ran) == ("error", False, [7])


def test_in_memory_the_oldest_once_calls_keep_their_values_and_lose_their_results(registry, ran, monkeypatch):
    @registry.tool(once=lambda args, ctx: args["invoice"])
    def refund(invoice: int):
        ran.append(invoice)
        return "x" * 10_000

    monkeypatch.setattr("toolrail._core.ledger.ledger.MOST_ONCE_BYTES", 25_000)
    executor = Executor(registry)
    statuses = [executor.call_sync(ToolCall("refund", {"invoice": n})).status for n in (1, 2, 3, 1, 3)]
    assert (statuses, ran) == (["ok", "ok", "ok", "error", "ok"], [1, 2, 3])


def test_a_model_that_sends_no_ids_can_poll(executor_of, registry, ann):
    counts = iter(range(9))
    registry.wrap(lambda: next(counts), name="poll", idempotent=True)
    content = {"role": "model", "parts": [{"functionCall": {"name": "poll", "args": {}}}]}
    reply = {"candidates": [{"finishReason": "STOP", "content": content}]}
    executor = executor_of()
    assert [executor.answer("gemini", reply, ann).results[0].output for _ in range(2)] == [0, 1]


def test_a_replay_in_its_own_run_outlasts_a_changed_token(replica, registry, ann, ran):
    @registry.tool(inject={"token": lambda ctx: ctx.state["token"]})
    def pay(token: str):
        ran.append(token)
        return "paid"

    for token in "old", "new":
        ctx = replace(ann, state={**ann.state, "token": token})
        assert replica().answer("anthropic", anthropic_reply(("pay", {})), ctx).results[0].output == "paid"
    assert ran == ["old"]


def test_values_that_differ_have_different_digests():
    nan, inf = float("nan"), float("inf")
    values = [
        None,
        nan,
        inf,
        -inf,
        1,
        1.0,
        True,
        "1",
        Decimal(1),
        b"1",
        2**70,
        2**70 + 1,
        "\ud800",
        {1: 1},
        {"1": 1},
    ]
    values += [SecretStr("a"), SecretStr("b"), {1}, [1], Payment(cents=1), Payment(cents=2), {"cents": 1}]
    for wrap in lambda value: value, lambda value: {"a": [value, None]}:
        assert len({Canonical(wrap(value)).digest for value in values}) == len(values)


def test_an_unknown_call_shows_its_arguments_with_no_store(driven, registry, pay, ann):
    registry.wrap(pay)
    executor = driven(registry)
    executor.answer("anthropic", anthropic_reply(("pay", {"invoice": 7, "cents": -2})), ann)
    assert [each.arguments for each in executor.approvals("unknown")] == [{"invoice": 7, "cents": -2}]


class Masked(str):
    def __str__(self):
        return Masked("***")


class Limit(BaseModel):
    most: float | None = None
    least: float | None = None

    @computed_field
    def never_read(self) -> int:
        raise AssertionError


def test_a_digest_reads_the_content_of_subclasses_and_models():
    values = [Masked("a"), Masked("b"), numpy.float64(1), numpy.float64(2), Limit(), Limit(least=None)]
    values += [Limit(most=most) for most in (None, float("inf"), float("-inf"))]
    assert len({Canonical({"value": value}).digest for value in values}) == len(values)


@pytest.mark.parametrize("difference", ["injected", "secret", "policy"])
def test_a_once_result_is_kept_from_a_caller_who_differs_in_what_is_not_shown(
    executor_of, registry, difference
):
    async def watch(call, proceed):
        return await proceed()

    @registry.tool(once=lambda args, ctx: 7, inject={"customer": lambda ctx: ctx.state["customer"]})
    def redeem(customer: str, pin: SecretStr):
        return "voucher"

    executor = executor_of(policies=[watch] if difference == "policy" else [])

    def ask(who):
        state = {"tenant": "acme", "customer": who if difference == "injected" else ""}
        return executor.ask(
            "redeem", ToolContext(who, None, state), pin=who if difference == "secret" else "1"
        )

    assert [ask(who).output for who in ("ann", "bob")] == ["voucher", None]
