"""What the model must never set: a framework's own parameters, credentials, and private ones."""

import dataclasses
import enum
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, NotRequired, TypedDict, Unpack

import agents
import attrs
import dishka
import fast_depends
import fastapi
import fastmcp
import fastmcp.dependencies
import httpx
import langchain_core.tools
import pydantic.alias_generators
import pydantic.v1
import pydantic_ai
import pytest
import requests
import sqlmodel
import stripe
from dependency_injector.wiring import Provide
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, InjectedToolCallId
from langgraph.prebuilt import InjectedState, ToolRuntime
from mcp.server.mcpserver import Context
from pydantic import AliasChoices, AliasPath, BaseModel, Field, model_validator
from typing_extensions import TypeAliasType

from tests.definition.calling import call, define, is_refused, output, properties, taking
from toolrail import Executor, FunctionSchema, Registry, ToolCall, ToolContext, ToolDefinitionError
from toolrail._data.credentials import CREDENTIAL_NAMES, TRANSPORT_NAMES


def current_tenant():
    return "from the framework"


Tenant = Annotated[str, fastapi.Depends(current_tenant)]
NO_DEFAULT = object()


def orders(annotation, default=NO_DEFAULT):
    def find(query: str, tenant):
        """Find orders."""
        return tenant

    find.__annotations__["tenant"] = annotation
    find.__defaults__ = None if default is NO_DEFAULT else (default,)
    return find


@pytest.mark.parametrize(
    "fn",
    [
        orders(str, fastapi.Depends(current_tenant)),
        orders(str, fastapi.Security(current_tenant)),
        orders(str, fastapi.Header()),
        orders(Annotated[str | None, fastapi.Cookie()], None),
        orders(Tenant),
        orders(Tenant | None, None),
        orders(TypeAliasType("Aliased", Tenant)),
        orders("Tenant"),
        orders("Annotated[str, fastapi.Depends(defined_later)]"),
        orders(Annotated[str, InjectedToolArg]),
        orders(Annotated[str, InjectedToolArg()], "a default"),
        orders(Annotated[str, InjectedToolCallId]),
        orders(Annotated[str, InjectedState("tenant")]),
        orders(str, Provide["tenant"]),
        orders(dishka.FromDishka[str]),
        orders(str, fast_depends.Depends(current_tenant)),
        orders(ToolRuntime),
        orders(RunnableConfig),
        orders(pydantic_ai.RunContext[str]),
        orders(agents.RunContextWrapper[str]),
        orders(Context),
        orders(fastmcp.Context | None, None),
        orders(str, fastmcp.dependencies.Depends(current_tenant)),
    ],
)
def test_a_frameworks_own_parameter_must_be_supplied(fn):
    for options in ({}, {"expose": "tenant"}, {"rename": {"tenant": "account"}}):
        with pytest.raises(ToolDefinitionError, match=r"'subject'.*'tenant' is marked with .*inject="):
            define(fn, **options)
    for options in ({"fixed": {"tenant": "acme"}}, {"inject": {"tenant": lambda ctx: "acme"}}):
        spec = define(fn, **options)
        assert output(spec, {"query": "a"}) == "acme"
        assert is_refused(spec, {"query": "a", "tenant": "other"})


def test_hide_needs_a_real_default():
    with pytest.raises(ToolDefinitionError, match="fastapi's Depends"):
        define(orders(str, fastapi.Depends(current_tenant)), hide="tenant")
    spec = define(orders(Annotated[str, InjectedToolArg], "acme"), hide="tenant")
    assert output(spec, {"query": "a"}) == "acme"


def test_a_marker_is_found_in_fields_too():
    class Keys(TypedDict):
        tenant: Annotated[str, InjectedToolArg]

    class Model(BaseModel):
        tenant: Annotated[str, InjectedToolArg]

    @dataclasses.dataclass
    class Filters:
        tenant: str = fastapi.Depends(current_tenant)

    def find(**keys: Unpack[Keys]): ...

    for fn in (find, Model, Filters):
        with pytest.raises(ToolDefinitionError, match="'tenant' is marked"):
            define(fn)


def test_fastapis_query_is_the_models_to_set():
    spec = define(orders(int, fastapi.Query(3, gt=0)))
    assert output(spec, {"query": "a"}) == 3
    assert is_refused(spec, {"query": "a", "tenant": 0})


