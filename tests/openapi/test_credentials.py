import asyncio
import logging

import httpx2
import pytest
from pydantic import SecretStr

from tests.openapi.documents import TEXT, body, document, one, operation, parameter, record
from toolrail import ToolContext, ToolDefinitionError

KEY = "key/0123456789"
SCHEMES = {
    "header": {"type": "apiKey", "in": "header", "name": "X-Pass"},
    "query": {"type": "apiKey", "in": "query", "name": "sig"},
    "cookie": {"type": "apiKey", "in": "cookie", "name": "sid"},
    "oauth": {"type": "oauth2"},
    "basic": {"type": "http", "scheme": "basic"},
}


def secured(*security, parameters=()):
    return one(
        "GET /p",
        *parameters,
        security=[dict.fromkeys(each, ()) for each in security],
        top={"schemes": SCHEMES},
    )


def credentials_in(request):
    found = {name: request.headers[name] for name in ("x-pass", "cookie", "authorization")}
    return {name: value for name, value in found.items() if value} | (
        {"target": request.target} if "?" in request.target else {}
    )


@pytest.mark.parametrize(
    ("security", "auth", "sent"),
    [
        ([["header"]], SecretStr(KEY), {"x-pass": KEY}),
        ([["query"]], KEY, {"target": "/p?sig=key%2F0123456789"}),
        ([["cookie"]], KEY, {"cookie": f"sid={KEY}"}),
        ([["basic"], ["oauth"]], KEY, {"authorization": f"Bearer {KEY}"}),
        ([["basic"]], ("ann", "pw"), {"authorization": "Basic YW5uOnB3"}),
        (
            [["oauth"], ["header", "cookie"]],
            {"header": "a", "cookie": "b", "query": "c"},
            {"x-pass": "a", "cookie": "sid=b"},
        ),
        ([["basic"]], httpx2.BasicAuth("ann", "pw"), {"authorization": "Basic YW5uOnB3"}),
        ([], KEY, {}),
    ],
)
def test_auth_goes_where_the_scheme_says(api, server, security, auth, sent):
    api(secured(*security), auth=auth).ask("op")
    assert credentials_in(server.last) == sent


def test_an_auth_flow_can_answer_a_challenge(api, server):
    def answer(handler):
        status = 200 if "authorization" in handler.headers else 401
        handler.reply(status, www_authenticate='Digest realm="r", nonce="n", qop="auth"')

    server.answer = answer
    assert api(one("POST /p"), auth=httpx2.DigestAuth("ann", "pw")).ask("op").status == "ok"
    assert server.last.headers["authorization"].startswith('Digest username="ann"')


async def token_of(ctx):
    return ctx.state["token"]


@pytest.mark.parametrize(
    "options",
    [
        {"auth": token_of},
        {"headers": lambda ctx: {"Authorization": f"Bearer {ctx.state['token']}"}},
        {"headers": {"Authorization": lambda ctx: f"Bearer {ctx.state['token']}"}},
    ],
)
def test_users_share_no_credential_cookie_or_cached_result(api, server, options):
    server.replies(set_cookie="session=first")
    executor = api(one("GET /p"), cache_ttl=60, **options)
    for token in ("ann", "bob"):
        executor.ask("op", ToolContext(state={"token": token}))
    sent = [credentials_in(request) for request in server.requests]
    assert sent == [{"authorization": "Bearer ann"}, {"authorization": "Bearer bob"}]


def test_the_model_sees_no_credential_parameter(api, server):
    headers = ["x-pass", "Authorization", "Host", "X-HTTP-Method-Override", "X-Tenant", "X-Api-Key", "X-Page"]
    parameters = [parameter(name, "header", required=True) for name in headers]
    parameters += [parameter("sig"), parameter("token", required=True)]
    spec = secured(["header"], parameters=parameters)
    executor = api(spec, headers={"x-tenant": "acme"})
    assert list(executor.registry.get("op").json_schema()["properties"]) == ["X-Page"]
    assert executor.ask("op", **{"X-Page": "1", "X-Api-Key": "mine"}).status == "error"
    api(spec, expose="token", fixed={"X-Api-Key": "k"}).ask(
        "op", token="t", **{"X-Page": "1", "X-Tenant": "a"}
    )
    assert [(each.target, each.headers["x-api-key"]) for each in server.requests] == [("/p?token=t", "k")]


def test_another_origin_gets_credentials_only_if_it_is_listed(api, other_server):
    spec = document({"/p": {"get": operation(servers=[{"url": other_server.url}])}})
    executor = api(spec, auth=KEY, headers={"X-Pass": KEY})
    assert "gets no credentials" in executor.registry.get("op").notes[0]
    executor.ask("op")
    api(spec, auth=KEY, credential_origins=other_server.url).ask("op")
    assert list(map(credentials_in, other_server.requests)) == [{}, {"authorization": f"Bearer {KEY}"}]


