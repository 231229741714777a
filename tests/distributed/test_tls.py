"""A Celery app's TLS settings, against a Redis that speaks nothing else."""

import json
import ssl
import subprocess

import pytest
from celery import Celery

from tests.distributed.cluster import running_cluster
from tests.distributed.shop import remote_tools
from tests.redis_server import free_port
from toolrail import Executor, ToolCall
from toolrail.remote import CeleryRemote

NEW_CERTIFICATE = (
    "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("tls"), str(free_port())
    cert, key = str(folder / "cert.pem"), str(folder / "key.pem")
    subprocess.run([*NEW_CERTIFICATE.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    server = ["--port", "0", "--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key]
    server += ["--tls-auth-clients", "no", "--requirepass", "hunter2"]
    with running_cluster(folder, *server) as cluster:
        cluster.redis.url = f"redis://:hunter2@127.0.0.1:{port}/0"
        yield cluster, {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_ca_certs": cert}


def call(redis_url=None, queue_timeout=60, **settings):
    app = Celery(set_as_current=False, **settings)
    remote = CeleryRemote(app, redis_url=redis_url, queue_timeout=queue_timeout, lost_after=2)
    return Executor(remote_tools(), remote=remote).call_sync(ToolCall("work", {"name": "secure"}))


def test_a_caller_and_a_worker_use_the_brokers_setting(tls, monkeypatch):
    cluster, options = tls
    monkeypatch.setenv(
        "SHOP_SETTINGS", json.dumps({"broker_use_ssl": options, "redis_backend_use_ssl": options})
    )
    cluster.worker(role="own_app")
    url = cluster.redis.url
    assert call(broker=url, broker_use_ssl=options).output == "secure"
    assert call(url, broker=url, broker_use_ssl=options).output == "secure"
    assert (
        "wrong version number" not in (cluster.redis.directory / "redis.log").read_text()
    )  # a client in clear


def test_the_result_backends_setting_is_used_where_calls_are_kept_there(tls):
    cluster, options = tls
    result = call(None, 0.1, broker="memory://", backend=cluster.redis.url, redis_backend_use_ssl=options)
    assert "no worker took it" in result.text


def test_a_certificate_that_is_not_trusted_is_refused(tls):
    result = call(broker=tls[0].redis.url, broker_use_ssl={"ssl_cert_reqs": ssl.CERT_REQUIRED})
    assert "was not run" in result.text and "CERTIFICATE_VERIFY_FAILED" in str(result.error.__cause__)
