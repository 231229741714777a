import socket
import threading
from typing import Annotated, Literal

import httpx2
import pytest
import uvicorn
from fastapi import Depends, FastAPI, Form, HTTPException, Query, UploadFile
from fastapi.responses import StreamingResponse
from fastapi.security import APIKeyHeader
from pydantic import BaseModel, Field

from toolrail import Registry, ToolContext


class Line(BaseModel):
    sku: str
    parts: list["Line"] = []


class Order(BaseModel):
    cents: int = Field(gt=0)
    speed: Literal["slow", "fast"] = "slow"
    lines: list[Line]


def shop():
    app = FastAPI(generate_unique_id_function=lambda route: route.name)
    app.state.paths = []

    @app.middleware("http")
    async def record(request, call_next):
        app.state.paths.append(request.url.path)
        return await call_next(request)

    def user(key: Annotated[str, Depends(APIKeyHeader(name="X-Pass"))]):
        if not key.startswith("pass-of-"):
            raise HTTPException(403, f"{key} is no pass")
        return key.removeprefix("pass-of-")

    @app.post("/orders/{id}")
    def place(
        id: int,
        order: Order,
        who: Annotated[str, Depends(user)],
        tag: Annotated[list[str] | None, Query()] = None,
    ):
        """Place an order."""
        return {"id": id, "who": who, "tag": tag, "order": order}

    @app.put("/notes")
    def note(line: Line | None = None):
        return line

    @app.post("/scans")
    async def scan(files: list[UploadFile], pages: Annotated[int, Form()], cover: UploadFile | None = None):
        return [pages, *[[file.filename, (await file.read()).hex()] for file in (*files, cover)]]

    @app.post("/crash")
    def crash():
        raise httpx2.ConnectError("db.internal")

    @app.get("/endless")
    async def endless():
        return StreamingResponse(iter(lambda: b"x" * 10_000, None))

    return app


@pytest.fixture(scope="module")
def served():
    app = shop()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield app, f"http://127.0.0.1:{listener.getsockname()[1]}/openapi.json"
        server.should_exit = True
        thread.join()


@pytest.fixture(params=["in process", "by URL"])
def executor(request, served, driven):
    registry = Registry()
    source = served[request.param == "by URL"]
    registry.wrap_openapi(source, auth=lambda ctx: ctx.state.get("pass"), max_reply_bytes=100_000)
    served[0].state.paths.clear()
    return driven(registry)


def test_dependencies_and_middleware_run(executor, served):
    lines = [{"sku": "a", "parts": [{"sku": "b", "parts": []}]}]
    ann, eve = ToolContext(state={"pass": "pass-of-ann"}), ToolContext(state={"pass": "stolen-pass"})
    order = {"cents": 5, "speed": "slow", "lines": lines}
    result = executor.ask("place", ann, id=7, cents=5, lines=lines, tag=["x", "y"])
    assert result.output == {"id": 7, "who": "ann", "tag": ["x", "y"], "order": order}
    assert executor.ask("place", eve, id=8, **order).text.endswith('{"detail":"[hidden] is no pass"}')
    assert executor.ask("place", ann, id=9, cents=0, lines=[]).status == "error"
    assert executor.ask("place", ann, id=9, cents=1, lines=[{"sku": "a", "size": 1}]).status == "error"
    assert served[0].state.paths == ["/orders/7", "/orders/8"]


def test_an_optional_body(executor):
    assert executor.ask("note").output is None
    assert executor.ask("note", sku="a").output == {"sku": "a", "parts": []}


def test_uploads(executor):
    result = executor.ask("scan", pages=2, files=["a", {"base64": "/w==", "filename": "é.png"}], cover="c")
    assert result.output == [2, ["files", "61"], ["é.png", "ff"], ["cover", "63"]]


def test_a_crash_may_have_taken_effect_and_its_text_stays_with_the_host(executor):
    result = executor.ask("crash")
    assert result.status == "unknown" and "db.internal" not in result.text


def test_an_endless_reply_is_cut_off(executor):
    assert "larger than 100,000 bytes" in executor.ask("endless").text
