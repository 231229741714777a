"""Every call leaves a record, and no record shows a secret."""

import datetime as dt
from dataclasses import replace

import pytest
from pydantic import BaseModel, SecretStr

from tests.probes import anthropic_reply
from toolrail import ApprovalError, Budget, Executor, ToolCall, ToolContext


def test_every_kind_of_call_is_recorded(driven, registry, store, pay, ann):
    registry.wrap(pay)
    registry.wrap(pay, name="read", idempotent=True, cache_ttl=60)
    registry.wrap(pay, name="gated", require_approval=True)
    registry.wrap(pay, name="metered")
    settings = {
        "guards": lambda call: call.arguments["invoice"] != 13,
        "budget": Budget(calls=0, names="metered"),
    }
    executor = driven(registry, store=store, tenant="acme", **settings)
    made = [
        ("pay", {"invoice": 1}, "ok"),
        ("read", {"invoice": 2}, "ok"),
        ("read", {"invoice": 2}, "ok"),
        ("pay", {"invoice": 3, "cents": -1}, "error"),
        ("pay", {"invoice": 4, "cents": -2}, "unknown"),
        ("pay", {"invoice": 4, "cents": -2}, "unknown"),
        ("pay", {"invoice": 13}, "denied"),
        ("metered", {"invoice": 5}, "denied"),
        ("gated", {"invoice": 6}, "pending"),
        ("pay", {"invoice": "six"}, "error"),
        ("no\x00such\udcff", {}, "error"),
    ]
    assert [executor.call(ToolCall(n, args), ann).status for n, args, _ in made] == [
        status for *_, status in made
    ]
    records = executor.history()[::-1]
    assert [(record.tool, record.status) for record in records] == [
        (name, status) for name, _, status in made
    ]
    assert {(record.tenant, record.user, record.run_id) for record in records} == {("acme", "ann", "chat")}
    assert (records[0].arguments, records[5].repeat_of) == ({"invoice": 1, "cents": 100}, records[4].id)
    assert [record.error for record in records[-2:]] == ["InvalidArguments", "UnknownTool"]
    assert len(executor.approvals("unknown")) == 1


def test_the_log_says_who_did_what(replica, registry, pay, ann):
    registry.wrap(pay, require_approval=True)
    id = replica().ask("pay", ann, invoice=7).approval_id
    replica().approve(id, {"cents": 40}, by="sue")
    assert 'ran with {"cents": 40}' in replica().resume(id, ann).text
    [record] = replica().history()
    assert (record.arguments, record.status) == ({"invoice": 7, "cents": 40}, "ok")
    log = [(entry.action, entry.by) for entry in record.log]
    assert log == [
        ("asked", None),
        ("edited", "sue"),
        ("approved", "sue"),
        ("started", None),
        ("finished", None),
    ]
    assert record.log[1].details == {"before": {"cents": 100}, "after": {"cents": 40}}


def test_filters_and_pages(registry, store, pay, clock):
    registry.wrap(pay)
    registry.wrap(pay, name="gated", require_approval=True)
    executor = Executor(registry, store=store, tenant=lambda ctx: ctx.state["tenant"])
    for n in range(12):
        ctx = ToolContext(f"run{n % 4}", "ab"[n % 2], {"tenant": "xyz"[n % 3]})
        executor.call_sync(ToolCall("gated" if n > 8 else "pay", {"invoice": n}), ctx)
        clock.advance(3600)

    def invoices(method=executor.history_sync, **filters):
        return [record.arguments["invoice"] for record in method(**filters)]

    assert invoices(tenant="x", user="a") == [6, 0]
    assert invoices(run_id="run1", status="ok") == [5, 1]
    since = dt.datetime.fromtimestamp(clock.now() - 4.5 * 3600, dt.UTC)
    assert invoices(since=since, until=clock.now() - 1.5 * 3600, tool="gated") == [10, 9]
    assert invoices(limit=3, after=executor.history_sync(limit=2)[-1].id) == [9, 8, 7]
    assert invoices(executor.approvals_sync, user="b") == [9, 11]
    assert invoices(executor.approvals_sync, limit=1, after=executor.approvals_sync()[0].id) == [10]
    for bad in ({"status": "okay"}, {"limit": 0}, {"since": "yesterday"}, {"after": "nothing"}):
        with pytest.raises(ApprovalError):
            executor.history_sync(**bad)


def test_records_go_after_the_retention_unless_someone_must_settle_them(
    driven, registry, store, pay, ann, clock
):
    registry.wrap(pay)
    executor = driven(registry, store=store, tenant="main", retention=3600)
    executor.ask("pay", ann, invoice=1), executor.ask("pay", ann, invoice=2, cents=-2)
    clock.advance(3601)
    executor.prune(0)
    assert [record.status for record in executor.history()] == ["unknown"]


def test_pruning_keeps_what_a_paused_turn_needs(replica, registry, pay, ann):
    registry.wrap(pay, require_approval=lambda args, ctx: args["invoice"] > 0)
    turn = replica().answer("anthropic", anthropic_reply(*(("pay", {"invoice": n}) for n in range(3))), ann)
    for result in turn.pending:
        replica().approve(result.approval_id)
        replica().prune(0)
        resumed = replica().resume_turn(turn.id, ann)
    assert [result.text for result in resumed.results] == ["paid 0", "paid 1", "paid 2"]


