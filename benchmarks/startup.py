"""Time a fresh interpreter to its first schema, and the definition of many tools.

    python benchmarks/startup.py

Each start is a whole process, and each figure is the least CPU time of several taken in turn. Every library
runs from cached bytecode, as it does once installed. Plain types need no pydantic, so a second row gives
every library a parameter that does.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time

from timing import Targets, show

from toolrail import Registry

ROUNDS = 9
TOOLS = 10_000
BATCH = 100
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


def milliseconds_to_first_schema(function, bytecode):
    environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    best = dict.fromkeys(FIRST_SCHEMA, float("inf"))
    for _ in range(ROUNDS):
        for name, program in FIRST_SCHEMA.items():
            start = cpu_of_children()
            subprocess.run([sys.executable, "-c", function + program], check=True, env=environment)
            best[name] = min(best[name], (cpu_of_children() - start) * 1e3)
    return best


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def microseconds_a_tool():
    """For each batch in turn, as one registry grows. No two tools share their types, so caches turn over."""
    names = {}
    imports = "from typing import Annotated, Literal\nfrom pydantic import Field\n"
    exec(imports + "".join(NUMBERED.format(i=i) for i in range(TOOLS)), names)
    registry = Registry()
    for first in range(0, TOOLS, BATCH):
        start = time.perf_counter()
        for i in range(first, first + BATCH):
            registry.wrap(names[f"f{i}"]).json_schema()
        yield (time.perf_counter() - start) / BATCH * 1e6


def main():
    targets = Targets()
    for row, function in (("first schema, plain types", PLAIN), ("first schema, with a model", WITH_MODEL)):
        with tempfile.TemporaryDirectory() as bytecode:
            times = milliseconds_to_first_schema(function, bytecode)
        show(row, times, "ms")
        targets.at_most("toolrail / pydantic", times["toolrail"] / times["pydantic"], 1.2)
        targets.at_least("mcp / toolrail", times["mcp"] / times["toolrail"], 3)

    batches = list(microseconds_a_tool())
    fifth = len(batches) // 5
    early, late = min(batches[:fifth]), min(batches[-fifth:])
    show(f"define one of {TOOLS:,} tools, best batch", {"in the first fifth": early, "in the last": late})
    targets.at_most("last / first", late / early, 1.25)
    return targets.verdict()


if __name__ == "__main__":
    sys.exit(main())
