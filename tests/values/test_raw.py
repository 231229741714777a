import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.values.parsing import echo, parse, refusal
from toolrail import Registry, ToolDefinitionError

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
