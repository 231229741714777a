"""A toolrail.toml as a TARGET."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from click import ClickException
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.mcp.serving import (
    HERE,
    MODERN,
    TOKENS,
    TOOLRAIL,
    bearer,
    connected,
    process_on_port,
    running,
    text_of,
)
from tests.probes import eventually
from toolrail import Approvers, Budget, Registry, ToolCall, ToolContext
from toolrail._cli.gateway import Gateway
from toolrail._cli.targets import Target

EXAMPLE = HERE.parents[1] / "examples" / "gateway"
RULES = """
from toolrail import Executor, Registry

registry, heard = Registry(), []
executor = Executor(registry)

@registry.tool
def pay(invoice: int, payee: str = "us") -> str:
    if invoice < 0:
        raise KeyError(invoice)
    return f"paid {payee}"

@registry.tool
def look_up() -> str:
    return "found"

def by_invoice(args, ctx):
    return args["invoice"]

def tenant(ctx):
    return ctx.state["org"]

def redact(text):
    return text.replace("found", "***")
"""
PYTHON = '[[sources]]\npython = "RULES:registry"\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads a file from another folder than the working one."""
    module = f"rules_{tmp_path.name}"
    (tmp_path / f"{module}.py").write_text(RULES)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def load(text, encoding="utf-8"):
        (tmp_path / "toolrail.toml").write_text(text.replace("RULES", module), encoding)
        return Target(str(tmp_path / "toolrail.toml")).executor()

    return load