def fetch(url: str, apiKey: str = "ours", _debug: bool = False, token: str = Field("kept"), **more: str):
    """Fetch a page."""
    return [apiKey, _debug, token, more]


@pytest.mark.parametrize("is_open", [False, True])
def test_optional_credentials_and_private_parameters_are_left_out(is_open):
    spec = define(fetch, open_kwargs=is_open)
    assert list(spec.json_schema()["properties"]) == ["url"]
    assert spec.notes[:2] == (
        "'apiKey' is left out: it has a credential or transport name (see expose=)",
        "'_debug' is left out: it is private (see expose=)",
    )
    assert output(spec, {"url": "a"}) == ["ours", False, "kept", {}]
    for name in ("apiKey", "token", "Authorization", "base_url", "_host"):
        assert is_refused(spec, {"url": "a", name: "theirs"})
    assert is_refused(spec, {"url": "a", "page": "2"}) is not is_open


def test_expose_brings_one_back():
    spec = define(fetch, expose=["token", "proxy"], rename={"_debug": "debug"}, open_kwargs=True)
    given = {"url": "a", "token": "t", "debug": True, "proxy": "p"}
    assert output(spec, given) == ["ours", True, "t", {"proxy": "p"}]
    assert is_refused(spec, {"url": "a", "apiKey": "theirs"})
    assert "token" not in properties(spec, fixed={"token": "ours"})
    with pytest.raises(ToolDefinitionError, match=r"expose= names 'tokn'.*Did you mean 'token'"):
        define(lambda token="": token, expose="tokn")


def test_the_list_leaves_required_and_ordinary_parameters_alone():
    def table(password: str, _id: int, page_token: str = "", headers: list[str] | None = None): ...

    assert list(properties(table)) == ["password", "_id", "page_token", "headers"]


def test_a_declared_schema_loses_only_listed_names():
    schema = {"properties": {"_id": {"type": "string"}, "api_key": {"type": "string"}}}
    spec = Registry().wrap_schema("find", "Find.", schema, lambda **given: given)
    assert list(spec.json_schema()["properties"]) == ["_id"]
    assert is_refused(spec, {"api_key": "theirs"})
    assert output(define(spec, expose="api_key"), {"api_key": "k"}) == {"api_key": "k"}


def test_a_typed_dicts_keys_follow_the_list_at_any_depth():
    class Options(TypedDict):
        retries: int
        api_key: NotRequired[str]

    def send(batch: list[Options]) -> Options:
        return batch[0]

    given = {"batch": [{"retries": 1, "api_key": "k"}]}
    spec = define(send)
    assert "api_key" not in json.dumps(spec.json_schema()) and is_refused(spec, given)
    assert "'batch' leaves out credential and transport keys: api_key (see expose=)" in spec.notes
    assert "api_key" in json.dumps(spec.result_schema())
    assert output(define(send, expose="api_key"), given) == given["batch"][0]


class Account(BaseModel):
    name: str
    api_key: str = "ours"


class OpenAccount(Account, extra="allow"): ...


class AliasedAccount(BaseModel, populate_by_name=True):
    name: str
    api_key: str = Field("ours", validation_alias=AliasChoices("key", "k"))


class BuiltAccount(Account):
    def __init__(self, name, api_key="ours"):
        super().__init__(name=name, api_key=api_key)


class TidiedAccount(Account):
    @model_validator(mode="before")
    @classmethod
    def lower_case(cls, given):
        return {name.lower(): value for name, value in given.items()}


class OldAccount(pydantic.v1.BaseModel):
    name: str
    api_key: str = "ours"


@dataclasses.dataclass
class PlainAccount:
    name: str
    api_key: str = "ours"


@attrs.define
class AttrsAccount:
    name: str
    api_key: str = "ours"


class TupleAccount(NamedTuple):
    name: str
    api_key: str = "ours"


ACCOUNTS = [Account, OpenAccount, AliasedAccount, BuiltAccount, TidiedAccount, OldAccount, PlainAccount]


