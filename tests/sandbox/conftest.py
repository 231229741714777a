import asyncio

import pytest

from toolrail import sandbox_exec, sandbox_exec_async


@pytest.fixture(params=["sync", "async"])
def run(request):
    """Runs a program through each entry point."""
    if request.param == "sync":
        return sandbox_exec
    return lambda *args, **kwargs: asyncio.run(sandbox_exec_async(*args, **kwargs))
