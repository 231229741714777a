import asyncio
import contextlib
import dataclasses
import re
from typing import Annotated

import pytest
from pydantic import AfterValidator, Base64Str

from toolrail import (
    Budget,
    CallDenied,
    Executor,
    Guard,
    ToolCall,
    ToolContext,
    ToolDefinitionError,
    ToolError,
)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(registry, ran):
    @registry.tool(kind="money", tags=["write"], fixed={"account": "ours"})
    def pay(account: str, cents: Annotated[int, AfterValidator(lambda n: n * 100)], memo: str = "none"):
        ran.append((cents, memo))
        return {"card": "4111-1111", "cents": cents}

    @registry.tool(cache_ttl=60)
    def card(fail: bool = False):
        if fail:
            raise ToolError("Card 4111-1111 is locked.")
        return {"card": "4111-1111"}

    return registry


def deny(call):
    raise CallDenied(f"No {call.name} of {call.arguments['cents']} with memo {call.arguments['memo']}.")


async def deny_later(call):
    await asyncio.sleep(0)
    return False


def edit_in_place(call):
    call.arguments["cents"] = 1


@pytest.mark.parametrize(
    "guard",
    [
        deny,
        deny_later,
        edit_in_place,
        lambda call: 1 / 0,
        lambda call: "yes",
        lambda call: {"account": "theirs"},
    ],
)
def test_anything_but_a_clear_yes_blocks(driven, tools, ran, guard):
    result = driven(tools, guards=[guard]).ask("pay", cents=1)
    assert (result.status, ran) == ("denied", [])
    assert "division" not in result.text
    assert "account" not in result.text


def test_a_guard_sees_validated_arguments_with_defaults(driven, tools):
    assert driven(tools, guards=deny).ask("pay", cents="2").text == "No pay of 200 with memo none."


def test_a_rewrite_is_validated_and_converts_nothing_twice(driven, tools, ran):
    guards = [
        lambda call: {**call.arguments, "memo": "a"},
        lambda call: {"memo": call.arguments["memo"] + "b"},
    ]
    driven(tools, guards=guards).ask("pay", cents=2)
    assert driven(tools, guards=lambda call: {"memo": []}).ask("pay", cents=2).status == "denied"
    assert ran == [(200, "ab")]


@pytest.mark.parametrize("selection", [{"names": "pay"}, {"kinds": ["money"]}, {"tags": "write"}])
def test_guards_apply_to_the_selected_tools(driven, tools, selection):
    executor = driven(tools, guards=Guard(before=lambda call: False, **selection))
    assert [executor.ask("pay", cents=1).status, executor.ask("card").status] == ["denied", "ok"]


def test_a_misspelt_selection_fails_at_construction(tools):
    with pytest.raises(ToolDefinitionError, match="wirte"):
        Executor(tools, guards=Guard(before=deny, tags="wirte"))


def test_after_guards_see_cached_results_for_each_caller(driven, tools):
    def hide(call, output):
        if not call.ctx.state:
            del output["card"]

    executor, admin = driven(tools, guards=Guard(after=hide)), ToolContext(state={"admin": True})
    texts = [executor.ask("card", ctx).text for ctx in (None, admin, None)]
    assert texts == ["{}", '{"card":"4111-1111"}', "{}"]


def test_a_withheld_result_says_that_the_tool_ran(driven, tools):
    result = driven(tools, guards=Guard(after=lambda call, output: output["missing"])).ask("pay", cents=1)
    assert (result.status, result.output) == ("denied", None)
    assert result.text == "pay ran, but a guard withheld its result."


def test_redaction_covers_text_output_and_errors(driven, tools):
    executor = driven(tools, guards=Guard(redact=lambda text: re.sub(r"\d{4}-\d{4}", "****", text)))
    assert executor.ask("card").text == '{"card":"****"}'
    assert executor.run("card") == {"card": "****"}
    assert executor.ask("card", fail=True).text == "Card **** is locked."


def test_what_a_user_is_not_shown_they_cannot_call(driven, tools, ran):
    executor = driven(tools, visible=lambda spec, ctx: ctx.user == "boss" or spec.policy.kind != "money")
    boss, guest = ToolContext(user="boss"), ToolContext(user="guest")
    assert [tool["name"] for tool in executor.executor.tools("anthropic", guest)] == ["card"]
    assert executor.ask("pay", boss, cents=1).status == "ok"
    for name in ("pay", "functions.pay", "pays"):
        assert executor.ask(name, guest, cents=1).text == f"There is no tool named {name!r}."
    assert len(ran) == 1


