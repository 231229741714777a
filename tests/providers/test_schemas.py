"""How tools are shown to each provider."""

import copy
import json
from typing import Annotated, Literal

import anthropic
import pytest
from jsonschema import Draft202012Validator
from openai.lib._pydantic import _ensure_strict_json_schema
from pydantic import BaseModel, Field

from tests.providers.dialects import DIALECTS
from tests.providers.shop import Address, Category, file_under, give_back, ship, shop, track
from toolrail import Executor, Registry, ToolContext, ToolDefinitionError
from toolrail.providers import check_tools

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def obj(required=None, /, **properties):
    return {"type": "object", "properties": properties, "required": required or list(properties)}


def raw(*schemas):
    registry = Registry()
    for index, schema in enumerate(schemas):
        registry.wrap_schema(f"t{index}", "Does it.", schema, give_back)
    return registry


def shown(registry, provider, **options):
    return DIALECTS[provider].shown(Executor(registry).tools(provider, **{"strict": True, **options}))


def nodes(schema):
    yield schema
    children = [
        *schema.get("properties", {}).values(),
        *schema.get("$defs", {}).values(),
        *schema.get("anyOf", ()),
    ]
    for child in children + ([schema["items"]] if "items" in schema else []):
        yield from nodes(child)


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        ("openai-chat", "track ship refund file_under report"),
        ("openai-responses", "track ship refund file_under report"),
        ("anthropic", "track ship refund update report"),
        ("bedrock", "track ship refund update report"),
        ("gemini", ""),
    ],
)
def test_strict_mode_falls_back_per_tool(provider, expected):
    assert [name for name, tool in shown(shop(), provider).items() if tool.strict] == expected.split()
    assert [fit.name for fit in check_tools(shop(), provider) if fit.strict] == expected.split()
    assert not any(tool.strict for tool in shown(shop(), provider, strict=False).values())


def test_the_openai_sdk_finds_nothing_to_change_in_a_strict_schema():
    for tool in shown(shop(), "openai-chat").values():
        if tool.strict:
            schema = copy.deepcopy(tool.schema)
            assert _ensure_strict_json_schema(schema, path=(), root=schema) == tool.schema
            assert not any("default" in node or "oneOf" in node for node in nodes(schema))


def test_the_anthropic_sdk_finds_nothing_to_move_in_a_strict_schema():
    for tool in shown(shop(), "anthropic").values():
        if tool.strict:
            theirs = anthropic.transform_schema(tool.schema)
            assert [n.get("description") for n in nodes(theirs)] == [
                n.get("description") for n in nodes(tool.schema)
            ]


def test_responses_always_says_whether_a_tool_is_strict():
    assert all(tool["strict"] is False for tool in Executor(shop()).tools("openai-responses", strict=False))


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (obj(a={}), "a takes a value of any type"),
        (obj(a={"type": "array"}), "a[] takes a value of any type"),
        (obj(a=obj(b={"type": "object"})), "a.b is an object with free-form keys"),
        ({**obj(a=TEXT), "additionalProperties": True}, "the top level is an object with free-form keys"),
        (
            obj(a={"type": "array", "prefixItems": [TEXT, NUMBER], "maxItems": 2}),
            "a is a tuple of mixed types",
        ),
        (obj(a={**TEXT, "not": {"const": "x"}}), "a uses not"),
        (obj(a={"enum": [[1], [2]]}), "a has a list or an object among its enum values"),
        (obj(["b"], a={"type": ["string", "null"]}, b=TEXT), "a may be null or left out"),
        (obj(a={"enum": list(range(1001))}), "1,001 enum values"),
        (obj(a={"enum": [f"{n:060}" for n in range(251)]}), "15,060 characters in one enum"),
        (obj(a=obj(a=obj(a=obj(a=obj(a=obj(a=obj(a=obj(a=obj(a=obj(a=obj(a=TEXT))))))))))), "11 levels"),
    ],
)
def test_why_a_tool_is_not_strict(schema, reason):
    [fit] = check_tools(raw(schema), "openai-chat")
    assert not fit.strict
    assert reason in fit.reason


