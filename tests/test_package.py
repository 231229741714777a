"""The package as users get it: its names, its types, what it loads, and how it installs."""

import ast
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import toolrail

ROOT = Path(__file__).parents[1]


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_type_checkers_and_programs_see_the_same_names():
    tree = ast.parse(Path(toolrail.__file__).read_text())
    typed = {
        alias.asname for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for alias in node.names
    }
    assert typed - {None} == set(toolrail.__all__)
    assert all(getattr(toolrail, name) is not None for name in toolrail.__all__)


def test_a_plain_call_loads_no_sdk_cli_library_stub_reader_sandbox_or_database():
    script = """
import sys
from toolrail import Executor, Registry
def double(n: int) -> int: return 2 * n
registry = Registry()
registry.wrap(double)
executor = Executor(registry)
assert executor.tools("openai-chat") and executor.run_sync("double", {"n": 1}) == 2
print(*sys.modules)
"""
    heavy = "anthropic boto3 celery click cloudpickle gepa jsonschema mcp numpy openai opentelemetry pandas"
    heavy += " pydantic_monty redis sqlite3 typeshed_client"
    assert set(output_of(sys.executable, "-c", script).split()).isdisjoint(heavy.split())


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_it_installs_and_runs_outside_the_checkout(form, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if form == "wheel":
        output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        [package] = tmp_path.glob("toolrail-*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        for step in ["init"], ["add", "."], [*identity, "commit", "-m", "Source"]:
            output_of("git", *step, cwd=source)
        package = f"git+{source.as_uri()}"
    venv.create(tmp_path / "env")
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    output_of(sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-compile", package)
    command = [scripts / "toolrail", "call", "textwrap:dedent", "dedent", '{"text": "  hi"}']
    assert output_of(*command, cwd=tmp_path / "env") == "hi\n"
