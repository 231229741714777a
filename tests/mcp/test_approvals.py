import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.mcp import old_bank
from tests.mcp.serving import HANDSHAKE, HERE, TOKENS, YES, Person, call, connected, text_of
from toolrail import (
    Approvers,
    Executor,
    Guard,
    NeedsApproval,
    OutcomeUnknown,
    ToolContext,
    ToolDefinitionError,
)
from toolrail.mcp import Caller, ToolServer
from toolrail.mcp._server.approvals import AskedVersion
from toolrail.mcp._server.calls import CallRequest
from toolrail.sandbox import code_mode

FIVE = {"amount": 5}


@pytest.fixture
def refunds(registry):
    done = []

    @registry.tool(require_approval=True, preview=lambda amount, note: f"Pays back {amount}")
    def refund(amount: int, note: str = "") -> str:
        done.append(amount)
        return f"refunded {amount}"

    return done


@pytest.fixture
def executor(registry, refunds, sqlite_url):
    return Executor(registry, tenant="main", store=sqlite_url)


def ask(url, user=None):
    return call(url, "refund", FIVE, user, forms=True)["result"]["requestState"]


def answer(url, state, user=None, arguments=FIVE, reply=YES):
    return call(url, "refund", arguments, user, True, requestState=state, inputResponses={"approval": reply})


async def test_by_default_the_client_is_never_asked(serve, registry, executor, refunds, era):
    person = Person()
    for tools, status in (registry, "denied"), (executor, "pending"):
        async with connected(serve(tools), era, elicitation_callback=person) as client:
            result = await client.call_tool("refund", FIVE)
        assert result.is_error and result.meta["toolrail/status"] == status
    assert person.questions == refunds == []


@pytest.mark.parametrize("has_store", [False, True])
async def test_each_call_needs_the_person_s_yes(serve, registry, executor, refunds, era, has_store):
    person = Person()
    url = serve(executor if has_store else registry, client_approves=True)
    async with connected(url, era, elicitation_callback=person) as client:
        for _ in range(2):
            assert text_of(await client.call_tool("refund", FIVE | {"note": "a\namount = 1"})) == "refunded 5"
        for person.answer in (
            {"action": "decline"},
            {"action": "accept"},
            YES | {"content": {"approve": "no"}},
        ):
            assert (await client.call_tool("refund", FIVE)).meta["toolrail/status"] == "denied"
        person.answer = {"action": "cancel"}
        dismissed = await client.call_tool("refund", FIVE)
    assert dismissed.meta["toolrail/status"] == ("pending" if has_store else "denied")
    assert refunds == [5, 5] and len(person.questions) == 6
    heading, *arguments, preview = person.questions[0].splitlines()
    assert (heading, preview) == ("refund needs approval:", "  | Pays back 5")
    assert sorted(arguments) == ["  amount = 5", '  note = "a\\namount = 1"']


async def test_a_client_that_cannot_ask_is_denied_without_a_store(serve, registry, refunds, era):
    async with connected(serve(registry, client_approves=True), era) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["refund"]
        assert "nobody to ask" in text_of(await client.call_tool("refund", FIVE))
    assert refunds == []


async def test_a_handshake_client_without_a_session_cannot_be_asked(serve, executor):
    url = serve(executor, {"sessions": False}, client_approves=True)
    async with connected(url, HANDSHAKE, elicitation_callback=Person()) as client:
        assert (await client.call_tool("refund", FIVE)).meta["toolrail/status"] == "pending"


async def test_a_pending_call_is_collected_once_decided(serve, executor, refunds, era):
    url = serve(executor, {"tokens": TOKENS})
    async with connected(url, era, "ann") as ann, connected(url, era, "bob") as bob:
        assert [tool.name for tool in (await ann.list_tools()).tools] == ["refund", "resume_call"]
        waiting = await ann.call_tool("refund", FIVE)
        collect = {"approval_id": waiting.meta["toolrail/approvalId"]}
        assert f'resume_call with approval_id "{collect["approval_id"]}"' in text_of(waiting)
        assert (await ann.call_tool("resume_call", collect)).meta["toolrail/status"] == "pending"
        assert (await ann.call_tool("resume_call", collect | {"approved": True})).is_error
        assert (await executor.approve(collect["approval_id"])).user == "ann"
        assert (await bob.call_tool("resume_call", collect)).meta["toolrail/status"] == "denied"
        assert refunds == []
        assert text_of(await ann.call_tool("refund", FIVE)) == "refunded 5"
        again = text_of(await ann.call_tool("resume_call", collect))
        assert again.startswith("refunded 5\n") and "did not run again" in again
    assert refunds == [5]


