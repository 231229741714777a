import email
import email.policy
import json
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote

import pytest

from tests.openapi.documents import (
    FILE,
    FLAG,
    FORM,
    MULTIPART,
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
from toolrail import Executor, Media, Registry, ToolCall, ToolDefinitionError

LIST, PAIR = ["a", "b c"], {"x": 1, "y": True}


@pytest.fixture
def driven():
    """How a request is written does not depend on the entry point."""

    def make(registry):
        executor = Executor(registry)
        return SimpleNamespace(ask=lambda tool, /, **arguments: executor.call_sync(ToolCall(tool, arguments)))

    return make


@pytest.mark.parametrize(
    ("style", "explode", "value", "written"),
    [
        ("simple", False, LIST, "a,b%20c"),
        ("simple", False, PAIR, "x,1,y,true"),
        ("simple", True, PAIR, "x=1,y=true"),
        ("simple", False, ["a,b", "é?#%"], "a%2Cb,%C3%A9%3F%23%25"),
        ("simple", False, 5.0, "5"),
        ("label", False, LIST, ".a,b%20c"),
        ("label", True, LIST, ".a.b%20c"),
        ("label", True, PAIR, ".x=1.y=true"),
        ("matrix", False, "", ";v"),
        ("matrix", False, LIST, ";v=a,b%20c"),
        ("matrix", True, LIST, ";v=a;v=b%20c"),
        ("matrix", False, PAIR, ";v=x,1,y,true"),
        ("matrix", True, PAIR, ";x=1;y=true"),
    ],
)
def test_path_styles(api, server, style, explode, value, written):
    api(one("GET /p/{v}", parameter("v", "path", {}, style=style, explode=explode))).ask("op", v=value)
    assert server.last.target == f"/p/{written}"


@pytest.mark.parametrize(
    ("rules", "value", "written"),
    [
        ({}, LIST, "?v=a&v=b%20c"),
        ({}, PAIR, "?x=1&y=true"),
        ({}, "a&b=c+#", "?v=a%26b%3Dc%2B%23"),
        ({}, "", "?v="),
        ({}, False, "?v=false"),
        ({}, None, ""),
        ({"explode": False}, [], ""),
        ({"explode": False}, LIST, "?v=a,b%20c"),
        ({"explode": False}, PAIR, "?v=x,1,y,true"),
        ({"style": "spaceDelimited"}, [1, 2], "?v=1%202"),
        ({"style": "pipeDelimited"}, PAIR, "?v=x%7C1%7Cy%7Ctrue"),
        ({"style": "deepObject"}, {"a": [{"b": 1}]}, "?v%5Ba%5D%5B0%5D%5Bb%5D=1"),
        ({"allowReserved": True}, "a/b:c&d=#", "?v=a/b:c%26d%3D%23"),
        ({"schema": None, "content": {"application/json": {}}}, {"a": 1}, "?v=%7B%22a%22%3A1%7D"),
    ],
)
def test_query_styles(api, server, rules, value, written):
    api(one("GET /p", parameter("v", schema={}) | rules)).ask("op", v=value)
    assert server.last.target == f"/p{written}"


def test_headers_and_cookies(api, server):
    spec = one("GET /p", parameter("X-Pair", "header", {}, explode=True), parameter("theme", "cookie"))
    api(spec, headers={"Cookie": "session=s3cret"}).ask("op", **{"X-Pair": PAIR, "theme": "a; session=mine"})
    assert server.last.headers["x-pair"] == "x=1,y=true"
    assert server.last.headers["cookie"] == "session=s3cret; theme=a%3B%20session%3Dmine"


@pytest.mark.parametrize(
    "arguments",
    [
        *({"id": id} for id in ("", ".", "..", "1/admin", "..\\x", [], None)),
        {"id": "1", "X-Note": "a\r\nAuthorization: mine"},
        {"id": "1", "filter": {"Tenant": "other"}},
        {"id": "1", "filter": {"tenant[]": "other"}},
        {"id": "1", "filter": {"access_token": "mine"}},
        {"id": "1", "deep": {"a][b": 1}},
        {"id": "1", "words": ["a b"]},
        {"id": "x" * 70_000},
    ],
    ids=lambda arguments: str(arguments)[:50],
)
def test_a_value_cannot_leave_its_place(api, server, arguments):
    parameters = [
        parameter("id", "path", {}),
        parameter("X-Note", "header"),
        parameter("tenant"),
        parameter("filter", schema={"type": "object"}),
        parameter("deep", schema={"type": "object"}, style="deepObject"),
        parameter("words", schema=array(TEXT), style="spaceDelimited"),
    ]
    result = api(one("DELETE /users/{id}/keys", *parameters), fixed={"tenant": "acme"}).ask("op", **arguments)
    assert (result.status, server.requests) == ("error", [])
    assert result.text.startswith("The call was not run: ")


def test_slashes_where_they_are_allowed(api, server):
    spec = one("GET /files/{path}", parameter("path", "path"))
    executor = api(spec, allow_slashes="path")
    assert executor.ask("op", path="a/../b").status == "error"
    executor.ask("op", path="docs/a.md")
    assert [request.target for request in server.requests] == ["/files/docs%2Fa.md"]
    with pytest.raises(ToolDefinitionError, match="Did you mean 'path'"):
        api(spec, allow_slashes="paht")


def test_a_path_key_with_a_query_or_a_fragment(api, server):
    api(one("GET /rest?method=find#variant", parameter("q")), base_url=f"{server.url}/v1/?v=2").ask(
        "op", q="a"
    )
    assert server.last.target == "/v1/rest?v=2&method=find&q=a"


def test_a_json_body_is_laid_out_in_fields(api, server):
    pet = record("serial", "name", serial=WHOLE | {"readOnly": True}, name=TEXT, age=WHOLE | {"default": 1})
    schema = {"allOf": [ref("Pet"), record(owner=TEXT | {"nullable": True})]}
    executor = api(
        one("PUT /pets/{name}", parameter("name", "path"), **body(schema), top={"schemas": {"Pet": pet}})
    )
    shown = executor.registry.get("op").json_schema()
    assert (set(shown["properties"]), shown["required"]) == (
        {"name", "body_name", "age", "owner"},
        ["name", "body_name"],
    )
    executor.ask("op", name="old", body_name="né", owner=None)
    assert (server.last.target, json.loads(server.last.body)) == ("/pets/old", {"name": "né", "owner": None})


def test_an_optional_body_is_whole_or_absent(api, server):
    executor = api(one("POST /p", **body(record("a", a=WHOLE, b=WHOLE), required=False)))
    assert "also needs 'a'" in executor.ask("op", b=1).text
    executor.ask("op")
    assert [request.body for request in server.requests] == [b""]


@pytest.mark.parametrize(
    ("schema", "media_type", "value", "sent_type", "sent"),
    [
        (array(WHOLE), "application/json-patch+json", [1], "application/json-patch+json", b"[1]"),
        (
            {"oneOf": [record("a", a=TEXT), record("b", b=TEXT)]},
            "*/*",
            {"b": ""},
            "application/json",
            b'{"b":""}',
        ),
        (TEXT, "text/*", "é", "text/plain; charset=utf-8", "é".encode()),
        (record(a=TEXT), "application/xml", "<a/>", "application/xml; charset=utf-8", b"<a/>"),
        (FILE, "image/png", {"base64": "/wA="}, "image/png", b"\xff\0"),
        (FILE, "*/*", "/etc/hostname", "application/octet-stream", b"/etc/hostname"),
    ],
)
def test_a_body_that_is_one_argument(api, server, schema, media_type, value, sent_type, sent):
    api(one("POST /p", **body(schema, media_type))).ask("op", body=value)
    assert (server.last.headers["content-type"], server.last.body) == (sent_type, sent)


def test_a_form(api, server):
    schema = record(
        to=array(TEXT), csv=array(WHOLE), address=record(zip=TEXT), items=array(record(price=TEXT))
    )
    encoding = {"csv": {"explode": False}, "items": {"style": "deepObject", "explode": True}}
    executor = api(one("POST /p", **body(schema, FORM, encoding=encoding)))
    executor.ask("op", to=["+1", "a&b"], csv=[1, 2], address={"zip": "1"}, items=[{"price": "p"}])
    expected = [
        ("to", "+1"),
        ("to", "a&b"),
        ("csv", "1,2"),
        ("address", '{"zip":"1"}'),
        ("items[0][price]", "p"),
    ]
    assert parse_qsl(server.last.body.decode()) == expected


def parts_of(request):
    head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get_content_type(),
            part.get_payload(decode=True),
        )
        for part in email.message_from_bytes(head + request.body, policy=email.policy.HTTP).iter_parts()
    ]