async def test_the_example_serves_two_servers_and_an_api(tmp_path):
    file = Path(shutil.copytree(EXAMPLE, tmp_path / "gateway"), "toolrail.toml")
    env = {
        "BILLING_KEY": "key-0123456789",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }

    def operator(*arguments, code=0):
        command = [*TOOLRAIL, *arguments, "--store", f"sqlite:///{file.parent}/gateway.db"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stdout

    with process_on_port(sys.executable, file.parent / "billing_api.py", env=env) as api:
        env |= {"BILLING_URL": api.url.removesuffix("/mcp"), "ANN_TOKEN": TOKENS["ann"]}
        with process_on_port(
            *TOOLRAIL, "serve", file, "--http", "--port", env=env, stderr=subprocess.PIPE
        ) as gateway:
            async with connected(gateway.url, MODERN, "ann") as client:
                names = [tool.name for tool in (await client.list_tools()).tools]
                assert names == ["stock_count", "mail_send", "list_invoices", "refund", "resume_call"]
                assert text_of(await client.call_tool("stock_count", {"item": "kettle"})) == "12"
                assert (
                    await client.call_tool("stock_count", {"item": "kettle", "warehouse": "south"})
                ).is_error

                email = json.loads(text_of(await client.call_tool("list_invoices")))[0]["email"]
                assert "Message 1" in text_of(
                    await client.call_tool("mail_send", {"to": email, "text": "Hi"})
                )
                stray = await client.call_tool("mail_send", {"to": "eve@example.com", "text": "Hi"})
                assert stray.meta["toolrail/status"] == "pending"

                refund = {"number": 7, "cents": 900}
                approval_id = (await client.call_tool("refund", refund)).meta["toolrail/approvalId"]
                operator("approvals", "approve", approval_id, "--by", "ann", code=1)
                link = next(line for line in gateway.stderr if b"Sign in as bob" in line).split()[-1].decode()
                approve = f"{link.partition('/sign-in')[0]}/api/calls/{approval_id}/approve"
                with httpx2.Client(verify=False, follow_redirects=True, timeout=30) as browser:
                    assert (
                        browser.post(approve, json={"version": 1}, headers=bearer("ann")).status_code == 401
                    )
                    assert approval_id in browser.get(link).text
                    assert browser.post(approve, json={"version": 1}).is_success
                for name, arguments in ("resume_call", {"approval_id": approval_id}), ("refund", refund):
                    assert (await client.call_tool(name, arguments)).structured_content["refunded"] == 900
    assert "bob" in operator("history", "--format", "jsonl")
    assert env["BILLING_KEY"].encode() not in b"".join(
        f.read_bytes() for f in file.parent.glob("gateway.db*")
    )


def test_keys_are_the_options_of_the_python_api(load, tmp_path, monkeypatch):
    monkeypatch.setenv("PAYEE", "acme")
    executor = load(
        f"""
        store = "sqlite:///calls.db"
        tenant = {{ function = "RULES:tenant" }}
        retention = 60
        notify = "RULES:heard.append"
        guards = [{{ redact = "RULES:redact", names = "look_up" }}]
        budget = {{ calls = 5, per = ["user", "tool"] }}
        {PYTHON}
        [tools.pay]
        require_approval = false
        once = "RULES.py:by_invoice"
        unknown_on = "builtins:KeyError"
        fixed = {{ payee = "${{PAYEE}} $${{PAYEE}}" }}
        [tools."*"]
        require_approval = {{ count = 2, roles = "finance" }}
        """,
        "utf-8-sig",
    )
    ctx = ToolContext("run", "ann", {"org": "acme"})
    first, again, lost = (executor.call_sync(ToolCall("pay", {"invoice": n}), ctx) for n in (1, 1, -1))
    assert (first.text, again.reused, lost.status) == ("paid acme ${PAYEE}", True, "unknown")
    assert executor.registry.get("look_up").policy.require_approval == Approvers(2, "finance")
    assert (executor.retention, executor.budget) == (60, (Budget(calls=5, per=("user", "tool")),))
    assert executor.guards[0].redact("found") == "***" and executor.history_sync()[0].tenant == "acme"
    assert (tmp_path / "calls.db").exists()
    eventually(lambda: executor.notify[0].__self__)


def test_notifications_go_to_urls_from_the_environment(load, monkeypatch):
    posts = {}

    async def receive(request):
        posts[request.path_params["name"]] = (await request.body(), request.headers)
        return Response()

    with running(Starlette(routes=[Route("/{name}", receive, methods=["POST"])])) as url:
        monkeypatch.setenv("HOOKS", url.removesuffix("/mcp"))
        monkeypatch.setenv("SECRET", "whsec_" + "a" * 44)
        executor = load(
            f"""
            store = "memory://"
            tenant = "main"
            [[notify]]
            slack = "${{HOOKS}}/slack"
            [[notify]]
            webhook = "${{HOOKS}}/own"
            secret = "${{SECRET}}"
            {PYTHON}require_approval = true
            """
        )
        executor.call_sync(ToolCall("look_up"))
        eventually(lambda: len(posts) == 2)
    assert "blocks" in json.loads(posts["slack"][0]) and "webhook-signature" in posts["own"][1]


def test_a_pattern_covers_a_tool_that_a_server_adds_later(load, serve):
    served = Registry()
    served.wrap(lambda: 1, name="delete_row")
    url = serve(served, {"tokens": TOKENS})
    executor = load(
        f"""
        [[sources]]
        mcp = "{url}"
        auth = "{TOKENS["ann"]}"
        prefix = "db_"
        [tools."db_delete_*"]
        require_approval = true
        """
    )
    served.wrap(lambda: 2, name="delete_table")
    eventually(lambda: "db_delete_table" in executor.registry)
    assert executor.call_sync(ToolCall("db_delete_table")).status == "denied"


def test_a_rule_decides_how_an_api_s_failure_is_read(load):
    with running(Starlette(routes=[Route("/{rest:path}", Response("", 503))])) as url:
        source = f"[[sources]]\nopenapi = '{EXAMPLE / 'billing.yaml'}'\nbase_url = '{url}'\nprefix = 'b_'\n"
        for rule, status in ("", "unknown"), ("[tools.'b_ref*']\nidempotent = true", "error"):
            assert (
                load(source + rule).call_sync(ToolCall("b_refund", {"number": 7, "cents": 1})).status
                == status
            )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it has no tools"),
        ("store = ", "not valid TOML.*end of document"),
        (f"stor = 'x'\n{PYTHON}", "stor: there is no such key. Did you mean 'store'"),
        (f"store = 'memory://'\n{PYTHON}", 'tenant = "main"'),
        (f"repair = 'false'\n{PYTHON}", "repair: it must be true or false"),
        (f"retention = '30d'\n{PYTHON}", "retention=.*seconds"),
        (f"{PYTHON}store = 'memory://'", r"sources\[1\].store: there is no such key"),
        (f"{PYTHON}{PYTHON}", r"sources\[2\]: .*already has a tool"),
        (f"{PYTHON}base_url = 'x'", r"sources\[1\].base_url: there is no such key"),
        (f"{PYTHON}mcp = ['x']", "exactly one of"),
        ("[[sources]]\npython = 'RULES:executor'", "own policies would be lost"),
        ("[[sources]]\nmcp = ['no-such-program']", r"sources\[1\]: .*No such file"),
        ("[[sources]]\nmcp = '${NOT_SET}'", r"sources\[1\].mcp: the environment variable NOT_SET is not set"),
        ("[[sources]]\nopenapi = 'none.yaml'", "none.yaml.* cannot be read"),
        (f"{PYTHON}[tools.pai]\nonce = true", "tools.pai: it matches no tool. Did you mean 'pay'"),
        (f"{PYTHON}[tools.'x*']", r'tools."x\*": it matches no tool'),
        (
            f"{PYTHON}[tools.pay]\nrequires_approval = true",
            "tools.pay.requires_approval: .*'require_approval'",
        ),
        (f"{PYTHON}[tools.pay]\nrequire_approval = {{ role = 'x' }}", "require_approval.role: .*'roles'"),
        (f"{PYTHON}[tools.pay]\nrequire_approval = 'yes'", "tools.pay.require_approval: There is no module"),
        (f"{PYTHON}[tools.pay]\nidempotent = 'no'", "tools.pay: idempotent= must be"),
        (f"{PYTHON}[[budget]]\ncall = 1", r"budget\[1\].call: .*'calls'"),
        (f"{PYTHON}[[budget]]\ncalls = 1\nper = 1", r"budget\[1\]: "),
        (f"{PYTHON}[[notify]]\nwebhook = 'http://localhost'", "webhook and secret"),
        (f"{PYTHON}[[notify]]\nslack = 'http://localhost:http'", "must be a plain"),
        ("[[sources]]\nmcp = ['no-such-program']\nconnect_timeout = 2.5", "No such file"),
        (f"{PYTHON}[serve]\ntoken = 1", "serve.token: .*'tokens'"),
    ],
)
def test_a_mistake_names_its_place(load, text, message):
    with pytest.raises(ClickException, match=f"toolrail.toml: .*{message}") as caught:
        load(text)
    assert caught.value.exit_code == 2


