import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from toolrail import Registry


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        target = self.requestline.split(" ")[1]
        self.server.requests.append(
            SimpleNamespace(
                method=self.command,
                target=target,
                headers=self.headers,
                body=content,
                peer=self.client_address,
            )
        )
        self.server.answer(self)

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = serve

    def reply(self, status=200, content=b'{"ok": true}', media_type="application/json", **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"content-type": media_type, "content-length": len(content), **headers}.items():
            if value is not None:
                self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def log_message(self, *args):
        pass


class Recorder(ThreadingHTTPServer):
    """A loopback server that keeps each request as it came."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.answer = Handler.reply
        self.ended = threading.Event()

    def replies(self, *args, **headers):
        self.answer = lambda handler: handler.reply(*args, **headers)

    @property
    def last(self):
        return self.requests[-1]

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose


def recording():
    with Recorder() as recorder:
        threading.Thread(target=recorder.serve_forever, args=(0.01,), daemon=True).start()
        yield recorder
        recorder.ended.set()
        recorder.shutdown()


server = pytest.fixture(recording, name="server")
other_server = pytest.fixture(recording, name="other_server")


@pytest.fixture
def api(server, driven):
    """Gives an executor, through each entry point, whose tools call `server`."""

    def make(document, **options):
        registry = Registry()
        registry.wrap_openapi(document, **{"base_url": server.url, **options})
        executor = driven(registry)
        executor.registry = registry
        return executor

    return make