def test_multipart(api, server):
    schema = record(on=FLAG, meta=record(a=WHOLE), scans={"anyOf": [FILE, array(FILE)]}, logo=FILE)
    spec = one(
        "POST /p", **body(schema, MULTIPART, encoding={"scans": {"contentType": "image/png, image/gif"}})
    )
    executor = api(
        spec, fixed={"logo": Media(b"\x89", "image/gif", "l.gif")}, headers={"Content-Type": "a/b"}
    )
    executor.ask("op", on=True, meta={"a": 1}, scans=["hi", {"base64": "/w==", "filename": 'a"\r\nX: y'}])
    assert parts_of(server.last) == [
        ("on", None, "text/plain", b"true"),
        ("meta", None, "application/json", b'{"a":1}'),
        ("scans", "scans", "image/png", b"hi"),
        ("scans", "a%22%0D%0AX: y", "image/png", b"\xff"),
        ("logo", "l.gif", "image/gif", b"\x89"),
    ]
    for file in ({"base64": "!"}, {"filename": "a"}, {"text": "", "content_type": "a\r\nX: y"}):
        assert executor.ask("op", scans=file).status == "error"
    assert len(server.requests) == 1


def test_a_required_multipart_body_with_no_fields_is_still_a_form(api, server):
    content = {MULTIPART: {"schema": record(note=TEXT)}}
    assert api(one("POST /p", requestBody={"required": True, "content": content})).ask("op").status == "ok"
    boundary = server.last.headers.get_param("boundary")
    assert server.last.body == f"--{boundary}--\r\n".encode()


