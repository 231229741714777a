import asyncio

import pytest

PATHS = {
    "call": lambda tool, **kwargs: tool.call(**kwargs),
    "__call__": lambda tool, **kwargs: tool(**kwargs),
    "bicall": lambda tool, **kwargs: tool.bicall(**kwargs),
    "acall": lambda tool, **kwargs: asyncio.run(tool.acall(**kwargs)),
    "forward": lambda tool, **kwargs: tool.forward(**kwargs).data,
    "training": lambda tool, **kwargs: tool.train()(**kwargs).data,
    "training acall": lambda tool, **kwargs: asyncio.run(tool.train().acall(**kwargs)).data,
    "expression": lambda tool, **kwargs: tool.execute(written(tool, kwargs)),
    "aexecute": lambda tool, **kwargs: asyncio.run(tool.aexecute(written(tool, kwargs))),
    "eval": lambda tool, **kwargs: tool.execute(written(tool, kwargs), via="eval"),
    "sandbox": lambda tool, **kwargs: tool.execute(written(tool, kwargs), via="sandbox"),
}


def written(tool, kwargs):
    return f"{tool.definition.func_name}({', '.join(f'{k}={v!r}' for k, v in kwargs.items())})"


@pytest.fixture(params=PATHS)
def run(request):
    """Each way to run a FunctionTool, as `run(tool, **arguments) -> FunctionOutput`."""
    return PATHS[request.param]
