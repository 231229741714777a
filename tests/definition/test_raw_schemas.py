import json
import re

import pytest

from tests.definition.calling import call, is_refused, output
from toolrail import Registry, ToolContext, ToolDefinitionError
from toolrail.sandbox._code_mode.stubs import write_stubs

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


def shown(body):
    spec = raw({"properties": {"x": body}})
    return spec.json_schema()["properties"]["x"], spec.notes


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"type": "int"}, {"type": "integer"}),
        ({"type": "String"}, {"type": "string"}),
        ({"type": ["float", None]}, {"type": ["number", "null"]}),
        ({"type": "any"}, {}),
        ("string", {"type": "string"}),
        ([], {}),
        ({"type": "object", "properties": [], "anyOf": []}, {"type": "object"}),
        ({"description": None, "enum": None, "default": None}, {"default": None}),
        ({"description": 7, "examples": {"a": 1}}, {}),
        ({"maxLength": "10", "minimum": "-0.5"}, {"maxLength": 10, "minimum": -0.5}),
        ({"additionalProperties": "false"}, {"additionalProperties": False}),
        ({"required": "a"}, {"required": ["a"]}),
        ({"required": ["a", "a"]}, {"required": ["a"]}),
        (
            {"properties": {"a": {"required": True}, "b": {"required": False}}},
            {"properties": {"a": {}, "b": {}}, "required": ["a"]},
        ),
        ({"type": "array", "enum": ["a"]}, {"type": "array", "items": {"enum": ["a"]}}),
        ({"pattern": r"^[\w-.]+$"}, {"pattern": r"^[\w\-.]+$"}),
        ({"pattern": r"^{\d{2}}\Z"}, {"pattern": r"^\{\d{2}\}$"}),
        ({"pattern": "/^a$/"}, {"pattern": "^a$"}),
    ],
)
def test_a_mistake_with_one_reading_is_mended_with_a_note(written, meant):
    schema, notes = shown(written)
    assert schema == meant and notes
    assert shown(meant) == (meant, ())


@pytest.mark.parametrize("pattern", ["^/a/$", "/files/"])
def test_a_pattern_is_not_mended_if_it_can_match(pattern):
    assert shown({"pattern": pattern}) == ({"pattern": pattern}, ())


@pytest.mark.parametrize(
    "written", [{"minimum": "low"}, {"enum": "a,b"}, {"pattern": "*.txt"}, {"required": [1]}, {"$ref": 1}, 7]
)
def test_any_other_mistake_raises_at_definition(written):
    with pytest.raises(ToolDefinitionError, match="Tool 'trip'"):
        shown(written)


def test_required_on_a_parameter_is_enforced():
    spec = raw({"properties": {"user": {"required": True}, "query": {"required": False}}})
    assert output(spec, {"user": "ola"}) == {"user": "ola"} and is_refused(spec, {"query": "a"})


def test_the_normal_form():
    written = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"a": {"$ref": "#/components/schemas/A", "description": "Kept.", "maximum": 0}},
        "components": {"schemas": {"A": {"$ref": "#/definitions/B"}}},
        "definitions": {"B": {"type": "integer"}, "Unused": {"type": "no such type"}},
    }
    before = json.dumps(written)
    assert raw(written).json_schema() == {
        "type": "object",
        "properties": {"a": {"$ref": "#/$defs/A", "description": "Kept."}},  # draft 7 ignores `maximum` here
        "additionalProperties": False,
        "$defs": {"A": {"$ref": "#/$defs/B"}, "B": {"type": "integer"}},
    }
    assert json.dumps(written) == before


def test_an_invalid_result_schema_is_left_out_with_a_note():
    spec = raw(fn=lambda **arguments: 1, result_schema={"$ref": "other.json"})
    assert spec.result_schema() is None and "result schema is left out" in spec.notes[0]


def test_names_declared_in_a_combinator_reach_the_stubs():
    spec = raw({"allOf": [{"properties": {"a": {"type": "integer"}}}]})
    assert "a: int = ..." in write_stubs({"trip": spec})


def test_a_schema_that_is_too_deep_to_compile_is_refused_at_definition():
    def nested(levels):
        schema = {"type": "integer"}
        for _ in range(levels):
            schema = {"type": "object", "properties": {"a": schema}}
        return Registry().wrap_schema("deep", "Deep.", schema, lambda a=None: "ran")

    assert output(nested(99), {"a": {"a": {}}}) == "ran"
    with pytest.raises(ToolDefinitionError, match="nested too deeply: the limit is 200 levels"):
        nested(130)