@pytest.mark.parametrize("cls", [*ACCOUNTS, AttrsAccount, TupleAccount])
def test_the_fields_of_a_class_follow_the_list(cls):
    def connect(accounts: list[cls] | None):
        """Connect."""
        return accounts[0].api_key

    spec = define(connect)
    assert "key" not in json.dumps(spec.json_schema())
    assert spec.notes == ("'accounts' leaves out credential and transport keys: api_key (see expose=)",)
    assert output(spec, {"accounts": [{"name": "a"}]}) == "ours"
    for spelling in ("api_key", "API_KEY", "apiKey", "key", "k"):
        assert is_refused(spec, {"accounts": [{"name": "a", spelling: "theirs"}]})
    assert is_refused(spec, {"accounts": [["a", "theirs"]]})
    assert "key" not in call(spec, {"accounts": [{"name": "a", "typo": 1}]}).text
    assert call(spec, {"accounts": [{"name": "a", "api_key": 1}]}).text.count("api_key") == 1
    exposed = define(connect, expose="api_key")
    assert output(exposed, {"accounts": [{"name": "a", "api_key": "theirs"}]}) == "theirs"


class Team(BaseModel):
    owner: Account = Account(name="root", api_key="")


def test_a_nested_model_follows_the_list_however_the_tool_is_declared():
    def as_parameter(owner: Account):
        """Make a team."""
        return Team(owner=owner)

    def from_data(owner):
        return Team(owner=owner)

    open_schema = Team.model_json_schema()
    open_schema["$defs"]["Account"]["additionalProperties"] = True
    del open_schema["properties"]["owner"]["default"]
    raw = Registry().wrap_schema("team", "Make a team.", open_schema, from_data)
    for spec in (define(Team), define(langchain_core.tools.tool(as_parameter)), raw):
        assert "api_key" not in json.dumps(spec.json_schema())
        assert "its schema leaves out credential and transport keys: api_key (see expose=)" in spec.notes
        assert output(spec, {"owner": {"name": "a"}}).owner.api_key == "ours"
        given = {"owner": {"name": "a", "api_key": "theirs"}}
        assert is_refused(spec, given)
        assert output(define(spec, expose="api_key"), given).owner.api_key == "theirs"
    assert "api_key" not in json.dumps(taking(Team).json_schema())
    assert is_refused(taking(Team), {"value": given})


def test_the_list_leaves_required_fields_alone():
    class Login(BaseModel):
        password: str
        headers: list[str] = []

    assert output(taking(Login), {"value": {"password": "p", "headers": ["a"]}}).password == "p"
    login = {"allOf": [{"properties": {"password": {"type": "string"}}}, {"required": ["password"]}]}
    spec = Registry().wrap_schema(
        "log_in", "Log in.", {"properties": {"login": login}}, lambda login=0: login
    )
    assert output(spec, {"login": {"password": "p"}}) == {"password": "p"}


class KeyedModel(BaseModel, populate_by_name=True, extra="allow"):
    name: str
    api_key: str = Field("ours", alias="key")


class KeyedOldModel(pydantic.v1.BaseModel):
    name: str
    api_key: str = pydantic.v1.Field("ours", alias="key")


class KeyedRow(sqlmodel.SQLModel, table=True):
    name: str = sqlmodel.Field(primary_key=True)
    api_key: str = sqlmodel.Field("ours", alias="key")


@attrs.define
class KeyedAttrs:
    name: str
    api_key: str = attrs.field(default="ours", alias="key")


@pytest.mark.parametrize("cls", [KeyedModel, KeyedOldModel, KeyedRow, KeyedAttrs])
def test_an_alias_does_not_reveal_a_listed_field(cls):
    for spec, sent in (define(cls), lambda fields: fields), (taking(cls), lambda fields: {"value": fields}):
        assert "key" not in json.dumps(spec.json_schema())
        assert output(spec, sent({"name": "a"})).api_key == "ours"
        assert is_refused(spec, sent({"name": "a", "key": "theirs"}))
        assert is_refused(spec, sent({"name": "a", "api_key": "theirs"}))
        exposed = define(spec, expose="api_key")
        assert "x-" not in json.dumps(exposed.json_schema())
        assert output(exposed, sent({"name": "a", "key": "theirs"})).api_key == "theirs"