def test_swagger_2(registry, server, driven):
    def listed(name, place, **more):
        return {"name": name, "in": place, **array(WHOLE), **more}

    queries = [
        listed("csv", "query"),
        listed("tsv", "query", collectionFormat="tsv"),
        listed("many", "query", collectionFormat="multi"),
    ]
    pet = {"name": "pet", "in": "body", "required": True, "schema": {"$ref": "#/definitions/Pet"}}
    paths = {
        "/pets": {"post": operation(*queries, pet, id="add")},
        "/form": {"post": operation(listed("ids", "formData", required=True), id="form")},
        "/file": {"post": operation({"name": "scan", "in": "formData", "type": "file"}, id="file")},
    }
    where = {"host": server.url.removeprefix("http://"), "schemes": ["http"], "basePath": "/v1"}
    definitions = {"Pet": record(age=WHOLE | {"minimum": 0, "exclusiveMinimum": True, "x-nullable": True})}
    specs = registry.wrap_openapi({"swagger": "2.0", "paths": paths, "definitions": definitions, **where})
    assert [spec.notes for spec in specs] == [(), (), ()]
    executor = driven(registry)
    assert executor.ask("add", age=0).status == "error"
    executor.ask("add", csv=[1, 2], tsv=[3, 4], many=[5, 6], age=None)
    assert unquote(server.last.target) == "/v1/pets?csv=1,2&tsv=3\t4&many=5&many=6"
    assert server.last.body == b'{"age":null}'
    executor.ask("form", ids=[1, 2])
    assert (server.last.headers["content-type"], server.last.body) == (FORM, b"ids=1,2")
    executor.ask("file", scan="hi")
    assert parts_of(server.last) == [("scan", "scan", "application/octet-stream", b"hi")]