def test_a_file_in_another_encoding_is_refused(load):
    with pytest.raises(ClickException, match="Save it as UTF-8"):
        load(PYTHON, "utf-16")


def test_other_commands_take_the_file_without_the_server_s_secrets(load, tmp_path):
    load(f"{PYTHON}[serve]\ntokens = {{ ann = '${{NOT_SET}}' }}")
    for arguments, shown in (
        (["call", "toolrail.toml", "look_up", "{}"], "found"),
        (["check", "toolrail.toml"], "2 built"),
    ):
        done = subprocess.run([*TOOLRAIL, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0 and shown in done.stdout, done.stderr


def test_commands_on_the_store_take_the_file_and_start_no_source(load, tmp_path):
    def run(*arguments):
        done = subprocess.run(
            [*TOOLRAIL, *arguments, "toolrail.toml"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    top = 'store = "sqlite:///calls.db"\ntenant = "main"\n'
    executor = load(f"{top}{PYTHON}require_approval = true")
    yes, no = (executor.call_sync(ToolCall("pay", {"invoice": n})).approval_id for n in (1, 2))
    executor.call_sync(ToolCall("look_up"))  # the history confirms the name
    run("disable", "look_up")
    (tmp_path / "toolrail.toml").write_text(top + '[[sources]]\nmcp = "${NOT_SET}"')
    assert yes in run("approvals", "list") and "pay" in run("approvals", "show", yes)
    assert "is approved" in run("approvals", "approve", yes) and "is denied" in run("approvals", "deny", no)
    assert "is on" in run("enable", "look_up") and no in run("history")


def test_a_pattern_passes_over_an_operation_that_is_skipped(load, tmp_path):
    paths = {"/a": {"get": {"operationId": "a"}}, "/b": {"get": {"operationId": "b", "parameters": 5}}}
    paths["/c/{org}"] = {"get": {"operationId": "c"}}
    open_body = {"schema": {"type": "object", "properties": {"org": {}}, "additionalProperties": True}}
    paths["/d"] = {"post": {"operationId": "d", "requestBody": {"content": {"application/json": open_body}}}}
    (tmp_path / "api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))
    source = "[[sources]]\nopenapi = 'api.json'\nbase_url = 'http://127.0.0.1:9'\nfixed = { org = 'acme' }\n"
    registry = load(source + "[tools.'*']\nrequire_approval = true").registry
    assert {spec.name: spec.policy.require_approval for spec in registry} == {"a": True, "c": True}


def test_a_message_names_a_variable_and_not_its_value(load, monkeypatch):
    monkeypatch.setenv("KEY", "sk-0123456789")
    for text in "timeout = '${KEY}'", "once = '${KEY}'", "[[sources]]\nopenapi = 'api/${KEY}.json'":
        with pytest.raises(ClickException, match=r"\$\{KEY\}") as caught:
            load(PYTHON + text)
        assert "sk-0" not in caught.value.message


def test_a_number_can_come_from_the_environment(load, tmp_path, monkeypatch):
    monkeypatch.setenv("PORT", "8123")
    executor = load(PYTHON + "timeout = '${PORT}'\n[[budget]]\ncalls = '${PORT}'\n[serve]\nport = '${PORT}'")
    assert executor.budget_list[0].calls == executor.registry.get("look_up").policy.timeout == 8123
    assert Gateway(str(tmp_path / "toolrail.toml")).http_options(()) == {"port": 8123}


def test_people_are_not_shown_every_tenant(load, tmp_path):
    load(f"store = 'memory://'\ntenant = {{ function = 'RULES:tenant' }}\n{PYTHON}[console.people]\nbob = []")
    command = [*TOOLRAIL, "serve", "toolrail.toml", "--http", "--port", "0"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "every tenant" in done.stderr
