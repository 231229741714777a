"""The caller is declared, and nothing passes from one to another."""

import sqlite3
import uuid
from dataclasses import replace
from functools import partial

import pytest
from pydantic import SecretStr

from toolrail import ApprovalError, Budget, Executor, Registry, ToolCall, ToolContext, ToolDefinitionError


class Billing:
    def __init__(self, settings=None):
        self.settings = settings

    def refund(self, invoice: int):
        return self.settings

    __call__ = refund


def refund(invoice: int, account=None):
    return account


def closure(account):
    return lambda invoice: account


@pytest.mark.parametrize(
    ("fn", "options"),
    [
        (Billing().refund, {}),
        (Billing(), {}),
        (closure("acme"), {}),
        (partial(refund, account="acme"), {}),
        ([].append, {}),
        (refund, {"fixed": {"account": sqlite3.connect(":memory:")}}),
        (refund, {"inject": {"account": closure("acme")}}),
    ],
)
def test_a_tool_that_carries_state_needs_a_named_tenant_in_a_store(registry, fn, options, caplog):
    early = Executor(registry, store="memory://")
    registry.wrap(fn, name="refund", **options)
    with pytest.raises(ToolDefinitionError, match=r"'refund'.*tenant="):
        Executor(registry, store="memory://")
    assert early.call_sync(ToolCall("refund", {"invoice": 1})).status == "error"
    assert "Name the tenant" in caplog.text
    assert Executor(registry).pausable and Executor(registry, store="memory://", tenant="main")


def executor_for(tenant, url, settings=None):
    registry = Registry()
    registry.wrap(Billing(settings or tenant).refund, require_approval=True)
    return Executor(registry, store=url, tenant=tenant)


def test_a_string_tenant_lists_decides_and_resumes_only_its_own(sqlite_url, ann):
    acme, globex = executor_for("acme", sqlite_url), executor_for("globex", sqlite_url)
    call = ToolCall("refund", {"invoice": 7654321})
    id = acme.call_sync(call, ann).approval_id
    assert globex.approvals_sync() == globex.history_sync() == globex.history_sync(tenant="acme") == []
    for act in (globex.approval_sync, globex.approve_sync, globex.deny_sync, globex.record_sync):
        with pytest.raises(ApprovalError, match="no approval"):
            act(id)
    acme.approve_sync(id)
    refused = globex.resume_sync(id, ann)
    assert refused.status == "denied"
    assert "7654321" not in repr(refused) + repr(globex.history_sync())
    assert globex.call_sync(call, ann).status == "pending"
    assert acme.resume_sync(id, ann).output == "acme"
    assert (globex.prune_sync(0), len(acme.history_sync())) == (1, 1)


def test_a_deploy_does_not_strand_an_approval(sqlite_url, ann):
    old, new = (executor_for("acme", sqlite_url, {"release": release}) for release in "ab")
    id = old.approve_sync(old.call_sync(ToolCall("refund", {"invoice": 7}), ann).approval_id).id
    assert new.resume_sync(id, ann).output == {"release": "b"}


@pytest.mark.parametrize("bind", ["acme", {"X-Account": "acme"}])
def test_with_no_tenant_named_fixed_values_keep_registries_apart(sqlite_url, ann, bind):
    def executor(account):
        registry = Registry()
        registry.wrap(refund, fixed={"account": account}, require_approval=True)
        return Executor(registry, store=sqlite_url)

    call = ToolCall("refund", {"invoice": 7})
    id = executor(bind).approve_sync(executor(bind).call_sync(call, ann).approval_id).id
    assert (
        executor("globex").resume_sync(id, ann).status,
        executor("globex").call_sync(call, ann).status,
    ) == ("denied", "pending")
    assert executor(bind).resume_sync(id, ann).status == "ok"


@pytest.mark.parametrize("other", [{"run_id": "other"}, {"state": {"tenant": "acme", "customer": "bob"}}])
def test_an_equal_call_uses_an_approval_only_if_the_tool_could_not_tell(replica, registry, other):
    @registry.tool(require_approval=True)
    def pay_customer(ctx: ToolContext):
        return ctx.state["customer"]

    ctx = ToolContext("chat", "agent", {"tenant": "acme", "customer": "ann"})
    replica().approve(replica().ask("pay_customer", ctx).approval_id)
    assert replica().ask("pay_customer", replace(ctx, **other)).status == "pending"
    assert replica().ask("pay_customer", ctx).output == "ann"


def test_an_approved_call_runs_once_though_its_rule_stops_asking(replica, registry, pay, ann, ran):
    known = set()
    registry.wrap(pay, require_approval=lambda args, ctx: args["invoice"] not in known)
    id = replica().approve(replica().ask("pay", ann, invoice=7).approval_id).id
    known.add(7)
    assert (replica().ask("pay", ann, invoice=7).status, replica().resume(id, ann).status, ran) == (
        "ok",
        "ok",
        [7],
    )


def test_a_tenant_may_be_a_number_or_a_uuid_and_never_an_object(driven, registry, pay, sqlite_url, ran):
    registry.wrap(pay)
    executor = driven(registry, store=sqlite_url, tenant=lambda ctx: ctx.state["tenant"])
    tenants = [7, uuid.uuid4(), Billing()]
    statuses = [executor.ask("pay", ToolContext(state={"tenant": t}), invoice=1).status for t in tenants]
    assert statuses == ["ok", "ok", "error"]
    assert [len(executor.history(tenant=tenant)) for tenant in tenants[:2]] == [1, 1]
    assert len(executor.history()) == 3


def test_naming_the_only_tenant_keeps_the_counts_and_others_have_their_own(registry, sqlite_url, ann):
    registry.wrap(refund)
    make = partial(Executor, registry, store=sqlite_url, budget=Budget(calls=1, per="user"))
    results = [
        make(tenant=t).call_sync(ToolCall("refund", {"invoice": 1}), ann) for t in (None, "main", "acme")
    ]
    assert [result.status for result in results] == ["ok", "denied", "ok"]


def test_a_hidden_default_keeps_registries_apart(sqlite_url):
    def executor_of(account, **options):
        def balance(account=account):
            return str(account)

        registry = Registry()
        registry.wrap(balance, hide=["account"], **options)
        return Executor(registry, store=sqlite_url)

    names = ["acme", "globex"]
    assert [executor_of(name, cache_ttl=60).run_sync("balance") for name in names] == names
    with pytest.raises(ToolDefinitionError, match="Name the tenant"):
        executor_of(object())


@pytest.mark.parametrize("tenant", [SecretStr("acme"), None, ""])
def test_a_tenant_that_has_no_name_of_its_own_is_refused(registry, pay, sqlite_url, ran, tenant):
    registry.wrap(pay)
    executor = Executor(registry, store=sqlite_url, tenant=lambda ctx: tenant)
    assert (executor.call_sync(ToolCall("pay", {"invoice": 7})).status, ran) == ("error", [])
