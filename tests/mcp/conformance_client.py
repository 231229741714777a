"""The client that the conformance suite drives: python conformance_client.py URL"""

import json
import os
import sys
import time

import httpx2
import jwt
from mcp.client import oauth

from toolrail import Executor, Registry, ToolCall
from toolrail.mcp import MCPClient

URL = sys.argv[1]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
GIVEN = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
EXAMPLES = {"number": 2, "integer": 2, "string": "text", "boolean": True}


def loopback_only(event, args):
    """Some scenarios name made-up hosts, which a correct client never contacts."""
    if event in ("socket.getaddrinfo", "socket.connect"):
        host = args[0] if event == "socket.getaddrinfo" else args[1][0]
        if host not in ("localhost", b"localhost", "127.0.0.1", b"127.0.0.1", "::1"):
            raise OSError(f"{host!r} is not loopback")


def required_arguments(spec):
    schema = spec.json_schema()
    return {
        name: EXAMPLES.get(schema["properties"][name].get("type"), {}) for name in schema.get("required", ())
    }


def answer(params, ctx):
    schema = params.requested_schema
    fields = schema["properties"]
    return {
        name: EXAMPLES[fields[name]["type"]]
        for name in schema.get("required", ())
        if "default" not in fields[name]
    }


async def follow_redirects(url):
    """The mock authorization server consents at once, so this is all that a browser would do."""
    async with httpx2.AsyncClient(follow_redirects=True, verify=False) as browser:
        await browser.get(url)


async def signed_assertion(audience):
    claims = {"iss": GIVEN["client_id"], "sub": GIVEN["client_id"], "aud": audience, "exp": time.time() + 60}
    return jwt.encode(claims, GIVEN["private_key_pem"], GIVEN["signing_algorithm"])


async def bearer_assertion(grant):
    """A workload has its JWT already. An employee's is exchanged at their identity provider."""
    if "valid_jwt" in GIVEN:
        return GIVEN["valid_jwt"]
    exchange = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
        "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
        "subject_token": GIVEN["idp_id_token"],
        "client_id": GIVEN["idp_client_id"],
        "audience": grant.issuer,
        "resource": grant.resource,
    }
    async with httpx2.AsyncClient(verify=False) as http:
        return (await http.post(GIVEN["idp_token_endpoint"], data=exchange)).json()["access_token"]


def auth():
    """One of the SDK's OAuth clients, set up with the credentials that the scenario provides."""
    if not SCENARIO.startswith("auth/"):
        return None
    settings = {"allow_fixed_redirect_uri": True}
    if "client_id" in GIVEN:
        metadata = URL.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
        issuer = GIVEN.get("issuer") or httpx2.get(metadata).json()["authorization_servers"][0]
        settings["client"] = oauth.RegisteredClient(
            issuer=issuer,
            client_id=GIVEN["client_id"],
            client_secret=GIVEN.get("client_secret"),
            assertion_provider=signed_assertion if "private_key_pem" in GIVEN else None,
        )
    if "client-credentials" in SCENARIO:
        settings |= {"grant": oauth.client_credentials, "scopes": []}
    elif "valid_jwt" in GIVEN or "idp_id_token" in GIVEN:
        settings |= {"grant": oauth.jwt_bearer(bearer_assertion), "scopes": []}
    return oauth.BrowserAuth(
        "toolrail",
        client_metadata_url="https://conformance-test.local/client-metadata.json",
        server_settings={URL: oauth.ServerSettings(**settings)},
        open_url=follow_redirects,
    )


def calls_for(registry):
    if SCENARIO == "json-schema-2020-12-preservation":
        rich, echo = registry
        return [ToolCall(echo.name, {"schema": rich.json_schema()})]
    given = [ToolCall(**each) for each in GIVEN.get("toolCalls", ())]
    return given or [ToolCall(spec.name, required_arguments(spec)) for spec in registry]


sys.addaudithook(loopback_only)
registry = Registry()
with MCPClient(URL, auth=auth(), on_elicit=answer) as client:
    client.import_tools_sync(registry)
    for result in Executor(registry).call_many_sync(calls_for(registry)):
        print(result.call.name, result.status, result.text)
