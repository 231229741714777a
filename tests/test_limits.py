"""Input past each stated limit is refused, in a process with little memory and processor time to spare."""

import subprocess
import sys

import pytest

SCRIPT = """
import itertools, resource, sys
from typing import Any
from toolrail import *

def echo(value: Any = None, numbers: list[int] = ()):
    return value

def cyclic():
    value = []
    value.append(value)
    return value

def call(arguments, name="echo"):
    result = executor.call_sync(ToolCall(name, arguments))
    return result.status, result.text

def returning(value):
    registry.wrap(lambda: value, name="give")
    return call("", "give")

def expression(text):
    output = FunctionTool(echo).execute(text)
    return output.status, output.error

registry = Registry()
registry.wrap(echo)
executor = Executor(registry)
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
status, text = eval(sys.argv[1])
print(status, len(text) < 101_000, text[-300:])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.parametrize(
    ("work", "status", "cause"),
    [
        ("""call('{"value": "' + 'x' * 40_000_000 + '"}')""", "error", "large"),
        ("call({'value': 'x' * 40_000_000})", "error", "large"),
        ("""call('{"value": ' + '[' * 1_000_000 + ']' * 1_000_000 + '}')""", "error", "deep"),
        ("""call('{"value": ' + '9' * 1_000_000 + '}')""", "error", "Invalid"),
        ("call({'value': cyclic()})", "error", "deep"),
        ("call({'numbers': ['x'] * 1_000_000})", "error", "integer"),
        ("call('', 'x' * 10_000_000)", "error", "no tool named"),
        ("returning(itertools.count())", "ok", "There are more"),
        ("returning({'rows': (itertools.count() for _ in itertools.count())})", "ok", "Cut"),
        ("returning(cyclic())", "ok", "circular"),
        ("returning('x' * 50_000_000)", "ok", "Cut"),
        ("expression('echo(' + '1,' * 200_000 + ')')", "error", "long"),
        ("expression('echo(' + '[' * 5000 + ']' * 5000 + ')')", "error", "nested"),
        ("expression('echo(9 ** 9 ** 9 ** 9)')", "error", "large"),
        ("expression('echo([0] * 10 ** 12)')", "error", "number"),
    ],
)
def test_input_past_a_limit_gets_a_short_answer(work, status, cause):
    done = subprocess.run([sys.executable, "-c", SCRIPT, work], capture_output=True, text=True)
    assert done.stdout.startswith(f"{status} True"), done.stdout + done.stderr
    assert cause in done.stdout
