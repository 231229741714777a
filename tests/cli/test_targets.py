import subprocess
import sys

import pytest

from toolrail._cli.importing import split_target

ADD = 'def add(a: int, b: int = 1) -> int:\n    """Add."""\n    return a + b\n'


@pytest.mark.parametrize(
    ("target", "parts"),
    [
        ("app.tools:desk.refund", ("app.tools", "desk.refund")),
        (r"C:\work\tools.py:registry", (r"C:\work\tools.py", "registry")),
        ("C:/work/tools.py", ("C:/work/tools.py", "")),
        ("C:tools.py", ("C:tools.py", "")),
        ("textwrap", ("textwrap", "")),
    ],
)
def test_a_target_splits_at_its_last_colon_but_not_at_a_drive(target, parts):
    assert split_target(target) == parts


@pytest.mark.parametrize("file", ["sub dir/my-tools.py", "sub/types.py", "tools.v2.py", "инструменты.py"])
def test_a_file_may_have_any_name(toolrail, file):
    toolrail.write(file, "\ufeff" + ADD.replace("\n", "\r\n"))
    assert toolrail("call", f"{file}:add", "add", '{"a": 2}').stdout == "3\n"


def test_a_file_in_a_package_is_the_module_that_its_neighbours_import(toolrail):
    toolrail.write("src/app/__init__.py", "")
    toolrail.write(
        "src/app/tools.py", "import toolrail\nregistry = toolrail.Registry()\nfrom . import more\n"
    )
    toolrail.write("src/app/more.py", f"from app.tools import registry\n@registry.tool\n{ADD}")
    assert [tool["name"] for tool in toolrail.json("schema", "src/app/tools.py:registry")] == ["add"]


def test_members_and_dotted_names(toolrail):
    toolrail.write("app.py", "import collections\nclass Site:\n    counts = collections.Counter('aab')\n")
    assert toolrail.json("call", "app:Site.counts.total", "total", "{}") == 3
    listed = toolrail.json("schema", "app:Site.counts", "-i", "total, most_common,", "-i", "clear")
    assert [tool["name"] for tool in listed] == ["total", "most_common", "clear"]


@pytest.mark.parametrize(
    ("target", "said"),
    [
        (["nowhere:x"], "There is no module 'nowhere'"),
        (["nowhere.py:x"], "There is no file nowhere.py"),
        (["sub/dir"], "module:name or file.py:name"),
        (["shop:regsitry"], "Did you mean 'registry'?"),
        (["shop.registry"], "Did you mean shop:registry?"),
        (["shop"], "shop:registry or shop:executor"),
        (["os:sep"], "is a str, not a registry"),
        (["shop:registry", "-i", "echo"], "already lists its tools"),
        (["textwrap", "-i", "dednt"], "Did you mean 'dedent'?"),
        (["textwrap:dedent", "-p", "openai"], "openai-chat"),
        (["textwrap:dedent", "--state", "oops"], "KEY=TEXT"),
    ],
)
def test_a_wrong_target_is_explained(toolrail, target, said):
    assert said in toolrail.mistake("schema", *target)


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("\nimport absent", "No module named 'absent'\n  at "),
        ("\n1 / 0", "broken.py:2"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(0)", "__main__"),
        ("from . import other", "package.module:name"),
        ("import json\njson.loads('')", "broken.py:2\n"),
    ],
)
def test_a_module_that_fails_is_explained(toolrail, code, said):
    toolrail.write("broken.py", code)
    assert said in toolrail.mistake("schema", "broken:registry")


def test_a_function_tool_keeps_its_own_policies(toolrail):
    tool = "toolrail.FunctionTool(add, require_approval=True, approver=lambda ask: ask.arguments['a'] < 5,"
    toolrail.write("own.py", f"import toolrail\n{ADD}tool = {tool} budget=toolrail.Budget(calls=1))")
    assert [tool["name"] for tool in toolrail.json("schema", "own:tool")] == ["add"]
    assert "1 built" in toolrail("check", "own:tool").stdout
    assert toolrail.json("call", "own:tool", "add", '{"a": 2}') == 3
    assert "denied" in toolrail.mistake("call", "own:tool", "add", '{"a": 7}', code=3)


def test_a_misspelt_command_is_explained(toolrail):
    assert "Did you mean 'check'?" in toolrail.mistake("chek")


def test_help_loads_no_library_but_click():
    code = (
        "import sys; from toolrail._cli import main; main(['--help'], standalone_mode=False);"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "Exit codes" in printed
    assert not {"pydantic", "asyncio", "openai", "celery", "mcp"} & set(printed.splitlines()[-1].split())


def test_a_view_that_needs_more_context_says_so(toolrail):
    rule = "executor = toolrail.Executor(shop.registry, visible=lambda spec, ctx: ctx.state['role'])"
    toolrail.write("roles.py", f"import shop, toolrail\n{rule}")
    assert "KeyError('role')" in toolrail.mistake("schema", "roles:executor")
    assert "--state" in toolrail.mistake("call", "roles:executor", "who")
    assert toolrail.json("schema", "roles:executor", "--state", "role=admin")