class Login(BaseModel):
    password: SecretStr


def test_secrets_and_hidden_values_are_in_no_view_and_leave_the_file(registry, tmp_path, ann):
    def connect(login: Login, pin: SecretStr, key: str, token: str):
        return "connected"

    hidden = {"fixed": {"key": "s3cret-fixed"}, "inject": {"token": lambda ctx: "s3cret-injected"}}
    registry.wrap(connect, **hidden)
    registry.wrap(connect, name="gated", require_approval=True, **hidden)
    executor = Executor(registry, store=f"sqlite:///{tmp_path}/tools.db", tenant="main")
    arguments = {"login": {"password": "s3cret-nested"}, "pin": "s3cret-pin"}
    reply = anthropic_reply(
        ("connect", arguments), ("connect", arguments | {"pin": ["s3cret-bad"]}), ("gated", arguments)
    )
    turn = executor.answer_sync("anthropic", reply, replace(ann, state={"token": "s3cret-state"}))
    edited = executor.approve_sync(turn.pending[0].approval_id, {"pin": "s3cret-edit"})
    assert "s3cret" not in repr([edited, executor.history_sync(), executor.approvals_sync(None)])
    last = executor.resume_turn_sync(turn, ann).results[2]
    assert (last.output, "s3cret" in last.text + repr(executor.history_sync())) == ("connected", False)
    executor.store.close()
    assert [path.name for path in tmp_path.iterdir() if b"s3cret" in path.read_bytes()] == []


def test_with_no_store_there_is_no_history(driven, registry):
    with pytest.raises(ApprovalError, match="store="):
        driven(registry).history()


class TestOffSwitch:
    def test_it_stops_a_tool_on_every_replica_approved_calls_included(
        self, replica, registry, pay, ann, ran, clock
    ):
        registry.wrap(pay, require_approval=lambda args, ctx: args["invoice"] == 7)
        one, other = replica(), replica()
        id = other.approve(other.ask("pay", ann, invoice=7).approval_id).id
        one.disable("pay", by="sue")
        clock.advance(1)
        assert {other.resume(id, ann).text, other.ask("pay", ann, invoice=1).text} == {
            "pay was not run: it has been switched off."
        }
        one.enable("pay", by="tom")
        clock.advance(1)
        assert (other.resume(id, ann).status, ran) == ("ok", [7])
        switches = [(r.status, r.log[0].by) for s in ("disabled", "enabled") for r in other.history(status=s)]
        assert switches == [("disabled", "sue"), ("enabled", "tom")]

    def test_a_string_tenant_switches_only_its_own(self, replica, registry, pay, ann):
        registry.wrap(pay)
        replica(tenant="acme").disable("pay")
        assert [replica(tenant=t).ask("pay", invoice=1).status for t in ("acme", "globex")] == [
            "denied",
            "ok",
        ]
        assert [replica(tenant=t).disabled() for t in ("acme", "globex")] == [[("acme", "pay")], []]

    def test_it_works_with_no_store(self, driven, registry, pay):
        registry.wrap(pay)
        executor = driven(registry)
        executor.ask("pay", invoice=1), executor.disable("pay")
        assert executor.ask("pay", invoice=1).status == "denied"

    def test_it_costs_no_read_for_each_call(self, registry, pay, tmp_path, monkeypatch):
        registry.wrap(pay, idempotent=True)
        executor, reads = Executor(registry, store=f"sqlite:///{tmp_path}/tools.db", tenant="main"), []
        monkeypatch.setattr(executor.store, "get", reads.append)
        monkeypatch.setattr("toolrail._runtime.clock.monotonic", lambda: 0)
        for invoice in range(50):
            executor.run_sync("pay", {"invoice": invoice})
        assert len(reads) == 1


def test_a_json_schemas_password_is_masked(replica, registry, ann):
    login = {
        "type": "object",
        "properties": {"host": {"type": "string"}, "pin": {"type": "string", "format": "password"}},
    }
    registry.wrap_schema(
        "connect",
        "Connect.",
        {"properties": {"login": login}},
        lambda login: login["pin"],
        require_approval=True,
    )
    id = replica().ask("connect", ann, login={"host": "db", "pin": "hunter2"}).approval_id
    assert replica().approve(id).arguments == {"login": {"host": "db", "pin": "**********"}}
    assert replica().resume(id, ann).output == "hunter2"
    assert "hunter2" not in repr(replica().history())


def test_only_the_password_is_masked_wherever_the_schema_puts_it(replica, registry, ann):
    def holding(value):
        return {"type": "object", "properties": {"value": value}}

    password = {"$ref": "#/$defs/password"}
    schema = {
        "properties": {
            "to": holding({"type": "string"}),
            "otp": holding(password),
            "env": {"additionalProperties": password},
        },
        "$defs": {"password": {"type": "string", "format": "password"}},
    }
    registry.wrap_schema("pay", "Pay.", schema, lambda **_: None)
    replica().ask("pay", ann, to={"value": "DE89"}, otp={"value": "1"}, env={"DB": "2"})
    [record] = replica().history()
    assert record.arguments == {"to": {"value": "DE89"}, "otp": {"value": "*" * 10}, "env": {"DB": "*" * 10}}
