import asyncio
import subprocess
import sys
import threading

import pytest

from tests.definition.calling import define, output
from toolrail import Registry, ToolDefinitionError, UnknownTool


def pay(account: str, cents: int, note: str = "") -> str:
    """Pay someone."""
    return f"{account}:{cents}:{note}"


def test_the_decorator_gives_back_the_same_function():
    registry = Registry()
    assert registry.tool(pay) is pay
    assert registry.tool(name="again", tags="money")(pay) is pay
    assert [spec.name for spec in registry] == ["pay", "again"]
    assert len(registry) == 2 and "pay" in registry and "other" not in registry


def test_a_duplicate_name_is_refused_and_an_unknown_one_gets_a_hint():
    registry = Registry()
    registry.wrap(pay)
    with pytest.raises(ToolDefinitionError, match="already has"):
        registry.wrap(pay)
    with pytest.raises(UnknownTool, match="Did you mean 'pay'"):
        registry.get("pays")


def test_subset_filters_add_up():
    registry = Registry()
    registry.wrap(pay, name="a", tags="db", kind="read")
    registry.wrap(pay, name="b", tags=["db", "money"], kind="write")
    registry.wrap(pay, name="c")
    assert list(registry.subset(tags="db").specs) == ["a", "b"]
    assert list(registry.subset(tags="db", kinds="write").specs) == ["b"]
    assert list(registry.subset(names=[]).specs) == []
    assert registry.subset(names="c").get("c") is registry.get("c")
    with pytest.raises(ToolDefinitionError, match="'d', which is not a tool"):
        registry.subset(names=["d"])


def test_a_strict_registry_refuses_notes():
    Registry(strict=True).wrap(pay)
    with pytest.raises(ToolDefinitionError, match=r"'x' has no annotation.*no description"):
        Registry(strict=True).wrap(lambda x: x, name="loose")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timout": 1}, "Did you mean 'timeout'"),
        ({"name": "has-dash"}, "name= must be"),
        ({"name": "x" * 65}, "name= must be"),
        ({"name": "line\n"}, "name= must be"),
        ({"timeout": True}, "timeout= must be"),
        ({"timeout": float("nan")}, "timeout= must be"),
        ({"timeout": 0}, "timeout= must be"),
        ({"cost": -1}, "cost= must be"),
        ({"retries": 1.5, "idempotent": True}, "retries= must be"),
        ({"parallel_safe": "yes"}, "True or False"),
        ({"errors": KeyboardInterrupt}, "Exception subclass"),
        ({"errors": ValueError("an instance")}, "Exception subclass"),
        ({"tags": [1]}, "tags= must be"),
        ({"inject": {"account": "acme"}}, "functions of the ToolContext"),
        ({"isolation": "fork"}, "isolation= must be"),
        ({"retries": 2}, "could repeat"),
        ({"retry_on": OSError}, "without retries"),
        ({"timeout": 1, "isolation": "inline"}, "cannot interrupt"),
        ({"remote": True, "isolation": "process"}, "already runs"),
        ({"preview": print}, "require_approval"),
    ],
)
def test_bad_options_name_the_tool_and_the_fault(options, message):
    with pytest.raises(ToolDefinitionError, match=rf"(?s)^Tool .*{message}"):
        Registry().wrap(pay, **options)


def test_a_process_may_not_lose_changes_to_its_object():
    with pytest.raises(ToolDefinitionError, match="would be lost"):
        define([].append, isolation="process")
    assert define([].count, isolation="process", parallel_safe=True).policy.isolation == "process"


def test_options_are_copied_and_their_values_stay_out_of_errors():
    fixed = {"account": "a"}
    spec = define(pay, fixed=fixed)
    fixed["account"] = "b"
    assert output(spec, {"cents": 1}) == "a:1:"
    with pytest.raises(ToolDefinitionError) as caught:
        define(pay, inject={"account": "hunter2"})
    assert "hunter2" not in str(caught.value)


