from contextlib import ExitStack

import pytest

from tests.mcp.serving import HANDSHAKE, MODERN, app_of, running


@pytest.fixture(params=[MODERN, HANDSHAKE])
def era(request):
    return request.param


@pytest.fixture
def serve():
    """Starts servers, and gives their URLs."""

    def start(tools, http=None, **options):
        return stack.enter_context(running(app_of(tools, http, **options)))

    with ExitStack() as stack:
        yield start
