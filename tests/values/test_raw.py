import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.values.parsing import echo, parse, refusal
from toolrail import InvalidArguments, Registry, ToolDefinitionError

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "minLength": 9},
        "days": {"type": "integer", "maximum": 7},
        "unit": {"enum": ["C", "F"]},
        "places": {"type": "array", "items": {"$ref": "#/$defs/place"}},
    },
    "required": ["city"],
    "additionalProperties": False,
    "$defs": {"place": {"type": "object", "properties": {"lat": {"type": "number"}}}},
}


def parser_of(schema):
    return Registry().wrap_schema("tool", "A tool.", schema, echo).parser


def test_it_gets_the_same_repairs():
    given = {"city": "Reykjavik", "days": "3", "unit": "c", "places": '[{"lat": null}]'}
    values, repairs = parse(parser_of(SCHEMA), given)
    assert values == {"city": "Reykjavik", "days": 3, "unit": "C", "places": [{}]}
    assert len(repairs) == 4


def test_it_gets_the_same_messages():
    given = {"city": "hunter2", "days": 8, "places": [{"lat": True}], "town": "hunter2"}
    assert sorted(refusal(parser_of(SCHEMA), given).splitlines()[1:]) == [
        "- arguments: unknown name town; valid names: city, days, unit, places",
        "- city: should have at least 9 characters",
        "- days: should be at most 7",
        "- places[0].lat: expected a number, got a boolean",
    ]


def test_nan_is_refused():
    assert "finite" in refusal(parser_of(SCHEMA), {"city": "Reykjavik", "places": [{"lat": float("nan")}]})


def test_an_older_draft_is_read_by_its_own_rules():
    pair = {"type": "array", "items": [{"type": "integer"}, {"type": "string"}]}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"pair": pair}}
    assert parse(parser_of(schema), {"pair": ["1", "2"]})[0] == {"pair": [1, "2"]}


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array"},
        {"properties": {"a": {"type": "word"}}},
        {"properties": {"a": {"pattern": "("}}},
        {"properties": {"a": {"$ref": "#/$defs/missing"}}},
        {"properties": {"a": {"default": object()}}},
        "object",
    ],
)
def test_a_bad_schema_is_a_definition_error(schema):
    with pytest.raises(ToolDefinitionError):
        parser_of(schema)


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_a_remote_reference_is_never_fetched(keyword):
    requests = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(ToolDefinitionError, match="ever fetched"):
            parser_of({"properties": {"a": {keyword: f"http://127.0.0.1:{server.server_port}/a.json"}}})
        server.shutdown()
    assert requests == []


def parser_for(schema, **options):
    """The parser of a tool with one parameter, `x`. `$defs` moves to the top."""
    body = {key: value for key, value in schema.items() if key != "$defs"}
    whole = {"properties": {"x": body}, "$defs": schema.get("$defs", {})}
    return Registry().wrap_schema("tool", "A tool.", whole, echo, **options).parser


def takes(parser, value):
    try:
        return parse(parser, {"x": value}, repair=False) == ({"x": value}, ())
    except InvalidArguments as error:
        assert error.__cause__ is None
        return False


def having(*names, **more):
    return {"type": "object", "properties": {name: {"type": "integer"} for name in names}, **more}


def tagged(kind, name):
    return {"type": "object", "properties": {"kind": {"const": kind}, name: {"type": "integer"}}}