def test_wrapping_a_tool_keeps_what_it_hides():
    base = define(pay, fixed={"account": "a"}, hide="note", tags="money")
    again = Registry().wrap(base, fixed={"cents": 5}, timeout=3)
    assert again.json_schema()["properties"] == {}
    assert (again.policy.tags, again.policy.timeout) == ({"money"}, 3)
    assert output(again, {}) == "a:5:"


def test_a_revision_moves_only_for_changes_to_that_registrys_tools():
    first, other, renamed = Registry(), Registry(), Registry()
    spec = first.wrap(pay)
    renamed.wrap(spec, name="send")
    registries = [first, first.subset("pay"), renamed, other]

    def moved_by(change):
        before = [registry.revision for registry in registries]
        change()
        return [registry.revision > old for registry, old in zip(registries, before, strict=True)]

    assert moved_by(lambda: other.wrap(pay)) == [False, False, False, True]
    assert moved_by(lambda: spec.describe("Send money.")) == [True, True, True, False]


def test_new_texts_reach_every_copy_and_can_be_undone():
    base = define(pay)
    copy = Registry().wrap(base, rename={"cents": "amount"})
    own = Registry().wrap(base, description="Mine.")
    before = base.json_schema()
    base.describe("Send money.", {"cents": "Whole cents."})
    assert (copy.description, own.description) == ("Send money.", "Mine.")
    assert copy.json_schema()["properties"]["amount"]["description"] == "Whole cents."
    base.describe(parameters={"cents": ""})
    assert base.json_schema() == before
    with pytest.raises(ToolDefinitionError, match="no parameter 'cent'"):
        base.describe(parameters={"cent": "?"})


def test_a_schema_is_a_private_copy():
    spec = define(pay)
    spec.json_schema()["properties"]["cents"]["type"] = "string"
    assert spec.json_schema()["properties"]["cents"] == {"type": "integer"}


def test_invoke_settles_every_kind_of_function():
    async def waits(n: int):
        return n

    def counts(n: int):
        yield from range(n)

    async def streams(n: int):
        yield n

    results = [asyncio.run(define(fn).invoke({"n": 2})) for fn in (waits, counts, streams)]
    assert results == [2, [0, 1], [2]]
    assert asyncio.run(define(counts, result=len).invoke('{"n": 3}')) == 3
    assert [define(fn).function_type.value for fn in (pay, waits, counts, streams)] == [1, 2, 3, 4]


def test_threads_cannot_add_one_name_twice():
    registry, added = Registry(), []

    def add():
        for index in range(100):
            with pytest.raises(ToolDefinitionError):
                added.append(registry.wrap(pay, name=f"t{index}"))
                registry.wrap(pay, name=f"t{index}")

    threads = [threading.Thread(target=add) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert len(added) == len(registry) == 100


def test_a_plain_schema_loads_no_heavy_module():
    program = (
        "import sys, toolrail\n"
        "def f(a: list[str], b: int | None = None, c=1): ...\n"
        "toolrail.Registry().wrap(f).json_schema()\n"
        "print({'asyncio', 'pydantic', 'typeshed_client', 'jsonschema'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_a_spec_knows_its_passwords_at_any_depth():
    secret = {"type": "string", "format": "password"}
    login = {"properties": {"user": {"type": "string"}, "pin": secret, "next": {"$ref": "#/$defs/Login"}}}
    properties = {"logins": {"items": {"$ref": "#/$defs/Login"}}, "note": {"default": {"format": "password"}}}
    schema = {"properties": properties, "$defs": {"Login": login}}
    spec = Registry().wrap_schema("sign_in", "Sign in.", schema, lambda **given: given)
    given = {"logins": [{"user": "ada", "pin": "1", "next": {"pin": "2"}}], "note": "hello"}
    assert spec.password_parameters == {"logins"}
    assert spec.redact(given) == {
        "logins": [{"user": "ada", "pin": "*" * 10, "next": {"pin": "*" * 10}}],
        "note": "hello",
    }
    assert given["logins"][0]["pin"] == "1"
