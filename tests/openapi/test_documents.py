import json
import subprocess
import sys

import pytest
import yaml

from tests.openapi.documents import (
    NOWHERE,
    TEXT,
    WHOLE,
    array,
    body,
    document,
    one,
    operation,
    parameter,
    record,
    ref,
)
from toolrail import Executor, Registry, ToolCall, ToolDefinitionError

CRM = document(
    {
        "/customers": {
            "get": operation(parameter("tenant"), parameter("q"), id="findCustomer", tags=["Sales team"]),
            "post": operation(id="customers.create", tags=["Sales team"], **body(record("name", name=TEXT))),
        },
        "/customers/{id}": {"parameters": [parameter("id", "path")], "delete": {}, "head": {}},
        "/invoices": {"get": operation(id="listInvoices", tags=["billing"])},
    }
)
YAML = """\
openapi: 3.0.3
servers: [{url: 'http://127.0.0.1:9'}]
x-shared: &shared {in: query, description: Pays é}
paths:
  /p:
    get:
      operationId: op
      parameters:
        - <<: *shared
          name: on
          schema: {type: string, enum: [NO, yes, 2024-01-01, 12:30, 007, =, '1', !!str 2]}
        - {<<: *shared, name: n, schema: {type: number, maximum: 1e3, default: ~, nullable: true}}
      responses: {200: {description: ok}}
"""


def names(spec=CRM, **options):
    return [spec.name for spec in Registry().wrap_openapi(spec, **options)]


def properties(spec, **options):
    return Registry().wrap_openapi(spec, **options)[0].json_schema()["properties"]


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({"include": ["customers.create", "findCustomer"]}, ["findCustomer", "customers_create"]),
        ({"include": "GET"}, ["findCustomer", "listInvoices"]),
        ({"include": "POST tag:Sales team"}, ["customers_create"]),
        ({"include": "/customers/*", "exclude": "DELETE /customers/{id}"}, ["head_customers_id"]),
        ({"include": "list*", "prefix": "crm_"}, ["crm_listInvoices"]),
    ],
)
def test_selection(options, chosen):
    assert names(**options) == chosen


def test_options_are_shared_and_overridden(registry):
    overrides = {
        "customers.create": {"name": "add", "require_approval": True},
        "DELETE /customers/{id}": {"idempotent": True},
    }
    specs = registry.wrap_openapi(CRM, fixed={"tenant": "acme"}, rename={"q": "text"}, overrides=overrides)
    assert list(specs[0].json_schema()["properties"]) == ["text"]
    assert [spec.policy.idempotent for spec in specs] == [True, False, True, True, True]
    assert [spec.policy.parallel_safe for spec in specs] == [True, False, False, True, True]
    assert registry.get("add").policy.require_approval is True
    assert list(registry.subset(tags="billing").specs) == ["listInvoices"]


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (CRM, {"include": "findCustomers"}, "Did you mean 'findCustomer'"),
        (CRM, {"exclude": "tag:biling"}, "Did you mean 'tag:billing'"),
        (CRM, {"include": []}, "No operation"),
        (CRM, {"include": "GET", "overrides": {"customers.create": {}}}, "does not list"),
        (CRM, {"fixed": {"tenat": "a"}}, "Did you mean 'tenant'"),
        (CRM, {"overrides": {"listInvoices": {"fixed": {"tenant": "a"}}}}, "not a parameter"),
        (CRM, {"hide": "id"}, "Use fixed="),
        (CRM, {"base_uri": NOWHERE}, "no option 'base_uri'"),
        (CRM, {"remote": True}, "do not apply"),
        (CRM | {"servers": [{"url": "/v1"}]}, {}, "Pass base_url="),
        (CRM | {"openapi": "4.0"}, {}, "cannot be read"),
        ({"paths": {}}, {}, "no OpenAPI document"),
        ("missing.yaml", {}, "No such file"),
        (5, {}, "must be a mapping"),
    ],
)
def test_a_mistake_adds_nothing(registry, spec, options, message):
    with pytest.raises(ToolDefinitionError, match=message):
        registry.wrap_openapi(spec, **options)
    assert len(registry) == 0


def test_names_are_legal_distinct_and_the_same_whatever_is_included():
    ids = ["a-b", "a_b", "same", "same", "x" * 70 + "1", "x" * 70 + "2", "查找"]
    spec = document({f"/{index}": {"get": operation(id=id)} for index, id in enumerate(ids)})
    found = names(spec)
    assert len(set(found)) == len(ids) and found[1] == "a_b" and "x1_" in found[4]
    assert [names(spec, include=f"/{index}")[0] for index in range(len(ids))] == found


