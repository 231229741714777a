"""A model-based test of the ledger, against every store.

Two tenants make calls, replay them, and decide and settle them, through replicas that crash at any write or
inside the tool, while leases lapse and approvals expire. The tools keep their own record of effects, and the
invariants compare the history with that.
"""

import os
from collections import Counter
from contextlib import suppress
from copy import copy

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from tests.probes import anthropic_reply
from toolrail import ApprovalError, Executor, Registry, StoreError, ToolCall, ToolContext, ToolError
from toolrail._core.ledger import claim
from toolrail.stores import CallQuery, CallWrite, Store
from toolrail.testing import Clock

APPROVAL_SECONDS = 3600
TOOLS = ("pay", "gated", "once", "read")


class Crash(BaseException):
    """The process dies. It can write nothing more."""


def mortal(store, writes_left, after_the_write):
    """One process's view of a store, which dies at one of its writes."""

    def write_calls(self, writes):
        self.writes_left -= 1
        if self.is_dead:
            raise StoreError("dead")
        if self.writes_left != -1:
            return store.write_calls(writes)
        if after_the_write:
            store.write_calls(writes)
        self.die()

    def die(self):
        self.is_dead = True
        raise Crash

    def passing(name):
        def method(self, *args):
            if self.is_dead and name in ("swap", "renew_calls"):
                raise StoreError("dead")
            return getattr(store, name)(*args)

        return method

    members = {name: passing(name) for name in (*Store.__abstractmethods__, "epoch")}
    members |= {"write_calls": write_calls, "die": die, "is_dead": False, "writes_left": writes_left}
    return type("Mortal", (Store,), members | {"shared": store.shared})()


callers = st.builds(
    lambda tenant, user, run: ToolContext(run, user, {"tenant": tenant}),
    st.sampled_from(["acme", "globex"]),
    st.sampled_from(["ann", "ann", "bob"]),
    st.sampled_from(["one", "one", "two"]),
)
requests = st.tuples(st.sampled_from(TOOLS), st.integers(1, 2))
fates = st.one_of(
    st.just("lives"),
    st.sampled_from(["fails", "times out", "dies"]),
    st.tuples(st.integers(0, 3), st.booleans()),
)


def whose(ctx):
    return ctx.state["tenant"], ctx.user, ctx.run_id