TREE = {"type": "object", "properties": {"twigs": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}}
PAYMENT = {"oneOf": [tagged("card", "last4"), tagged("bank", "iban")]}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (having("a"), {"a": 1}, {"a": 1, "z": 1}),
        ({"type": "array", "items": having("a")}, [{"a": 1}], [{"a": 1}, {"z": 1}]),
        ({"prefixItems": [having("a"), having("z")]}, [{"a": 1}, {"z": 1}, {"b": 1}], [{"z": 1}]),
        ({"additionalProperties": having("a")}, {"z": {"a": 1}}, {"a": {"z": 1}}),
        ({"patternProperties": {"^n": having("a")}}, {"n1": {"a": 1}}, {"n1": {"z": 1}}),
        (having("a", patternProperties={"^x-": {}}), {"a": 1, "x-y": 1}, {"z": 1}),
        (having("a", required=["b"]), {"b": 1}, {"b": 1, "z": 1}),
        (having("a", nullable=True), None, {"z": 1}),
        ({"allOf": [having("a"), having("b")]}, {"a": 1, "b": 1}, {"a": 1, "z": 1}),
        ({"anyOf": [having("a"), having("b")]}, {"a": 1, "b": 1}, {"z": 1}),
        ({"anyOf": [having("a"), {"type": "string"}]}, "text", {"z": 1}),
        (having("a", "b", anyOf=[{"required": ["a"]}, {"required": ["b"]}]), {"b": 1}, {"a": 1, "z": 1}),
        (having("a", then=having("b"), **{"if": {"required": ["a"]}}), {"a": 1, "b": 1}, {"z": 1}),
        (PAYMENT, {"kind": "card", "last4": 1}, {"kind": "card", "z": 1}),
        (
            {"allOf": [{"properties": {"p": having("a")}}, {"properties": {"p": having("b")}}]},
            {"p": {"a": 1, "b": 1}},
            {"p": {"z": 1}},
        ),
        (
            {"$ref": "#/$defs/base", "properties": {"b": {}}, "$defs": {"base": having("a")}},
            {"a": 1, "b": 1},
            {"z": 1},
        ),
        (
            {"$ref": "#/$defs/tree", "$defs": {"tree": TREE}},
            {"twigs": [{"twigs": [{}]}]},
            {"twigs": [{"twigs": [{"z": 1}]}]},
        ),
    ],
)
def test_an_undeclared_name_is_refused_at_any_depth(schema, good, bad):
    parser = parser_for(schema)
    assert takes(parser, good)
    assert "unknown name z; valid names: " in refusal(parser, {"x": bad})
    assert takes(parser_for(schema, open_kwargs=True), bad)


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "object"},
        having(),
        having("a", additionalProperties=True),
        having("a", unevaluatedProperties={"type": "object"}),
        having("a", discriminator={"propertyName": "a"}),
        {"anyOf": [having("a"), {"type": "object"}]},
        {"allOf": [having("a"), {"additionalProperties": {}}]},
    ],
)
def test_a_free_form_object_takes_any_name(schema):
    assert takes(parser_for(schema), {"z": {"y": 1}})


def test_an_undeclared_name_is_refused_in_a_schema_of_thousands_of_objects():
    parser = parser_for({"properties": {f"p{number}": having("a") for number in range(5100)}})
    assert takes(parser, {"p5099": {"a": 1}}) and not takes(parser, {"p5099": {"z": 1}})


def test_an_undeclared_name_is_refused_past_the_limit_on_overlapping_schemas(monkeypatch):
    monkeypatch.setattr("toolrail._arguments.raw_names._MOST_COMBINATIONS", 0)
    parser = parser_for(
        {"allOf": [{"properties": {"p": having("a")}}, {"properties": {"p": having("a", "b")}}]}
    )
    assert takes(parser, {"p": {"a": 1}})
    assert "unknown name z" in refusal(parser, {"x": {"p": {"z": 1}}})


def test_refusing_names_does_not_change_what_a_condition_means():
    parser = parser_for(having("a", "b", **{"not": {"properties": {"a": {"const": 0}}, "required": ["a"]}}))
    assert takes(parser, {"a": 1, "b": 1}) and not takes(parser, {"a": 0, "b": 1})


def test_a_refusal_speaks_of_the_branch_that_was_meant():
    parser = parser_for(PAYMENT)
    assert refusal(parser, {"x": {"kind": "card", "iban": 1}}).splitlines()[1:] == [
        "- x: unknown name iban for this form of the object"
    ]
    assert refusal(parser, {"x": {"kind": "bank", "iban": True}}).splitlines()[1:] == [
        "- x.iban: expected an integer, got a boolean"
    ]