@pytest.mark.parametrize(
    "fields",
    [
        body(ref("Missing")),
        body(ref("Loop")),
        body(record(a={"$ref": "SERVER/pet.json"})),
        body(record(a={"type": "colour"})),
        body({"allOf": [{"minimum": []}, {"minimum": 1}]}),
        {"parameters": [{"in": "query"}]},
        {"parameters": "id"},
    ],
)
def test_a_bad_operation_is_skipped_unless_it_is_named(server, caplog, fields):
    bad = json.loads(json.dumps(operation(id="bad") | fields).replace("SERVER", server.url))
    spec = document({"/p": {"post": bad, "get": operation(id="good")}}, schemas={"Loop": ref("Loop")})
    tools = Registry().wrap_openapi(spec)
    assert ([tool.name for tool in tools], list(tools.skipped)) == (["good"], ["bad"])
    assert f"bad is skipped: {tools.skipped['bad']}" in caplog.text
    for options in ({"include": ["good", "bad"]}, {"overrides": {"bad": {"cost": 1}}}):
        with pytest.raises(ToolDefinitionError, match="Tool 'bad'"):
            names(spec, **options)
    with pytest.raises(ToolDefinitionError, match="strict"):
        Registry(strict=True).wrap_openapi(spec)
    assert server.requests == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, encoding):
    (tmp_path / "api.yml").write_text(YAML, encoding, newline="\r\n")
    assert properties(tmp_path / "api.yml") == {
        "on": {
            "type": "string",
            "enum": ["NO", "yes", "2024-01-01", "12:30", "007", "=", "1", "2"],
            "description": "Pays é",
        },
        "n": {"type": ["number", "null"], "maximum": 1000, "default": None, "description": "Pays é"},
    }
    (tmp_path / "api.json").write_text(json.dumps(CRM, indent="\t"), encoding)
    assert names(str(tmp_path / "api.json")) == names()


def test_a_mapping_with_dates_in_it():
    spec = one("GET /p", parameter("day", schema=yaml.safe_load("{enum: [2024-01-01]}")))
    assert properties(spec) == {"day": {"enum": ["2024-01-01"]}}


ALIASES = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"openapi":\n,}', "line 2"),
        ("a.yaml", "a: 1\n\tb: 2", "line 2"),
        ("a.yaml", "a: 1\n---\nb: 2", "2 documents"),
        ("a.yaml", "a: &a [*a]", "no anchor"),
        ("a.yaml", ALIASES, "aliases stand for more"),
        ("a.yaml", "a: " + "[" * 300 + "]" * 300, "nested too deeply"),
        ("a.yaml", "", "no OpenAPI document"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ToolDefinitionError, match=message):
        names(tmp_path / name)


def test_a_url_gets_credentials_only_at_the_base_urls_origin(server, other_server):
    server.replies(200, YAML.encode(), "text/yaml")
    for base_url in (server.url, other_server.url, None):
        assert names(f"{server.url}/spec", base_url=base_url, auth="t") == ["op"]
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer t", None, None]
    other_server.replies(302, location=f"{server.url}/spec")
    with pytest.raises(ToolDefinitionError, match="Redirects are not followed"):
        names(other_server.url)


@pytest.mark.parametrize(("version", "is_valid"), [("3.0.3", True), ("3.1.0", False)])
def test_keywords_beside_a_reference_count_from_3_1(api, version, is_valid):
    top = {"version": version, "schemas": {"Count": WHOLE}}
    executor = api(one("GET /p", parameter("n", schema=ref("Count") | {"maximum": 5}), top=top))
    assert (executor.ask("op", n=6).status == "ok") is is_valid


def test_subclasses_that_their_parent_lists(api, server):
    pet = record("kind", kind=TEXT) | {
        "oneOf": [ref("Cat"), ref("Dog")],
        "discriminator": {"propertyName": "kind"},
    }
    schemas = {
        "Pet": pet,
        "Cat": {"allOf": [ref("Pet"), record(lives=WHOLE)]},
        "Dog": {"allOf": [ref("Pet"), record(bark=TEXT)]},
    }
    for first, second in (("Pet", "Cat"), ("Cat", "Pet")):
        executor = api(one("POST /p", **body(record(a=ref(first), b=ref(second))), top={"schemas": schemas}))
        cat = {"kind": "Cat", "lives": 9}
        assert executor.ask("op", a=cat, b=cat).status == "ok"
        assert (
            executor.ask("op", a={"lives": 9}).status == executor.ask("op", b={"lives": 9}).status == "error"
        )


