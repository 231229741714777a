"""The description of `run_python` that each caller is shown."""

from toolrail import Executor, ToolSearch
from toolrail._data.context import ToolContext
from toolrail._tools.spec import ToolSpec
from toolrail.providers._base import SEARCH_TOOL
from toolrail.sandbox._limits import SandboxLimits
from toolrail.sandbox._mistakes import MODULES
from toolrail.sandbox._names import functions_of, may_see
from toolrail.sandbox._stubs import write_stubs

_GUIDE = """\
Run a Python program that calls the functions below. You get back the value of its last expression and what \
it prints, and nothing else, so chain calls and filter their results in the program.

- The functions need no import. Await all their calls or none. Use `await asyncio.gather(...)` to overlap \
independent calls. Do not call them from `map`, `filter`, a sort key, or a generator in `any`, \
`all` or `next`.
- Results are JSON data: read a record as `row["id"]`. Dates and decimals come as text.
- A failed call raises: ValueError for bad arguments, PermissionError when denied, TimeoutError, or \
RuntimeError. Calls that have run are never undone. One that needs approval pauses the program until then.
- Each program starts afresh, and may take {timeout:g} s and make {calls:,} calls. There are no files, \
network or packages. You can import {modules}. `yield`, `del`, `async with`, `@property` and your own \
exception classes are not supported.
"""


def shown_tools(executor: Executor, ctx: ToolContext | None, everything: bool = False) -> dict[str, ToolSpec]:
    """By Python name. With tool search, only those listed from the start, unless `everything`."""
    listed = None
    if executor.search and not everything:
        listed = {*(executor.search.always if isinstance(executor.search, ToolSearch) else ()), SEARCH_TOOL}
    return {
        name: spec
        for name, spec in functions_of(executor).specs.items()
        if (listed is None or spec.name in listed)
        and (spec.name == SEARCH_TOOL or spec in executor.registry)
        and may_see(executor, spec, ctx)
    }


def describe(tools: dict[str, ToolSpec], limits: SandboxLimits, incomplete: bool) -> str:
    guide = _GUIDE.format(timeout=limits.timeout, calls=limits.calls, modules=MODULES)
    if incomplete:
        guide += "- You may have more functions than are listed here. `help()` prints them all.\n"
    return f"{guide}\n```python\n{write_stubs(tools)}\n```"