def test_servers_and_their_variables(server, driven):
    variables = {"port": {"default": server.server_port}, "stage": {"default": "v1", "enum": ["v1", "v2"]}}
    spec = one(
        "GET /p", top={"servers": [{"url": "http://127.0.0.1:{port}/{stage}", "variables": variables}]}
    )
    for chosen in ({}, {"stage": "v2"}):
        registry = Registry()
        registry.wrap_openapi(spec, server_variables=chosen)
        driven(registry).ask("op")
    assert [request.target for request in server.requests] == ["/v1/p", "/v2/p"]
    for chosen, message in [({"stage": "v3"}, "one of: v1, v2"), ({"stag": "v1"}, "Did you mean 'stage'")]:
        with pytest.raises(ToolDefinitionError, match=message):
            Registry().wrap_openapi(spec, server_variables=chosen)


def test_base_url_moves_the_servers_that_are_beside_the_main_one(api, server):
    def served_by(url):
        return {"servers": [{"url": url}], "get": operation(id=None)}

    main = "http://127.0.0.1:9/v1"
    paths = {"/a": served_by(main), "/b": served_by(f"{main}/uploads"), "/c": served_by("/other")}
    executor = api(document(paths, servers=[{"url": main}]), base_url=f"{server.url}/staging")
    for name in executor.registry.specs:
        executor.ask(name)
    api(document({"/d": served_by(main)}, servers=[])).ask("get_d")
    assert [request.target for request in server.requests] == [
        "/staging/a",
        "/staging/uploads/b",
        "/other/c",
        "/d",
    ]


def test_a_withheld_name_is_withheld_wherever_it_occurs(api, server):
    paths = {
        "/{tenant}/a": {
            "post": operation(parameter("tenant", "path"), id="both", **body(record(tenant=TEXT)))
        },
        "/b": {"post": operation(id="free", **body({"type": "object"}))},
        "/c": {"post": operation(id="buried", **body({"oneOf": [record(tenant=TEXT), record(a=TEXT)]}))},
    }
    executor = api(document(paths), inject={"tenant": lambda ctx: "acme"})
    assert list(executor.registry.specs) == ["both", "free"]
    assert executor.ask("both", body_tenant="other").status == "error"
    assert executor.ask("free", body={"tenant": "other"}).status == "error"
    executor.ask("both")
    assert [(request.target, request.body) for request in server.requests] == [
        ("/acme/a", b'{"tenant":"acme"}')
    ]


@pytest.mark.parametrize(
    ("own", "other", "value", "is_sent"),
    [
        ("/users/{id}", "/users/all", "all", False),
        ("/users/{id}", "/users/all/", "ALL", False),
        ("/users/{id}", "/users/all", "allan", True),
        ("/jobs/{id}", "/jobs/{job}:cancel", "7:cancel", False),
        ("/jobs/{id}", "/jobs/{job}:cancel", "7:8", True),
        ("/jobs/{id}:cancel", "/jobs/{job}", "7", True),
        ("/jobs/{id}/logs", "/jobs/old/{what}", "old", False),
        ("/jobs/{id}", "/{kind}/{number}", "7", True),
        ("/jobs/{id}#Action=Stop", "/jobs/{id}#Action=Start", "7", True),
        ("/files/{id}", "/files/{id}/purge", "a/purge", False),
        ("/files/{id}", "/files/{id}:purge", "a/b:purge", False),
        ("/files/{id}", "/files/{id}/purge", "a/b", True),
    ],
)
def test_a_value_cannot_lead_to_another_operation(api, server, own, other, value, is_sent):
    paths = {own: {"post": operation(parameter("id", "path"))}, other: {"post": operation(id="other")}}
    slashes = "id" if "/" in value else ()
    result = api(document(paths), include="op", allow_slashes=slashes).ask("op", id=value)
    assert (result.status == "ok", len(server.requests)) == (is_sent, is_sent)
    assert is_sent or f"POST {other}" in result.text