def test_all_of_narrows_constraints_and_keeps_the_most_specific_description():
    base = record(size=WHOLE | {"minimum": 1, "maximum": 9}, mode=TEXT | {"enum": ["a", "b"]})
    child = record(size={"minimum": 0, "maximum": 5}, mode={"enum": ["b", "c"]})
    parts = [ref("Base"), child | {"description": "A child."}]
    fields = record(plain={"allOf": parts}, own={"allOf": parts, "description": "Its own."})
    found = properties(
        one("POST /p", **body(fields), top={"schemas": {"Base": base | {"description": "A base."}}})
    )
    assert [each["description"] for each in found.values()] == ["A child.", "Its own."]
    assert found["plain"]["properties"] == {
        "size": WHOLE | {"minimum": 1, "maximum": 5},
        "mode": TEXT | {"enum": ["b"]},
    }


@pytest.mark.parametrize(
    ("schema", "value", "status"),
    [
        ({"oneOf": [record(cursor=TEXT), record(limit=WHOLE)]}, {"cursor": "c"}, "ok"),
        (
            {"oneOf": [record("card", card=TEXT), record("iban", iban=TEXT)]},
            {"card": "", "iban": ""},
            "error",
        ),
        (TEXT | {"enum": [True, 1]}, "true", "ok"),
        (WHOLE | {"enum": ["1", "2"]}, 2, "ok"),
        (WHOLE | {"enum": ["1", "2"]}, 3, "error"),
        (WHOLE | {"maximum": "5"}, 6, "error"),
    ],
)
def test_sloppy_schemas_get_their_one_reading(api, schema, value, status):
    assert api(one("POST /p", **body(record(v=schema)))).ask("op", v=value).status == status


def test_a_password_that_an_optional_body_requires_is_shown():
    assert list(properties(one("POST /p", **body(record("password", password=TEXT), required=False)))) == [
        "password"
    ]


def test_a_large_schema_is_shown_in_part_and_checked_whole(api, server):
    def level(n):
        fields = {f"field{i}": TEXT | {"description": "Words. " * 30} for i in range(20)}
        inner = {"oneOf": [ref(f"L{n + 1}"), array(ref(f"L{n + 1}"))]} if n < 6 else WHOLE | {"maximum": 5}
        return record(next=inner, zone={"enum": [f"zone{n}-{i}" for i in range(30)]}, **fields)

    def nested(value, depth=6):
        return {"next": nested(value, depth - 1)} if depth else value

    spec = one("POST /p", **body(ref("L0")), top={"schemas": {f"L{n}": level(n) for n in range(7)}})
    executor = api(spec, max_schema_chars=4000)
    tool = executor.registry.get("op")
    assert len(json.dumps(tool.json_schema())) <= 4200 and len(tool.json_schema()["properties"]) == 22
    assert "not shown" in tool.notes[0]
    assert "at most 5" in executor.ask("op", next=nested(6)).text
    assert executor.ask("op", next=nested(5)).status == "ok"
    assert [json.loads(request.body) for request in server.requests] == [{"next": nested(5)}]


def test_a_pattern_that_python_cannot_read_is_checked_but_not_shown(api):
    executor = api(one("GET /p", parameter("name", schema=TEXT | {"pattern": r"^\p{L}+$"})))
    assert executor.registry.get("op").json_schema()["properties"] == {"name": TEXT}
    assert [executor.ask("op", name=name).status for name in ("Zoë", "R2")] == ["ok", "error"]


def test_tool_search_and_code_mode(registry, server):
    from toolrail.sandbox import code_mode

    registry.wrap_openapi(CRM, base_url=server.url)
    assert registry.search("invoices")[0].name == "listInvoices"
    program = ToolCall("run_python", {"code": "findCustomer(q='ann')['ok']"})
    assert code_mode(Executor(registry)).call_sync(program).status == "ok"
    assert server.last.target == "/customers?q=ann"


def test_a_registry_loads_no_http_or_yaml_library():
    code = "import sys, toolrail; toolrail.Registry(); assert not {'httpx2', 'yaml'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