@pytest.mark.parametrize(
    ("schema", "strict_count", "reason"),
    [
        (obj(a=TEXT), 20, "20 strict tools"),
        (obj(["a"], a=TEXT, b=TEXT, c=TEXT, d=TEXT), 8, "24 optional parameters"),
        (obj(a={"type": ["string", "null"]}, b={"anyOf": [TEXT, NUMBER]}), 8, "16 union parameters"),
    ],
)
def test_anthropics_limits_are_summed_over_the_request(schema, strict_count, reason):
    fits = check_tools(raw(*[schema] * 25), "anthropic")
    assert [fit.strict for fit in fits] == [True] * strict_count + [False] * (25 - strict_count)
    assert reason in fits[-1].reason


@pytest.mark.parametrize("provider", ["anthropic", "bedrock", "ollama"])
def test_a_dropped_constraint_is_described_and_still_enforced(provider):
    def order(count: Annotated[int, Field(ge=1, le=9, description="How many.")]):
        return count

    registry, dialect = shop(order), DIALECTS[provider]
    count = shown(registry, provider)["order"].schema["properties"]["count"]
    assert count.keys() == {"type", "description"}
    assert all(fact in count["description"] for fact in ("How many. (", "minimum: 1", "maximum: 9"))
    assert sorted(check_tools(registry, provider)[0].moved) == ["count: maximum", "count: minimum"]
    turn = Executor(registry).answer_sync(provider, dialect.reply([("order", {"count": 10}, "c")]))
    assert turn.results[0].status == "error"


def test_openai_keeps_only_the_patterns_and_formats_that_it_takes():
    schema = obj(
        a={**TEXT, "pattern": "^a+$", "format": "date"}, b={**TEXT, "pattern": "^(?!x)", "format": "path"}
    )
    a, b = shown(raw(schema), "openai-chat")["t0"].schema["properties"].values()
    assert a == schema["properties"]["a"]
    assert b == {**TEXT, "description": '(pattern: "^(?!x)", format: "path")'}


def test_parameters_named_like_keywords_are_left_alone(dialect):
    names = ["title", "type", "default", "properties", "description", "required", "definitions"]
    tool = shown(raw(obj(**dict.fromkeys(names, TEXT))), dialect.name)["t0"]
    assert tool.schema["properties"] == dict.fromkeys(names, TEXT)


def test_a_union_at_the_top_is_flattened_and_described(dialect):
    tool = shown(raw({"type": "object", "oneOf": [obj(id=NUMBER), obj(email=TEXT)]}), dialect.name)["t0"]
    assert tool.schema == {"type": "object", "properties": {"id": NUMBER, "email": TEXT}}
    assert tool.description.startswith("Does it.\n\n(oneOf: ")


def test_all_of_is_merged_where_that_keeps_its_meaning():
    tool = shown(raw(obj(a={"allOf": [obj(b=TEXT), obj(c=NUMBER)]})), "anthropic")["t0"]
    assert tool.strict
    assert tool.schema["properties"]["a"] == {**obj(b=TEXT, c=NUMBER), "additionalProperties": False}


def test_older_drafts_are_shown_as_2020_12():
    old = obj(
        pair={"type": "array", "items": [TEXT, NUMBER], "additionalItems": False},
        size={"type": "number", "minimum": 0, "exclusiveMinimum": True},
    )
    schema = shown(raw({"$schema": "http://json-schema.org/draft-04/schema#", **old}), "anthropic")[
        "t0"
    ].schema
    Draft202012Validator.check_schema(schema)
    assert schema["properties"] == {
        "pair": {"type": "array", "prefixItems": [TEXT, NUMBER], "maxItems": 2, "items": {}},
        "size": {"type": "number", "exclusiveMinimum": 0},
    }


def test_references_are_inlined_unless_they_recurse(dialect):
    assert "$ref" not in json.dumps(shown(shop(ship), dialect.name)["ship"].schema)


def test_recursion_takes_the_form_that_each_provider_accepts():
    def schema(provider):
        return shown(shop(file_under), provider)["file_under"].schema

    assert schema("openai-chat")["$defs"]["Category"]["required"] == ["name", "rank", "children"]
    assert schema("gemini")["$defs"]["Category"]["required"] == ["name"]
    children = schema("bedrock")["properties"]["category"]["properties"]["children"]
    assert children["items"] == {"type": "object", "description": "Same shape as Category."}


def test_a_recursive_type_is_spelt_out_even_inside_a_shape_told_in_words():
    class Shelf(BaseModel):
        holds: Category

    def stock(shelf: Shelf): ...

    assert "rank" in shown(shop(stock), "ollama")["stock"].schema["properties"]["shelf"]["description"]