def test_the_developer_s_value_and_another_method_s_path_are_not_refused(api, server):
    paths = {
        "/users/{id}/{part}": {"get": operation()},
        "/users/me/{part}": {"get": operation(id="mine")},
        "/users/{id}/avatar": {"put": operation(id="put")},
    }
    api(document(paths), include="op", fixed={"id": "me"}).ask("op", part="avatar")
    assert server.last.target == "/users/me/avatar"


@pytest.mark.parametrize(
    ("media_type", "arguments"),
    [
        ("application/json", {"body": {"Tenant_ID": "globex"}}),
        ("application/json", {"body": [{"n": 1}, {"tenant_id": "globex"}]}),
        (FORM, {"body": {"_method": "DELETE"}}),
        (FORM, {"body": {"tenant_id[]": "globex"}}),
        (FORM, {"body": {"key": "theirs"}}),
        (FORM, {"body": "n=1&tenant%5Fid=globex"}),
        (FORM, {"where": {"_method": "PUT"}}),
        (FORM, {"where": {"tenant.id": "globex"}}),
        (FORM, {"where": {"only[org]": "globex"}}),
        (FORM, {"only": {"org": "globex"}}),
    ],
)
def test_a_free_form_value_cannot_name_what_the_developer_sets(api, server, media_type, arguments):
    anything = {"type": "object"}
    parameters = parameter("where", schema=anything), parameter("only", schema=anything, style="deepObject")
    key = {"schemes": {"key": {"type": "apiKey", "in": "query", "name": "key"}}}
    spec = one(
        "POST /{tenant_id}", *parameters, parameter("only[org]"), **body({}, media_type, False), top=key
    )
    result = api(spec, fixed={"tenant_id": "acme", "only[org]": "acme"}).ask("op", **arguments)
    assert "cannot have a member" in result.text and not server.requests


def test_fixing_a_parameter_covers_a_field_that_differs_only_in_case(api, server):
    executor = api(one("POST /{tenant}", **body(record(Tenant=TEXT))), fixed={"tenant": "acme"})
    assert executor.ask("op", Tenant="globex").status == "error"
    assert executor.ask("op").status == "ok" and json.loads(server.last.body) == {"Tenant": "acme"}


def test_a_query_that_is_written_into_the_url_is_not_the_model_s(api, server):
    spec = one("GET /a?action=read", parameter("action"), parameter("tenant"), parameter("q"))
    executor = api(spec, base_url=f"{server.url}/v1?tenant=acme")
    assert [executor.ask("op", **{name: "x"}).status for name in ("action", "tenant", "q")] == [
        "error",
        "error",
        "ok",
    ]
    assert server.last.target == "/v1/a?tenant=acme&action=read&q=x"


def test_a_whole_number_is_sent_without_a_fraction(api, server):
    spec = one("POST /a", parameter("n", schema=WHOLE), **body(record(counts=array(WHOLE), note=TEXT)))
    api(spec).ask("op", n=2.0, counts=[1e3], note="v1.0")
    assert (server.last.target, server.last.body) == ("/a?n=2", b'{"counts":[1000],"note":"v1.0"}')


def test_a_destination_that_is_in_the_body_too_must_be_named_there(api, server):
    spec = one("POST /a", parameter("to"), **body(record(to=TEXT) | {"additionalProperties": True}))
    with pytest.raises(ToolDefinitionError, match=r"Add 'body\.to'"):
        api(spec, overrides={"op": {"destinations": "to"}})
    executor = api(spec, overrides={"op": {"destinations": ["to", "body.to"]}})
    assert executor.ask("op", body={"to": "eve"}).status == "denied" and not server.requests
