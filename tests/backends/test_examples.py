"""The two example services, each under its real server."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.postgres_server import shared_postgres
from tests.probes import eventually
from tests.redis_server import free_port

EXAMPLES = Path(__file__).parents[2] / "examples"
NO_POOL = httpx.Limits(max_keepalive_connections=0)  # so that either worker may get a request


@pytest.fixture
def database(monkeypatch):
    url = shared_postgres().new_database()
    monkeypatch.setenv("DATABASE_URL", url)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return url


@contextmanager
def serving(folder, port, *arguments):
    def is_up():
        assert server.poll() is None
        with suppress(httpx.TransportError):
            return client.get("/")

    server = subprocess.Popen([sys.executable, *arguments], cwd=EXAMPLES / folder, start_new_session=True)
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"X-User": "ann"},
            timeout=60,
            limits=NO_POOL,
            trust_env=False,
        ) as client:
            eventually(is_up, 90)
            yield client
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def send_four_times(client, text):
    """As an impatient client does: two at once, and two more after them."""
    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(lambda _: client.post("/chats/1", json={"text": text}).json(), range(4)))


def test_fastapi(database, monkeypatch):
    def results(answer):
        return answer["messages"][2]["content"][0]["content"]

    def refunds():
        return shared_postgres().sql("SELECT invoice, cents FROM refunds ORDER BY id", url=database)

    monkeypatch.setenv("DATABASE_URL", database.replace("postgresql", "postgresql+psycopg"))
    monkeypatch.setenv("PORT", str(port := free_port()))
    with serving("fastapi_desk", port, "app.py") as client:
        for answer in send_four_times(client, "Refund 500 cents of invoice 1"):
            assert '{"id":1,"invoice":1,"cents":500}' in results(answer)
        missing = client.post("/chats/2", json={"text": "Refund 5 cents of invoice 9"}).json()
        assert "There is no invoice 9." in results(missing)

        large = {"text": "Refund 90000 cents of invoice 2"}
        with client.stream("POST", "/chats/3", json=large) as cut_off:
            waiting = json.loads(next(cut_off.iter_lines()))
        with client.stream("POST", "/chats/3", json=large) as retried:
            events = map(json.loads, retried.iter_lines())
            assert (next(events), refunds()) == (waiting, [(1, 500)])
            approve = f"/console/api/calls/{waiting['waiting_for']}/approve"
            assert client.post(approve, json={"version": 1}).status_code == 401
            for name, status in ("ann", 403), ("bob", 200):  # ann asked for it
                assert "90000 of the 90000 cents" in client.get(f"/login/{name}", follow_redirects=True).text
                assert client.post(approve, json={"version": 1}).status_code == status
            *_, answer = events
        assert (answer["answer"], '"cents":90000' in results(answer)) == ("Is there anything else?", True)
        assert refunds() == [(1, 500), (2, 90000)]


def test_django(database):
    subprocess.run([sys.executable, "manage.py", "migrate"], cwd=EXAMPLES / "django_desk", check=True)
    port = free_port()
    with serving("django_desk", port, "manage.py", "runserver", "--noreload", str(port)) as client:
        row = {"id": 1, "invoice": 1, "cents": 500, "asked_by": "ann"}
        for answer in send_four_times(client, "Refund 500 cents of invoice 1"):
            assert json.loads(answer["messages"][-2]["content"]) == [row]

        shared_postgres().drop_connections(database)
        [*_, answer] = send_four_times(client, "Refund 7 cents of invoice 2")
        assert [each["cents"] for each in json.loads(answer["messages"][-2]["content"])] == [500, 7]
        djangos = "SELECT pid FROM pg_stat_activity WHERE datname = %s AND application_name = ''"
        eventually(lambda: not shared_postgres().sql(djangos, database.rpartition("/")[2]))
