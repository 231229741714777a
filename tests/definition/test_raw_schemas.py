import json
import re

import pytest

from tests.definition.calling import call, is_refused, output
from toolrail import Registry, ToolContext, ToolDefinitionError

SCHEMA = {
    "type": "object",
    "properties": {
        "from": {"type": "string"},
        "tenant": {"$ref": "#/$defs/Tenant"},
        "debug": {"type": "boolean", "default": False},
        "back": {"$ref": "#/properties/from"},
    },
    "required": ["from", "tenant"],
    "$defs": {"Tenant": {"enum": ["acme", "other"]}},
}


def raw(schema=SCHEMA, fn=dict, **options):
    return Registry().wrap_schema("trip", "Plan a trip.", schema, fn, **options)


@pytest.mark.parametrize("more", [{}, {"additionalProperties": True}, {"patternProperties": {".": {}}}])
def test_shaping_holds_however_open_the_schema_is(more):
    spec = raw(
        SCHEMA | more, inject={"tenant": lambda ctx: ctx.user}, hide="debug", rename={"from": "origin"}
    )
    assert not re.search("(?i)tenant|debug|acme|from", json.dumps(spec.json_schema()))
    sent = {"origin": "a", "back": "b"}
    assert output(spec, sent, ToolContext(user="acme")) == {"from": "a", "back": "b", "tenant": "acme"}
    assert is_refused(spec, {**sent, "back": 1})
    for name in ("tenant", "debug", "from"):
        assert is_refused(spec, {**sent, name: "other"})
    assert is_refused(spec, {**sent, "extra": 1}) is not bool(more)


def test_names_declared_in_a_combinator():
    spec = raw({"allOf": [{"properties": {"a": {"type": "integer"}}}]})
    assert output(spec, {"a": 1}) == {"a": 1}
    assert call(spec, {"b": 1}).status == "error"


def test_the_function_may_take_a_context_and_values_of_its_own():
    def handler(n, client, ctx: ToolContext):
        return n, client, ctx.user

    spec = raw({"properties": {"n": {}}}, handler, fixed={"client": "c"}, result_schema={"type": "array"})
    assert output(spec, {"n": 1}, ToolContext(user="u")) == (1, "c", "u")
    assert is_refused(spec, {})
    assert spec.result_schema() == {"type": "array"}


@pytest.mark.parametrize(
    ("schema", "options", "message"),
    [
        ({"type": "array"}, {}, "object"),
        ({"properties": {"a": {"type": "whole"}}}, {}, "Not a valid JSON Schema"),
        ("{}", {}, "as a dict"),
        (SCHEMA, {"hide": "tenant"}, "plain default"),
        (SCHEMA | {"anyOf": [{"required": ["debug"]}]}, {"hide": "debug"}, "depend on it"),
        (SCHEMA, {"fn": lambda tenant: 1}, "cannot take"),
        ({}, {"fn": lambda client: 1}, "requires 'client'"),
    ],
)
def test_mistakes(schema, options, message):
    with pytest.raises(ToolDefinitionError, match=f"Tool 'trip'.*{message}"):
        raw(schema, **options)


def test_names_are_made_legal_without_collisions():
    given = ["math.sum", "math-sum", "math_sum", "2fa", "天气", "时间", "x" * 70, "x" * 71]

    def names():
        registry = Registry()
        return registry, [registry.wrap_schema(name, "d", {}, dict).name for name in given]

    registry, legal = names()
    assert legal[0] == "math_sum" and len(set(legal)) == len(given) and legal == names()[1]
    assert all(re.fullmatch(r"[A-Za-z_]\w{0,63}", name, re.ASCII) for name in legal)
    for name in given:
        with pytest.raises(ToolDefinitionError, match="already has"):
            registry.wrap_schema(name, "d", {}, dict)
