from contextlib import ExitStack

import pytest

from tests.mcp.serving import HANDSHAKE, MODERN, running
from toolrail.mcp import ToolServer


@pytest.fixture(params=[MODERN, HANDSHAKE])
def era(request):
    return request.param


@pytest.fixture
def serve():
    """Starts servers, and gives their URLs."""

    def start(tools, http=None, **options):
        return stack.enter_context(running(ToolServer(tools, **options).http_app(**http or {})))

    with ExitStack() as stack:
        yield start
