"""An HTTP server that reads a request, and hangs up before its reply is complete."""

import socketserver
import urllib.request

import httpx
import httpx2
import pytest
import requests

from tests.backends.test_lost_commits import serve, status_of
from tests.redis_server import free_port


@pytest.fixture(params=[b"", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"])
def port(request):
    class HangsUp(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(65536)
            self.request.sendall(request.param)

    yield from serve(HangsUp)


def by_urllib(url):
    with urllib.request.urlopen(url) as response:
        return response.read()


@pytest.mark.parametrize("send", [httpx.post, httpx2.post, requests.post, by_urllib])
def test_a_lost_reply_is_unknown_and_a_server_that_is_down_is_an_error(send, port):
    def refund(url):
        send(f"http://127.0.0.1:{url}")

    assert [status_of(refund, each) for each in (port, free_port())] == ["unknown", "error"]
