"""Time a fresh interpreter to its first schema, and the definition of many tools.

    python benchmarks/startup.py

Each start is a whole process, and each figure the best of several taken in turn. Plain types need no
pydantic, so a second row gives every library a parameter that does.
"""

import gc
import subprocess
import sys
import time

from timing import Targets, show

from toolrail import Registry

ROUNDS = 5
PLAIN = '''
def search(query: str, tags: list[str], limit: int = 10) -> dict:
    """Search the catalogue."""
'''
WITH_MODEL = '''
from pydantic import BaseModel

class Filters(BaseModel):
    tags: list[str]

def search(query: str, filters: Filters, limit: int = 10) -> dict:
    """Search the catalogue."""
'''
FIRST_SCHEMA = {
    "toolrail": "from toolrail import Registry; Registry().wrap(search).json_schema()",
    "pydantic": "from pydantic import TypeAdapter; TypeAdapter(search).json_schema()",
    "mcp": "from mcp.server.mcpserver.tools import Tool; Tool.from_function(search).parameters",
}
NUMBERED = '''
def f{i}(query{i}: str, code: Annotated[str, Field(pattern="^{i}")], order: Literal["new", "t{i}"] = "new"):
    """Search catalogue {i}."""
'''


def milliseconds_to_first_schema(function):
    best = dict.fromkeys(FIRST_SCHEMA, float("inf"))
    for _ in range(ROUNDS):
        for name, program in FIRST_SCHEMA.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", function + program], check=True)
            best[name] = min(best[name], (time.perf_counter() - start) * 1e3)
    return best


def microseconds_a_tool(numbers):
    """No two of the tools share their types, so the caches fill and turn over."""
    names = {}
    imports = "from typing import Annotated, Literal\nfrom pydantic import Field\n"
    exec(imports + "".join(NUMBERED.format(i=i) for i in numbers), names)
    registry = Registry()
    gc.collect()
    gc.freeze()  # or the collector's passes over the functions themselves count as defining
    start = time.process_time()
    for i in numbers:
        registry.wrap(names[f"f{i}"]).json_schema()
    return (time.process_time() - start) / len(numbers) * 1e6


def main():
    targets = Targets()
    for row, function in (("first schema, plain types", PLAIN), ("first schema, with a model", WITH_MODEL)):
        times = milliseconds_to_first_schema(function)
        show(row, times, "ms")
        targets.at_most("toolrail / pydantic", times["toolrail"] / times["pydantic"], 1.2)
        targets.at_least("mcp / toolrail", times["mcp"] / times["toolrail"], 3)

    microseconds_a_tool(range(2_000, 4_000))  # both figures start with the imports done and the caches full
    few, many = microseconds_a_tool(range(1_000, 2_000)), microseconds_a_tool(range(10_000, 20_000))
    show("define, for each tool", {"of 1,000": few, "of 10,000": many})
    targets.at_most("10,000 / 1,000", many / few, 1.25)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