async def test_a_rule_chooses_what_the_client_may_approve(serve, executor, refunds, era):
    url = serve(executor, client_approves=lambda approval, ctx: approval.arguments["amount"] < 100)
    async with connected(url, era, elicitation_callback=Person()) as client:
        assert not (await client.call_tool("refund", FIVE)).is_error
        assert (await client.call_tool("refund", {"amount": 500})).meta["toolrail/status"] == "pending"
    assert refunds == [5]
    assert [done.decided_by for done in await executor.approvals("done")] == ["MCP client"]


async def test_a_rule_that_fails_leaves_the_call_to_others(serve, registry, executor, refunds, era):
    for tools, status in (registry, "denied"), (executor, "pending"):
        url = serve(tools, client_approves=lambda approval, ctx: approval.arguments["cents"] < 100)
        async with connected(url, era, elicitation_callback=Person()) as client:
            assert (await client.call_tool("refund", FIVE)).meta["toolrail/status"] == status
    assert refunds == []


@pytest.fixture
def attempts(registry):
    begun = []

    @registry.tool(require_approval=True)
    def wire(amount: int) -> str:
        begun.append(amount)
        raise OutcomeUnknown("The bank did not answer.")

    return begun


@pytest.mark.parametrize("has_store", [False, True])
async def test_the_person_settles_an_unknown_call_if_nobody_else_can(
    serve, registry, attempts, sqlite_url, era, has_store
):
    person, counts = Person(), []
    url = serve(
        Executor(registry, tenant="main", store=sqlite_url if has_store else None), client_approves=True
    )
    async with connected(url, era, elicitation_callback=person) as client:
        for person.answer in YES, {"action": "decline"}, {"action": "cancel"}, YES:
            assert (await client.call_tool("wire", FIVE)).meta["toolrail/status"] == "unknown"
            counts.append(len(attempts))
    assert counts == [1, 1, 1, 1 if has_store else 2]
    warned = ["may already have taken effect" in question for question in person.questions]
    assert warned == ([False] if has_store else [False, True, True, True])


def test_a_second_yes_to_one_question_does_not_repeat_an_unknown_call(serve, registry, attempts):
    url = serve(registry, client_approves=True)
    for rounds in 1, 2:
        for state in [call(url, "wire", FIVE, forms=True)["result"]["requestState"] for _ in range(2)]:
            call(url, "wire", FIVE, forms=True, requestState=state, inputResponses={"approval": YES})
        assert len(attempts) == rounds


def test_an_answer_counts_only_for_the_arguments_that_were_shown(serve, registry, refunds, sqlite_url):
    rate = [1]
    convert = Guard(before=lambda call: {"amount": call.arguments["amount"] * rate[0]})
    url = serve(Executor(registry, tenant="main", store=sqlite_url, guards=convert), client_approves=True)
    states = ask(url), ask(url)
    rate[0] = 100
    for state in states:
        [question] = answer(url, state)["result"]["inputRequests"].values()
        assert "amount = 500" in question["params"]["message"]
    assert refunds == []


@pytest.mark.parametrize(
    ("approvers", "user", "status", "questions"),
    [
        (Approvers(), "ann", "pending", 0),
        (Approvers(), None, "pending", 0),
        (Approvers(allow_self=True), "ann", "ok", 1),
        (Approvers(allow_self=True), None, "pending", 0),
        (Approvers(allow_self=True, roles="finance"), "ann", "pending", 0),
        (Approvers(count=2, allow_self=True), "ann", "pending", 1),
    ],
)
async def test_the_client_s_yes_is_that_of_the_call_s_own_user(
    serve, registry, sqlite_url, era, approvers, user, status, questions
):
    registry.wrap(lambda: "paid", name="pay", require_approval=approvers)
    executor, person = Executor(registry, store=sqlite_url), Person()
    url = serve(
        executor,
        user and {"tokens": TOKENS},
        client_approves=True,
        context=lambda caller: ToolContext(user=caller.user and f"issuer|{caller.user}"),
    )
    async with connected(url, era, user, elicitation_callback=person) as client:
        for _ in range(1 + (status == "pending")):
            assert ((await client.call_tool("pay")).meta or {}).get("toolrail/status", "ok") == status
    [approval] = await executor.approvals(None)
    assert len(person.questions) == questions and approval.approved_by == ("issuer|ann",) * questions


async def test_a_state_that_the_client_makes_up_gains_it_nothing(serve, registry, sqlite_url):
    paid = []
    registry.wrap(lambda: paid.append(1), name="pay", require_approval=Approvers())
    registry.wrap(lambda: paid.append(2), name="tip", require_approval=True)
    url = serve(Executor(registry, store=sqlite_url, tenant="main"), {"tokens": TOKENS}, client_approves=True)

    def forged(tool, owner, user):
        approval_id = call(url, tool, user=owner)["result"]["_meta"]["toolrail/approvalId"]
        state = AskedVersion(approval_id, "pending", "1").to_state(
            CallRequest(tool, {}, Caller(user), HANDSHAKE, {})
        )
        return call(url, tool, {}, user, True, requestState=state, inputResponses={"approval": YES})

    assert forged("pay", "ann", "ann")["result"]["_meta"]["toolrail/status"] == "pending"
    assert forged("tip", "ann", "bob")["error"]["code"] == -32602
    assert paid == []