@pytest.mark.parametrize("status", [200, 302, 401, 500])
@pytest.mark.parametrize("scheme", ["oauth", "query"])
def test_a_credential_that_the_server_repeats_reaches_no_text_or_log(api, server, caplog, scheme, status):
    def echo(handler):
        text = f'{{"saw": "{handler.path} {handler.headers["authorization"]}"}}'.replace("/", "\\/")
        handler.reply(status, text.encode(), location=f"/login/{KEY}")

    server.answer = echo
    caplog.set_level(logging.DEBUG, "toolrail")
    caplog.set_level(logging.DEBUG, "httpx2")
    result = api(secured([scheme]), auth=token_of).ask("op", ToolContext(state={"token": KEY}))
    assert "[hidden]" in result.text + caplog.text
    assert "0123456789" not in f"{result.text} {result.output} {result.error!r} {caplog.text}"


@pytest.mark.parametrize(
    "options", [{"auth": "4711"}, {"headers": {"X-Pass": "4711"}}, {"headers": {"X-Api-Key": "4711"}}]
)
def test_a_short_credential_is_masked_where_it_is_a_whole_value(api, server, options):
    data = {"cents": 4711, "note": "order 4711", "4711": "x=47110"}
    server.replies(200, {"saw": ["4711", "Bearer 4711", "/p?sig=4711&a=b"], **data})
    assert api(secured(["header"]), **options).ask("op").output == {
        "saw": ["[hidden]", "Bearer [hidden]", "/p?sig=[hidden]&a=b"],
        **data,
    }


def test_a_short_value_that_only_may_be_secret_stays_in_data(api, server):
    server.replies(200, ["admin", "dark"])
    headers = {"X-Auth-Role": "admin", "Cookie": "theme=dark"}
    assert api(one("GET /p"), headers=headers).ask("op").output == ["admin", "dark"]


@pytest.mark.parametrize("limit", [300, 30_000])
def test_expose_reaches_a_field_whether_or_not_its_schema_is_cut(api, limit):
    user = record(password=TEXT, **{f"field_{number}": TEXT for number in range(40)})
    spec, given = one("POST /p", **body(record(user=user))), {"password": "p"}
    assert api(spec, max_schema_chars=limit).ask("op", user=given).status == "error"
    assert api(spec, max_schema_chars=limit, expose="password").ask("op", user=given).status == "ok"


def test_a_header_that_is_no_secret_stays_in_data(api, server):
    server.replies(200, {"tenant": "acme-europe"})
    assert api(one("GET /p"), headers={"X-Tenant": "acme-europe"}).ask("op").output == {
        "tenant": "acme-europe"
    }


def test_a_malformed_credential_is_neither_sent_nor_shown(api, server, caplog):
    result = api(one("POST /p"), auth=token_of).ask("op", ToolContext(state={"token": f"{KEY}\nX: y"}))
    assert (result.status, server.requests) == ("error", [])
    assert "line break" in caplog.text and KEY not in caplog.text + result.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"auth": {"oath": KEY}}, "Did you mean 'oauth'"),
        ({"auth": 5}, "must be a string"),
        ({"headers": {"X-Pass": f"{KEY}\nX: y"}}, "line break"),
        ({"headers": [KEY]}, "must be a mapping"),
        ({"base_url": "http://ann:0123456789@127.0.0.1:9"}, "go in auth="),
    ],
)
def test_mistakes_raise_at_definition_without_the_value(registry, options, message):
    with pytest.raises(ToolDefinitionError, match=message) as raised:
        registry.wrap_openapi(secured(["header"]), **options)
    assert "0123456789" not in str(raised.value)


@pytest.mark.parametrize(("tenant", "sent"), [("acme", ["acme"]), (None, [])])
def test_a_header_that_a_function_names_never_has_the_model_s_value(api, server, tenant, sent):
    spec = one("GET /a", parameter("X-Tenant", "header"), parameter("X_Tenant", "header"))
    api(spec, headers=lambda ctx: {"X-Tenant": tenant}).ask(
        "op", **{"X-Tenant": "globex", "X_Tenant": "globex"}
    )
    assert [value for name, value in server.last.headers.items() if "tenant" in name] == sent


def test_a_supplied_credential_is_sent_as_it_is_and_hidden_in_the_reply(api, server):
    spec = one("POST /a", parameter("api_key"), parameter("pin"), **body(record(code=TEXT)))
    fixed = {"api_key": "first-secret", "pin": SecretStr("second-secret"), "code": SecretStr("third-secret")}
    server.answer = lambda handler: handler.reply(200, [server.last.target, server.last.body.decode()])
    result = api(spec, fixed=fixed, base_url=f"{server.url}?key=fourth-secret").ask("op")
    assert server.last.target == "/a?key=fourth-secret&api_key=first-secret&pin=second-secret"
    assert server.last.body == b'{"code":"third-secret"}'
    assert "secret" not in result.text and result.text.count("[hidden]") == 4


def test_a_call_whose_credentials_do_not_come_was_not_run(api, server):
    async def hangs(ctx):
        await asyncio.Future()

    def times_out(ctx):
        raise TimeoutError

    for auth in hangs, times_out:
        result = api(one("POST /a"), auth=auth, timeout=0.05).ask("op")
        assert result.status == "error" and "was not run" in result.text and not server.requests


def test_a_credential_of_the_wrong_type_is_refused_with_no_scheme_too(api):
    with pytest.raises(ToolDefinitionError, match="auth= must be a string, not a list"):
        api(one("GET /a"), auth=["ann", "password"])
