"""Two `toolrail serve --http` processes that share one Redis."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.mcp.serving import HERE, TOKENS, TOOLRAIL, YES, call, connected, process_on_port, text_of
from tests.redis_server import RedisServer
from toolrail import Executor, Registry


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    ledger = folder / "ledger"
    ledger.touch()
    env = {"LEDGER": str(ledger), "ANN": TOKENS["ann"], "BOB": TOKENS["bob"]}
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer(folder))
        command = [*TOOLRAIL, "serve", f"{HERE / 'bank.py'}:executor", "--http", "--store", redis.url]
        command += ["--client-approves", "--token-env", "ann=ANN", "--token-env", "bob=BOB", "--port"]
        urls = [stack.enter_context(process_on_port(*command, env=env)).url for _ in range(2)]

        def runs(amount):
            return ledger.read_text().splitlines().count(f"ann {amount}")

        yield SimpleNamespace(urls=urls, runs=runs, operator=Executor(Registry(), store=redis.url))


async def test_an_approval_raised_on_one_is_resumed_on_the_other(cluster, era):
    first, second = cluster.urls
    amount = int(era[:4])
    async with connected(first, era, "ann") as client:
        approval_id = (await client.call_tool("refund", {"amount": amount})).meta["toolrail/approvalId"]
    await cluster.operator.approve(approval_id)
    for url in second, first:
        async with connected(url, era, "ann") as client:
            result = await client.call_tool("resume_call", {"approval_id": approval_id})
        assert result.content[0].text == f"refunded {amount}"
    assert cluster.runs(amount) == 1


def answered(url, amount, state, user="ann"):
    return call(
        url, "refund", {"amount": amount}, user, True, requestState=state, inputResponses={"approval": YES}
    )


def asked(url, amount):
    return call(url, "refund", {"amount": amount}, "ann", forms=True)["result"]["requestState"]


def test_a_question_from_one_is_answered_on_the_other(cluster):
    first, second = cluster.urls
    state = asked(first, 7)
    assert "another call or caller" in answered(second, 7, state, "bob")["error"]["message"]
    assert text_of(answered(second, 7, state)) == "refunded 7"
    assert "did not run again" in text_of(answered(first, 7, state))
    assert cluster.runs(7) == 1


def test_answers_that_race_on_both_run_the_call_once(cluster):
    attempts = [(url, state) for state in (asked(url, 8) for url in cluster.urls) for url in cluster.urls * 2]
    with ThreadPoolExecutor(len(attempts)) as pool:
        replies = list(pool.map(lambda attempt: answered(attempt[0], 8, attempt[1]), attempts))
    assert [text_of(reply).splitlines()[0] for reply in replies] == ["refunded 8"] * len(attempts)
    assert cluster.runs(8) == 1


def test_a_budget_spans_the_replicas(cluster):
    results = [call(url, "metered", user="ann")["result"] for url in cluster.urls * 2]
    assert [result["isError"] for result in results] == [False, False, False, True]
    assert results[0]["structuredContent"] != results[1]["structuredContent"]
