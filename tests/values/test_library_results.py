"""Other libraries' values as results."""

import datetime as dt
import gzip
import io
import threading
import uuid
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import bson
import httpx
import msgspec
import polars as pl
import proto
import pyarrow as pa
import pytest
import requests
import stripe
from django.utils.datastructures import MultiValueDict
from django.utils.functional import lazystr
from fastapi.responses import JSONResponse, StreamingResponse
from google.protobuf import struct_pb2, timestamp_pb2, type_pb2
from PIL import Image
from starlette.datastructures import Headers
from werkzeug.datastructures import MultiDict

from tests.values.test_results import Box, Connection, seen
from toolrail import Media
from toolrail._results import MAX_ITEMS, read_json, render, to_plain

DAY = dt.date(2031, 3, 9)
ID = "0123456789abcdef01234567"
PORTS = {"port": ["Ghent", "Bilbao"], "calls": [4, None], "since": [DAY, None]}
ROWS = [
    {"port": "Ghent", "calls": 4, "since": "2031-03-09"},
    {"port": "Bilbao", "calls": None, "since": None},
]


class Crate(msgspec.Struct):
    kilos: int
    label: str | msgspec.UnsetType = msgspec.UNSET


class Berth(proto.Message):
    pier_name = proto.Field(proto.STRING, number=1)
    nights = proto.Field(proto.INT32, number=2)


CASES = [
    (pl.DataFrame(PORTS), ROWS),
    (pl.DataFrame({"a": []}), {"columns": ["a"], "rows": []}),
    (pl.Series([0.1, None, float("nan")], dtype=pl.Float32), [0.1, None, "NaN"]),
    (pl.DataFrame({"a": [{"b": [Decimal("1.50")]}]}), [{"a": {"b": ["1.50"]}}]),
    (pa.table(PORTS), ROWS),
    (pa.record_batch(PORTS), ROWS),
    (pa.table([[1], [2]], names=["a", "a"]), {"columns": ["a", "a"], "rows": [[1, 2]]}),
    (pa.array([0.1, None], pa.float32()), [0.1, None]),
    (pa.chunked_array([[1], [2]]), [1, 2]),
    (pa.scalar(DAY), "2031-03-09"),
    ({"_id": bson.ObjectId(ID), "price": bson.Decimal128("19.90")}, {"_id": ID, "price": "19.90"}),
    (bson.DBRef("ports", bson.ObjectId(ID)), {"$ref": "ports", "$id": ID}),
    ([bson.Int64(1), bson.Regex("^a"), bson.Binary(b"\xff")], [1, "^a", {"base64": "/w=="}]),
    (bson.Binary.from_uuid(uuid.UUID(int=1)), str(uuid.UUID(int=1))),
    (bson.Timestamp(0, 2), {"time": "1970-01-01T00:00:00Z", "increment": 2}),
    (type_pb2.EnumValue(name="FIRST"), {"name": "FIRST", "number": 0, "options": []}),
    (type_pb2.Type(oneofs=["wood"]).oneofs, ["wood"]),
    (timestamp_pb2.Timestamp(seconds=60), "1970-01-01T00:01:00Z"),
    (struct_pb2.Struct(fields={"a": {"bool_value": True}}), {"a": True}),
    (struct_pb2.Struct(fields={"a": {"bool_value": True}}).fields, {"a": True}),
    (Berth(pier_name="East"), {"pier_name": "East", "nights": 0}),
    (Crate(3), {"kilos": 3}),
    (
        stripe.Refund.construct_from({"id": "re_1", "source": {"last4": "4242"}}, "sk_ours"),
        {"id": "re_1", "source": {"last4": "4242"}},
    ),
    (MultiValueDict({"a": [1, 2]}), [["a", 1], ["a", 2]]),
    (MultiDict([("a", 1), ("a", 2)]), [["a", 1], ["a", 2]]),
    (Headers(raw=[(b"a", b"1"), (b"a", b"2")]), [["a", "1"], ["a", "2"]]),
    (lazystr("Paid"), "Paid"),
    (JSONResponse({"a": 1}, 201), {"status": 201, "body": {"a": 1}}),
]


@pytest.mark.parametrize(("value", "expected"), CASES, ids=lambda value: type(value).__name__)
def test_a_value_reads_the_same_wherever_it_is(value, expected):
    assert seen(value) == expected
    assert seen({"a": [value, None]}) == {"a": [expected, None]}
    assert seen([value, Box(content=None)]) == [expected, {"content": None}]
    assert to_plain(value, strict=True) == expected


def test_a_lazy_frame_is_read_up_to_the_limit():
    rows = seen(pl.LazyFrame({"n": range(MAX_ITEMS + 5)}))
    assert rows[MAX_ITEMS - 1 :] == [{"n": MAX_ITEMS - 1}, "[Stopped after 10,000 items. There are more.]"]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK", "F"])
def test_an_image_is_media(mode):
    text, [media] = render(Image.new(mode, (4, 2)))
    assert text.startswith("[attachment 1: image/png") and read_json(text, [media]) == media
    assert Image.open(io.BytesIO(media.data)).size == (4, 2)


def test_a_photo_stays_a_jpeg_and_upright_without_its_exif():
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x013B: "The photographer"})
    Image.new("RGB", (4, 2)).save(file := io.BytesIO(), "JPEG", exif=exif)
    [media] = render({"photo": Box(content=Image.open(file))})[1]
    assert (media.mime_type, Image.open(io.BytesIO(media.data)).size) == ("image/jpeg", (2, 4))
    assert b"photographer" not in media.data


BODIES = {
    "/json": (200, "application/problem+json", b'{"a": [1]}'),
    "/broken": (502, "application/json", b"Bad gateway"),
    "/latin": (200, "text/plain; charset=latin-1", "é".encode("latin-1")),
    "/text": (404, "text/html", "é".encode()),
    "/png": (200, "image/png", b"\x89PNG"),
}


@pytest.fixture(scope="module")
def url():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, content_type, body = BODIES[self.path.partition("?")[0]]
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Encoding", "gzip")
            self.send_header("Set-Cookie", "session=hunter2")
            self.end_headers()
            self.wfile.write(gzip.compress(body))

        def log_message(self, *args): ...

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("make_client", [httpx.Client, requests.Session])
def test_a_response_gives_its_status_and_body_only(url, make_client):
    with make_client() as client:
        assert seen(client.get(f"{url}/json?key=hunter2")) == {"status": 200, "body": {"a": [1]}}
        assert seen(client.get(f"{url}/broken")) == {"status": 502, "body": "Bad gateway"}
        assert seen(client.get(f"{url}/latin")) == {"status": 200, "body": "é"}
        assert seen(client.get(f"{url}/text")) == {"status": 404, "body": "é"}
        assert render(client.get(f"{url}/png"))[1] == (Media(b"\x89PNG", "image/png"),)


def test_a_streamed_body_is_not_read(url):
    with httpx.stream("GET", f"{url}/json") as first, requests.get(f"{url}/json", stream=True) as second:
        unread = {"status": 200, "body": "[The body is a stream that was not read.]"}
        assert seen([first, second, StreamingResponse(iter([b"a"]))]) == [unread] * 3


def test_a_value_with_no_json_form_is_logged_once(caplog):
    render([Connection(), Connection()])
    [record] = caplog.records
    assert "test_results.Connection, which has no JSON form" in record.message
    assert record.levelname == "WARNING" and "hunter2" not in record.message