def test_a_declared_name_with_a_wrong_value_is_not_called_unknown():
    parser = parser_of({"allOf": [{"properties": {"a": {"minimum": 1}}}, having("b")]})
    assert refusal(parser, {"a": 0, "b": 1}).splitlines()[1:] == ["- a: should be at least 1"]
    assert refusal(parser, {"z": 0}).splitlines()[1:] == ["- arguments: unknown name z; valid names: a, b"]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": r"^[\p{L}\p{N} ]+$"}, "Größe 2", "a!"),
        ({"pattern": r"^(?<twice>a)\k<twice>$"}, "aa", "ab"),
        ({"pattern": r"^\d+$"}, "12", "12\n"),
        ({"pattern": r"^\d+$"}, "12", "\u0661\u0662"),
        ({"type": "integer", "nullable": True}, None, "a"),
        ({"type": "integer", "x-nullable": True}, None, "a"),
        ({"type": "integer", "nullable": False}, 1, None),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"allOf": [{"type": "integer"}], "nullable": True}, None, "a"),
        ({"$ref": "#/$defs/n", "nullable": True, "$defs": {"n": {"type": "integer"}}}, None, "a"),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"items": [{"type": "integer"}], "additionalItems": False}, [1], [1, 2]),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"multipleOf": 0.01}, 19.99, 19.991),
        ({"$ref": "#/$defs/a b", "$defs": {"a b": {"type": "integer"}}}, 1, "a"),
        ({"$ref": "#/$defs/a%20~1b", "$defs": {"a /b": {"type": "integer"}}}, 1, "a"),
        ({"$ref": "#n", "$defs": {"a": {"$anchor": "n", "type": "integer"}}}, 1, "a"),
        ({"$dynamicRef": "#n", "$defs": {"a": {"$dynamicAnchor": "n", "type": "integer"}}}, 1, "a"),
        (
            {
                "$ref": "n.json",
                "$defs": {"a": {"$id": "n.json", "$ref": "#/$defs/a", "$defs": {"a": {"type": "integer"}}}},
            },
            1,
            "a",
        ),
        ({"properties": {"$ref": {"type": "integer"}, "nullable": {}}}, {"$ref": 1}, {"$ref": "a"}),
    ],
)
def test_each_dialect_is_read_by_its_own_rules(schema, good, bad):
    parser = parser_for(schema)
    assert takes(parser, good) and not takes(parser, bad)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"pattern": "^a"}, 'should match the pattern "^a"'),
        ({"not": {"type": "string"}}, 'should not match {"type": "string"}'),
        ({"oneOf": [{}, {"type": "string"}]}, "should match exactly one of the forms in the schema"),
        ({"anyOf": [{"type": "null"}, {"maxLength": 2}]}, "should have at most 2 characters"),
    ],
)
def test_a_refusal_gives_the_rule_and_not_the_value(schema, text):
    assert refusal(parser_for(schema), {"x": "hunter2"}).splitlines()[1:] == [f"- x: {text}"]


def test_python_values():
    class Text(str):
        pass

    parser = parser_for({"type": "array", "items": {"type": "string", "maxLength": 1}})
    assert parser.parse({"x": (Text("a"),)})[0] == {"x": ("a",)}
    with pytest.raises(InvalidArguments, match=r"x\[0\]: should have at most 1"):
        parser.parse({"x": [Text("ab")]})
    with pytest.raises(InvalidArguments, match=r"x\[0\]: is not a JSON value"):
        parser.parse({"x": [object()]})


@pytest.mark.parametrize("count", [1, 500])
@pytest.mark.parametrize("item", ["NaN", "1e999", '{"a": {"b": 1, "b": 2}}'])
def test_what_json_cannot_carry_is_refused_in_text_of_any_length(item, count):
    rows = '{"a": {"b": null}}, ' * count
    refusal(parser_for({"type": "array"}), f'{{"x": [{rows}{item}]}}')


def test_a_large_call_is_repaired_or_refused_like_a_small_one():
    parser = parser_of(SCHEMA)
    given = {"city": "a" * 200_000, "days": "3", "unit": "c"}
    assert parse(parser, given)[0] == given | {"days": 3, "unit": "C"}
    assert "- days: should be at most 7" in refusal(parser, given | {"days": 8})
    assert "places[0].lat" in refusal(parser, given | {"places": [{"lat": True}] * 50_000})


def test_a_deep_call_to_a_recursive_union_is_refused_without_trying_every_branch():
    def operator(name):
        properties = {"op": {"const": name}, "of": {"$ref": "#/$defs/rule"}, name: {}}
        return {"type": "object", "properties": properties, "required": ["op"]}

    rule = {"oneOf": [operator("not"), operator("any"), operator("all"), {"type": "integer", "minimum": 1}]}
    parser = parser_for({"$ref": "#/$defs/rule", "$defs": {"rule": rule}})

    def nested(leaf, depth):
        return {"op": "all", "all": 1, "of": nested(leaf, depth - 1)} if depth else leaf

    assert takes(parser, nested(1, 60))
    assert "- x.of.of: should be at least 1" in refusal(parser, {"x": nested(0, 2)})
    assert "- x: should match one of the forms" in refusal(parser, {"x": nested(0, 60)})
    assert "unknown name z" in refusal(parser, {"x": nested({"op": "not", "z": 1}, 60)})