class Ledger(RuleBasedStateMachine):
    made = Bundle("made")
    turns = Bundle("turns")

    def __init__(self, store):
        super().__init__()
        self.store, self.clock = store, Clock().__enter__()
        self.effects = []  # the idempotency key, tool, caller and invoice of each
        self.approved = set()
        self.count = 0
        self.registry = Registry()
        options = {
            "gated": {"require_approval": True},
            "once": {"once": lambda args, ctx: args["invoice"]},
            "read": {"idempotent": True},
        }
        for name in TOOLS:
            self.registry.wrap(self.tool(name), name=name, **options.get(name, {}))
        self.office = self.executor(store)

    def teardown(self):
        self.clock.__exit__()

    def tool(self, name):
        def run(invoice: int, ctx: ToolContext):
            if self.fate == "fails":
                raise ToolError("The bank said no.")
            if name != "read":
                self.check_nothing_like_it_is_unknown(name, invoice, ctx)
                self.effects.append((ctx.idempotency_key, name, whose(ctx), invoice))
            if self.fate == "times out":
                raise TimeoutError
            if self.fate == "dies":
                self.process.die()
            return f"for {ctx.state['tenant']}/{'anyone' if name == 'once' else ctx.user}"

        return run

    def executor(self, store):
        return Executor(
            self.registry, store=store, tenant=lambda ctx: ctx.state["tenant"], approval_ttl=APPROVAL_SECONDS
        )

    def in_a_process(self, fate, ctx, work):
        """Gives the results, or None if the process died. A dead one's lease lapses before the next step."""
        self.fate, self.process = (
            fate,
            mortal(self.store, *(fate if isinstance(fate, tuple) else (99, False))),
        )
        executor, results = self.executor(self.process), None
        with suppress(Crash, StoreError):
            results = work(executor, copy(ctx))
            executor._shared.ledger.writer.flush()
        if self.process.is_dead:
            executor._shared.ledger.writer._late.clear()
            for claims in (claim._alive, claim._lapsed, claim._unwritten):
                claims -= {each for each in claims if each._ledger is executor._shared.ledger}
            self.clock.advance(10)
            return None
        for result in results:
            if result.status == "ok" and isinstance(result.output, str) and result.output.startswith("for"):
                tenant, user, _ = whose(ctx)
                assert result.output in (f"for {tenant}/{user}", f"for {tenant}/anyone")
        return results

    @rule(target=made, ctx=callers, request=requests, has_key=st.booleans(), fate=fates)
    def call(self, ctx, request, has_key, fate):
        self.count += 1
        call = ToolCall(
            request[0], {"invoice": request[1]}, f"c{self.count}", key=str(self.count) if has_key else None
        )
        results = self.in_a_process(fate, ctx, lambda executor, ctx: [executor.call_sync(call, ctx)])
        if results:
            self.check_it_is_in_the_history(results[0], ctx)
        return call, ctx

    @rule(made=made, other=st.none() | callers, fate=fates)
    def make_it_again(self, made, other, fate):
        call, ctx = made
        self.in_a_process(fate, other or ctx, lambda executor, ctx: [executor.call_sync(call, ctx)])

    @rule(target=turns, ctx=callers, asked=st.lists(requests, min_size=1, max_size=3), fate=fates)
    def answer(self, ctx, asked, fate):
        self.count += 1
        reply = anthropic_reply(*((name, {"invoice": n}) for name, n in asked)) | {"id": f"msg{self.count}"}
        self.in_a_process(
            fate, ctx, lambda executor, ctx: executor.answer_sync("anthropic", reply, ctx).results
        )
        return reply, ctx

    @rule(turn=turns, fate=fates, by_id=st.booleans(), other=st.none() | callers)
    def answer_it_again(self, turn, fate, by_id, other):
        reply, ctx = turn

        def work(executor, caller):
            again = executor.answer_sync("anthropic", reply, ctx)
            with suppress(ApprovalError):
                return executor.resume_turn_sync(again, caller).results if by_id else []
            return []

        self.in_a_process(fate, other or ctx, work)

    @rule(data=st.data(), other=st.none() | callers, fate=fates)
    def resume(self, data, other, fate):
        if records := self.office.history_sync():
            record = records[data.draw(st.integers(0, 20)) % len(records)]
            ctx = other or ToolContext(record.run_id, record.user, {"tenant": record.tenant})
            before = len(self.effects)
            self.in_a_process(fate, ctx, lambda executor, ctx: [executor.resume_sync(record.id, ctx)])
            assert whose(ctx) == (record.tenant, record.user, record.run_id) or len(self.effects) == before

    @rule(place=st.integers(0, 5), approves=st.booleans())
    def decide(self, place, approves):
        if pending := self.office.approvals_sync():
            id = pending[place % len(pending)].id
            self.approved.add(self.office.approve_sync(id).id) if approves else self.office.deny_sync(id)

    @rule(place=st.integers(0, 5))
    def settle_truthfully(self, place):
        if unknown := self.office.approvals_sync("unknown"):
            id = unknown[place % len(unknown)].id
            self.office.settle_sync(id, ran=any(effect[0] == id for effect in self.effects))

    @rule(seconds=st.sampled_from([10, APPROVAL_SECONDS + 1]))
    def wait(self, seconds):
        self.clock.advance(seconds)

    def check_it_is_in_the_history(self, result, ctx):
        tenant, user, run_id = whose(ctx)
        records = self.office.history_sync(tenant=tenant, user=user, run_id=run_id, limit=1000)
        # One that took over an equal call's record is that call.
        joined = [r for r in records if any(e.action in ("asked", "settled", "released") for e in r.log)]
        assert result.call.id in [record.call_id for record in records] or any(
            (r.tool, r.arguments) == (result.call.name, result.call.arguments) for r in joined
        )

    def check_nothing_like_it_is_unknown(self, name, invoice, ctx):
        tenant, user, run_id = whose(ctx)
        unknown = self.office.approvals_sync("unknown", tenant=tenant, user=user, run_id=run_id, tool=name)
        self.repeated_unknown |= any(approval.arguments["invoice"] == invoice for approval in unknown)

    repeated_unknown = False

    @invariant()
    def nothing_runs_twice(self):
        assert set(Counter(effect[0] for effect in self.effects).values()) <= {1}
        onces = Counter((caller[0], invoice) for _, name, caller, invoice in self.effects if name == "once")
        assert set(onces.values()) <= {1}
        assert not self.repeated_unknown

    @invariant()
    def each_effect_is_in_its_own_callers_history_and_was_allowed(self):
        records = {record.id: record for record in self.office.history_sync(limit=10_000)}
        for key, name, caller, invoice in self.effects:
            record = records[key]
            assert (record.tool, (record.tenant, record.user, record.run_id)) == (name, caller)
            assert (record.arguments, record.status in ("ok", "unknown")) == ({"invoice": invoice}, True)
            assert name != "gated" or key in self.approved
        had_effect = {effect[0] for effect in self.effects}
        for record in records.values():
            if record.status == "ok" and record.tool != "read" and record.repeat_of is None:
                assert record.id in had_effect


@pytest.mark.timeout(900)
def test_nothing_runs_twice_crosses_callers_or_is_missing_from_the_history(make_store, request):
    store = make_store()

    def machine():
        for row in store.find_calls(CallQuery()):  # each example starts with an empty store
            gone = row._replace(version=row.version + 1, keep_until=0, once=None, match=None)
            store.write_calls([CallWrite(gone, durable=False)])
        store.prune()
        for key, text in list(store.scan("turn:")):
            store.swap(key, text, None)
        return Ledger(store)

    examples = int(os.environ.get("TOOLRAIL_EXAMPLES", 60 if "memory" in request.node.name else 20))
    chosen = settings(
        max_examples=examples,
        stateful_step_count=30,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine, settings=chosen)