async def test_a_guard_can_hold_any_tool(serve, registry, sqlite_url, era):
    registry.wrap(lambda: "sent", name="send")
    executor = Executor(registry, store=sqlite_url, guards=lambda call: NeedsApproval("It is Sunday."))
    async with connected(serve(executor, client_approves=True), era, elicitation_callback=Person()) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["send", "resume_call"]
        assert text_of(await client.call_tool("send")) == "sent"


async def test_a_notice_stays_out_of_structured_content(serve, registry, sqlite_url, era):
    @registry.tool(require_approval=True)
    def pay(amount: int) -> dict[str, int]:
        return {"paid": amount}

    executor = Executor(registry, store=sqlite_url)
    async with connected(serve(executor), era) as client:
        await executor.approve(
            (await client.call_tool("pay", FIVE)).meta["toolrail/approvalId"], {"amount": 2}
        )
        result = await client.call_tool("pay", FIVE)
    assert not result.is_error and result.structured_content == {"paid": 2}
    assert "An approver changed the arguments" in text_of(result)


async def test_a_program_in_code_mode_asks_for_each_call(serve, executor, refunds, era):
    person, program = Person(), "[await refund(amount=amount) for amount in (1, 2)]"
    url = serve(code_mode(executor), client_approves=True)
    async with connected(url, era, elicitation_callback=person) as client:
        assert "refunded 2" in text_of(await client.call_tool("run_python", {"code": program}))
    assert refunds == [1, 2] and len(person.questions) == 2


def test_state_is_bound_to_its_call_and_caller_and_runs_it_once(serve, executor, refunds):
    url = serve(executor, {"tokens": TOKENS}, client_approves=True)
    state = ask(url, "ann")
    for refused in (
        answer(url, state + "x", "ann"),
        answer(url, state, "bob"),
        answer(url, state, "ann", {"amount": 9}),
    ):
        assert refused["error"]["code"] == -32602
    assert refunds == []
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: answer(url, state, "ann"), range(6)))
    assert [text_of(reply).splitlines()[0] for reply in replies] == ["refunded 5"] * 6
    assert sum("did not run again" in text_of(reply) for reply in replies) == 5
    assert refunds == [5]


def test_a_refusal_cannot_be_turned_round(serve, executor, refunds):
    url = serve(executor, client_approves=True)
    first, second = ask(url), ask(url)
    assert "denied" in text_of(answer(url, first, reply={"action": "decline"}))
    assert "denied" in text_of(answer(url, first))
    assert "denied" in text_of(answer(url, second))
    assert refunds == []


def test_state_expires_with_its_approval(serve, executor, refunds, clock):
    url = serve(executor, client_approves=True)
    state = ask(url)
    clock.advance(executor.approval_ttl + 1)
    assert "expired" in text_of(answer(url, state)) and refunds == []


def test_an_answer_without_state_decides_nothing(serve, executor, refunds):
    url = serve(executor, client_approves=True)
    unasked = call(url, "refund", FIVE, forms=True, inputResponses={"approval": YES})
    assert unasked["result"]["resultType"] == "input_required" and refunds == []


def test_state_from_a_server_that_asks_is_no_use_on_one_that_does_not(serve, executor, refunds):
    state = ask(serve(executor, client_approves=True))
    assert answer(serve(executor), state)["result"]["_meta"]["toolrail/status"] == "pending"
    assert refunds == []


def test_the_executor_s_approver_decides_alone(serve, registry, refunds):
    executor = Executor(registry, approver=lambda approval: True)
    assert text_of(call(serve(executor), "refund", FIVE, forms=True)) == "refunded 5"
    with pytest.raises(ToolDefinitionError, match="approver"):
        ToolServer(executor, client_approves=True)


def test_an_approval_from_a_store_of_format_1_is_collected_by_its_user(serve, tmp_path):
    with closing(sqlite3.connect(tmp_path / "tools.db")) as database:
        database.executescript((HERE / "format_1.sql").read_text() + "PRAGMA journal_mode = WAL")
    executor = old_bank.executor(f"sqlite:///{tmp_path}/tools.db")
    [approval] = executor.approvals_sync("pending")
    executor.approve_sync(approval.id, by="cy")
    url = serve(executor, {"tokens": TOKENS}, context=old_bank.context)
    theirs, first, again = (
        text_of(call(url, "resume_call", {"approval_id": approval.id}, user))
        for user in ("bob", "ann", "ann")
    )
    assert "another user" in theirs and first == "refunded 5 to ann" and "did not run again" in again