@pytest.mark.parametrize("provider", ["openai-chat", "anthropic", "gemini"])
def test_an_enum_of_mixed_types_has_a_branch_for_each(provider):
    schema = shown(raw(obj(a={"enum": ["x", 1, "y", None]})), provider)["t0"].schema
    branches = [{**TEXT, "enum": ["x", "y"]}, {**NUMBER, "enum": [1]}, {"type": "null"}]
    assert schema["properties"]["a"] == {"anyOf": branches}


def test_a_long_enum_is_not_copied_to_every_place_that_names_it(dialect):
    uses = obj(**{f"p{n}": {"$ref": "#/$defs/code"} for n in range(300)})
    registry = raw({**uses, "$defs": {"code": {"enum": [f"c{n}" for n in range(5_000)]}}})
    assert len(json.dumps(shown(registry, dialect.name)["t0"].schema)) < 500_000


def test_a_schema_that_refers_to_its_own_top(dialect):
    schema = shown(raw(obj(["a"], a=TEXT, next={"$ref": "#"})), dialect.name)["t0"].schema
    whole = {"a": "x", "next": {"a": "y", "next": None} if dialect.text_arguments else {"a": "y"}}
    Draft202012Validator(schema).validate(whole)


def test_the_expansion_of_references_is_capped(dialect):
    step = {f"d{n}": obj(a={"$ref": f"#/$defs/d{n + 1}"}, b={"$ref": f"#/$defs/d{n + 1}"}) for n in range(60)}
    registry = raw({**obj(top={"$ref": "#/$defs/d0"}), "$defs": {**step, "d60": TEXT}})
    assert len(json.dumps(shown(registry, dialect.name)["t0"].schema)) < 500_000


def test_ollama_gets_type_lists_and_nested_shapes_in_words():
    def send(to: Address, many: list[Address], mode: Literal["a", "b"] | None = None, key: int | str = 1): ...

    found = shown(shop(send), "ollama")["send"].schema["properties"]
    assert found["to"]["type"] == "object"
    assert '"street":{"type":"string"}' in found["to"]["description"]
    assert "street" in found["many"]["items"]["properties"]
    assert found["mode"] == {"type": ["string", "null"], "enum": ["a", "b", None]}
    assert found["key"]["type"] == ["integer", "string"]


@pytest.mark.parametrize(("provider", "limit"), [("openai-chat", 128), ("gemini", 512)])
def test_too_many_tools_is_an_error_before_the_request(provider, limit):
    registry = raw(*[obj(a=TEXT)] * limit)
    executor = Executor(registry)
    assert len(DIALECTS[provider].shown(executor.tools(provider))) == limit
    registry.wrap(track)
    with pytest.raises(ToolDefinitionError, match=f"at most {limit} tools.*search=True"):
        executor.tools(provider)


def test_a_caller_may_change_the_list_that_it_gets(dialect):
    executor = Executor(shop())
    tools = executor.tools(dialect.name)
    before = copy.deepcopy(tools)
    dialect.shown(tools)["track"].schema["properties"]["parcel_id"].clear()
    tools.clear()
    assert executor.tools(dialect.name) == before


def test_the_list_follows_the_registry(dialect):
    registry = shop(track)
    executor = Executor(registry)
    executor.tools(dialect.name)
    registry.wrap(ship)
    registry.get("track").describe("New words.")
    tools = dialect.shown(executor.tools(dialect.name))
    assert (list(tools), tools["track"].description) == (["track", "ship"], "New words.")


def test_each_user_gets_their_own_list(dialect):
    executor = Executor(
        shop(track, ship), visible=lambda spec, ctx: spec.name == "track" or ctx.user == "boss"
    )
    for user, names in [("boss", ["track", "ship"]), ("temp", ["track"]), ("boss", ["track", "ship"])]:
        assert list(dialect.shown(executor.tools(dialect.name, ToolContext(user=user)))) == names


def test_an_unknown_provider_lists_the_known_ones():
    with pytest.raises(ToolDefinitionError, match=r"no provider 'openai'.*openai-chat, openai-responses"):
        Executor(shop()).tools("openai")


@pytest.mark.parametrize("value", ['15"', "two\nlines"])
def test_an_enum_value_that_openai_refuses_ends_strict_mode(value):
    registry = Registry()
    registry.wrap_schema("pick", "", {"properties": {"size": {"enum": ["small", value]}}}, give_back)
    assert "in an enum value" in check_tools(registry, "openai-chat")[0].reason
    assert check_tools(registry, "anthropic")[0].strict
