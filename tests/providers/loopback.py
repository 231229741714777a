"""A loopback server that plays scripted replies in each API's framing, and keeps the requests."""

import json
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def _server_sent_event(chunk):
    name = chunk.get("type") or chunk.get("event_type")
    return ((f"event: {name}\n" if name else "") + f"data: {json.dumps(chunk)}\n\n").encode()


def _aws_event(chunk):
    [(name, body)] = chunk.items()
    fields = {":event-type": name, ":message-type": "event", ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + b"\x07" + struct.pack(">H", len(value)) + value.encode()
        for key, value in fields.items()
    )
    payload = json.dumps(body).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


_FRAMING = {
    "bedrock": ("application/vnd.amazon.eventstream", _aws_event),
    "ollama": ("application/x-ndjson", lambda chunk: json.dumps(chunk).encode() + b"\n"),
}


class Loopback(ThreadingHTTPServer):
    """`script` holds a dict for each whole reply, and a list of chunks for each stream."""

    def __init__(self, provider, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.provider, self.script, self.requests = provider, list(script), []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        reply = self.server.script.pop(0)
        if isinstance(reply, dict):
            content_type, body = "application/json", json.dumps(reply).encode()
        else:
            content_type, frame = _FRAMING.get(
                self.server.provider, ("text/event-stream", _server_sent_event)
            )
            body = b"".join(map(frame, reply))
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("x-amzn-RequestId", "request-1")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