def test_a_view_that_fails_shows_nothing(driven, tools, ran):
    assert driven(tools, visible=lambda spec, ctx: ctx.state["role"]).ask("pay", cents=1).status == "error"
    assert not ran


def test_a_policy_of_ones_own(driven, tools, ran):
    seen = []

    async def dry_run(call, proceed):
        await call.runtime.resolve(asyncio.sleep(0.001))
        return {"would_pay": call.arguments["cents"]} if call.ctx.state else await proceed()

    async def audit(call, proceed):
        seen.append((await proceed()).text)

    executor = driven(tools, policies=[audit, dry_run])
    assert executor.ask("pay", ToolContext(state={"dry": True}), cents=1).text == '{"would_pay":100}'
    assert executor.ask("pay", cents=2).output["cents"] == 200
    assert (len(seen), ran) == (2, [(200, "none")])


def test_a_policy_that_changes_the_output_changes_the_text(driven, tools):
    async def strip(call, proceed):
        result = await proceed()
        del result.output["card"]
        return result

    assert driven(tools, policies=[strip]).ask("pay", cents=1).text == '{"cents":100}'


def test_a_policy_that_gives_nothing_cannot_make_a_call_ok(driven, tools, ran):
    async def forgets(call, proceed):
        pass

    async def swallows(call, proceed):
        with contextlib.suppress(CallDenied):
            await proceed()

    assert driven(tools, policies=[forgets]).ask("pay", cents=1).status == "error"
    assert driven(tools, policies=[swallows], budget=Budget(calls=0)).ask("pay", cents=1).status == "denied"


def test_an_error_that_writes_its_own_text_is_redacted_too(driven, registry):
    @dataclasses.dataclass
    class Declined(ToolError):
        card: str

        def __str__(self):
            return f"Card {self.card} was declined."

    @registry.tool
    def charge():
        raise Declined("4111")

    assert driven(registry).ask("charge").text == "Card 4111 was declined."
    result = driven(registry, guards=Guard(redact=lambda text: text.replace("4111", "*"))).ask("charge")
    assert result.text == str(result.error) == "Card * was declined."


def test_a_policy_cannot_run_a_call_twice(driven, tools, ran):
    async def twice(call, proceed):
        await proceed()
        return await proceed()

    assert "pay ran" in driven(tools, policies=[twice]).ask("pay", cents=1).text
    assert len(ran) == 1


@pytest.mark.parametrize("seconds", [0, 0.01])
def test_a_stray_await_in_a_sync_call_names_the_policy(tools, ran, seconds):
    async def dawdle(call, proceed):
        await asyncio.sleep(seconds)
        return await proceed()

    result = Executor(tools, policies=[dawdle]).call_sync(ToolCall("pay", {"cents": 1}))
    assert "dawdle" in str(result.error.__cause__)
    assert not ran


def test_a_rewrite_leaves_alone_an_argument_that_validation_has_converted(driven, registry):
    @registry.tool
    def upload(data: Base64Str, name: str):
        return [data, name]

    executor = driven(registry, guards=[lambda call: {"name": "b"}, lambda call: {"name": "c"}])
    assert executor.run("upload", '{"data": "aGVsbG8=", "name": "a"}') == ["hello", "c"]


def test_a_validators_message_is_redacted(driven, registry):
    def not_blocked(name):
        raise ValueError(f"{name}'s card 4111 is blocked")

    @registry.tool
    def charge(customer: Annotated[str, AfterValidator(not_blocked)]): ...

    executor = driven(registry, guards=Guard(redact=lambda text: text.replace("4111", "[card]")))
    assert "card [card] is blocked" in executor.ask("charge", customer="Ola").text


def test_an_invocation_is_read_only(driven, registry):
    def tamper(call):
        for name in ("arguments", "ctx", "spec", "held", "record"):
            with pytest.raises(AttributeError):
                setattr(call, name, None)

    registry.wrap(lambda: "ok", name="ping")
    assert driven(registry, guards=tamper).run("ping") == "ok"


@pytest.mark.parametrize("guards", [(), Guard(after=lambda call, output: None)])
def test_a_policys_own_text_is_kept(driven, registry, guards):
    async def watch(call, proceed):
        return await proceed()

    async def summarise(call, proceed):
        result = await proceed()
        result.text = f"{len(result.output)} rows"
        return result

    registry.wrap(lambda: [1, 2], name="rows")
    result = driven(registry, policies=[watch, summarise], guards=guards).ask("rows")
    assert (result.text, result.output) == ("2 rows", [1, 2])
