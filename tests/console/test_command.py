import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

ROOT = Path(__file__).parents[2]
APP = """
from toolrail import Approvers, Executor, Registry, ToolCall, ToolContext

registry = Registry()

@registry.tool(require_approval=Approvers(1, "finance"))
def pay(amount: int): ...

shared = Executor(registry, store="sqlite:///calls.db", tenant=lambda ctx: ctx.state["tenant"])
single = shared.replace(tenant="acme")
if __name__ == "__main__":
    for tenant in "acme", "globex":
        shared.call_sync(ToolCall("pay", {"amount": 1}), ToolContext(state={"tenant": tenant}))
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    subprocess.run([sys.executable, "app.py"], cwd=tmp_path, check=True)
    return tmp_path


@contextmanager
def signed_in(*arguments, folder):
    """A client that has followed the first link that the program prints."""
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            link = next(
                found for line in process.stdout if (found := re.search(r"(http\S+)/sign-in\S+", line))
            )
            with httpx.Client(base_url=link[1], follow_redirects=True, trust_env=False, timeout=60) as client:
                assert link[1].startswith("http://127.0.0.1:")
                assert client.get("/api/me").status_code == 401
                assert "Inbox" in client.get(link[0]).text
                yield client
        finally:
            process.terminate()


def test_the_command_prints_a_link_that_signs_in(folder):
    options = ["--port", "0", "--tenant", "acme", "--user", "ann", "--role", "finance"]
    with signed_in("-m", "toolrail", "console", "app.py:shared", *options, folder=folder) as client:
        [pending] = client.get("/api/approvals").json()["approvals"]
        approved = client.post(f"/api/calls/{pending['id']}/approve", json={"version": 1}).json()
        assert (approved["tenant"], approved["approved_by"]) == ("acme", ["ann"])
        assert client.post("/api/tools/pay/try", json={"arguments": {}}).status_code == 403
        assert client.post("/api/tools/pay/disable", json={}).json()["disabled_for"] == ["acme"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["app.py:registry"], "--store URL"),
        (["app.py:shared"], "--tenant NAME or --all-tenants"),
        (["app.py:single", "--all-tenants"], "only the tenant 'acme'"),
    ],
)
def test_the_command_asks_for_what_it_needs(folder, arguments, words):
    command = [sys.executable, "-m", "toolrail", "console", "--port", "0", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 2 and words in done.stderr


def test_a_mistyped_store_is_not_created(folder):
    arguments = ["console", "app.py:single", "--port", "0", "--store", "sqlite:///typo.db"]
    done = subprocess.run([sys.executable, "-m", "toolrail", *arguments], cwd=folder, capture_output=True)
    assert b"There is no store" in done.stderr and not (folder / "typo.db").exists()


def test_the_demo_runs_a_refund_once_it_is_approved(tmp_path):
    with signed_in(ROOT / "examples" / "console_demo", folder=tmp_path) as client:
        large, *_ = client.get("/api/approvals").json()["approvals"]
        client.post(f"/api/calls/{large['id']}/approve", json={"version": large["version"]})
        while (status := client.get(f"/api/calls/{large['id']}").json()["status"]) in ("pending", "running"):
            time.sleep(0.1)
        assert status == "ok"


def test_a_gateway_is_loaded_once_and_a_bare_registry_gets_its_tenant(folder):
    (folder / "desk.py").write_text("from pathlib import Path\nnotes = Path('notes')")
    (folder / "counted.py").write_text("open('starts', 'a').write('x')\ndef look(): ...")
    server = [sys.executable, "-m", "toolrail", "serve", "counted:look"]
    top = "store = 'sqlite:///calls.db'\ntenant = 'acme'\n"
    (folder / "toolrail.toml").write_text(f"{top}[[sources]]\nmcp = {server}")
    methods = ["desk:notes", "-i", "touch", "--store", "sqlite:///calls.db", "--tenant", "acme"]
    for target in ["toolrail.toml"], methods:
        with signed_in("-m", "toolrail", "console", *target, "--port", "0", folder=folder) as client:
            assert client.get("/api/me").json()["tenant"] == "acme"
    assert (folder / "starts").read_text() == "x"