def test_an_alias_is_hidden_inside_a_class_that_is_the_tool():
    class Club(BaseModel):
        owner: KeyedModel = KeyedModel(name="root", key="")

    assert "key" not in json.dumps([define(Club).json_schema(), FunctionSchema.from_pydantic(Club).to_dict()])
    for spelling in ("key", "api_key"):
        assert is_refused(define(Club), {"owner": {"name": "a", spelling: "theirs"}})


def test_a_path_does_not_reach_a_listed_field():
    class Host(BaseModel):
        name: str = Field(validation_alias=AliasPath("server", "name"))
        api_key: str = Field("ours", validation_alias=AliasPath("server", "key"))

    assert output(taking(Host), {"value": {"server": {"name": "a"}}}).api_key == "ours"
    assert is_refused(taking(Host), {"value": {"server": {"name": "a", "key": "theirs"}}})


class Coin(enum.Enum):
    USDC = "USDC"
    ETH = "ETH"


@pytest.mark.parametrize("choices", [Coin, Coin | None, Literal["USDC", "ETH"]])
def test_a_choice_is_no_credential(choices):
    class Payment(BaseModel):
        token: choices = Field("USDC", validate_default=True)

    def pay(token: choices = "USDC"):
        return Payment(token=token)

    for spec in define(pay), define(Payment):
        assert Coin(output(spec, {"token": "ETH"}).token) is Coin.ETH
    assert Coin(output(taking(Payment), {"value": {"token": "ETH"}}).token) is Coin.ETH


def test_a_guessed_choice_stays_hidden_since_any_value_would_pass():
    def fetch(base_url="live"):
        """Fetch.

        Parameters
        ----------
        base_url : {'live', 'test'}
        """

    assert properties(fetch, expose="base_url")["base_url"]["enum"] == ["live", "test"]
    assert properties(fetch) == {}


def test_a_unions_tag_may_have_a_listed_name():
    class Basic(BaseModel):
        auth: Literal["basic"] = "basic"

    class Sso(BaseModel):
        auth: Literal["sso"] = "sso"

    spec = taking(Annotated[Basic | Sso, Field(discriminator="auth")])
    assert output(spec, {"value": {"auth": "sso"}}) == Sso()


def test_column_names_may_have_limits():
    class Table(BaseModel):
        headers: list[Annotated[str, Field(max_length=9)]] = []

    assert output(taking(Table), {"value": {"headers": ["total"]}}).headers == ["total"]


@pytest.mark.parametrize("other", [dict[str, str], dict])
@pytest.mark.parametrize("cls", [Account, PlainAccount])
def test_a_union_with_a_dict_takes_any_name_but_sets_no_hidden_field(cls, other):
    spec = taking(cls | other)
    assert output(spec, {"value": {"name": "a", "colour": "red"}}) == {"name": "a", "colour": "red"}
    assert is_refused(spec, {"value": {"name": "a", "api_key": "theirs"}})


def declared(schema):
    return Registry().wrap_schema("subject", "Echo.", schema, lambda **given: given)


@pytest.mark.parametrize(
    "condition",
    [
        {"if": {"required": ["user"]}, "then": {"required": ["password"]}},
        {"dependentRequired": {"user": ["password"]}},
        {"dependentSchemas": {"user": {"required": ["password"]}}},
        {"anyOf": [{"required": ["password"]}, {"maxProperties": 0}]},
    ],
)
def test_a_field_that_may_be_required_is_shown(condition):
    login = {"properties": {"user": {"type": "string"}, "password": {"type": "string"}}, **condition}
    given = {"user": "u", "password": "p"}
    assert output(declared(login), given) == given
    assert output(declared({"properties": {"login": login}}), {"login": given}) == {"login": given}


@pytest.mark.parametrize("more", [{}, {"additionalProperties": True}])
def test_a_declared_object_that_loses_a_field_takes_no_spelling_of_it(more):
    options = {"properties": {"api_key": True}, "default": {"api_key": "ours"}, **more}
    spec = declared({"properties": {"options": options}})
    assert "key" not in json.dumps(spec.json_schema())
    assert is_refused(spec, {"options": {"api_key": "theirs"}})
    assert is_refused(spec, {"options": {"apiKey": "theirs"}})
    assert is_refused(spec, {"options": {"colour": "red"}}) is not bool(more)


