"""Loads the data of the Berkeley Function Calling Leaderboard (Gorilla project, UC Berkeley, Apache-2.0).

The first use downloads the `bfcl-eval` wheel into `.cache/`. It is unpacked, not installed: its dependencies
are heavy, and the data needs none of them.
"""

import json
import subprocess
import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

VERSION = "2026.3.23"
CACHE = Path(__file__).resolve().parent.parent / ".cache"

PYTHON_SETS = (
    "simple_python",
    "multiple",
    "parallel",
    "parallel_multiple",
    "live_simple",
    "live_multiple",
    "live_parallel",
    "live_parallel_multiple",
)
SINGLE_TURN_SETS = (PYTHON_SETS[0], "simple_java", "simple_javascript", *PYTHON_SETS[1:])
MULTI_TURN_SETS = (
    "multi_turn_base",
    "multi_turn_miss_func",
    "multi_turn_miss_param",
    "multi_turn_long_context",
)

_JSON_TYPES = {
    "array": "Array ArrayList array tuple",
    "boolean": "Boolean boolean",
    "integer": "integer long",
    "number": "double float number",
    "object": "HashMap dict object",
    "string": "String char string",
}
_JSON_TYPE_OF = {name: kind for kind, names in _JSON_TYPES.items() for name in names.split()}


@cache
def root() -> Path:
    """The folder that holds `bfcl_eval`. Put it on `sys.path` to import the multi-turn classes."""
    folder = CACHE / f"bfcl-{VERSION}"
    if not folder.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", scratch]
            subprocess.run([sys.executable, "-m", "pip", *download, f"bfcl-eval=={VERSION}"], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wheel.extractall(Path(scratch, "unpacked"))
            if not folder.exists():  # another benchmark may have been quicker
                Path(scratch, "unpacked").rename(folder)
    return folder


def rows(path: str) -> list[dict[str, Any]]:
    """The records of a JSON Lines file in the data folder, such as `multi_turn_func_doc/ticket_api.json`."""
    lines = (root() / "bfcl_eval" / "data" / path).read_bytes().splitlines()
    return [json.loads(line) for line in lines if line.strip()]


def questions(name: str) -> list[dict[str, Any]]:
    """The questions of one answered set, each with its `ground_truth`."""
    file = f"BFCL_v4_{name}.json"
    pairs = zip(rows(file), rows(f"possible_answer/{file}"), strict=True)
    return [{**question, "ground_truth": answer["ground_truth"]} for question, answer in pairs]


def json_schema(parameters: dict[str, Any]) -> dict[str, Any]:
    """A function's `parameters` as true JSON Schema: the data uses Python and Java names for types."""
    schema = {key: value for key, value in parameters.items() if key not in ("type", "optional")}
    if kind := _JSON_TYPE_OF.get(parameters.get("type", "")):
        schema["type"] = kind
    if "properties" in schema:
        schema["properties"] = {name: json_schema(member) for name, member in schema["properties"].items()}
    if isinstance(schema.get("items"), dict):
        schema["items"] = json_schema(schema["items"])
    return schema
