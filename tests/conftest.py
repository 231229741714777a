import asyncio
import gc
import os

import pytest

import toolrail
from toolrail.testing import Clock

# Keep the SDKs and frameworks under test from reaching for the network.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)


def pytest_collection_finish():
    gc.freeze()  # a full collection over every imported SDK would stall tests that have short deadlines


class Driven:
    """An executor whose async methods are called as plain functions, through one of its two entry points."""

    def __init__(self, executor, entry):
        self.executor = executor
        self._entry = entry

    def __getattr__(self, name):
        if self._entry == "sync":
            return getattr(self.executor, f"{name}_sync")
        return lambda *args, **kwargs: asyncio.run(getattr(self.executor, name)(*args, **kwargs))

    def ask(self, tool, ctx=None, /, **arguments):
        return self.call(toolrail.ToolCall(tool, arguments), ctx)


@pytest.fixture(params=["sync", "async"])
def driven(request):
    """Makes executors, so that each behaviour is tested through both entry points."""
    return lambda registry, **settings: Driven(toolrail.Executor(registry, **settings), request.param)


@pytest.fixture
def registry():
    return toolrail.Registry()


@pytest.fixture
def clock():
    with Clock() as clock:
        yield clock


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'tools.db'}"