def test_a_recursive_declared_schema_loses_a_listed_name_at_each_level():
    spec = declared({"properties": {"token": {"type": "string"}, "child": {"$ref": "#"}}})
    assert output(spec, {"child": {}}) == {"child": {}}
    assert is_refused(spec, {"token": "theirs"}) and is_refused(spec, {"child": {"token": "theirs"}})


class CamelAccount(BaseModel, alias_generator=pydantic.alias_generators.to_camel):
    name: str = Field(repr=False)
    api_key: str = "ours"


@pytest.mark.parametrize("cls", [*ACCOUNTS, AttrsAccount, CamelAccount, KeyedOldModel, KeyedRow])
async def test_an_approver_edits_an_object_without_its_hidden_fields(cls):
    def connect(accounts: list[cls], labels: dict[str, str]):
        """Connect."""
        return accounts[0].name, len(accounts[0].api_key)

    registry = Registry()
    registry.wrap(connect, require_approval=True)
    executor, ctx = Executor(registry, store="memory://", tenant="main"), ToolContext("run", "ann")
    given = {"accounts": [{"name": "a"}], "labels": {"api_key": "data"}}
    await executor.call(ToolCall("connect", given), ctx)
    [approval] = await executor.approvals()
    assert approval.arguments == given
    edited = approval.arguments["accounts"][0] | {"name": "b"}
    await executor.approve(approval.id, {"accounts": [edited]}, by="sue")
    result = await executor.resume(approval.id, ctx)
    assert result.output == ("b", 4) and "ours" not in result.text


class Server(BaseModel):
    api_key: str
    port: int


class Link(BaseModel):
    target: Account | Server | dict[str, str] = Field(validation_alias="to", serialization_alias="far")


@pytest.mark.parametrize("target", [{"name": "a"}, {"api_key": "theirs", "port": 1}, {"api_key": "data"}])
async def test_the_history_omits_only_the_field_of_the_class_that_hides_it(target):
    registry = Registry()
    registry.add(taking(pydantic.RootModel[list[Link]]))
    executor = Executor(registry, store="memory://", tenant="main")
    assert (await executor.call(ToolCall("subject", {"value": [{"to": target}]}))).status == "ok"
    assert (await executor.history())[0].arguments == {"value": [{"far": target}]}


@pytest.fixture
def stripe_server():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            received.append((self.headers["Authorization"], self.headers["Stripe-Account"], body))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"id": "re_1", "object": "refund", "amount": 5}')

        def log_message(self, *args): ...

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def test_stripe_runs_as_the_developers_account(stripe_server):
    url, received = stripe_server
    service = define(stripe.StripeClient("sk_test_ours", base_addresses={"api": url}).v1.refunds.create)
    resource = define(stripe.Refund.create)
    for name, value in {"api_key": "sk_theirs", "stripe_account": "acct_2", "headers": {"A": "b"}}.items():
        assert f'"{name}"' not in json.dumps([service.json_schema(), resource.json_schema()])
        assert is_refused(service, {"params": {name: value}})
        assert is_refused(service, {"options": {name: value}})
        assert is_refused(resource, {name: value})
    assert output(service, {"params": {"amount": 5}}).id == "re_1"
    assert received == [("Bearer sk_test_ours", None, "amount=5")]
    assert "The identifier of the charge to refund." in json.dumps(service.json_schema())


def test_kubernetes_shows_only_the_requests_own_parameters():
    from kubernetes import client

    api = client.CoordinationV1Api(client.ApiClient())
    assert list(properties(api.read_namespaced_lease)) == ["name", "namespace", "pretty"]
    assert "_continue" in properties(api.list_namespaced_lease, expose="_continue")


@pytest.mark.parametrize("fn", [httpx.get, requests.Session().request])
def test_http_clients_keep_their_transport_settings(fn):
    shown = properties(fn).keys()
    assert shown >= {"url", "params"}
    assert not shown & {"headers", "cookies", "auth", "proxy", "proxies", "verify", "cert"}


def test_the_manual_publishes_the_list():
    page = (Path(__file__).parents[2] / "docs" / "tools.md").read_text()
    for title, names in (("Credentials", CREDENTIAL_NAMES), ("Transport", TRANSPORT_NAMES)):
        assert re.findall(r"`(\w+)`", re.search(rf"\| {title} \|.*", page)[0]) == list(names)
